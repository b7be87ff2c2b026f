package recovery

// Committing frames again
//
// The journal is a second behind the catalog, and with --wal bucket every record of that second is in a WAL file. This file
// decides which of their batches a restore appends, and in which order. It does no I/O.
//
// The files also hold batches that were never acknowledged: refused ones, repeated ones, and those that were under way.
// Nothing says which is which, so the rules of idempotence decide again, as they did the first time:
//
//   - An idempotent producer's batches are put in the order of their sequence numbers. Each is taken once, and none after a
//     gap. The producer cannot have been told of a batch behind a gap, and sends it again if it is still running.
//   - If a WAL file is known to be lost, a gap may be that file's. Then the batches behind it are taken, and the gap is reported.
//   - Any other producer's batches are all taken, so one that was sent twice is there twice.
//   - A frame that failed gives only what an idempotent producer's later batches need, in case its commit took effect after all.
//   - A transaction's batches are never taken. Its commit is not in the journal, so it is aborted whole.

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxCommitDelay is far longer than a client waits for an answer. A frame that the catalog still lacked
// so long after it was written was left by a broker that died, and its batches have been sent again.
const maxCommitDelay = 5 * time.Minute

type producerKey struct {
	producer  int64
	partition topic.Partition
}

// A replay is the state of the catalog that frames are committed to. plan changes it as their batches would.
type replay struct {
	topics    map[int64]*topic.Topic // by number
	lastTopic int64
	producers map[producerKey]*sequence.Producer
	// firstKnownProducer is the least id from which no producer's state has been forgotten.
	firstKnownProducer int64
	// acceptsGaps says that some batches are known to be lost.
	acceptsGaps bool

	// These are the results.
	catalog.Recommit
	newTopics        []string
	transactionalIDs []string
	gaps             []SequenceGap
}

type laterBatch struct {
	catalog.LaterBatch
	hasFailed bool
}

// plan chooses the batches of frames, which are in the order of their writing.
func (r *replay) plan(frames []*laterFrame) {
	r.planTopics(frames)
	batches := r.candidates(frames)
	sortBySequence(batches)
	for _, b := range withoutUnneededFailures(batches) {
		if r.admit(b) {
			r.Batches = append(r.Batches, b.LaterBatch)
		}
	}
}

// planTopics adds the topics and the partitions that were made after the catalog's time.
func (r *replay) planTopics(frames []*laterFrame) {
	changed := map[int64]*topic.Topic{}
	for _, f := range frames {
		for _, named := range f.Description.Topics {
			known := r.topics[named.Number]
			isNew := known == nil && named.Number > r.lastTopic
			hasGrown := known != nil && known.ID == named.ID && known.Partitions < named.Partitions
			if isNew || hasGrown {
				r.topics[named.Number] = &named
				changed[named.Number] = &named
			}
		}
	}

	// Of topics with one name, all but the newest had been deleted.
	newest := map[string]int64{}
	for _, number := range slices.Sorted(maps.Keys(r.topics)) {
		family := catalog.FamilyOf(r.topics[number].Name)
		if older, exists := newest[family]; exists && number > r.lastTopic {
			delete(r.topics, older)
			delete(changed, older)
		}
		newest[family] = number
	}

	for _, number := range slices.Sorted(maps.Keys(changed)) {
		r.Topics = append(r.Topics, changed[number])
		if number > r.lastTopic {
			r.newTopics = append(r.newTopics, changed[number].Name)
		}
	}
}

