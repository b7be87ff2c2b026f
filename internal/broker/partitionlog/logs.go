// Package partitionlog is the broker's data path. An append goes through the WAL and then
// the catalog (append.go). A read comes from the tail cache, a WAL file, a pack or a segment (read.go).
//
// The package caches each partition's offsets. They are never ahead of the catalog, and they are
// brought up to date before an append is acknowledged. RefreshOffsets catches up with the appends
// of other brokers (refresh.go).
package partitionlog

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// Options configure Logs.
type Options struct {
	Catalog Catalog
	Epochs  catalog.LeaderEpochs
	// WAL is nil for logs that are only read. Inline, if set, is offered each flush before it.
	WAL    wal.Log
	Inline *wal.Inline
	// Files reads the WAL files that are on the disk, Downloads those in the bucket and packs, and Segments segments.
	Files     *wal.Reader
	Downloads *download.Cache
	Segments  *segment.Reader
	// Adopted reads the segments that lie in another cluster's bucket.
	Adopted Adopted
	// TailBytes bounds the tail cache, which keeps the newest batches of all partitions in memory.
	TailBytes int64
	// Linger is the least time between small flushes.
	Linger time.Duration
	Log    *slog.Logger
	// OnOffsets, if set, is told of partitions' offsets as this broker or another moves them. It must not wait.
	OnOffsets func([]catalog.Partition)
}

// Logs appends to the logs of all partitions, and reads from them. It is safe for concurrent use.
type Logs struct {
	Options
	pipeline
	refresher
	migrated atomic.Pointer[map[int64]*topic.Topic]

	mu         sync.Mutex // guards partitions, each cachedPartition, and tailCache
	partitions map[topic.Partition]*cachedPartition
	tailCache  tailCache
}

// New starts the append pipeline. The caller must call Close.
func New(ctx context.Context, opts Options) *Logs {
	l := &Logs{
		Options:    opts,
		partitions: map[topic.Partition]*cachedPartition{},
		refresher:  refresher{refreshDue: make(chan struct{}, 1)},
	}
	opts.Catalog.Observe(l.applyChange)
	if opts.WAL != nil {
		l.startPipeline(ctx)
	}
	return l
}

// A cachedPartition is what the broker keeps in memory of one partition.
type cachedPartition struct {
	offsets catalog.Partition
	// valid says that offsets has been loaded, and that no later commit has had an unknown outcome.
	valid bool
	// isFollowed says that the change feed keeps offsets up with other brokers. See refresh.go.
	isFollowed bool
	tail       tail
	watchers   map[chan struct{}]struct{}
	readers    recentReaders
}

// cacheEntry returns a partition's entry, and creates it if there is none. The caller holds mu.
func (l *Logs) cacheEntry(id topic.Partition) *cachedPartition {
	cached := l.partitions[id]
	if cached == nil {
		cached = &cachedPartition{offsets: catalog.Partition{ID: id, LastAbort: -1}}
		l.partitions[id] = cached
	}
	return cached
}

// applyChange takes in what has been committed, apart from this broker's appends.
func (l *Logs) applyChange(change catalog.Change) {
	l.mu.Lock()
	for _, control := range change.ControlBatches {
		// Without its control batches, a tail would send every reader of transactions to the catalog.
		if cached := l.partitions[control.Partition]; cached != nil && len(cached.tail) > 0 {
			l.History(control.Partition).Stamp(control.Batch)
			l.tailCache.add(cached, control.Batch, control.Batch.Size(), l.TailBytes)
		}
	}
	l.mu.Unlock()
	l.updateOffsets(change.Partitions)
}

// noteCompaction keeps the tail cache from serving what compaction has been through, before the change feed says so.
func (l *Logs) noteCompaction(id topic.Partition, compactedEnd int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offsets := &l.cacheEntry(id).offsets
	offsets.CompactedEnd = max(offsets.CompactedEnd, compactedEnd)
}

