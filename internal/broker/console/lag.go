package console

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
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

// progress is Catalog.GroupProgress with the offsets of the broker's logs.
func (b *Broker) progress(ctx context.Context, query catalog.GroupProgressQuery) ([]catalog.GroupProgress, error) {
	progress, err := b.Catalog.GroupProgress(ctx, query)
	for i := range progress {
		progress[i].Position = b.Logs.withOffsets(ctx, progress[i].Position)
	}
	return progress, err
}

// A groupTopic is a group's id, and the first partition of a topic, which stands for the topic.
type groupTopic struct {
	group string
	topic topic.Partition
}

func lagsByTopic(progress []catalog.GroupProgress) map[groupTopic]int64 {
	lags := map[groupTopic]int64{}
	for _, p := range progress {
		first := p.Partition - topic.Partition(p.Partition.Index())
		lags[groupTopic{group: p.Group, topic: first}] += p.Lag()
	}
	return lags
}
