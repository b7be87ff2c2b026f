package catalog_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/workload"
)

func TestWritersSideBySideGetEachOffsetOnce(t *testing.T) {
	onBoth(t, func(h harness) {
		var writers sync.WaitGroup
		offsets := make([][]int64, 4)
		for w := range offsets {
			writers.Go(func() {
				name := fmt.Sprint(w)
				who := must(h.InitTransactions(h.Context(), name, sequence.Nobody, 60_000))(h)
				for i := range int32(15) {
					mine := plain(h.topic.Partition(0), 1, 0)
					// The order of the two partitions alternates, which must not lead to a deadlock.
					before := transactional(h.topic.Partition(1+i%2), name, who, 0)
					after := transactional(h.topic.Partition(2-i%2), name, who, 0)
					h.commit(before, mine, after)
					who = must(h.EndTransaction(h.Context(), name, who, true, true))(h)
					offsets[w] = append(offsets[w], mine.Offset)
				}
			})
		}
		writers.Wait()

		distinct := slices.Compact(slices.Sorted(slices.Values(slices.Concat(offsets...))))
		assert.Len(h, distinct, 60)
		p := h.state(h.topic.Partition(2))
		assert.Equal(h, []int64{120, 120}, []int64{p.LastStableOffset, p.HighWatermark})
	})
}

func TestAFrameThatIsCommittedAgainCountsOnce(t *testing.T) {
	onBoth(t, func(h harness) {
		id := h.topic.Partition(0)
		frame := h.frame(plain(id, 2, 0), plain(id, 3, 0))
		for range 2 {
			must(h.Commit(h.Context(), frame))(h)
			assert.EqualValues(h, 2, frame.Appends[1].Offset)
		}
		assert.EqualValues(h, 5, h.state(id).HighWatermark)
		assert.Len(h, must(h.Extents(h.Context(), id, 0, 10))(h), 1, "adjacent batches make one extent")
	})
}

func TestWhatWasGivenUpCannotBePutToUse(t *testing.T) {
	onBoth(t, func(h harness) {
		id := h.topic.Partition(0)
		h.commit(plain(id, 2, 0))
		frame := h.frame(plain(id, 1, 0))
		pack := h.reserve(catalog.Pack)
		r := h.rangesToRoll()[0]

		require.NoError(h, h.Abandon(h.Context(), -time.Second))
		_, err := h.Commit(h.Context(), frame)
		assert.ErrorContains(h, err, "given up")
		assert.False(h, h.replace(r, pack))
		assert.ElementsMatch(h, []string{frame.File.Key, pack.Key}, h.deletable())

		require.True(h, h.replace(r, h.reserve(catalog.Pack)))
		assert.False(h, h.replace(r, h.reserve(catalog.Pack)), "a second janitor")
	})
}

func TestGarbageWaitsUntilTheBucketsJournalHasHadItForTheGracePeriod(t *testing.T) {
	onBoth(t, func(h harness) {
		deletable := func(grace time.Duration) []catalog.Object {
			return must(h.DeletableAfter(h.Context(), catalog.Object{}, grace, 10))(h)
		}
		frame := h.frame(plain(h.topic.Partition(0), 1, 0))
		must(h.Commit(h.Context(), frame))(h)
		before := h.stamp()
		must(h.AdvanceLogStartOffset(h.Context(), h.topic.Partition(0), -1))(h)
		require.NoError(h, h.ReleaseWAL(h.Context()))
		after := h.stamp()

		require.NoError(h, h.MarkStored(h.Context(), before))
		assert.Empty(h, deletable(0), "the bucket's journal still has it in use")
		require.NoError(h, h.MarkStored(h.Context(), after))
		assert.Len(h, deletable(0), 1)
		assert.Empty(h, deletable(time.Hour))
	})
}

