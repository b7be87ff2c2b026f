package janitor_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	day     = 24 * time.Hour
	rollAge = 30 * time.Second
	grace   = 5 * time.Second
)

var quiet = slog.New(slog.DiscardHandler)

// A harness is a broker's storage with its WAL in a bucket in memory. It runs on synctest's clock.
type harness struct {
	*testing.T
	dir    string
	policy janitor.Policy
	// compactionKeys is janitor.Options.CompactionKeys.
	compactionKeys int
	bucket         *storetest.Memory
	catalog        *catalog.Catalog
	engine         *upload.Engine
	wal            wal.Log
	files          *wal.Reader
	segments       *segment.Reader
	logs           *partitionlog.Logs
	janitor        *janitor.Janitor

	mu       sync.Mutex
	damage   []string
	notOwned error
}

// onLoneBroker runs a test on a lone broker, whose janitor the test starts.
func onLoneBroker(t *testing.T, test func(h *harness)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		c, err := catalog.OpenSQLite(t.Context(), filepath.Join(dir, "catalog"))
		require.NoError(t, err)
		h := newHarness(t, c, storetest.NewMemory())
		h.dir = dir
		test(h)
	})
}

func newHarness(t *testing.T, c *catalog.Catalog, bucket *storetest.Memory) *harness {
	h := &harness{T: t, catalog: c, bucket: bucket, engine: upload.New(bucket, upload.Options{})}
	h.policy = janitor.Policy{
		RollBytes: 1 << 20, RollAge: rollAge, Grace: grace, SnapshotInterval: 10 * time.Second,
		ProducerExpiry: day, TransactionalIDExpiry: 7 * day,
	}
	h.wal = wal.NewBucket(c, h.engine, quiet)
	h.files = wal.NewReader(t.TempDir(), bucket, retry.Policy{}, 4<<20, quiet)
	segments := segment.NewReader(bucket, segment.ReaderOptions{})
	h.segments = segments
	downloads := download.New(bucket, retry.Policy{}, 4<<20, quiet)
	h.logs = partitionlog.New(context.Background(), partitionlog.Options{
		Catalog: c, WAL: h.wal, Files: h.files, Downloads: downloads, Segments: segments, TailBytes: 2000, Log: quiet,
	})
	t.Cleanup(func() {
		h.logs.Close()
		h.wal.Close()
		segments.Close()
		downloads.Close()
		h.engine.Close()
		require.NoError(t, c.Close())
	})
	return h
}

func (h *harness) start() {
	h.janitor = janitor.Start(context.Background(), janitor.Options{
		Policy: h.policy, Catalog: h.catalog, Cluster: cluster.Alone(catalog.Broker{}), Engine: h.engine, Files: h.files,
		Bucket: h.bucket, Segments: h.segments, CompactionKeys: h.compactionKeys,
		Scratch: h.TempDir(), Log: quiet, Owns: h.owns, MayDelete: h.owns, Damaged: h.damaged,
	})
	h.Cleanup(h.janitor.Close)
	journal.NewWriter(journal.Options{
		Catalog: h.catalog, Engine: h.engine, Scratch: h.TempDir(), SnapshotInterval: h.policy.SnapshotInterval, Grace: h.policy.Grace,
		DrainWAL: h.wal.Drain, Owns: h.owns, IsWriter: func() bool { return true }, Log: quiet,
	}).Schedule(h.janitor.Every)
}

func (h *harness) owns(context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.notOwned
}

func (h *harness) setNotOwned(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.notOwned = err
}

func (h *harness) damaged(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.damage = append(h.damage, err.Error())
}

func (h *harness) damageFound() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.damage)
}

// failures returns what the status of the jobs says is wrong.
func (h *harness) failures() string {
	var text string
	for _, status := range h.janitor.Status() {
		text += status.Error
	}
	return text
}

// create makes a topic of one partition.
func (h *harness) create(name string, retention time.Duration) topic.Partition {
	return h.createWith(name, topic.Settings{topic.RetentionMs: millis(retention)})
}

func millis(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }

func (h *harness) createWith(name string, settings topic.Settings) topic.Partition {
	created, err := h.catalog.CreateTopic(h.Context(), topic.Topic{Name: name, Partitions: 1, Settings: settings})
	require.NoError(h, err)
	return created.Partition(0)
}

func (h *harness) state(id topic.Partition) catalog.Partition {
	p, err := h.catalog.Partition(h.Context(), id)
	require.NoError(h, err)
	return p
}

