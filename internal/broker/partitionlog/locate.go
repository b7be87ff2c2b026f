package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A location is what the catalog has said of a Read, so that Plan need not ask.
type location struct {
	err       error
	refreshed bool // the partition's offsets have just been read from the catalog
	extents   []catalog.Extent
}

// Locate asks the catalog, for many reads together, what Plan would ask for each. It takes reads from
// the front until limit of them need the catalog, and returns how many it took. Each of those must be
// planned next, with no higher MaxBytes. room is what all of them together may hold.
func (s *Logs) Locate(ctx context.Context, reads []*Read, room int64, limit int) (taken int) {
	var stale, uncached []*Read
	for taken < len(reads) && len(stale)+len(uncached) < limit {
		r := reads[taken]
		taken++
		switch {
		case !s.setState(r) || !r.isInRange():
			stale = append(stale, r)
		case room > 0 && s.needsExtents(r):
			uncached = append(uncached, r)
		}
	}
	s.refreshAll(ctx, stale)
	for _, r := range stale {
		if room > 0 && r.located.err == nil && s.setState(r) && r.isInRange() && s.needsExtents(r) {
			uncached = append(uncached, r)
		}
	}
	s.findExtents(ctx, uncached, room)
	return taken
}

// setState gives r the offsets that are cached of its partition, and reports whether there are any.
func (s *Logs) setState(r *Read) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.views[r.Partition]
	if v == nil || !v.current {
		return false
	}
	r.State = v.state
	return true
}

func (s *Logs) needsExtents(r *Read) bool {
	if r.Offset >= r.end() {
		return false
	}
	_, size, _ := s.cached(r.Partition, r.Offset, r.end(), r.MaxBytes)
	return size == 0
}

func (s *Logs) refreshAll(ctx context.Context, reads []*Read) {
	if len(reads) == 0 {
		return
	}
	ids := make([]topic.Partition, len(reads))
	for i, r := range reads {
		ids[i] = r.Partition
	}
	found, err := s.Catalog.SomePartitions(ctx, ids)
	if err == nil {
		s.publish(found)
	}
	exists := make(map[topic.Partition]struct{}, len(found))
	for _, p := range found {
		exists[p.ID] = struct{}{}
	}
	for _, r := range reads {
		r.located = location{err: err, refreshed: true}
		if _, ok := exists[r.Partition]; !ok && err == nil {
			r.located.err = catalog.ErrNoTopic
		}
	}
}

func (s *Logs) findExtents(ctx context.Context, reads []*Read, room int64) {
	if len(reads) == 0 {
		return
	}
	queries := make([]catalog.ExtentQuery, len(reads))
	for i, r := range reads {
		queries[i] = catalog.ExtentQuery{Partition: r.Partition, Offset: r.Offset, End: r.end(), Size: min(r.MaxBytes, room)}
	}
	answers, err := s.Catalog.ExtentsOfMany(ctx, queries, room)
	for i, r := range reads {
		if err != nil {
			r.located.err = err
			continue
		}
		r.located.extents, r.located.err = answers[i].Extents, answers[i].Err
	}
}

// leading returns the first extent, and after it those that fit in size bytes with it.
func leading(extents []catalog.Extent, size int64) []catalog.Extent {
	for i, e := range extents {
		size -= e.Size
		if i > 0 && size < 0 {
			return extents[:i]
		}
	}
	return extents
}
