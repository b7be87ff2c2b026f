package partitionlog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// pollInterval is how late a long poll can be woken when a change notification has been lost.
const pollInterval = time.Second

// A refresh is one query for the offsets of partitions, which other brokers may have appended to.
// Everyone who asks before it begins shares it, so the queries do not multiply with the consumers.
type refresh struct {
	partitions map[topic.Partition]bool
	done       chan struct{} // closed once err is set
	err        error
}

// refresher is the part of Logs that keeps the cached offsets up with a shared catalog.
type refresher struct {
	refreshMu   sync.Mutex
	nextRefresh *refresh      // the one that has not begun, or nil
	refreshDue  chan struct{} // tells Follow that nextRefresh has been set
}

// requestRefresh adds partitions to the next refresh, and returns it.
func (l *Logs) requestRefresh(ids []topic.Partition) *refresh {
	l.refreshMu.Lock()
	defer l.refreshMu.Unlock()
	if l.nextRefresh == nil {
		l.nextRefresh = &refresh{partitions: map[topic.Partition]bool{}, done: make(chan struct{})}
		l.refreshDue <- struct{}{}
	}
	for _, id := range ids {
		l.nextRefresh.partitions[id] = true
	}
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

// Notify refreshes those of the changed partitions that a long poll is watching, which wakes it.
func (l *Logs) Notify(change catalog.Notification) {
	l.mu.Lock()
	changed := change.Partitions
	if change.Any {
		changed = slices.Collect(maps.Keys(l.partitions))
	}
	watched := slices.DeleteFunc(changed, func(id topic.Partition) bool {
		cached := l.partitions[id]
		return cached == nil || len(cached.watchers) == 0
	})
	l.mu.Unlock()

	if len(watched) > 0 {
		l.requestRefresh(watched)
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
			l.Notify(catalog.Notification{Any: true})
		case <-l.refreshDue:
			l.refreshMu.Lock()
			pending := l.nextRefresh
			l.nextRefresh = nil
			l.refreshMu.Unlock()

			pending.err = l.refreshPartitions(ctx, pending.partitions)
			close(pending.done)
		}
	}
}

// refreshPartitions caches the offsets of partitions, and forgets those that the catalog no longer has.
func (l *Logs) refreshPartitions(ctx context.Context, wanted map[topic.Partition]bool) error {
	found, err := l.Catalog.SomePartitions(ctx, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return err
	}
	l.updateOffsets(found)

	for _, p := range found {
		delete(wanted, p.ID)
	}
	l.forgetPartitions(slices.Collect(maps.Keys(wanted)))
	return nil
}

// ChangeFeed is how the logs learn what has changed in a *catalog.Catalog, which documents the methods.
type ChangeFeed interface {
	Observe(observer func([]catalog.Partition))
}
