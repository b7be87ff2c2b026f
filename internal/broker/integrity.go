package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
)

// The pause after a check of the catalog's file is checkPauseFactor times as long as the check took,
// and at least minCheckPause. So the checks of a large file take only a small share of the time.
const (
	minCheckPause    = 10 * time.Second
	checkPauseFactor = 200
)

// checkCatalogFile looks for damage in a SQLite catalog until it finds some or ctx ends.
// The catalog remembers the damage, and /readyz reports it.
func checkCatalogFile(ctx context.Context, c *catalog.Catalog, log *slog.Logger) {
	for ctx.Err() == nil {
		started := time.Now()
		err := c.CheckFile(ctx)
		if damage := c.Damage(); damage != nil {
			log.Error("the broker takes no more records", "cause", damage)
			return
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot check the catalog's file", "cause", err)
		}
		_ = deadline.Sleep(ctx, max(minCheckPause, checkPauseFactor*time.Since(started)))
	}
}