func TestRetentionTakesWholeExtentsFromTheStart(t *testing.T) {
	onBoth(t, func(h harness) {
		id := h.topic.Partition(0)
		for _, age := range []time.Duration{3 * time.Hour, 2 * time.Hour, -time.Hour, 5 * time.Hour} {
			h.commit(plain(id, 10, age))
		}
		extentSize := h.state(id).Size / 4
		who := must(h.InitTransactions(h.Context(), "x", sequence.Nobody, 60_000))(h)
		h.commit(transactional(id, "x", who, 0))
		time.Sleep(5 * time.Millisecond)

		wantByLimit := map[catalog.Retention]int64{
			{Millis: -1, Bytes: -1}:                       0,
			{Millis: 1, Bytes: -1}:                        20,
			{Millis: time.Hour.Milliseconds(), Bytes: -1}: 0, // They have only just been written.
			{Millis: -1, Bytes: 3 * extentSize}:           10,
			{Millis: -1, Bytes: 0}:                        40,
		}
		for limit, want := range wantByLimit {
			expired := must(h.Expired(h.Context(), func(*topic.Topic) catalog.Retention { return limit }))(h)
			assert.Equal(h, want, expired[id], "%+v", limit)
		}

		assert.EqualValues(h, 10, must(h.FirstSince(h.Context(), id, 0, time.Now().Add(-150*time.Minute).UnixMilli()))(h).Base)
		assert.EqualValues(h, 20, must(h.Latest(h.Context(), id, 0))(h).Base)
		must(h.AdvanceLogStartOffset(h.Context(), id, 15))(h)
		_, err := h.Extents(h.Context(), id, 14, 1)
		assert.ErrorIs(h, err, kerr.OffsetOutOfRange)
	})
}

func TestTheLastStableOffsetIsNeverBelowTheStart(t *testing.T) {
	onBoth(t, func(h harness) {
		id := h.topic.Partition(0)
		var observed catalog.Partition
		h.Observe(func(change catalog.Change) { observed = change.Partitions[0] })
		first := must(h.InitTransactions(h.Context(), "first", sequence.Nobody, 60_000))(h)
		second := must(h.InitTransactions(h.Context(), "second", sequence.Nobody, 60_000))(h)
		h.commit(transactional(id, "first", first, 0), transactional(id, "second", second, 0), plain(id, 3, 0))
		// stable returns the last stable offset by each way in which the catalog reports it.
		stable := func() []int64 {
			return []int64{
				observed.LastStableOffset,
				h.state(id).LastStableOffset,
				must(h.Partitions(h.Context()))(h)[0].LastStableOffset,
				must(h.SomePartitions(h.Context(), []topic.Partition{id}))(h)[0].LastStableOffset,
			}
		}
		must(h.AdvanceLogStartOffset(h.Context(), id, -1))(h)
		assert.Equal(h, []int64{5, 5, 5, 5}, stable())

		h.commit(plain(id, 2, 0), transactional(id, "second", second, 1))
		must(h.EndTransaction(h.Context(), "first", first, true, true))(h)
		assert.Equal(h, []int64{5, 5, 5, 5}, stable(), "the second transaction is still open")

		must(h.EndTransaction(h.Context(), "second", second, false, true))(h)
		assert.Equal(h, []int64{10, 10, 10, 10}, stable())
		assert.Len(h, must(h.Aborts(h.Context(), id, 5, 10))(h), 1)
	})
}

func TestOffsetsWaitForTheirTransactionAndHeedTheGeneration(t *testing.T) {
	onBoth(t, func(h harness) {
		const group = "g\x00\xff"
		id := h.topic.Partition(1)
		h.commit(plain(id, 10, 0))
		require.NoError(h, h.SaveGroup(h.Context(), catalog.Group{ID: group, ProtocolType: "consumer", Generation: 4}, catalog.Lease{}))
		commit := catalog.OffsetCommit{
			Group:      group,
			Generation: 3,
			Offsets:    []catalog.Offset{{Partition: id, Next: 1}, {Partition: id, Next: 2}},
		}
		assert.ErrorIs(h, h.CommitOffsets(h.Context(), commit), kerr.IllegalGeneration)
		commit.Generation = 4
		require.NoError(h, h.CommitOffsets(h.Context(), commit))

		stored := func() string {
			o := must(h.Offsets(h.Context(), group))(h)[0]
			return fmt.Sprint(o.Next, o.Pending)
		}
		commit.Transactional = true
		commit.TransactionalID = "x"
		commit.Enlists = true
		commit.Offsets[1].Next = 7
		// A negative timeout makes the transaction overdue at once.
		commit.Producer = must(h.InitTransactions(h.Context(), "x", sequence.Nobody, -1))(h)
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		assert.Equal(h, "2 true", stored())
		assert.Equal(h, []string{"x"}, must(h.AbortOverdue(h.Context()))(h))
		assert.Equal(h, "2 false", stored())

		commit.Producer = must(h.InitTransactions(h.Context(), "x", commit.Producer, 60_000))(h)
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		must(h.EndTransaction(h.Context(), "x", commit.Producer, true, true))(h)
		assert.Equal(h, "7 false", stored())
		want := catalog.Position{Group: group, Topic: "orders", Partition: h.topic.Partition(1), Next: 7, HighWatermark: 10}
		assert.Equal(h, []catalog.Position{want}, must(h.Positions(h.Context()))(h))
	})
}

