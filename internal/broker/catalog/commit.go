package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// joinLimit bounds an extent of several batches, since a read from its middle loads all of it.
const joinLimit = 256 << 10

// An Append is a batch on its way into a partition.
type Append struct {
	Partition topic.Partition
	Batch     batch.Batch
	Position  int64 // in the WAL file

	TransactionalID string
	// Enlists says that the batch adds its partition to its transaction, as in KIP-890.
	Enlists bool
	// MustStart says that the producer is known not to have written to the partition yet.
	MustStart bool
	// KnownHighWatermark is an end that the partition is known to have reached.
	KnownHighWatermark int64

	Outcome
}

// An Outcome is what became of an Append.
type Outcome struct {
	Err            error
	Offset         int64
	Timestamp      int64 // the batch's maximum
	LogStartOffset int64 // of the partition
	Duplicate      bool  // it had been appended before
}

// A Frame is the appends of one flush, which are durable in a WAL file.
type Frame struct {
	File    Object
	End     int64 // in the file; it rises with each frame, and so numbers them
	Appends []*Append
}

var errFileGone = errors.New("the WAL file was given up before its frame was committed")

// Commit gives each append its offsets or its refusal, and returns the partitions that grew.
func (c *Catalog) Commit(ctx context.Context, frame Frame) (grown []Partition, err error) {
	var wentBack bool
	err = c.writeAppends(ctx, func(t *tx) error {
		t.repeatable, t.unobserved = true, true
		s := &sequencer{tx: t, transactions: map[string]*Transaction{}, producers: map[producerKey]*producerState{}}
		s.lockTransactions(frame.Appends)
		// The key has a random part, so it tells this file from one that an older catalog gave the same id.
		const thisFile = "WHERE id = ? AND key = ? AND state <> 'garbage'"
		var file Object
		if !t.row(selectObjects+thisFile+forUpdate, []any{frame.File.ID, frame.File.Key}, file.fields()...) {
			return errFileGone
		}
		if file.Size >= frame.End { // only the reply to the last try's COMMIT was lost, so its outcomes stand
			return nil
		}
		s.load(frame.Appends)
		wentBack = slices.ContainsFunc(frame.Appends, s.isAheadOfCatalog)
		if wentBack {
			t.exec("UPDATE ownership SET went_back = 1")
			return nil
		}
		for _, a := range frame.Appends {
			a.Outcome = s.admit(a, file.ID)
		}
		s.save()
		if file.State == Reserved {
			file.State = Stored
		}
		if file.Size == 0 {
			file.Since = t.now
		}
		t.exec("UPDATE objects SET state = ?, size = ?, extents = extents + ?, since = ? WHERE id = ?",
			string(file.State), frame.End, len(s.extents), file.Since, file.ID)
		grown = t.moved
		return nil
	})
	if err == nil && wentBack {
		return nil, ErrWentBack
	}
	return grown, err
}

type producerKey struct {
	producer  int64
	partition topic.Partition
}

type producerState struct {
	sequence.Producer
	changed bool

	enlisted, opened bool  // in the producer's transaction; by this sequencer
	firstOffset      int64 // of the transaction, or -1
}

// A sequencer applies the rules to rows that it has locked, and then saves them in bulk.
type sequencer struct {
	*tx
	transactions map[string]*Transaction
	partitions   map[topic.Partition]*Partition
	producers    map[producerKey]*producerState
	extents      []Extent
}

func (s *sequencer) lockTransactions(appends []*Append) {
	for _, a := range appends {
		if a.Batch.Transactional() {
			s.transactions[a.TransactionalID] = nil
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.transactions)) {
		s.transactions[id] = s.lockTransaction(id)
	}
}

func (s *sequencer) load(appends []*Append) {
	ids, byProducer := make([]topic.Partition, len(appends)), map[int64][]topic.Partition{}
	for i, a := range appends {
		ids[i] = a.Partition
		if producer := a.Batch.Producer(); producer >= 0 {
			byProducer[producer] = append(byProducer[producer], a.Partition)
		}
	}
	s.partitions = s.tx.partitions(forUpdate, ids...)
	for producer, ids := range byProducer {
		s.loadProducer(producer, ids)
	}
}

func (s *sequencer) loadProducer(producer int64, ids []topic.Partition) {
	for _, id := range ids {
		s.producers[producerKey{producer, id}] = &producerState{firstOffset: -1}
	}
	var id, first int64
	var epoch int16
	var recent []byte
	inChunks(keys(ids), 1, func(placeholders string, values []any) {
		s.each("SELECT partition_id, epoch, recent FROM producers WHERE producer = ? AND partition_id IN ("+placeholders+")",
			append([]any{producer}, values...), []any{&id, &epoch, &recent}, func() {
				s.producers[producerKey{producer, topic.Partition(id)}].Producer = sequence.Unpack(epoch, recent)
			})
	})
	s.each("SELECT partition_id, first_offset FROM open_partitions WHERE producer = ?", []any{producer}, []any{&id, &first}, func() {
		if state := s.producers[producerKey{producer, topic.Partition(id)}]; state != nil {
			state.enlisted, state.firstOffset = true, first
		}
	})
}