// updateOffsets caches offsets that came from the catalog, and wakes the watchers of those that changed.
// Updates may arrive out of order. Offsets only grow, so the greater value is the newer one.
func (l *Logs) updateOffsets(partitions []catalog.Partition) {
	l.reportOffsets(partitions)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range partitions {
		cached := l.cacheEntry(p.ID)
		old := cached.offsets
		cached.valid = true
		cached.offsets = catalog.Partition{
			ID:               p.ID,
			LogStartOffset:   max(old.LogStartOffset, p.LogStartOffset),
			CompactedEnd:     max(old.CompactedEnd, p.CompactedEnd),
			LastStableOffset: max(old.LastStableOffset, p.LastStableOffset),
			HighWatermark:    max(old.HighWatermark, p.HighWatermark),
			LastAbort:        max(old.LastAbort, p.LastAbort),
		}
		if cached.offsets != old {
			cached.wakeWatchers()
		}
	}
}

func (l *Logs) reportOffsets(partitions []catalog.Partition) {
	if l.OnOffsets != nil && len(partitions) > 0 {
		l.OnOffsets(partitions)
	}
}

func (p *cachedPartition) wakeWatchers() {
	for watcher := range p.watchers {
		select {
		case watcher <- struct{}{}:
		default:
		}
	}
}

// InvalidateOffsets makes the next use of each partition read its offsets from the catalog.
// It is called after a change to the catalog whose outcome is unknown.
func (l *Logs) InvalidateOffsets() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cached := range l.partitions {
		cached.valid = false
		cached.wakeWatchers()
	}
}

// ForgetTopic drops a topic that has been deleted, and wakes those who watch it.
func (l *Logs) ForgetTopic(t *topic.Topic) {
	ids := make([]topic.Partition, t.Partitions)
	for index := range t.Partitions {
		ids[index] = t.Partition(index)
	}
	l.forgetPartitions(ids)
}

func (l *Logs) forgetPartitions(ids []topic.Partition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		if cached := l.partitions[id]; cached != nil {
			cached.wakeWatchers()
			delete(l.partitions, id)
		}
	}
}

// Offsets returns a partition's LogStartOffset, LastStableOffset, HighWatermark and LastAbort.
func (l *Logs) Offsets(ctx context.Context, id topic.Partition) (catalog.Partition, error) {
	if err := l.Catalog.Suspended(); err != nil {
		return catalog.Partition{}, err
	}
	if offsets, ok := l.cachedOffsets(id); ok {
		return offsets, nil
	}
	return l.loadOffsets(ctx, id)
}

func (l *Logs) cachedOffsets(id topic.Partition) (offsets catalog.Partition, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cached := l.partitions[id]
	if cached == nil || !cached.valid {
		return catalog.Partition{}, false
	}
	return cached.offsets, true
}

// loadOffsets reads a partition's offsets from the catalog, and caches them.
func (l *Logs) loadOffsets(ctx context.Context, id topic.Partition) (catalog.Partition, error) {
	offsets, err := l.Catalog.Partition(ctx, id)
	if err == nil {
		l.updateOffsets([]catalog.Partition{offsets})
	}
	return offsets, err
}

// History returns the leader epochs that a partition has had in this cluster.
func (l *Logs) History(id topic.Partition) batch.EpochHistory {
	if t := l.migratedTopic(id); t != nil {
		return l.Epochs.Own(id, t.EpochBase)
	}
	return l.Epochs.Of(id)
}

// Watch serves a long poll. The channel has a value whenever one of the partitions
// has changed since the last value was received. The caller must call stop.
func (l *Logs) Watch(ids []topic.Partition) (woken <-chan struct{}, stop func()) {
	watcher := make(chan struct{}, 1)
	watched := make([]*cachedPartition, len(ids))
	l.watches.Add(1)

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, id := range ids {
		cached := l.cacheEntry(id)
		if cached.watchers == nil {
			cached.watchers = map[chan struct{}]struct{}{}
		}
		cached.watchers[watcher] = struct{}{}
		watched[i] = cached
	}

	return watcher, func() {
		l.watches.Add(-1)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, cached := range watched {
			delete(cached.watchers, watcher)
		}
	}
}

// Cached returns how many bytes the tail cache holds, and how many it may hold.
func (l *Logs) Cached() (used, limit int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tailCache.size, l.TailBytes
}
