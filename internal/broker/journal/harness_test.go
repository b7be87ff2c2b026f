package journal_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

var quiet = slog.New(slog.DiscardHandler)

// A harness is a catalog whose journal goes to a bucket in memory. The test runs the Writer's jobs itself.
type harness struct {
	*testing.T
	catalog *catalog.Catalog
	bucket  *storetest.Memory
	writer  *journal.Writer
	orders  *topic.Topic
}

// onBoth runs a test on SQLite and on PostgreSQL.
func onBoth(t *testing.T, test func(h *harness)) {
	t.Run("SQLite", func(t *testing.T) { test(onSQLite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		database, err := catalog.ParseDatabase(rig.NewDatabase(t))
		require.NoError(t, err)
		c, err := catalog.OpenPostgres(t.Context(), database)
		require.NoError(t, err)
		test(newHarness(t, c))
	})
}

func onSQLite(t *testing.T) *harness {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)
	return newHarness(t, c)
}

// newHarness leaves the first snapshot in the bucket, which has the topic orders.
func newHarness(t *testing.T, c *catalog.Catalog) *harness {
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	h := &harness{T: t, catalog: c, bucket: storetest.NewMemory()}
	h.writer = h.newWriter()

	var err error
	h.orders, err = c.CreateTopic(t.Context(), topic.Topic{Name: "orders", Partitions: 4})
	require.NoError(t, err)
	h.flush()
	require.Len(t, h.keys(journal.SnapshotPrefix), 1)
	return h
}

func (h *harness) newWriter() *journal.Writer {
	engine := upload.New(h.bucket, upload.Options{})
	h.Cleanup(engine.Close)
	succeed := func(context.Context) error { return nil }
	return journal.NewWriter(journal.Options{
		Catalog: h.catalog, Engine: engine, Scratch: h.TempDir(), SnapshotInterval: time.Millisecond, Grace: time.Hour,
		DrainWAL: succeed, Owns: succeed, IsWriter: func() bool { return true }, Log: quiet,
	})
}

func (h *harness) flush() {
	h.Helper()
	require.NoError(h, h.writer.Flush(h.Context()))
}

// commit appends a record to each of the partitions, in a WAL file that is in the given state.
func (h *harness) commit(state catalog.State, ids ...topic.Partition) (catalog.Object, error) {
	key := func(_ int, id int64) string { return fmt.Sprint("wal/", id) }
	files, err := h.catalog.Reserve(h.Context(), catalog.WAL, state, 1, key)
	if err != nil {
		return catalog.Object{}, err
	}
	frame := catalog.Frame{File: files[0]}
	for _, id := range ids {
		b := workload.Batch{Producer: -1, Values: workload.Numbers(0, 1)}.Bytes()
		frame.Appends = append(frame.Appends, &catalog.Append{Partition: id, Batch: b, Position: frame.End})
		frame.End += int64(len(b))
	}
	_, err = h.catalog.Commit(h.Context(), frame)
	return frame.File, err
}

// addFiles puts so many files into the bucket, each with one more record of the first partition of orders.
func (h *harness) addFiles(count int) {
	for range count {
		_, err := h.commit(catalog.Reserved, h.orders.Partition(0))
		require.NoError(h, err)
		h.flush()
	}
}

func (h *harness) keys(prefix string) []string {
	keys := slices.Sorted(maps.Keys(h.bucket.Objects()))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func (h *harness) tryLoad(target journal.Target) (*catalog.Catalog, journal.State, error) {
	source, err := journal.ListSource(h.Context(), h.bucket, retry.New(retry.Policy{}), false, quiet)
	require.NoError(h, err)
	c, state, err := source.Load(h.Context(), filepath.Join(h.TempDir(), "loaded"), target)
	if err == nil {
		h.Cleanup(func() { require.NoError(h, c.Close()) })
	}
	return c, state, err
}

// load returns the state of the first partition of orders in the bucket.
func (h *harness) load(target journal.Target) (records int64, state journal.State) {
	h.Helper()
	c, state, err := h.tryLoad(target)
	require.NoError(h, err)
	p, err := c.Partition(h.Context(), h.orders.Partition(0))
	require.NoError(h, err)
	return p.HighWatermark, state
}

// requireSame requires that the bucket has every row of the catalog, and no other.
func (h *harness) requireSame() {
	h.Helper()
	// Marking garbage as released is a change itself, which the next file records.
	h.flush()
	h.flush()
	loaded, state, err := h.tryLoad(journal.Target{})
	require.NoError(h, err)
	require.Empty(h, state.Problems)
	require.Equal(h, h.rowsOf(h.catalog), h.rowsOf(loaded))
}

func (h *harness) rowsOf(c *catalog.Catalog) (all []string) {
	require.NoError(h, c.View(h.Context(), func(v *catalog.View) error {
		return v.Tables(func(rows catalog.Rows) error {
			for row := range slices.Chunk(rows.Values, len(rows.Columns)) {
				all = append(all, fmt.Sprint(rows.Table, row))
			}
			return nil
		})
	}))
	slices.Sort(all)
	return all
}