// isAheadOfCatalog reports whether the append would get an offset that has been given out before.
func (s *sequencer) isAheadOfCatalog(a *Append) bool {
	p := s.partitions[a.Partition]
	return p != nil && p.HighWatermark < a.KnownHighWatermark
}

func (s *sequencer) admit(a *Append, file int64) Outcome {
	b, p := a.Batch, s.partitions[a.Partition]
	if p == nil {
		return Outcome{Err: ErrNoTopic}
	}
	if state := s.producers[producerKey{b.Producer(), p.ID}]; state != nil {
		if err := s.checkTransaction(a, state); err != nil {
			return Outcome{Err: err}
		}
		write := sequence.Write{Epoch: b.Epoch(), Sequence: b.Sequence(), Records: b.Offsets(), MustStart: a.MustStart || b.Transactional() && a.Enlists}
		if s.postgres && !state.Known && write.Sequence != 0 && !write.MustStart { // its first batch may be on its way through another broker
			write.MustStart = s.row("SELECT 1 FROM counters WHERE name = 'forgotten' AND value < ?", []any{b.Producer()}, new(int))
		}
		if earlier, err := state.Admit(write); err != nil {
			return Outcome{Err: err}
		} else if earlier != nil {
			return Outcome{Offset: earlier.Offset, Timestamp: earlier.Timestamp, LogStartOffset: p.LogStartOffset, Duplicate: true}
		}
		state.Record(write, p.HighWatermark, b.MaxTimestamp())
		state.changed = true
		if b.Transactional() && state.firstOffset < 0 {
			s.begin(s.transactions[a.TransactionalID])
			state.enlisted, state.opened, state.firstOffset = true, true, p.HighWatermark
		}
	}
	outcome := Outcome{Offset: p.HighWatermark, Timestamp: b.MaxTimestamp(), LogStartOffset: p.LogStartOffset}
	settled := p.LastStableOffset == p.HighWatermark && !b.Transactional()
	s.extend(p, b, Extent{Object: file, Position: a.Position})
	if settled {
		p.LastStableOffset = p.HighWatermark
	}
	return outcome
}

func (s *sequencer) checkTransaction(a *Append, state *producerState) error {
	if !a.Batch.Transactional() {
		if state.firstOffset >= 0 {
			return kafkaerr.New(kerr.InvalidTxnState, "the producer has a transaction open in this partition, and the batch is not part of it")
		}
		return nil
	}
	return s.transactions[a.TransactionalID].mayWrite(sequence.Identity{Producer: a.Batch.Producer(), Epoch: a.Batch.Epoch()}, state.enlisted || a.Enlists)
}

// extend puts b at the end of p. where says where its bytes are.
func (s *sequencer) extend(p *Partition, b batch.Batch, where Extent) {
	where.Partition, where.Base, where.End = p.ID, p.HighWatermark, p.HighWatermark+b.Offsets()
	where.Size, where.MaxTimestamp = b.Size(), b.MaxTimestamp()
	p.HighWatermark, p.Size = where.End, p.Size+where.Size
	if n := len(s.extents); n > 0 && where.ControlBatch == nil {
		if last := &s.extents[n-1]; last.Partition == p.ID && last.Position+last.Size == where.Position && last.Size+where.Size <= joinLimit {
			last.End, last.Size, last.MaxTimestamp = where.End, last.Size+where.Size, max(last.MaxTimestamp, where.MaxTimestamp)
			return
		}
	}
	s.extents = append(s.extents, where)
}

var (
	replaceProducer = replacing("producer, partition_id", "epoch", "recent", "written_at")
	replaceOpen     = replacing("producer, partition_id", "first_offset")
)

func (s *sequencer) save() {
	var producers, opened []any
	for key, state := range s.producers {
		if state.changed {
			producers = append(producers, key.producer, int64(key.partition), int64(state.Epoch), state.Pack(), s.now)
		}
		if state.opened {
			opened = append(opened, key.producer, int64(key.partition), state.firstOffset)
		}
	}
	s.insert("producers", 5, producers, replaceProducer)
	s.insert("open_partitions", 3, opened, replaceOpen)
	grown := make([]*Partition, 0, len(s.partitions))
	for i := range s.extents {
		e := &s.extents[i]
		if e.WrittenAt = s.now; e.End == s.partitions[e.Partition].HighWatermark {
			grown = append(grown, s.partitions[e.Partition])
		}
	}
	s.saveExtents(s.extents...)
	s.savePartitions(grown...)
}