// produce writes one WAL file with a record for each partition, whose value is its offset. It returns the file's key.
func (h *harness) produce(ids ...topic.Partition) string {
	return h.produceAt(time.Now().UnixMilli(), ids...)
}

func (h *harness) produceAt(timestamp int64, ids ...topic.Partition) string {
	var appends []*catalog.Append
	for _, id := range ids {
		b := workload.Batch{Producer: -1, Values: workload.Numbers(int(h.state(id).HighWatermark), 1), Timestamp: timestamp}
		appends = append(appends, &catalog.Append{Partition: id, Batch: b.Bytes()})
	}
	return h.commit(appends...)
}

func (h *harness) commit(appends ...*catalog.Append) string {
	frame, err := h.wal.Append(h.Context(), wal.Flush{Appends: appends})
	require.NoError(h, err)
	_, err = h.catalog.Commit(h.Context(), frame)
	require.NoError(h, err)
	for _, a := range appends {
		require.NoError(h, a.Err)
	}
	return frame.File.Key
}

// requireRewritten requires that a partition is wholly in packs, and reads back as it was produced.
func (h *harness) requireRewritten(id topic.Partition) {
	h.Helper()
	p := h.state(id)
	require.Equal(h, p.HighWatermark, p.PackedEnd, "the offset at which its packs end")

	// produce commits to the catalog directly, so the cached offsets are behind.
	h.logs.InvalidateOffsets()
	for offset := p.LogStartOffset; offset < p.HighWatermark; {
		r := &partitionlog.Read{Partition: id, Offset: offset, MaxBytes: 1 << 20}
		require.NoError(h, h.logs.Plan(h.Context(), r))
		require.NoError(h, h.logs.Load(h.Context(), r))
		require.NotEmpty(h, r.Data)
		for data := bytes.Join(r.Data, nil); len(data) > 0; offset++ {
			b, rest, err := batch.Cut(data)
			require.NoError(h, err)
			require.NoError(h, b.Records(func(record batch.Record) error {
				require.Equal(h, offset, record.Offset)
				require.Equal(h, strconv.FormatInt(offset, 10), string(record.Value))
				return nil
			}))
			data = rest
		}
	}
}

// keys returns the keys in the bucket that begin with prefix.
func (h *harness) keys(prefix string) []string {
	keys := slices.Sorted(maps.Keys(h.bucket.Objects()))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// sql runs a statement on a lone broker's catalog, behind its back.
func (h *harness) sql(statement string) {
	db, err := sql.Open("sqlite", filepath.Join(h.dir, "catalog")+"?_pragma=busy_timeout(10000)")
	require.NoError(h, err)
	defer db.Close()
	_, err = db.ExecContext(h.Context(), statement)
	require.NoError(h, err)
}

// count runs a query for one number on a lone broker's catalog.
func (h *harness) count(query string) (n int) {
	db, err := sql.Open("sqlite", filepath.Join(h.dir, "catalog")+"?_pragma=busy_timeout(10000)")
	require.NoError(h, err)
	defer db.Close()
	require.NoError(h, db.QueryRowContext(h.Context(), query).Scan(&n))
	return n
}

// A refusal is a way in which a store can fail a request.
type refusal func(ctx context.Context) error

// eachRefusal runs a test with a store that says no at once, and with one that never answers.
func eachRefusal(t *testing.T, test func(h *harness, refuse refusal)) {
	t.Parallel()
	for name, refuse := range map[string]refusal{
		"denied": func(context.Context) error { return store.Errorf(store.Denied, "access denied") },
		"silent": func(ctx context.Context) error {
			<-ctx.Done()
			return &store.Error{Class: store.Transient, Err: context.Cause(ctx)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onLoneBroker(t, func(h *harness) { test(h, refuse) })
		})
	}
}

// fail has the store refuse one kind of request for the keys that begin with any of prefixes.
func (h *harness) fail(op string, refuse refusal, prefixes ...string) {
	h.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
		if c.Op == op && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.Key, prefix) }) {
			return refuse(ctx)
		}
		return do()
	})
}

// waitUntil lets time pass until done, and requires that it takes no longer than limit.
func (h *harness) waitUntil(limit time.Duration, what string, done func() bool) {
	h.Helper()
	began := time.Now()
	for !done() {
		require.LessOrEqual(h, time.Since(began), limit, "waiting until %s", what)
		time.Sleep(time.Second)
	}
	synctest.Wait() // for the job that did it to record its status
}

func (h *harness) isRewritten(id topic.Partition) func() bool {
	return func() bool {
		p := h.state(id)
		return p.PackedEnd == p.HighWatermark
	}
}
