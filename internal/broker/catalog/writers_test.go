package catalog_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
)

// floodWithOffsets starts an offset commit for each of many groups, and counts those that have returned.
func (h harness) floodWithOffsets(running *sync.WaitGroup) *atomic.Int64 {
	returned := new(atomic.Int64)
	for i := range 20 {
		running.Go(func() {
			offsets := []catalog.Offset{{Partition: h.topic.Partition(0)}}
			commit := catalog.OffsetCommit{Group: fmt.Sprint(i), Generation: -1, Offsets: offsets}
			assert.NoError(h, h.CommitOffsets(h.Context(), commit))
			returned.Add(1)
		})
	}
	return returned
}

func TestOffsetCommitsThatAreStuckInPostgresHoldUpNoOtherWrite(t *testing.T) {
	url := rig.NewDatabase(t)
	c, err := onPostgres(t, url)
	h := newHarness(t, c, err)
	var running sync.WaitGroup
	defer running.Wait()
	locker := must(pgx.Connect(t.Context(), url))(t)
	defer locker.Close(context.Background())
	must(locker.Exec(t.Context(), "BEGIN; LOCK TABLE consumer_groups"))(t)
	awaitStuck := func(n int) {
		const query = "SELECT COUNT(*) >= %d FROM pg_stat_activity WHERE wait_event = 'relation' AND datname = '%s'"
		stuck := fmt.Sprintf(query, n, locker.Config().Database)
		require.NoError(t, rig.SharedPostgres(t).AwaitTrue(t.Context(), stuck))
	}

	returned := h.floodWithOffsets(&running)
	awaitStuck(1)
	must(h.CreateTopic(t.Context(), topic.Topic{Name: "other", Partitions: 1}))(t)

	// Appends go on even when every other connection for writing is taken.
	for i := range 5 {
		running.Go(func() {
			assert.NoError(t, h.SaveGroup(t.Context(), catalog.Group{ID: fmt.Sprint("saved", i)}, catalog.Lease{}))
		})
	}
	awaitStuck(5)
	h.commit(oneRecord(h.topic.Partition(0)))
	assert.Zero(t, returned.Load())
}

func TestAnAppendGoesAheadOfTheWritesThatWaitForSQLite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := onSQLite(t)
		frame := h.frame(oneRecord(h.topic.Partition(0)))
		var running sync.WaitGroup
		defer running.Wait()
		// holdWriter starts a transaction that lasts until release is called.
		holdWriter := func() (release func()) {
			released := make(chan struct{})
			running.Go(func() {
				_, err := h.Reserve(t.Context(), catalog.Segment, catalog.Reserved, 1, func(_ int, id int64) string {
					<-released
					return fmt.Sprint(id)
				})
				assert.NoError(t, err)
			})
			synctest.Wait()
			return func() { close(released) }
		}

		releaseFirst := holdWriter()
		offsets := h.floodWithOffsets(&running)
		synctest.Wait()
		releaseSecond := holdWriter()
		defer releaseSecond()
		running.Go(func() {
			_, err := h.Commit(t.Context(), frame)
			assert.NoError(t, err)
		})
		synctest.Wait()
		releaseFirst()
		synctest.Wait()
		assert.EqualValues(t, 1, h.state(h.topic.Partition(0)).HighWatermark)
		assert.LessOrEqual(t, offsets.Load(), int64(1))
	})
}
