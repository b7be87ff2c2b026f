package catalog

import (
	"context"
	"math"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An ExtentQuery asks for up to Limit of a partition's extents, from the one that holds Offset.
type ExtentQuery struct {
	Partition topic.Partition
	Offset    int64
	Limit     int
}

// FoundExtents answers an ExtentQuery.
type FoundExtents struct {
	Extents []Extent
	// CompactedEnd is the partition's, as of the extents.
	CompactedEnd int64
	// Err is a Kafka error that concerns this partition alone.
	Err error
}

// ExtentsOfMany answers the queries in one round trip.
func (c *Catalog) ExtentsOfMany(ctx context.Context, queries []ExtentQuery) ([]FoundExtents, error) {
	ids := make([]topic.Partition, len(queries))
	pages := make([]extentPage, len(queries))
	for i, q := range queries {
		ids[i] = q.Partition
		pages[i] = extentPage{offsetRange: offsetRange{partition: q.Partition, after: q.Offset, upTo: math.MaxInt64}, rows: q.Limit}
	}
	var found []FoundExtents
	var partitions map[topic.Partition]*Partition
	err := c.read(ctx, func(t *tx) error {
		found = make([]FoundExtents, len(queries))
		partitions = t.loadPartitionsLater(noLock, ids)
		t.scanPagesLater(pages, func(i int, e Extent) { found[i].Extents = append(found[i].Extents, e) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, q := range queries {
		p := partitions[q.Partition]
		if err := checkReadable(p, q.Offset); err != nil {
			found[i] = FoundExtents{Err: err}
			continue
		}
		found[i].CompactedEnd = p.CompactedEnd
	}
	return found, nil
}

// checkReadable fails if a partition, which is nil if there is none, no longer has the records at offset.
func checkReadable(p *Partition, offset int64) error {
	switch {
	case p == nil:
		return ErrNoTopic
	case offset < p.LogStartOffset:
		return errBeforeLogStart(offset, p.LogStartOffset)
	default:
		return nil
	}
}

// An AbortQuery asks for the aborted transactions that overlap a partition's offsets from Offset up to End.
type AbortQuery struct {
	Partition   topic.Partition
	Offset, End int64
}

// FoundAborts answers an AbortQuery.
type FoundAborts struct {
	Aborts []batch.AbortedTransaction
	// CompactedEnd is the partition's, as of the aborts. See compaction.go for why it matters.
	CompactedEnd int64
	// Err is a Kafka error that concerns this partition alone.
	Err error
}

// AbortsOfMany answers the queries in one round trip.
func (c *Catalog) AbortsOfMany(ctx context.Context, queries []AbortQuery) ([]FoundAborts, error) {
	ids := make([]topic.Partition, len(queries))
	for i, q := range queries {
		ids[i] = q.Partition
	}
	var found []FoundAborts
	var partitions map[topic.Partition]*Partition
	err := c.read(ctx, func(t *tx) error {
		found = make([]FoundAborts, len(queries))
		partitions = t.loadPartitionsLater(noLock, ids)
		t.scanAbortsLater(queries, func(i int, abort batch.AbortedTransaction) { found[i].Aborts = append(found[i].Aborts, abort) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, q := range queries {
		p := partitions[q.Partition]
		if err := checkReadable(p, q.Offset); err != nil {
			found[i] = FoundAborts{Err: err}
			continue
		}
		found[i].CompactedEnd = p.CompactedEnd
	}
	return found, nil
}
