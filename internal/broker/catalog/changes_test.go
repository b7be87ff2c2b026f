package catalog_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
)

// A follower keeps high watermarks by nothing but the change feed of a second broker's catalog.
type follower struct {
	*testing.T
	*catalog.Catalog
	cursor         catalog.Cursor
	highWatermarks map[topic.Partition]int64
}

func newFeed(t *testing.T) (h harness, f *follower, url string) {
	url = rig.NewDatabase(t)
	c, err := onPostgres(t, url)
	h = newHarness(t, c, err)
	f = &follower{T: t, Catalog: must(onPostgres(t, url))(t), highWatermarks: map[topic.Partition]int64{}}
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	require.Empty(t, must(f.CompleteUpgrade(t.Context()))(t))
	// The first reads have lost track, because they begin with no cursor and open the pool's connections.
	rig.Eventually(t, func(c *assert.CollectT) {
		for range 20 {
			_, lostTrack := f.read()
			assert.False(c, lostTrack)
		}
	})
	return h, f, url
}

func (f *follower) read() (change catalog.Change, lostTrack bool) {
	var err error
	change, f.cursor, lostTrack, err = f.ReadChanges(f.Context(), f.cursor)
	require.NoError(f, err)
	for _, p := range change.Partitions {
		f.highWatermarks[p.ID] = max(f.highWatermarks[p.ID], p.HighWatermark)
	}
	return change, lostTrack
}

func TestTheFeedHasEveryCommitOnceThoughTheyEndOutOfOrder(t *testing.T) {
	h, f, _ := newFeed(t)
	const commitsEach = 40
	var writers sync.WaitGroup
	for index := range h.topic.Partitions {
		writers.Go(func() {
			for range commitsEach {
				h.commit(oneRecord(h.topic.Partition(index)))
			}
		})
	}
	defer writers.Wait()

	for seen := 0; seen < commitsEach*int(h.topic.Partitions); {
		change, lostTrack := f.read()
		require.False(t, lostTrack)
		seen += len(change.Partitions)
	}
	for index := range h.topic.Partitions {
		assert.EqualValues(t, commitsEach, f.highWatermarks[h.topic.Partition(index)])
	}
}

func TestTheFeedHasATransactionThatWasOvertakenByALaterOne(t *testing.T) {
	h, f, url := newFeed(t)
	slowID := h.topic.Partition(0)
	blocker := must(pgx.Connect(t.Context(), url))(t)
	defer blocker.Close(t.Context())
	must(blocker.Exec(t.Context(), fmt.Sprintf("BEGIN; SELECT FROM partitions WHERE id = %d FOR UPDATE", slowID)))(t)
	// The commit gets its transaction id when it locks its WAL file, and then waits for the partition.
	var slow sync.WaitGroup
	slow.Go(func() { h.commit(oneRecord(slowID)) })
	rig.Eventually(t, func(c *assert.CollectT) {
		var isWaiting bool
		const query = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))"
		assert.NoError(c, blocker.QueryRow(t.Context(), query).Scan(&isWaiting))
		assert.True(c, isWaiting)
	})
	must(h.CreateTopic(t.Context(), topic.Topic{Name: "later", Partitions: 1}))(t)
	f.read()
	require.Zero(t, f.highWatermarks[slowID])

	must(blocker.Exec(t.Context(), "ROLLBACK"))(t)
	slow.Wait()
	_, lostTrack := f.read()
	assert.False(t, lostTrack)
	assert.EqualValues(t, 1, f.highWatermarks[slowID])
}

func TestTheFeedHasControlBatchesAndSaysWhenItHasBeenTrimmed(t *testing.T) {
	h, f, _ := newFeed(t)
	id := h.topic.Partition(1)
	who := must(h.InitTransactions(t.Context(), "app", sequence.Nobody, 60_000))(t)
	h.commit(transactional(id, "app", who, 0))
	must(h.EndTransaction(t.Context(), "app", who, false, true))(t)

	change, _ := f.read()
	require.Len(t, change.ControlBatches, 1)
	assert.Equal(t, id, change.ControlBatches[0].Partition)
	assert.EqualValues(t, must(h.Extents(t.Context(), id, 1, 1))(t)[0].ControlBatch, change.ControlBatches[0].Batch)
	assert.Contains(t, change.Partitions, catalog.Partition{ID: id, HighWatermark: 2, LastStableOffset: 2, LastAbort: 1})

	// Transactions of other tests on the same server may hold the trimming back for a moment.
	h.commit(oneRecord(id))
	var endedBefore int64
	rig.Eventually(t, func(c *assert.CollectT) {
		endedBefore = must(h.TrimChanges(t.Context(), endedBefore))(c)
		change, _, lostTrack, err := f.ReadChanges(t.Context(), f.cursor)
		assert.NoError(c, err)
		assert.Empty(c, change.Partitions)
		assert.True(c, lostTrack)
	})
}
