package broker

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
)

const (
	// Between two checks of the catalog's file lie at least minCheckRest, and checkRestFactor times as long as one takes.
	minCheckRest    = 10 * time.Second
	checkRestFactor = 200
)

// checkCatalogFile looks for damage in a SQLite catalog until it finds some or ctx ends. /readyz tells of it.
func (n *node) checkCatalogFile(ctx context.Context) {
	if n.catalog.Shared() {
		return
	}
	for ctx.Err() == nil {
		started := time.Now()
		err := n.catalog.CheckFile(ctx)
		if damage := n.catalog.Damage(); damage != nil {
			n.log.Error("the broker takes no more records", "cause", damage)
			return
		}
		if err != nil && ctx.Err() == nil {
			n.log.Warn("cannot check the catalog's file", "cause", err)
		}
		_ = deadline.Sleep(ctx, max(minCheckRest, checkRestFactor*time.Since(started)))
	}
}
