package catalog_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

// idempotentRecord returns a batch of one record from a producer that is not transactional.
func idempotentRecord(id topic.Partition, producer int64, firstSequence int32) *catalog.Append {
	b := workload.Batch{Producer: producer, Sequence: firstSequence, Values: workload.Numbers(0, 1)}
	return &catalog.Append{Partition: id, Batch: b.Bytes()}
}

func (h harness) initTransactions(id string) sequence.Identity {
	return must(h.InitTransactions(h.Context(), id, sequence.Nobody, 60_000))(h)
}

func TestWritesTakeTheSameFewRoundTripsHoweverWideTheyAre(t *testing.T) {
	proxy := faultproxy.StartSQL(rig.NewDatabase(t))
	defer proxy.Close()
	c, err := onPostgres(t, proxy.URL)
	h := newHarness(t, c, err)
	wide := must(h.CreateTopic(t.Context(), topic.Topic{Name: "wide", Partitions: 300}))(t)
	other := h.initTransactions("other")

	for _, width := range []int32{1, 300} {
		var partitions []topic.Partition
		var offsets []catalog.Offset
		var groups []string
		for i := range width {
			partitions = append(partitions, wide.Partition(i))
			offsets = append(offsets, catalog.Offset{Partition: wide.Partition(i), Next: 1})
			groups = append(groups, fmt.Sprint("group", i))
		}

		// A connection that is new, or that has a statement to prepare, takes more. So the fewest of several rounds counts.
		fewest := map[string]int64{}
		count := func(name string, call func() error) {
			before := proxy.RoundTrips.Load()
			require.NoError(t, call(), name)
			if took := proxy.RoundTrips.Load() - before; fewest[name] == 0 || took < fewest[name] {
				fewest[name] = took
			}
		}
		id := fmt.Sprint("of width ", width)
		who := h.initTransactions(id)
		for round := range int32(8) {
			count("AddToTransaction", func() error { return h.AddToTransaction(t.Context(), id, who, partitions, groups...) })

			var appends []*catalog.Append
			for i, partition := range partitions {
				appends = append(appends,
					transactional(partition, id, who, 0),
					transactional(partition, fmt.Sprint("unknown", i), other, 0),
					idempotentRecord(partition, int64(1000*width)+int64(i), round),
					idempotentRecord(partition, int64(1_000_000+i), 7))
			}
			frame := h.frame(appends...)
			count("Commit", func() error {
				_, err := h.Commit(t.Context(), frame)
				return err
			})
			for i := 0; i < len(appends); i += 4 {
				require.NoError(t, appends[i].Err)
				require.ErrorIs(t, appends[i+1].Err, kerr.InvalidProducerIDMapping)
				require.NoError(t, appends[i+2].Err)
				require.ErrorIs(t, appends[i+3].Err, kerr.OutOfOrderSequenceNumber)
			}

			commit := catalog.OffsetCommit{Group: groups[0], Generation: -1, Offsets: offsets}
			count("CommitOffsets", func() error { return h.CommitOffsets(t.Context(), commit) })
			commit.Transactional, commit.TransactionalID, commit.Producer = true, id, who
			count("transactional CommitOffsets", func() error { return h.CommitOffsets(t.Context(), commit) })
			count("EndTransaction", func() (err error) {
				who, err = h.EndTransaction(t.Context(), id, who, round%2 == 0, true)
				return err
			})
		}
		want := map[string]int64{"AddToTransaction": 2, "Commit": 2, "CommitOffsets": 2, "transactional CommitOffsets": 2, "EndTransaction": 3}
		assert.Equal(t, want, fewest, "%d partitions", width)
	}
}

func TestFramesThatShareACommitKeepTheirOrderAndTheirFiles(t *testing.T) {
	onBoth(t, func(h harness) {
		id := h.topic.Partition(0)
		first := h.frame(idempotentRecord(id, 7, 0))
		// Its batch begins, in another file, where that of the first frame ends.
		second := h.frame(oneRecord(h.topic.Partition(1)), idempotentRecord(id, 7, 1))
		second.Appends = second.Appends[1:]
		second.Appends[0].Position = first.End
		third := catalog.Frame{File: second.File, End: second.End + 1000, Appends: []*catalog.Append{idempotentRecord(id, 7, 1)}}

		for range 2 {
			must(h.Commit(h.Context(), first, second, third))(h)
			assert.EqualValues(h, 2, h.state(id).HighWatermark)
			assert.True(h, third.Appends[0].Duplicate)
			assert.EqualValues(h, 1, third.Appends[0].Offset)
		}
		extents := must(h.ExtentsFrom(h.Context(), id, 0))(h)
		require.Len(h, extents, 2)
		assert.Equal(h, []int64{first.File.ID, second.File.ID}, []int64{extents[0].Object, extents[1].Object})
		files := must(h.Objects(h.Context(), catalog.WAL, catalog.Stored, 10))(h)
		require.Len(h, files, 2)
		assert.Equal(h, []int64{first.End, 1, third.End, 1}, []int64{files[0].Size, files[0].Extents, files[1].Size, files[1].Extents})

		// A file that has been given up fails the frames beside it too, so none overtakes its batches.
		gone := h.frame(idempotentRecord(id, 8, 0))
		require.NoError(h, h.Discard(h.Context(), catalog.Reserved, gone.File))
		_, err := h.Commit(h.Context(), gone, h.frame(idempotentRecord(id, 8, 1)))
		require.Error(h, err)
		assert.EqualValues(h, 2, h.state(id).HighWatermark)
	})
}

// BenchmarkWideCommit commits flushes of 1,000 partitions from 200 producers.
func BenchmarkWideCommit(b *testing.B) {
	const partitions, producers = 1000, 200
	run := func(b *testing.B, c *catalog.Catalog) {
		defer c.Close()
		wide := must(c.CreateTopic(b.Context(), topic.Topic{Name: "wide", Partitions: partitions}))(b)
		key := func(_ int, id int64) string { return fmt.Sprint(id) }
		frame := catalog.Frame{File: must(c.Reserve(b.Context(), catalog.WAL, catalog.Reserved, 1, key))(b)[0]}
		for round := int32(0); b.Loop(); round++ {
			b.StopTimer()
			frame.Appends = nil
			for i := range int32(partitions) {
				frame.Appends = append(frame.Appends, idempotentRecord(wide.Partition(i), int64(i%producers), round))
			}
			frame.End++
			b.StartTimer()
			must(c.Commit(b.Context(), frame))(b)
			require.NoError(b, frame.Appends[0].Err)
		}
	}
	b.Run("SQLite", func(b *testing.B) {
		run(b, must(catalog.OpenSQLite(b.Context(), filepath.Join(b.TempDir(), "catalog")))(b))
	})
	b.Run("PostgreSQL", func(b *testing.B) {
		run(b, must(catalog.OpenPostgres(b.Context(), must(catalog.ParseDatabase(rig.NewDatabase(b)))(b)))(b))
	})
}
