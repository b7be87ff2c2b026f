package wal_test

import (
	"context"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/workload"
)

// A diskHarness is a disk WAL over a bucket in memory, with a topic of two partitions.
type diskHarness struct {
	*testing.T
	options wal.DiskOptions
	catalog *catalog.Catalog
	bucket  *storetest.Memory
	topic   *topic.Topic
	disk    *wal.Disk
	damage  chan error
}

func newDiskHarness(t *testing.T) *diskHarness {
	h := &diskHarness{T: t, bucket: storetest.NewMemory(), damage: make(chan error, 10)}
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)
	h.catalog = c
	h.topic, err = c.CreateTopic(t.Context(), topic.Topic{Name: "orders", Partitions: 2})
	require.NoError(t, err)

	engine := upload.New(h.bucket, upload.Options{})
	h.options = wal.DiskOptions{
		Dir: t.TempDir(), FileBytes: 1 << 20, FileAge: time.Second, MaxBytes: 1 << 30, Catalog: c, Bucket: h.bucket, Engine: engine,
		Create: wal.CreateFile, Log: slog.New(slog.DiscardHandler), Damaged: func(err error) { h.damage <- err },
	}
	h.open()
	t.Cleanup(func() {
		h.disk.Close()
		engine.Close()
		require.NoError(t, c.Close())
	})
	return h
}

func (h *diskHarness) open() {
	var err error
	h.disk, err = wal.OpenDisk(h.Context(), h.options)
	require.NoError(h, err)
}

// produce appends a record to each partition, and returns the key of the file that is being written.
func (h *diskHarness) produce() string {
	var appends []*catalog.Append
	for index := range h.topic.Partitions {
		b := workload.Batch{Producer: -1, Values: workload.Numbers(0, 1)}
		appends = append(appends, &catalog.Append{Partition: h.topic.Partition(index), Batch: b.Bytes()})
	}
	frame, err := h.disk.Append(h.Context(), wal.Flush{Appends: appends})
	require.NoError(h, err)
	_, err = h.catalog.Commit(h.Context(), frame)
	require.NoError(h, err)
	return frame.File.Key
}

// refuse has the store answer 500 to every request for these keys.
func (h *diskHarness) refuse(keys ...string) {
	h.bucket.SetFault(func(_ context.Context, c storetest.Call, do func() error) error {
		if slices.Contains(keys, c.Key) {
			return store.Errorf(store.Transient, "internal error")
		}
		return do()
	})
}

func TestAFileThatTheStoreNeverTakesHoldsUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newDiskHarness(t)
		bad := h.produce()
		h.refuse(bad)
		// While its first upload is under way, and during later ones.
		for _, pause := range []time.Duration{2 * time.Second, 11 * time.Minute, time.Hour} {
			time.Sleep(pause)
			good := h.produce()
			time.Sleep(15 * time.Second)
			assert.Contains(t, h.bucket.Objects(), good)
		}
		h.refuse()
		time.Sleep(15 * time.Second)
		assert.Contains(t, h.bucket.Objects(), bad)
		assert.Zero(t, h.disk.Status())
	})
}

func TestDamageOnTheDiskIsReportedByPartition(t *testing.T) {
	spoilLastBatch := func(file string) error {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		data[len(data)-1]++
		return os.WriteFile(file, data, 0o600)
	}
	for report, harm := range map[string]func(file string) error{
		"records cannot be read in orders-0 at offset 0, orders-1 at offset 0": os.Remove,
		"records cannot be read in orders-1 at offset 1":                       spoilLastBatch,
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newDiskHarness(t)
			key := h.produce()
			h.produce()
			h.refuse(key)
			h.disk.Close()
			require.NoError(t, harm(filepath.Join(h.options.Dir, path.Base(key))))
			h.refuse()
			h.open()
			err := <-h.damage
			assert.ErrorContains(t, err, path.Base(key))
			assert.ErrorContains(t, err, report)
		})
	}
}
