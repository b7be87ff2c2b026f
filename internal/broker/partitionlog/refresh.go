package partitionlog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Following a shared catalog
//
// Other brokers append to the same partitions. A refresh reads the catalog's change feed forward, which brings the cached
// offsets up to date at a cost that does not depend on how many partitions are cached or watched.
//
// The feed says only what has changed. So the first time that a partition is asked for, a refresh also reads its row,
// after the feed. From then on the partition is followed. If the feed loses track, no partition is followed any more.

// pollInterval is how late a long poll can be woken when a change notification has been lost.
const pollInterval = time.Second

// A refresh is one reading of the feed. Everyone who asks before it begins shares it,
// so the queries do not multiply with the consumers.
type refresh struct {
	// wanted has the ids that each caller has asked for.
	wanted [][]topic.Partition
	done   chan struct{} // closed once err is set
	err    error
}

// refresher is the part of Logs that keeps the cached offsets up with a shared catalog.
type refresher struct {
	refreshMu   sync.Mutex
	nextRefresh *refresh      // the one that has not begun, or nil
	refreshDue  chan struct{} // tells Follow that nextRefresh has been set

	// isBehind says that the feed is known to have rows that no refresh has begun to read.
	isBehind atomic.Bool
	// watches counts the long polls.
	watches atomic.Int64
	// Only Follow uses cursor.
	cursor catalog.Cursor
}

// requestRefresh adds partitions to the next refresh, and returns it.
func (l *Logs) requestRefresh(ids []topic.Partition) *refresh {
	l.refreshMu.Lock()
	defer l.refreshMu.Unlock()
	if l.nextRefresh == nil {
		l.nextRefresh = &refresh{done: make(chan struct{})}
		l.refreshDue <- struct{}{}
	}
	l.nextRefresh.wanted = append(l.nextRefresh.wanted, ids)
	return l.nextRefresh
}

// RefreshOffsets returns once the cached offsets include all that other brokers had committed to the partitions before the call.
func (l *Logs) RefreshOffsets(ctx context.Context, ids []topic.Partition) error {
	if !l.Catalog.Shared() || len(ids) == 0 {
		return nil
	}
	pending := l.requestRefresh(ids)
	select {
	case <-pending.done:
		return pending.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// IsIdle reports whether the reads are all at their partitions' ends, and a watch of them will be woken by any
// change. Then a long poll needs no RefreshOffsets. The caller must have begun that watch.
func (l *Logs) IsIdle(reads []*Read) bool {
	if l.isBehind.Load() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range reads {
		cached := l.partitions[r.Partition]
		if !cached.isKeptCurrent() {
			return false
		}
		r.State = cached.offsets
		if r.Offset != r.End() {
			return false
		}
	}
	return true
}

// IsFollowing is IsIdle for a share fetch, which takes any records that it finds and need not know of the very last.
func (l *Logs) IsFollowing(ids []topic.Partition) bool {
	if l.isBehind.Load() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(ids, func(id topic.Partition) bool { return !l.partitions[id].isKeptCurrent() })
}

func (p *cachedPartition) isKeptCurrent() bool { return p != nil && p.valid && p.isFollowed }

// Notify is told that another broker has changed partitions. It refreshes the offsets if a long poll may be waiting for that.
func (l *Logs) Notify() {
	l.isBehind.Store(true)
	if l.watches.Load() > 0 {
		l.requestRefresh(nil)
	}
}

// Follow runs the refreshes that RefreshOffsets and Notify request, until ctx ends. It must run if the catalog is shared.
func (l *Logs) Follow(ctx context.Context) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			if l.Catalog.Shared() {
				l.requestRefresh(nil)
			}
		case <-l.refreshDue:
			l.refreshMu.Lock()
			pending := l.nextRefresh
			l.nextRefresh = nil
			l.refreshMu.Unlock()

			l.isBehind.Store(false)
			pending.err = l.refresh(ctx, pending.wanted)
			if pending.err != nil {
				l.isBehind.Store(true)
			}
			close(pending.done)
			poll.Reset(pollInterval)
		}
	}
}

// refresh reads the feed, and then begins to follow the wanted partitions.
func (l *Logs) refresh(ctx context.Context, wanted [][]topic.Partition) error {
	change, cursor, lostTrack, err := l.Catalog.ReadChanges(ctx, l.cursor)
	if err != nil {
		return err
	}
	l.applyFeed(change)
	if lostTrack {
		wanted = append(wanted, l.stopFollowing())
	}
	if err := l.startFollowing(ctx, l.unfollowed(wanted)); err != nil {
		// The long polls that are waiting must be taken care of by the next refresh.
		l.cursor = catalog.Cursor{}
		return err
	}
	l.cursor = cursor
	return nil
}

// applyFeed takes in what the feed says of the partitions that are cached.
func (l *Logs) applyFeed(change catalog.Change) {
	l.reportOffsets(change.Partitions)
	l.mu.Lock()
	change.Partitions = slices.DeleteFunc(change.Partitions, func(p catalog.Partition) bool {
		cached := l.partitions[p.ID]
		return cached == nil || !cached.valid && !cached.isFollowed
	})
	l.mu.Unlock()
	l.applyChange(change)
}

// stopFollowing marks every partition as not followed, and returns those that long polls are watching.
func (l *Logs) stopFollowing() (watched []topic.Partition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, cached := range l.partitions {
		cached.isFollowed = false
		if len(cached.watchers) > 0 {
			watched = append(watched, id)
		}
	}
	return watched
}

func (l *Logs) unfollowed(wanted [][]topic.Partition) map[topic.Partition]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ids := map[topic.Partition]bool{}
	for _, some := range wanted {
		for _, id := range some {
			if cached := l.partitions[id]; cached == nil || !cached.isFollowed || !cached.valid {
				ids[id] = true
			}
		}
	}
	return ids
}

// startFollowing caches the offsets of partitions, and forgets those that the catalog no longer has.
func (l *Logs) startFollowing(ctx context.Context, ids map[topic.Partition]bool) error {
	if len(ids) == 0 {
		return nil
	}
	found, err := l.Catalog.SomePartitions(ctx, slices.Collect(maps.Keys(ids)))
	if err != nil {
		return err
	}
	l.updateOffsets(found)
	l.mu.Lock()
	for _, p := range found {
		l.cacheEntry(p.ID).isFollowed = true
		delete(ids, p.ID)
	}
	l.mu.Unlock()
	l.forgetPartitions(slices.Collect(maps.Keys(ids)))
	return nil
}