// candidates returns the sound batches that are in no transaction, and whose partitions exist.
func (r *replay) candidates(frames []*laterFrame) (batches []laterBatch) {
	for _, f := range frames {
		r.transactionalIDs = append(r.transactionalIDs, f.Description.TransactionalIDs...)
		exists := map[int64]bool{}
		for _, named := range f.Description.Topics {
			known := r.topics[named.Number]
			exists[named.Number] = known != nil && known.ID == named.ID
		}

		wholeBytes := f.file.frames[len(f.file.frames)-1].End
		for _, b := range f.Batches {
			number := b.Partition.Topic()
			if b.Damage != nil || b.Header.Transactional() || !exists[number] || b.Partition.Index() >= r.topics[number].Partitions {
				continue
			}
			later := catalog.LaterBatch{
				Partition: b.Partition,
				Header:    b.Header,
				Key:       f.file.key,
				FileSize:  wholeBytes,
				Position:  b.Position,
			}
			batches = append(batches, laterBatch{LaterBatch: later, hasFailed: f.hasFailed})
		}
	}
	return batches
}

func (b laterBatch) key() producerKey {
	return producerKey{producer: b.Header.Producer(), partition: b.Partition}
}

func (b laterBatch) isIdempotent() bool { return b.Header.Producer() >= 0 }

// sortBySequence reorders each idempotent producer's batches of a partition among the places that they have.
// They may have gone through several brokers, whose frames were not committed in the order of their writing.
func sortBySequence(batches []laterBatch) {
	places := map[producerKey][]int{}
	for i, b := range batches {
		if b.isIdempotent() {
			places[b.key()] = append(places[b.key()], i)
		}
	}

	for _, indexes := range places {
		own := make([]laterBatch, len(indexes))
		for i, place := range indexes {
			own[i] = batches[place]
		}
		slices.SortStableFunc(own, func(a, b laterBatch) int {
			return cmp.Or(cmp.Compare(a.Header.Epoch(), b.Header.Epoch()), int(distance(b.Header.Sequence(), a.Header.Sequence())))
		})
		for i, place := range indexes {
			batches[place] = own[i]
		}
	}
}

// distance returns how far one sequence number is ahead of another, or behind it. They have 31 bits, and wrap around.
func distance(from, to int32) int32 { return (to - from) << 1 >> 1 }

// withoutUnneededFailures drops the batches of failed frames, unless a later batch of the same producer and epoch may rest on them.
func withoutUnneededFailures(batches []laterBatch) (kept []laterBatch) {
	type session struct {
		producerKey
		epoch int16
	}
	hasLater := map[session]bool{}
	for _, b := range slices.Backward(batches) {
		s := session{producerKey: b.key(), epoch: b.Header.Epoch()}
		if b.hasFailed && !hasLater[s] {
			continue
		}
		hasLater[s] = b.isIdempotent()
		kept = append(kept, b)
	}
	slices.Reverse(kept)
	return kept
}

// admit applies the rules of idempotence.
func (r *replay) admit(b laterBatch) bool {
	if !b.isIdempotent() {
		return true
	}
	state := r.producers[b.key()]
	if state == nil {
		state = &sequence.Producer{}
		r.producers[b.key()] = state
	}

	write := catalog.WriteOf(b.Header)
	write.MustStart = b.Header.Producer() >= r.firstKnownProducer
	earlier, err := state.Admit(write)
	if earlier != nil {
		return false
	}
	if err != nil {
		skipped := skippedRecords(state, write)
		if !r.acceptsGaps || skipped <= 0 {
			return false
		}
		t := r.topics[b.Partition.Topic()]
		r.gaps = append(r.gaps, SequenceGap{Topic: t.Name, Partition: b.Partition.Index(), Producer: b.Header.Producer(), Records: skipped})
	}
	// Only the sequence numbers matter here.
	state.Record(write, 0, 0)
	return true
}

// skippedRecords returns how many of a producer's records would be missing before a batch. It is negative for an old batch.
func skippedRecords(state *sequence.Producer, write sequence.Write) int32 {
	switch {
	case state.Known && write.Epoch < state.Epoch:
		return -1
	case state.Known && write.Epoch == state.Epoch && len(state.Recent) > 0:
		expected := (state.Recent[len(state.Recent)-1].LastSequence + 1) & math.MaxInt32
		return distance(expected, write.Sequence)
	default:
		return write.Sequence
	}
}
