package console

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// lagTimeout keeps a catalog that does not answer from holding up the page or a scrape.
const lagTimeout = 5 * time.Second

// A lag is how many offsets of a partition a group has yet to consume.
type lag struct {
	catalog.Position
	offsets int64
}

// lags returns the lag of each committed offset. Records that retention has removed do not count.
func (b *Broker) lags() ([]lag, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
	defer cancel()

	positions, err := b.Catalog.Positions(ctx)
	var lags []lag
	for _, position := range positions {
		position = b.Logs.withOffsets(ctx, position)
		next := max(position.LogStartOffset, position.Next)
		lags = append(lags, lag{Position: position, offsets: max(0, position.HighWatermark-next)})
	}
	return lags, err
}
