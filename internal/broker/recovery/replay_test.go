package recovery

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/workload"
)

var replayTopic = &topic.Topic{Number: 1, ID: topic.ID{1}, Name: "orders", Partitions: 1}

// A simulation is an idempotent producer that sends batches of one record through two brokers, which may fail at any step.
// Its exported methods are the random actions.
type simulation struct {
	brokers [2]simulatedBroker
	files   []*laterFile
	// producer and lastFrames are the catalog, and journal is what the bucket has of it.
	producer   sequence.Producer
	lastFrames map[int64]int64
	journal    simulatedJournal
	// committed is how many batches the catalog has, and acknowledged how many the producer knows of.
	committed, acknowledged int32
}

type simulatedBroker struct {
	describer *wal.Describer
	// pending are the frames whose commits have not ended, in order.
	pending []pendingFrame
}

type pendingFrame struct {
	wal.Flush
	// key is empty if the PUT has failed.
	key string
}

type simulatedJournal struct {
	producer   sequence.Producer
	lastFrames map[int64]int64
	batches    int32
}

func (s *simulation) drawBroker(t *rapid.T) *simulatedBroker {
	return &s.brokers[rapid.IntRange(0, 1).Draw(t, "broker")]
}

// Send writes one of the five batches that may be in flight. Each broker has a clock of its own.
func (s *simulation) Send(t *rapid.T) {
	b := s.drawBroker(t)
	number := s.acknowledged + rapid.SampledFrom([]int32{0, 0, 0, 1, 1, 2, 4}).Draw(t, "batch")
	data := workload.Batch{Producer: 1, Sequence: number, Values: workload.Numbers(0, 1)}.Bytes()
	appends := []*catalog.Append{{Topic: replayTopic, Partition: replayTopic.Partition(0), Batch: data}}
	now := time.UnixMilli(int64(len(s.files) + rapid.IntRange(0, 10).Draw(t, "clock's error")))
	frame := pendingFrame{Flush: b.describer.Describe(appends, now)}

	// A PUT may be hedged, and one that fails may have taken effect.
	for range rapid.SampledFrom([]int{1, 1, 1, 1, 2, 0}).Draw(t, "copies") {
		stored := wal.StoredFrame{
			Description: &frame.Description,
			Batches:     []wal.StoredBatch{{Partition: appends[0].Partition, Header: data}},
		}
		frame.key = fmt.Sprint(wal.Prefix, len(s.files))
		s.files = append(s.files, &laterFile{key: frame.key, frames: []wal.StoredFrame{stored}})
	}
	b.pending = append(b.pending, frame)
}

// Commit ends a broker's oldest commit, which may fail, or take effect and lose its reply.
func (s *simulation) Commit(t *rapid.T) {
	b := s.drawBroker(t)
	if len(b.pending) == 0 {
		t.Skip()
	}
	frame := b.pending[0]
	b.pending = b.pending[1:]
	outcome := rapid.SampledFrom([]string{"succeeds", "succeeds", "succeeds", "fails", "loses its reply"}).Draw(t, "outcome")
	if frame.key == "" || outcome == "fails" {
		b.describer.Settle(frame.Description, "")
		return
	}

	s.lastFrames[frame.Description.ID.Writer] = frame.Description.ID.Number
	write := catalog.WriteOf(frame.Appends[0].Batch)
	write.MustStart = true
	earlier, err := s.producer.Admit(write)
	if err == nil && earlier == nil {
		s.producer.Record(write, 0, 0)
		s.committed++
	}
	if outcome == "loses its reply" {
		b.describer.Settle(frame.Description, "")
		return
	}
	b.describer.Settle(frame.Description, frame.key)
	if err == nil {
		s.acknowledged = max(s.acknowledged, write.Sequence+1)
	}
}

func (s *simulation) Stamp(t *rapid.T) {
	if rapid.IntRange(0, 3).Draw(t, "is due") > 0 {
		return
	}
	s.journal = simulatedJournal{producer: s.producer, lastFrames: maps.Clone(s.lastFrames), batches: s.committed}
	s.journal.producer.Recent = slices.Clone(s.producer.Recent)
}

// Check restores the cluster as it is now.
func (s *simulation) Check(t *rapid.T) {
	frames, lost := orderFrames(s.files, s.journal.lastFrames)
	require.Empty(t, lost)

	producer := s.journal.producer
	producer.Recent = slices.Clone(producer.Recent)
	plan := &replay{
		topics:    map[int64]*topic.Topic{1: replayTopic},
		lastTopic: 1,
		producers: map[producerKey]*sequence.Producer{{producer: 1, partition: replayTopic.Partition(0)}: &producer},
	}
	plan.plan(frames)
	next := s.journal.batches
	for _, b := range plan.Batches {
		require.Equal(t, next, b.Header.Sequence(), "once each, and in order")
		next++
	}
	require.GreaterOrEqual(t, next, s.acknowledged, "every acknowledged batch")
}

func TestAnIdempotentProducersAcknowledgedBatchesComeBackOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{lastFrames: map[int64]int64{}}
		for i := range s.brokers {
			s.brokers[i].describer = wal.NewDescriber()
		}
		for range 5 {
			t.Repeat(rapid.StateMachineActions(s))
		}
	})
}
