package partitionlog_test

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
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
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/workload"
)

// A disk keeps only what was synced. Of the rest, a crash or a failed sync leaves any part, in any state.
type disk struct {
	mu     sync.Mutex
	random *rand.Rand
	// fail is asked before each "create", "write" and "sync".
	fail func(op string) error
}

type file struct {
	disk     *disk
	path     string
	size     int64
	unsynced []byte
}

func (d *disk) setFault(fail func(op string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fail = fail
}

func (d *disk) fault(op string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fail == nil {
		return nil
	}
	return d.fail(op)
}

func (d *disk) create(path string) (wal.File, error) {
	if err := d.fault("create"); err != nil {
		return nil, err
	}
	return &file{disk: d, path: path}, nil
}

func (f *file) Write(pieces [][]byte) error {
	f.unsynced = append(f.unsynced, bytes.Join(pieces, nil)...)
	return f.tearIf(f.disk.fault("write"))
}

func (f *file) Sync() error {
	if err := f.tearIf(f.disk.fault("sync")); err != nil {
		return err
	}
	return f.persist(f.unsynced)
}

// tearIf returns err. If that is an error, it first persists a random, possibly damaged, part of what was not synced.
func (f *file) tearIf(err error) error {
	if err == nil {
		return nil
	}
	f.disk.mu.Lock()
	torn := f.unsynced[:f.disk.random.IntN(len(f.unsynced)+1)]
	if len(torn) > 0 && f.disk.random.IntN(2) == 0 {
		torn[f.disk.random.IntN(len(torn))] = 0
		clear(torn[:len(torn)/3])
	}
	f.disk.mu.Unlock()
	if err := f.persist(torn); err != nil {
		panic(err)
	}
	return err
}

func (f *file) persist(data []byte) error {
	onDisk, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer onDisk.Close()
	_, err = onDisk.WriteAt(data, f.size)
	f.unsynced = nil
	f.size += int64(len(data))
	return err
}

func (f *file) Close() error { return nil }

var errNoSpace = syscall.ENOSPC

// A harness is a broker's storage, on a simulated disk and a bucket in memory. It runs on synctest's clock.
type harness struct {
	*testing.T
	dir     string
	disk    *disk
	bucket  *storetest.Memory
	catalog *catalog.Catalog
	topic   *topic.Topic

	wal  wal.Log
	logs *partitionlog.Logs
	stop func()

	mu     sync.Mutex
	damage []string
}

func newHarness(t *testing.T, seed uint64) *harness {
	h := &harness{T: t, dir: t.TempDir(), disk: &disk{random: rand.New(rand.NewPCG(seed, 1))}, bucket: storetest.NewMemory()}
	var err error
	h.catalog, err = catalog.OpenSQLite(t.Context(), filepath.Join(h.dir, "catalog"))
	require.NoError(t, err)
	h.topic, err = h.catalog.CreateTopic(t.Context(), topic.Topic{Name: "t", Partitions: 2})
	require.NoError(t, err)
	h.start()
	t.Cleanup(func() {
		h.stop()
		require.NoError(t, h.catalog.Close())
	})
	return h
}

func (h *harness) damaged(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.damage = append(h.damage, err.Error())
}

func (h *harness) damageFound() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.damage
}

const walCap = 200_000

