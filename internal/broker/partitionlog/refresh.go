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

// pollEvery is how late a long poll can be when news has been lost.
const pollEvery = time.Second

// A look is one reading of partitions from the catalog, for all who asked before it began.
type look struct {
	wanted map[topic.Partition]bool
	done   chan struct{}
	err    error
}

type follower struct {
	lookMu sync.Mutex
	next   *look
	due    chan struct{}
}

func (s *Logs) ask(ids []topic.Partition) *look {
	s.lookMu.Lock()
	defer s.lookMu.Unlock()
	if s.next == nil {
		s.next = &look{wanted: map[topic.Partition]bool{}, done: make(chan struct{})}
		s.due <- struct{}{}
	}
	for _, id := range ids {
		s.next.wanted[id] = true
	}
	return s.next
}

// RefreshOffsets returns once what other brokers had committed to the partitions before the call can be seen.
func (s *Logs) RefreshOffsets(ctx context.Context, ids []topic.Partition) error {
	if !s.Catalog.Shared() || len(ids) == 0 {
		return nil
	}
	l := s.ask(ids)
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Notify wakes the long polls that news concerns.
func (s *Logs) Notify(news catalog.Notification) {
	s.mu.Lock()
	if news.Any {
		news.Partitions = slices.Collect(maps.Keys(s.views))
	}
	watched := slices.DeleteFunc(news.Partitions, func(id topic.Partition) bool { return s.views[id] == nil || len(s.views[id].waiters) == 0 })
	s.mu.Unlock()
	if len(watched) > 0 {
		s.ask(watched)
	}
}

// Follow does the work of Sync and Hear until ctx ends. A shared catalog needs it.
func (s *Logs) Follow(ctx context.Context) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			s.Notify(catalog.Notification{Any: true})
		case <-s.due:
			s.lookMu.Lock()
			l := s.next
			s.next = nil
			s.lookMu.Unlock()
			l.err = s.look(ctx, l.wanted)
			close(l.done)
		}
	}
}

func (s *Logs) look(ctx context.Context, wanted map[topic.Partition]bool) error {
	found, err := s.Catalog.SomePartitions(ctx, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return err
	}
	s.publish(found)
	for _, p := range found {
		delete(wanted, p.ID)
	}
	s.forget(slices.Collect(maps.Keys(wanted)))
	return nil
}
