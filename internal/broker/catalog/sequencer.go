package catalog

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// maxJoinedExtentBytes bounds an extent of several batches, since a read from its middle loads all of it.
	maxJoinedExtentBytes = 256 << 10
	// noOffset stands for an offset that does not exist, as in Kafka's protocol.
	noOffset = -1
)

// A sequencer changes partitions, producers and transactional ids within one SQL transaction. It loads their rows,
// applies the rules of package sequence to them in memory, and saves them in bulk. commit.go explains why that is safe.
// The rules are in this file, and the statements in sequencer_rows.go.
type sequencer struct {
	*tx
	transactions map[string]*Transaction
	partitions   map[topic.Partition]*lockedPartition
	producers    map[producerKey]*producerState
	// lastForgotten is the highest id of a producer that may have lost any state.
	lastForgotten int64

	// The rest is what save has to write.
	changedTransactions map[string]*Transaction
	changedProducers    []*producerState
	grown               []*lockedPartition
	extents             []Extent
}

type lockedPartition struct {
	Partition
	address rowAddress
	// hasGrown says that it is in sequencer.grown.
	hasGrown bool
}

type producerKey struct {
	producer  int64
	partition topic.Partition
}

// A producerState is one producer's rows of producers and open_partitions for one partition.
type producerState struct {
	key producerKey
	sequence.Producer
	// address is valid if PostgreSQL has its row of producers.
	address rowAddress
	// changed says that it is in sequencer.changedProducers.
	changed bool

	// enlisted says that the partition has been added to the producer's open transaction.
	enlisted bool
	// firstOffset is that of the open transaction's first record here, or noOffset.
	firstOffset int64
	// firstOffsetChanged says that firstOffset must be saved.
	firstOffsetChanged bool
}

// hasOpenRecords reports whether the producer has written to the partition in a transaction that is still open.
func (p *producerState) hasOpenRecords() bool { return p.firstOffset >= 0 }

func newSequencer(t *tx) *sequencer {
	t.planForLookUps()
	return &sequencer{tx: t, changedTransactions: map[string]*Transaction{}}
}

// isAheadOfCatalog reports whether the append would get an offset that has been given out before.
func (s *sequencer) isAheadOfCatalog(a *Append) bool {
	p := s.partitions[a.Partition]
	return p != nil && p.HighWatermark < a.KnownHighWatermark
}

// admit gives a batch the next offsets of its partition, unless it is refused or is a duplicate.
func (s *sequencer) admit(a *Append, fileID int64) Outcome {
	p := s.partitions[a.Partition]
	if p == nil {
		return Outcome{Err: ErrNoTopic}
	}

	// Only an idempotent or transactional producer has a state.
	if state := s.producers[producerKey{producer: a.Batch.Producer(), partition: p.ID}]; state != nil {
		earlier, err := s.admitFromProducer(a, state, p.HighWatermark)
		if err != nil {
			return Outcome{Err: err}
		}
		if earlier != nil {
			return Outcome{Offset: earlier.Offset, Timestamp: earlier.Timestamp, LogStartOffset: p.LogStartOffset, Duplicate: true}
		}
	}

	outcome := Outcome{Offset: p.HighWatermark, Timestamp: a.Batch.MaxTimestamp(), LogStartOffset: p.LogStartOffset}
	s.appendRecords(p, a.Batch, Extent{Object: fileID, Position: a.Position})
	return outcome
}

// appendRecords is appendBatch for a producer's batch.
func (s *sequencer) appendRecords(p *lockedPartition, b batch.Batch, e Extent) {
	// The last stable offset follows the high watermark for as long as no transaction is open.
	staysStable := p.LastStableOffset == p.HighWatermark && !b.Transactional()
	s.appendBatch(p, b, e)
	if staysStable {
		p.LastStableOffset = p.HighWatermark
	}
}

// WriteOf returns what the rules of idempotence need to know of a batch.
func WriteOf(b batch.Batch) sequence.Write {
	return sequence.Write{Epoch: b.Epoch(), Sequence: b.Sequence(), Records: b.Offsets()}
}

