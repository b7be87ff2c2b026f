package catalog

// Importing batches
//
// A topic that follows another cluster gets its batches by Import, with the offsets that they have there. They go straight
// into packs, or stay in the segments that the source has tiered. No WAL frame has them, so no restore commits them again.
//
// An import names the high watermark that it expects, and is applied only if the partition is still there. All that it knows
// of earlier batches, its ImportPosition, is stored by the same transaction. So any number of brokers may try to import the
// same offsets, and one that crashes or is restored goes on from the catalog's high watermark.
//
// The source's open transactions are in the position, and not in open_partitions: no coordinator here may end them.

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A SourceTransaction is a transaction of the source that has records in a partition, and no control batch yet.
type SourceTransaction struct {
	Epoch       int16 `json:"epoch"`
	FirstOffset int64 `json:"firstOffset"`
}

// An ImportPosition is how far a partition has been imported.
type ImportPosition struct {
	// End is the partition's high watermark.
	End int64
	// LeaderEpoch is that of the last batch, or -1.
	LeaderEpoch int32
	// LastBatch is the header of the last batch, or empty if that is not known.
	LastBatch batch.Batch
	// Open has the open transactions, by producer id.
	Open map[int64]SourceTransaction
	// CaughtUpAt is a time at which the source had nothing beyond End, or at which the copy began. It is 0 before that.
	CaughtUpAt int64
}

// LastStableOffset returns the first offset of the oldest open transaction, or End.
func (p *ImportPosition) LastStableOffset() int64 {
	stable := p.End
	for _, open := range p.Open {
		stable = min(stable, open.FirstOffset)
	}
	return stable
}

// An Import appends batches of the source to one partition.
type Import struct {
	Partition topic.Partition
	// From is the high watermark that the partition must have.
	From int64
	// Start, if it is above From, is where the source's log begins. The partition must hold no record, and then begins there too.
	Start int64
	// Extents follow each other from From or Start up to After.End. The first may begin earlier if the partition holds no record.
	Extents []Extent
	// Aborts are the transactions whose control batches are in the extents, and Epochs the leader epochs that begin there.
	Aborts []batch.AbortedTransaction
	Epochs []batch.Epoch
	// Producers has each producer's last batches in the extents, by its id.
	Producers map[int64]*sequence.Producer
	After     ImportPosition

	// Applied is set by Catalog.Import. It stays false if the partition is no longer at From, or no longer follows.
	Applied bool
}

// Import applies those of the imports that still can be, in one transaction. No two may be of one partition.
// packs are those that their extents refer to. After an error they may have been applied all the same.
func (c *Catalog) Import(ctx context.Context, packs []WrittenPack, imports []*Import) error {
	return c.write(ctx, func(t *tx) error { return t.applyImports(packs, imports) })
}

// applyImports sets Applied in each import. An extent that is in no pack must have its row in objects by the transaction's end.
func (t *tx) applyImports(packs []WrittenPack, imports []*Import) error {
	s := newSequencer(t)
	usable := t.lockPacksLater(packs)
	ids := make([]topic.Partition, len(imports))
	for i, each := range imports {
		ids[i] = each.Partition
	}
	partitions := t.loadPartitionsLater(forUpdate, ids)
	// The cut-over locks the partitions too, so this later statement sees whether it has happened.
	following := t.followingLater(ids)
	s.loadImportedProducersLater(imports)
	t.await()

	var changed []*Partition
	var applied []*Import
	retained := map[int64]int64{}
	for _, each := range imports {
		p := partitions[each.Partition]
		each.Applied = p != nil && following[p.ID.Topic()] && each.canApply(p, usable)
		if !each.Applied {
			continue
		}
		if err := each.extend(p); err != nil {
			return err
		}
		for _, e := range each.Extents {
			retained[e.Object] += e.Size
		}
		s.extents = append(s.extents, each.Extents...)
		s.recordImportedProducers(each)
		changed = append(changed, p)
		applied = append(applied, each)
	}

	t.unchanged = len(applied) == 0
	for _, p := range packs {
		if bytes := retained[p.ID]; bytes > 0 {
			t.retainBytes(p, bytes)
		}
	}
	t.saveExtents(s.extents...)
	s.saveProducers()
	t.savePartitions(changed...)
	return t.saveImportRows(applied)
}

func (i *Import) canApply(p *Partition, usablePacks map[int64]bool) bool {
	isInLostPack := func(e Extent) bool { return e.Kind == Pack && !usablePacks[e.Object] }
	switch {
	case p.HighWatermark != i.From, slices.ContainsFunc(i.Extents, isInLostPack):
		return false
	case i.Start > i.From, len(i.Extents) > 0 && i.Extents[0].Base < i.From:
		return p.LogStartOffset == p.HighWatermark
	default:
		return true
	}
}

