package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A CutOver asks to open a topic that follows a source to producers.
type CutOver struct {
	Topic int64
	// Ends has the offset at which each partition must end, with no transaction open.
	// If it is nil, the topic is opened as it is: open transactions are aborted, and groups past its end are put back to it.
	Ends []int64

	// Err is set by Catalog.CutOver, and concerns this topic alone.
	Err error
}

// CutOver ends the imports into topics, and begins their own leader epochs, all in one transaction.
func (c *Catalog) CutOver(ctx context.Context, cuts []*CutOver) error {
	return c.write(ctx, func(t *tx) error { return t.cutOver(cuts) })
}

func (t *tx) cutOver(cuts []*CutOver) error {
	numbers := make([]int64, len(cuts))
	for i, cut := range cuts {
		numbers[i] = cut.Topic
	}
	isWanted, arg := inList(t, numbers)

	topics := map[int64]*MigratedTopic{}
	var ids []topic.Partition
	for _, each := range t.loadTopics("WHERE following = 1 AND number"+isWanted+" ORDER BY number"+forUpdate, arg) {
		topics[each.Number] = &MigratedTopic{Topic: *each}
		ids = append(ids, topics[each.Number].PartitionIDs()...)
	}
	s := newSequencer(t)
	s.lockPartitionsLater(ids)
	partitions, err := t.loadImportedPartitions(ids)
	if err != nil || t.err != nil {
		return err
	}

	var opened []int64
	var epochs []any
	for _, cut := range cuts {
		m := topics[cut.Topic]
		cut.Err = cut.check(m, partitions)
		if cut.Err != nil {
			continue
		}
		opened = append(opened, m.Number)
		for _, id := range m.PartitionIDs() {
			epochs = append(epochs, int64(id), m.EpochBase, partitions[id].HighWatermark)
		}
		if cut.Ends == nil {
			s.closeAsItIs(m, partitions)
		}
	}

	isOpened, arg := inList(t, opened)
	t.exec("UPDATE topics SET following = 0 WHERE number"+isOpened, arg)
	t.exec("UPDATE migrated_topics SET state = ?, problem = ? WHERE topic"+isOpened, string(migration.CutOver), []byte{}, arg)
	t.insert("source_epochs", 3, epochs, "")
	s.save()
	t.markSettingsChanged()
	return nil
}

// check fails unless a topic, which is nil if it does not follow, is where the cut-over expects it.
func (cut *CutOver) check(m *MigratedTopic, partitions map[topic.Partition]*ImportedPartition) error {
	switch {
	case m == nil:
		return errNotFollowing
	case cut.Ends == nil:
		return nil
	case len(cut.Ends) != int(m.Partitions):
		return fmt.Errorf("it has %d partitions here, and %d in the source", m.Partitions, len(cut.Ends))
	}
	for index, id := range m.PartitionIDs() {
		p := partitions[id]
		if p.HighWatermark != cut.Ends[index] {
			return fmt.Errorf("partition %d ends at offset %d here, and at %d in the source", index, p.HighWatermark, cut.Ends[index])
		}
		if len(p.Position.Open) > 0 {
			return fmt.Errorf("partition %d has a transaction open from offset %d", index, p.Position.LastStableOffset())
		}
	}
	return nil
}

// closeAsItIs settles what a source that was not followed to its end has left in a topic, whose partitions are locked.
func (s *sequencer) closeAsItIs(m *MigratedTopic, partitions map[topic.Partition]*ImportedPartition) {
	// A group that stayed past the end would skip the records that get those offsets here.
	const putBack = `UPDATE offsets SET leader_epoch = -1, next_offset = (SELECT end_offset FROM partitions WHERE id = partition_id)
		WHERE (partition_id >> 20) = ? AND next_offset > (SELECT end_offset FROM partitions WHERE id = partition_id)`
	s.exec(putBack, m.Number)
	s.exec("UPDATE migrated_topics SET forced = 1 WHERE topic = ?", m.Number)

	var aborts []any
	for _, id := range m.PartitionIDs() {
		p := s.partitions[id]
		position := partitions[id].Position
		for _, producer := range slices.Sorted(maps.Keys(position.Open)) {
			open := position.Open[producer]
			control := batch.ControlBatch(producer, open.Epoch, false, s.now)
			control.SetBaseOffset(p.HighWatermark)
			s.appendBatch(p, control, Extent{ControlBatch: control})

			delete(position.Open, producer)
			position.End = p.HighWatermark
			p.LastStableOffset = position.LastStableOffset()
			p.LastAbort = p.HighWatermark - 1
			aborts = append(aborts, int64(id), p.LastAbort, open.FirstOffset, p.LastStableOffset, producer)
		}
	}
	s.insert("aborts", 5, aborts, "")
}

// cutOverForRecommit opens the topics that a restore finds producers' batches for. Their cut-over was after the journal's end.
func (t *tx) cutOverForRecommit(batches []LaterBatch) error {
	ids := make([]topic.Partition, len(batches))
	for i, b := range batches {
		ids[i] = b.Partition
	}
	following := t.followingLater(ids)
	t.await()

	var cuts []*CutOver
	for _, number := range slices.Sorted(maps.Keys(following)) {
		cuts = append(cuts, &CutOver{Topic: number})
	}
	if len(cuts) == 0 {
		return nil
	}
	return t.cutOver(cuts)
}
