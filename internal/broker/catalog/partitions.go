package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Partition is the state of one partition's log. Its offsets only ever rise.
type Partition struct {
	ID topic.Partition
	// LogStartOffset is the first offset that is served.
	LogStartOffset int64
	// CompactedEnd is the offset below which compaction may have removed records.
	CompactedEnd int64
	// PackedEnd is the first offset that is in no pack or segment yet.
	PackedEnd int64
	// LastStableOffset is the first offset of the oldest open transaction, or HighWatermark if there is none.
	LastStableOffset int64
	// HighWatermark is the offset that the next record gets.
	HighWatermark int64
	// LastAbort is the offset of the newest control batch that aborts records, or -1.
	LastAbort int64
	// Size is the bytes of all its extents.
	Size int64
}

const (
	partitionColumns = "id, start_offset, rolled_offset, stable_offset, end_offset, last_abort, size, compacted_offset"
	selectPartitions = "SELECT " + partitionColumns + " FROM partitions "
)

func (p *Partition) fields() []any {
	return []any{
		(*int64)(&p.ID), &p.LogStartOffset, &p.PackedEnd, &p.LastStableOffset, &p.HighWatermark,
		&p.LastAbort, &p.Size, &p.CompactedEnd,
	}
}

// reported returns p as callers of the catalog see it. Records can be deleted past the first offset of an open
// transaction, and then Kafka reports the log start offset as the last stable offset. The row keeps the transaction's
// own offset, because a commit takes a last stable offset at the high watermark to mean that no transaction is open.
func (p *Partition) reported() Partition {
	reported := *p
	reported.LastStableOffset = max(p.LastStableOffset, p.LogStartOffset)
	return reported
}

func asInt64s(ids []topic.Partition) []int64 {
	numbers := make([]int64, len(ids))
	for i, id := range ids {
		numbers[i] = int64(id)
	}
	return numbers
}

// loadPartitions returns those of ids that exist. lock is forUpdate or noLock.
func (t *tx) loadPartitions(lock string, ids ...topic.Partition) map[topic.Partition]*Partition {
	found := t.loadPartitionsLater(lock, ids)
	t.await()
	return found
}

// loadPartitionsLater is loadPartitions with a result that is there after await.
func (t *tx) loadPartitionsLater(lock string, ids []topic.Partition) map[topic.Partition]*Partition {
	found := make(map[topic.Partition]*Partition, len(ids))
	if len(ids) == 0 {
		return found
	}
	isWanted, arg := inList(t, asInt64s(ids))
	var row Partition
	t.scanLater(selectPartitions+"WHERE id"+isWanted+" ORDER BY id"+lock, []any{arg}, row.fields(), func() {
		found[row.ID] = new(row)
	})
	return found
}

// lockPartition returns nil for a partition that does not exist.
func (t *tx) lockPartition(id topic.Partition) *Partition {
	return t.loadPartitions(forUpdate, id)[id]
}

var upsertPartition = onConflictUpdate("id",
	"start_offset", "rolled_offset", "stable_offset", "end_offset", "last_abort", "size", "compacted_offset")

// savePartitions stores partitions that are locked or new, and has them announced after the commit.
func (t *tx) savePartitions(partitions ...*Partition) {
	const columns = 8
	rows := make([]any, 0, columns*len(partitions))
	for _, p := range partitions {
		rows = append(rows,
			int64(p.ID), p.LogStartOffset, p.PackedEnd, p.LastStableOffset, p.HighWatermark, p.LastAbort, p.Size, p.CompactedEnd)
		t.change.Partitions = append(t.change.Partitions, p.reported())
	}
	t.insert("partitions", columns, rows, upsertPartition)
}

// Partition returns one partition.
func (c *Catalog) Partition(ctx context.Context, id topic.Partition) (p Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		if !t.scanRow(selectPartitions+"WHERE id = ?", []any{int64(id)}, p.fields()...) {
			return ErrNoTopic
		}
		return nil
	})
	return p.reported(), err
}

// Partitions returns every partition, in order of id.
func (c *Catalog) Partitions(ctx context.Context) (partitions []Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		partitions = queryAll(t, (*Partition).fields, selectPartitions+"ORDER BY id")
		for i := range partitions {
			partitions[i] = partitions[i].reported()
		}
		return nil
	})
	return partitions, err
}

// SomePartitions returns those of ids that exist, in no particular order.
func (c *Catalog) SomePartitions(ctx context.Context, ids []topic.Partition) (partitions []Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		partitions = nil
		for _, p := range t.loadPartitions(noLock, ids...) {
			partitions = append(partitions, p.reported())
		}
		return nil
	})
	return partitions, err
}