func (h *harness) start() {
	ctx := context.Background()
	quiet := slog.New(slog.DiscardHandler)
	walDir := filepath.Join(h.dir, "wal")
	engine := upload.New(h.bucket, upload.Options{PartSize: 10_000})
	var err error
	h.wal, err = wal.OpenDisk(ctx, wal.DiskOptions{
		Dir: walDir, FileBytes: 30_000, FileAge: 5 * time.Second, MaxBytes: walCap,
		Catalog: h.catalog, Bucket: h.bucket, Engine: engine, Create: h.disk.create, Log: quiet, Damaged: h.damaged,
	})
	require.NoError(h, err)

	files := wal.NewReader(walDir, h.bucket, retry.Policy{}, 4<<20, quiet)
	segments := segment.NewReader(h.bucket, segment.ReaderOptions{})
	downloads := download.New(h.bucket, retry.Policy{}, 1<<20, quiet)
	h.logs = partitionlog.New(ctx, partitionlog.Options{
		Catalog: h.catalog, WAL: h.wal, Files: files, Downloads: downloads, Segments: segments, TailBytes: 5000, Log: quiet,
	})

	policy := janitor.Policy{
		RollBytes: 1 << 20, RollAge: time.Minute, Grace: 20 * time.Second, SnapshotInterval: time.Minute,
		ProducerExpiry: time.Hour, TransactionalIDExpiry: time.Hour,
	}
	j := janitor.Start(ctx, janitor.Options{
		Policy: policy, Cluster: cluster.Alone(catalog.Broker{}),
		Catalog: h.catalog, Engine: engine, Files: files, Scratch: h.TempDir(), Log: quiet, Damaged: h.damaged,
		Bucket: h.bucket, Segments: segments,
		Owns: func(context.Context) error { return nil }, MayDelete: func(context.Context) error { return nil },
	})
	journal.NewWriter(journal.Options{
		Catalog: h.catalog, Engine: engine, Scratch: h.TempDir(), SnapshotInterval: policy.SnapshotInterval, Grace: policy.Grace,
		DrainWAL: h.wal.Drain, Owns: func(context.Context) error { return nil }, IsWriter: func() bool { return true }, Log: quiet,
	}).Schedule(j.Every)
	h.stop = func() {
		h.logs.Close()
		j.Close()
		h.wal.Close()
		segments.Close()
		downloads.Close()
		engine.Close()
	}
}

func (h *harness) restart() {
	h.stop()
	h.disk.setFault(nil)
	h.start()
}

// send queues records from..from+n of an idempotent producer. Each value is its number, padded.
func (h *harness) send(partition int32, from, n, padding int) (*catalog.Append, <-chan struct{}) {
	b := workload.Batch{Producer: 1, Sequence: int32(from), Values: workload.Numbers(from, n), Timestamp: time.Now().UnixMilli()}
	for i := range b.Values {
		b.Values[i] = append(b.Values[i], bytes.Repeat([]byte(" "), padding)...)
	}
	a := &catalog.Append{Partition: h.topic.Partition(partition), Batch: b.Bytes()}
	request := &partitionlog.Request{Appends: []*catalog.Append{a}, Size: a.Batch.Size()}
	h.logs.Append(request)
	return a, request.Done()
}

func (h *harness) produce(partition int32, from, n, padding int) error {
	a, done := h.send(partition, from, n, padding)
	<-done
	return a.Err
}

// consume reads from an offset to the end, requires that each record is its offset, and returns how far it got.
func (h *harness) consume(partition int32, offset, maxBytes int64) (int64, error) {
	for {
		r := &partitionlog.Read{Partition: h.topic.Partition(partition), Offset: offset, MaxBytes: maxBytes, Oversize: true}
		err := h.logs.Plan(h.Context(), r)
		if err == nil {
			err = h.logs.Load(h.Context(), r)
		}
		if err != nil || offset == r.State.HighWatermark {
			return offset, err
		}

		data := bytes.Join(r.Data, nil)
		batches := 0
		require.EqualValues(h, len(data), r.Size)
		for ; len(data) > 0; batches++ {
			var b batch.Batch
			b, data, err = batch.Cut(data)
			require.NoError(h, err)
			require.NoError(h, b.Verify())
			// Only the first batch may begin before the offset that was asked for.
			straddles := batches == 0 && b.BaseOffset() < offset && offset < b.EndOffset()
			require.True(h, b.BaseOffset() == offset || straddles, "offset %d in %d", offset, b.BaseOffset())
			require.NoError(h, b.Records(func(r batch.Record) error {
				require.Equal(h, strconv.FormatInt(r.Offset, 10), string(bytes.TrimSpace(r.Value)))
				return nil
			}))
			offset = b.EndOffset()
		}
		require.True(h, batches == 1 || batches > 1 && r.Size <= maxBytes, "%d batches in %d bytes", batches, r.Size)
	}
}

// requireRecords requires that a partition has exactly so many records, and that all of them can be read.
func (h *harness) requireRecords(partition int32, records int) {
	h.Helper()
	end, err := h.consume(partition, 0, 1<<20)
	require.NoError(h, err)
	require.EqualValues(h, records, end)
}