// extend moves a locked partition's offsets past the import. It fails if that would break the catalog's invariant.
func (i *Import) extend(p *Partition) error {
	if i.Start > i.From {
		p.LogStartOffset = i.Start
		p.HighWatermark = i.Start
	}
	for n, e := range i.Extents {
		follows := e.Base == p.HighWatermark || (n == 0 && e.Base < p.HighWatermark)
		if !follows || e.End <= p.HighWatermark {
			return fmt.Errorf("an import has the offsets from %d up to %d, where %d is next", e.Base, e.End, p.HighWatermark)
		}
		p.HighWatermark = e.End
		p.Size += e.Size
	}
	if p.HighWatermark != i.After.End {
		return fmt.Errorf("an import's extents end at offset %d, and its position at %d", p.HighWatermark, i.After.End)
	}

	p.PackedEnd = p.HighWatermark
	p.LastStableOffset = i.After.LastStableOffset()
	for _, abort := range i.Aborts {
		p.LastAbort = max(p.LastAbort, abort.Last)
	}
	return nil
}

// followingLater says, by topic number, which of the partitions' topics follow a source. The result is there after await.
func (t *tx) followingLater(ids []topic.Partition) map[int64]bool {
	numbers := make([]int64, len(ids))
	for i, id := range ids {
		numbers[i] = id.Topic()
	}
	isWanted, arg := inList(t, numbers)

	following := map[int64]bool{}
	var number int64
	query := "SELECT number FROM topics WHERE following = 1 AND number" + isWanted
	t.scanLater(query, []any{arg}, []any{&number}, func() { following[number] = true })
	return following
}

func (s *sequencer) loadImportedProducersLater(imports []*Import) {
	s.producers = map[producerKey]*producerState{}
	var keys []any
	for _, each := range imports {
		for _, producer := range slices.Sorted(maps.Keys(each.Producers)) {
			key := producerKey{producer: producer, partition: each.Partition}
			s.producers[key] = &producerState{key: key, firstOffset: noOffset}
			keys = append(keys, producer, int64(each.Partition))
		}
	}
	s.loadProducersLater(keys)
}

func (s *sequencer) recordImportedProducers(i *Import) {
	for producer, later := range i.Producers {
		state := s.producers[producerKey{producer: producer, partition: i.Partition}]
		state.Continue(*later)
		s.markChanged(state)
	}
}

var upsertImportPosition = onConflictUpdate("partition_id", "leader_epoch", "last_batch", "open_transactions", "caught_up_at")

// saveImportRows writes the aborts, the epochs and the positions of imports that have been applied.
func (t *tx) saveImportRows(imports []*Import) error {
	var aborts, epochs, positions []any
	for _, each := range imports {
		id := int64(each.Partition)
		for _, a := range each.Aborts {
			aborts = append(aborts, id, a.Last, a.First, a.LastStableOffset, a.Producer)
		}
		for _, e := range each.Epochs {
			epochs = append(epochs, id, e.Number, e.Start)
		}
		open, err := json.Marshal(each.After.Open)
		if err != nil {
			return err
		}
		lastBatch := append([]byte{}, each.After.LastBatch...)
		positions = append(positions, id, each.After.LeaderEpoch, lastBatch, open, each.After.CaughtUpAt)
	}
	t.insert("aborts", 5, aborts, "")
	t.insert("source_epochs", 3, epochs, onConflictDoNothing)
	t.insert("migrated_partitions", 5, positions, upsertImportPosition)
	return nil
}

// An ImportedPartition is a partition of a migrated topic.
type ImportedPartition struct {
	Partition
	Position ImportPosition
}

// ImportedPartitions returns those of ids that exist, as of one moment.
func (c *Catalog) ImportedPartitions(ctx context.Context, ids []topic.Partition) (found map[topic.Partition]*ImportedPartition, err error) {
	err = c.read(ctx, func(t *tx) error {
		found, err = t.loadImportedPartitions(ids)
		return err
	})
	return found, err
}

func (t *tx) loadImportedPartitions(ids []topic.Partition) (found map[topic.Partition]*ImportedPartition, err error) {
	isWanted, arg := inList(t, asInt64s(ids))
	query := "SELECT " + partitionColumns + `, COALESCE(leader_epoch, -1), last_batch, open_transactions, COALESCE(caught_up_at, 0)
		FROM partitions LEFT JOIN migrated_partitions ON partition_id = id WHERE id` + isWanted

	found = map[topic.Partition]*ImportedPartition{}
	var row ImportedPartition
	var lastBatch, open []byte
	dest := append(row.fields(), &row.Position.LeaderEpoch, &lastBatch, &open, &row.Position.CaughtUpAt)
	t.scanWhile(query, []any{arg}, dest, func() bool {
		p := &ImportedPartition{Partition: row.reported(), Position: row.Position}
		p.Position.End = p.HighWatermark
		p.Position.LastBatch = slices.Clone(lastBatch)
		if len(open) > 0 {
			err = json.Unmarshal(open, &p.Position.Open)
		}
		found[p.ID] = p
		return err == nil
	})
	return found, err
}