func TestWhatIsIdleExpires(t *testing.T) {
	onBoth(t, func(h harness) {
		id := h.topic.Partition(0)
		other := h.topic.Partition(1)
		open := must(h.InitTransactions(h.Context(), "open", sequence.Nobody, 60_000))(h)
		must(h.InitTransactions(h.Context(), "idle", sequence.Nobody, 60_000))(h)
		idempotent := workload.Batch{Producer: must(h.NewProducer(h.Context()))(h), Values: workload.Numbers(0, 1)}
		h.commit(transactional(id, "open", open, 0), &catalog.Append{Partition: id, Batch: idempotent.Bytes()})
		cases := []struct {
			age  time.Duration
			left int
		}{
			{age: time.Hour, left: 2},
			{age: -time.Second, left: 1},
		}
		for _, c := range cases {
			require.NoError(h, h.ExpireProducers(h.Context(), c.age, c.age))
			assert.Len(h, must(h.ProducersOfMany(h.Context(), []topic.Partition{id}))(h)[id], c.left)
			assert.Len(h, must(h.Transactions(h.Context()))(h), c.left)
		}

		require.NoError(h, h.SaveGroup(h.Context(), catalog.Group{ID: "g", ProtocolType: "consumer"}, catalog.Lease{}))
		commit := catalog.OffsetCommit{Group: "g", Offsets: []catalog.Offset{{Partition: id}, {Partition: other}}}
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		left := func(retention time.Duration, inUse func(topic.Partition) bool) int {
			require.NoError(h, h.ExpireOffsets(h.Context(), "g", catalog.Lease{}, retention, inUse))
			return len(must(h.Offsets(h.Context(), "g"))(h))
		}
		assert.Equal(h, 1, left(-time.Second, func(p topic.Partition) bool { return p == id }))
		assert.Equal(h, 1, left(time.Hour, nil))
		assert.Equal(h, 0, left(-time.Second, nil))
		assert.Empty(h, must(h.Groups(h.Context()))(h))
	})
}

func TestOnlyAChangeCallsForAJournalFile(t *testing.T) {
	onBoth(t, func(h harness) {
		h.SetOffsetRetention(1000 * time.Hour)
		commit := catalog.OffsetCommit{Group: "g", Generation: -1, Offsets: []catalog.Offset{{Partition: h.topic.Partition(0), Next: 1}}}
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		h.stamp()
		changes := h.Changes()
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		require.NoError(h, h.ExpireOffsets(h.Context(), "g", catalog.Lease{}, time.Hour, nil))
		require.NoError(h, h.ReleaseWAL(h.Context()))
		assert.False(h, must(h.JournalStatus(h.Context()))(h).HasChanges)
		assert.Equal(h, changes, h.Changes())

		commit.Offsets[0].Next++
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		assert.True(h, must(h.JournalStatus(h.Context()))(h).HasChanges)
		assert.Equal(h, changes+1, h.Changes())

		h.stamp()
		h.SetOffsetRetention(time.Second)
		time.Sleep(20 * time.Millisecond)
		require.NoError(h, h.CommitOffsets(h.Context(), commit))
		assert.True(h, must(h.JournalStatus(h.Context()))(h).HasChanges, "the time of the commit is renewed")
	})
}

func TestACatalogFromANewerReleaseIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "catalog")
	require.NoError(t, must(catalog.OpenSQLite(t.Context(), path))(t).Close())
	db := must(sql.Open("sqlite", path))(t)
	defer db.Close()
	must(db.ExecContext(t.Context(), "INSERT INTO schema_versions (version_id, is_applied) VALUES (99, 1)"))(t)
	_, err := catalog.OpenSQLite(t.Context(), path)
	assert.ErrorContains(t, err, "version 99")
}
