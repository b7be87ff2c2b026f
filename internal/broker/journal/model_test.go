package journal_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A model makes random changes to a catalog. Its exported methods are the actions.
type model struct {
	harness *harness
}

func (m model) drawName(t *rapid.T) string {
	return rapid.SampledFrom([]string{"a", "b", "c.d", "c_d"}).Draw(t, "name")
}

func (m model) drawTopic(t *rapid.T) *topic.Topic {
	topics, err := m.harness.catalog.Topics(t.Context())
	require.NoError(t, err)
	return topics[rapid.IntRange(0, len(topics)-1).Draw(t, "topic")]
}

func (m model) drawPartition(t *rapid.T) topic.Partition {
	chosen := m.drawTopic(t)
	return chosen.Partition(rapid.Int32Range(0, chosen.Partitions-1).Draw(t, "partition"))
}

func (m model) CreateTopic(t *rapid.T) {
	// It is refused if the name is taken, and that too must leave the journal right.
	_, _ = m.harness.catalog.CreateTopic(t.Context(), topic.Topic{Name: m.drawName(t), Partitions: 2})
}

func (m model) AlterTopic(t *rapid.T) {
	_, err := m.harness.catalog.AlterTopic(t.Context(), m.drawTopic(t).Number, func(changed *topic.Topic) error {
		changed.Partitions++
		changed.Settings = topic.Settings{topic.RetentionMs: fmt.Sprint(changed.Partitions)}
		return nil
	})
	require.NoError(t, err)
}

func (m model) DeleteTopic(t *rapid.T) {
	if chosen := m.drawTopic(t); chosen.Number != m.harness.orders.Number {
		require.NoError(t, m.harness.catalog.DeleteTopic(t.Context(), chosen))
	}
}

func (m model) Append(t *rapid.T) {
	_, err := m.harness.commit(catalog.Reserved, m.drawPartition(t))
	require.NoError(t, err)
}

func (m model) DeleteRecords(t *rapid.T) {
	_, err := m.harness.catalog.AdvanceLogStartOffset(t.Context(), m.drawPartition(t), -1)
	require.NoError(t, err)
}

func (m model) CommitOffsets(t *rapid.T) {
	offset := catalog.Offset{Partition: m.drawPartition(t), Next: rapid.Int64Range(0, 3).Draw(t, "offset")}
	commit := catalog.OffsetCommit{Group: m.drawName(t), Generation: -1, Offsets: []catalog.Offset{offset}}
	require.NoError(t, m.harness.catalog.CommitOffsets(t.Context(), commit))
}

func (m model) Transact(t *rapid.T) {
	c := m.harness.catalog
	id := m.drawName(t)
	who, err := c.InitTransactions(t.Context(), id, sequence.Nobody, 60_000)
	require.NoError(t, err)
	require.NoError(t, c.AddToTransaction(t.Context(), id, who, []topic.Partition{m.drawPartition(t)}, "group"))

	offsets := []catalog.Offset{{Partition: m.drawPartition(t), Next: 1}}
	commit := catalog.OffsetCommit{
		Group:           "group",
		Generation:      -1,
		Offsets:         offsets,
		Transactional:   true,
		TransactionalID: id,
		Producer:        who,
	}
	require.NoError(t, c.CommitOffsets(t.Context(), commit))
	if rapid.Bool().Draw(t, "ends") {
		_, err = c.EndTransaction(t.Context(), id, who, rapid.Bool().Draw(t, "commits"), true)
		require.NoError(t, err)
	}
}

func (m model) CleanUp(t *rapid.T) {
	c := m.harness.catalog
	require.NoError(t, c.PurgeDeletedTopics(t.Context()))
	require.NoError(t, c.ReleaseWAL(t.Context()))
	garbage, err := c.DeletableAfter(t.Context(), catalog.Object{}, 0, 100)
	require.NoError(t, err)
	require.NoError(t, c.ForgetDeleted(t.Context(), garbage...))
}

func (m model) Stamp(t *rapid.T) { require.NoError(t, m.harness.writer.Stamp(t.Context())) }

func (m model) Flush(*rapid.T) { m.harness.flush() }

func (m model) Snapshot(t *rapid.T) { require.NoError(t, m.harness.writer.Snapshot(t.Context())) }

func (m model) Check(*rapid.T) {}

// One catalog goes through all the cases, so the later ones begin with a long history.
func TestTheBucketHasEveryRowWhateverHasChanged(t *testing.T) {
	onBoth(t, func(h *harness) {
		cases := 0
		rapid.Check(h.T, func(t *rapid.T) {
			cases++
			if cases <= 15 {
				t.Repeat(rapid.StateMachineActions(model{harness: h}))
				h.requireSame()
			}
		})
	})
}

// Each commit adds a record to one of the first two partitions, and to one of the last two. So both pairs always have as many.
func TestEveryFileEndsAtAStateThatTheCatalogWasInThoughTwoBrokersWriteThem(t *testing.T) {
	onBoth(t, func(h *harness) {
		const committers, commits = 4, 40
		var committing, stamping sync.WaitGroup
		for i := range int32(committers) {
			committing.Go(func() {
				for range commits {
					_, err := h.commit(catalog.Reserved, h.orders.Partition(i/2), h.orders.Partition(2+i%2))
					assert.NoError(h, err)
				}
			})
		}
		ctx, stop := context.WithCancel(h.Context())
		for _, writer := range []*journal.Writer{h.writer, h.newWriter()} {
			stamping.Go(func() {
				for deadline.Sleep(ctx, 20*time.Millisecond) == nil {
					assert.NoError(h, writer.Flush(h.Context()))
				}
			})
		}
		committing.Wait()
		stop()
		stamping.Wait()
		h.requireSame()

		files := h.keys(journal.FilePrefix)
		for _, key := range slices.Backward(files[max(0, len(files)-10):]) {
			require.NoError(h, h.bucket.Delete(h.Context(), key))
			loaded, _, err := h.tryLoad(journal.Target{})
			require.NoError(h, err)
			p, err := loaded.Partitions(h.Context())
			require.NoError(h, err)
			assert.Equal(h, p[0].HighWatermark+p[1].HighWatermark, p[2].HighWatermark+p[3].HighWatermark, "before %s", key)
		}
	})
}
