// Package partitionlog is the broker's data path: appends go through the WAL and then
// the catalog, and reads come from the tail cache, the WAL or segments.
//
// What it caches of a partition is never ahead of the catalog, and is brought up
// to date before an append is acknowledged. Sync does so for other brokers' appends.
package partitionlog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// Options configure a Stream.
type Options struct {
	Catalog   *catalog.Catalog
	Epochs    catalog.LeaderEpochs
	WAL       wal.Log
	Files     *wal.Reader
	Segments  *segment.Reader
	TailBytes int64
	// Linger is the least time between small flushes.
	Linger time.Duration
	Log    *slog.Logger
}

// A Logs is safe for concurrent use.
type Logs struct {
	Options
	pipeline
	follower

	mu    sync.Mutex // guards views, each view, and tails
	views map[topic.Partition]*view
	tails tails
}

// New starts a Stream. The caller must call Close.
func New(ctx context.Context, opts Options) *Logs {
	s := &Logs{Options: opts, views: map[topic.Partition]*view{}, follower: follower{due: make(chan struct{}, 1)}}
	opts.Catalog.Observe(s.publish)
	s.start(ctx)
	return s
}

// A view is what is cached of a partition.
type view struct {
	state   catalog.Partition
	current bool // state has been loaded, and no commit since is in doubt
	tail    tail
	waiters map[chan struct{}]struct{}
}

func (s *Logs) view(id topic.Partition) *view {
	v := s.views[id]
	if v == nil {
		v = &view{state: catalog.Partition{ID: id, LastAbort: -1}}
		s.views[id] = v
	}
	return v
}

// publish takes in partitions as the catalog had them. They may come in any order.
func (s *Logs) publish(partitions []catalog.Partition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range partitions {
		v := s.view(p.ID)
		old := v.state
		v.current, v.state = true, catalog.Partition{
			ID: p.ID, LogStartOffset: max(old.LogStartOffset, p.LogStartOffset), LastStableOffset: max(old.LastStableOffset, p.LastStableOffset), HighWatermark: max(old.HighWatermark, p.HighWatermark), LastAbort: max(old.LastAbort, p.LastAbort),
		}
		if v.state != old {
			v.wake()
		}
	}
}

func (v *view) wake() {
	for w := range v.waiters {
		select {
		case w <- struct{}{}:
		default:
		}
	}
}

// InvalidateOffsets drops what is cached of every partition's offsets, after a change to the catalog whose outcome is unknown.
func (s *Logs) InvalidateOffsets() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.views {
		v.current = false
		v.wake()
	}
}

// ForgetTopic drops a topic that has been deleted, and wakes those who wait on it.
func (s *Logs) ForgetTopic(t *topic.Topic) {
	ids := make([]topic.Partition, t.Partitions)
	for index := range t.Partitions {
		ids[index] = t.Partition(index)
	}
	s.forget(ids)
}

func (s *Logs) forget(ids []topic.Partition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if v := s.views[id]; v != nil {
			v.wake()
			delete(s.views, v.state.ID)
		}
	}
}

// Offsets returns a partition's Start, Stable, End and LastAbort.
func (s *Logs) Offsets(ctx context.Context, id topic.Partition) (catalog.Partition, error) {
	if err := s.Catalog.Suspended(); err != nil {
		return catalog.Partition{}, err
	}
	s.mu.Lock()
	v := s.views[id]
	if v != nil && v.current {
		defer s.mu.Unlock()
		return v.state, nil
	}
	s.mu.Unlock()
	return s.refresh(ctx, id)
}

func (s *Logs) refresh(ctx context.Context, id topic.Partition) (catalog.Partition, error) {
	p, err := s.Catalog.Partition(ctx, id)
	if err == nil {
		s.publish([]catalog.Partition{p})
	}
	return p, err
}

// History returns a partition's leader epochs.
func (s *Logs) History(id topic.Partition) batch.EpochHistory { return s.Epochs.Of(id) }

// Watch returns a channel that has a value once one of the partitions has changed since the last was taken.
func (s *Logs) Watch(ids []topic.Partition) (woken <-chan struct{}, stop func()) {
	w, views := make(chan struct{}, 1), make([]*view, len(ids))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, id := range ids {
		v := s.view(id)
		if v.waiters == nil {
			v.waiters = map[chan struct{}]struct{}{}
		}
		views[i], v.waiters[w] = v, struct{}{}
	}
	return w, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, v := range views {
			delete(v.waiters, w)
		}
	}
}

// Cached returns the bytes of partitions' newest batches in memory, and how many there is room for.
func (s *Logs) Cached() (used, room int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tails.size, s.TailBytes
}
