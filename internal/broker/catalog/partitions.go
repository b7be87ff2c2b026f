package catalog

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Partition has offsets that only ever rise.
type Partition struct {
	ID               topic.Partition
	LogStartOffset   int64 // the first offset that is served
	SegmentsEnd      int64 // the first that is in no segment
	LastStableOffset int64 // the first of any open transaction, or End; see served
	HighWatermark    int64 // the next to be given
	LastAbort        int64 // of the newest abort marker, or -1
	Size             int64 // of its extents
}

const selectPartitions = "SELECT id, start_offset, rolled_offset, stable_offset, end_offset, last_abort, size FROM partitions "

func (p *Partition) fields() []any {
	return []any{(*int64)(&p.ID), &p.LogStartOffset, &p.SegmentsEnd, &p.LastStableOffset, &p.HighWatermark, &p.LastAbort, &p.Size}
}

// served returns p as it leaves the catalog. Records can be deleted past the first offset of an open transaction,
// and then Kafka reports the start as the last stable offset. The row keeps the transaction's own offset,
// because a commit takes a stable offset that equals the end to mean that no transaction is open.
func (p *Partition) served() Partition {
	served := *p
	served.LastStableOffset = max(p.LastStableOffset, p.LogStartOffset)
	return served
}

// keys returns ids in the order of locking, each once.
func keys(ids []topic.Partition) []any {
	values := make([]any, 0, len(ids))
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		values = append(values, int64(id))
	}
	return values
}

// partitions returns those of ids that exist. lock is forUpdate or "".
func (t *tx) partitions(lock string, ids ...topic.Partition) map[topic.Partition]*Partition {
	found := make(map[topic.Partition]*Partition, len(ids))
	if t.postgres && len(ids) > 0 { // An array takes one round trip, however many partitions there are.
		numbers := make([]int64, len(ids))
		for i, id := range ids {
			numbers[i] = int64(id)
		}
		for _, p := range all(t, (*Partition).fields, selectPartitions+"WHERE id = ANY(?) ORDER BY id"+lock, numbers) {
			found[p.ID] = &p
		}
		return found
	}
	inChunks(keys(ids), 1, func(placeholders string, values []any) {
		for _, p := range all(t, (*Partition).fields, selectPartitions+"WHERE id IN ("+placeholders+") ORDER BY id"+lock, values...) {
			found[p.ID] = &p
		}
	})
	return found
}

var replacePartition = replacing("id", "start_offset", "rolled_offset", "stable_offset", "end_offset", "last_abort", "size")

func (t *tx) savePartitions(partitions ...*Partition) {
	values := make([]any, 0, 7*len(partitions))
	for _, p := range partitions {
		values = append(values, int64(p.ID), p.LogStartOffset, p.SegmentsEnd, p.LastStableOffset, p.HighWatermark, p.LastAbort, p.Size)
		t.moved = append(t.moved, p.served())
	}
	t.insert("partitions", 7, values, replacePartition)
}

// Partition returns one partition.
func (c *Catalog) Partition(ctx context.Context, id topic.Partition) (p Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		if !t.row(selectPartitions+"WHERE id = ?", []any{int64(id)}, p.fields()...) {
			return ErrNoTopic
		}
		return nil
	})
	return p.served(), err
}

// Partitions returns every partition.
func (c *Catalog) Partitions(ctx context.Context) (partitions []Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		partitions = all(t, (*Partition).fields, selectPartitions+"ORDER BY id")
		for i := range partitions {
			partitions[i] = partitions[i].served()
		}
		return nil
	})
	return partitions, err
}

// SomePartitions returns those of ids that exist.
func (c *Catalog) SomePartitions(ctx context.Context, ids []topic.Partition) (partitions []Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		partitions = nil
		for _, p := range t.partitions("", ids...) {
			partitions = append(partitions, p.served())
		}
		return nil
	})
	return partitions, err
}
