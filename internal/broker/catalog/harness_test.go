package catalog_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A harness is an open catalog with one topic, of three partitions.
type harness struct {
	*testing.T
	*catalog.Catalog
	topic *topic.Topic
}

// onBoth runs a test on SQLite and on PostgreSQL.
func onBoth(t *testing.T, test func(h harness)) {
	t.Run("SQLite", func(t *testing.T) { test(onSQLite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		c, err := onPostgres(t, rig.NewDatabase(t))
		test(newHarness(t, c, err))
	})
}

func onSQLite(t *testing.T) harness {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "a catalog?#%.sqlite"))
	return newHarness(t, c, err)
}

func onPostgres(t *testing.T, url string) (*catalog.Catalog, error) {
	database := must(catalog.ParseDatabase(url))(t)
	return catalog.OpenPostgres(t.Context(), database)
}

func newHarness(t *testing.T, c *catalog.Catalog, err error) harness {
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	require.NoError(t, c.BeginCapture(t.Context()))
	h := harness{T: t, Catalog: c}
	h.topic = must(c.CreateTopic(t.Context(), topic.Topic{Name: "orders", Partitions: 3}))(h)
	return h
}

// must fails the test on an error, and otherwise gives the value. It is called as must(f())(t).
func must[T any](value T, err error) func(require.TestingT) T {
	return func(t require.TestingT) T {
		require.NoError(t, err)
		return value
	}
}

func (h harness) reserve(kind catalog.Kind) catalog.Object {
	key := func(_ int, id int64) string { return fmt.Sprint(kind, id) }
	return must(h.Reserve(h.Context(), kind, catalog.Reserved, 1, key))(h)[0]
}

// frame lays appends side by side in a new WAL file.
func (h harness) frame(appends ...*catalog.Append) catalog.Frame {
	frame := catalog.Frame{File: h.reserve(catalog.WAL), Appends: appends}
	for _, a := range appends {
		a.Position = frame.End
		frame.End += a.Batch.Size()
	}
	return frame
}

func (h harness) commit(appends ...*catalog.Append) {
	must(h.Commit(h.Context(), h.frame(appends...)))(h)
}

// plain returns a batch of a producer that is not idempotent, with a timestamp of the given age.
func plain(id topic.Partition, records int, age time.Duration) *catalog.Append {
	b := workload.Batch{Producer: -1, Values: workload.Numbers(0, records), Timestamp: time.Now().Add(-age).UnixMilli()}
	return &catalog.Append{Partition: id, Batch: b.Bytes()}
}

// oneRecord returns a batch of one record, from a producer that is not idempotent.
func oneRecord(id topic.Partition) *catalog.Append {
	b := workload.Batch{Producer: -1, Values: workload.Numbers(0, 1)}
	return &catalog.Append{Partition: id, Batch: b.Bytes()}
}

// transactional returns a batch of one record that enlists its partition in the transaction.
func transactional(id topic.Partition, transactionalID string, who sequence.Identity, firstSequence int32) *catalog.Append {
	b := workload.Batch{
		Producer:      who.Producer,
		Epoch:         who.Epoch,
		Sequence:      firstSequence,
		Transactional: true,
		Values:        workload.Numbers(0, 1),
	}
	return &catalog.Append{Partition: id, Batch: b.Bytes(), TransactionalID: transactionalID, Enlists: true}
}

func (h harness) state(id topic.Partition) catalog.Partition {
	return must(h.Partition(h.Context(), id))(h)
}

// rangesToRoll returns all that can be rolled.
func (h harness) rangesToRoll() []*catalog.Range {
	files := map[int64]bool{}
	for _, o := range must(h.Inventory(h.Context()))(h) {
		files[o.ID] = true
	}
	ranges, _, err := h.RangesToRoll(h.Context(), catalog.RollQuery{Files: files, MaxBytes: 1 << 30, MaxExtents: 1 << 30})
	require.NoError(h, err)
	return ranges
}

// replace puts one run of a reserved pack in the place of a range, and reports whether the catalog took it.
func (h harness) replace(r *catalog.Range, pack catalog.Object) (applied bool) {
	run := catalog.Extent{Partition: r.Partition(), Base: r.Base(), End: r.End(), Object: pack.ID, Size: r.Size()}
	written := catalog.WrittenPack{Object: pack, BatchBytes: run.Size, FirstPartition: run.Partition, LastPartition: run.Partition}
	replacement := &catalog.Replacement{Old: r.Extents, New: []catalog.Extent{run}, LogStartOffset: r.LogStartOffset}
	assert.NoError(h, h.Replace(h.Context(), []catalog.WrittenPack{written}, []*catalog.Replacement{replacement}))
	return replacement.Applied
}

// deletable releases unused WAL files, and returns the keys of all that may be deleted with no grace period.
func (h harness) deletable() (keys []string) {
	require.NoError(h, h.ReleaseWAL(h.Context()))
	require.NoError(h, h.MarkStored(h.Context(), h.stamp()))
	for _, o := range must(h.DeletableAfter(h.Context(), catalog.Object{}, 0, 100_000))(h) {
		keys = append(keys, o.Key)
	}
	return keys
}

// stamp adds a file to the journal, which is not in the bucket yet.
func (h harness) stamp() (file catalog.JournalObject) {
	require.NoError(h, h.View(h.Context(), func(v *catalog.View) error {
		if err := v.Changes(func(catalog.Rows) error { return nil }); err != nil {
			return err
		}
		file = catalog.JournalObject{Kind: catalog.Journal, Number: v.Number, Key: fmt.Sprint("journal/", v.Number), Time: v.Time}
		return h.AddJournalFile(h.Context(), v, file, nil)
	}))
	return file
}