// admitFromProducer checks a batch against its producer's transaction and sequence numbers, and records that it
// gets the given offset. For a duplicate it records nothing, and returns the receipt of the earlier batch.
func (s *sequencer) admitFromProducer(a *Append, state *producerState, offset int64) (earlier *sequence.Receipt, err error) {
	if err := s.checkTransaction(a, state); err != nil {
		return nil, err
	}
	write := WriteOf(a.Batch)
	write.MustStart = s.mustStartAtZero(a, state)
	earlier, err = state.Admit(write)
	if err != nil || earlier != nil {
		return earlier, err
	}

	state.Record(write, offset, a.Batch.MaxTimestamp())
	s.markChanged(state)
	if a.Batch.Transactional() && !state.hasOpenRecords() {
		s.markOngoing(s.transactions[a.TransactionalID])
		state.enlisted = true
		state.firstOffset = offset
		state.firstOffsetChanged = true
	}
	return nil, nil
}

func (s *sequencer) markChanged(state *producerState) {
	if !state.changed {
		state.changed = true
		s.changedProducers = append(s.changedProducers, state)
	}
}

// markOngoing begins a transaction, and so starts its timeout, unless it has begun.
func (s *sequencer) markOngoing(txn *Transaction) {
	if txn.State == sequence.Ongoing {
		return
	}
	txn.State = sequence.Ongoing
	txn.StartedAt = s.now
	s.changedTransactions[txn.ID] = txn
}

// mustStartAtZero reports whether a producer that the partition does not know must begin with sequence 0.
// Kafka lets it begin anywhere, because the partition may have forgotten it.
func (s *sequencer) mustStartAtZero(a *Append, state *producerState) bool {
	switch {
	case a.MustStart:
		return true
	case a.Batch.Transactional() && a.Enlists:
		// Under KIP-890 each transaction has a new epoch, and each epoch begins with sequence 0.
		return true
	case a.Topic != nil && a.Topic.EpochBase > 0 && !haveSameBase(a.Batch.Producer(), s.lastForgotten):
		// The producer has come from the topic's source, which may have forgotten it.
		return false
	case s.postgres && !state.Known && a.Batch.Sequence() != 0:
		// In a cluster, the producer's first batch may still be on its way through another broker.
		// That must be so if no state of this producer can have been forgotten.
		return a.Batch.Producer() > s.lastForgotten
	default:
		return false
	}
}

// checkTransaction refuses a batch that does not belong to its producer's open transaction.
func (s *sequencer) checkTransaction(a *Append, state *producerState) error {
	if a.Batch.Transactional() {
		who := sequence.Identity{Producer: a.Batch.Producer(), Epoch: a.Batch.Epoch()}
		return s.transactions[a.TransactionalID].checkWrite(who, state.enlisted || a.Enlists)
	}
	if state.hasOpenRecords() {
		return kafkaerr.New(kerr.InvalidTxnState, "the producer has a transaction open in this partition, and the batch is not part of it")
	}
	return nil
}

// appendBatch puts b at the end of p. The caller fills in where the bytes are: e.Object and e.Position, or e.ControlBatch.
func (s *sequencer) appendBatch(p *lockedPartition, b batch.Batch, e Extent) {
	e.Partition = p.ID
	e.Base = p.HighWatermark
	e.End = p.HighWatermark + b.Offsets()
	e.Size = b.Size()
	e.MaxTimestamp = b.MaxTimestamp()
	e.WrittenAt = s.now

	p.HighWatermark = e.End
	p.Size += e.Size
	if !p.hasGrown {
		p.hasGrown = true
		s.grown = append(s.grown, p)
	}

	if len(s.extents) > 0 {
		last := &s.extents[len(s.extents)-1]
		if canJoin(last, &e) {
			last.End = e.End
			last.Size += e.Size
			last.MaxTimestamp = max(last.MaxTimestamp, e.MaxTimestamp)
			return
		}
	}
	s.extents = append(s.extents, e)
}

// canJoin reports whether two extents can share a row, because one follows the other in a WAL file.
func canJoin(last, next *Extent) bool {
	if next.ControlBatch != nil || last.Partition != next.Partition || last.Object != next.Object {
		return false
	}
	return last.Position+last.Size == next.Position && last.Size+next.Size <= maxJoinedExtentBytes
}
