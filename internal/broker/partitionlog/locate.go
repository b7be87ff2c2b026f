package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A location is what the catalog has already said about a Read, so that Plan need not ask again.
type location struct {
	err       error
	refreshed bool // the partition's offsets have just been read from the catalog
	extents   []catalog.Extent
}

// Locate asks the catalog, for many reads together, what Plan would ask for each of them. So a fetch
// of many partitions costs two calls of the catalog, and not two for each partition.
//
// It takes reads from the front until limit of them need the catalog, and returns how many it took.
// Each of those must be planned next, with no higher MaxBytes. room is how many bytes they may hold together.
func (l *Logs) Locate(ctx context.Context, reads []*Read, room int64, limit int) (taken int) {
	var needOffsets, needExtents []*Read
	for taken < len(reads) && len(needOffsets)+len(needExtents) < limit {
		r := reads[taken]
		taken++
		offsets, ok := l.cachedOffsets(r.Partition)
		if ok {
			r.State = offsets
		}
		switch {
		case !ok, !r.isInRange():
			needOffsets = append(needOffsets, r)
		case room > 0 && l.missesTailCache(r):
			needExtents = append(needExtents, r)
		}
	}

	l.locateOffsets(ctx, needOffsets)
	for _, r := range needOffsets {
		if room <= 0 || r.located.err != nil {
			continue
		}
		offsets, ok := l.cachedOffsets(r.Partition)
		if !ok {
			continue
		}
		r.State = offsets
		if r.isInRange() && l.missesTailCache(r) {
			needExtents = append(needExtents, r)
		}
	}

	l.locateExtents(ctx, needExtents, room)
	return taken
}

// missesTailCache reports whether there are batches for r to read, which the tail cache does not have.
func (l *Logs) missesTailCache(r *Read) bool {
	if r.Offset >= r.end() {
		return false
	}
	_, size, _ := l.readTail(r.Partition, r.Offset, r.end(), r.MaxBytes)
	return size == 0
}

// locateOffsets refreshes the cached offsets of the reads' partitions, in one call of the catalog.
func (l *Logs) locateOffsets(ctx context.Context, reads []*Read) {
	if len(reads) == 0 {
		return
	}
	ids := make([]topic.Partition, len(reads))
	for i, r := range reads {
		ids[i] = r.Partition
	}
	found, err := l.Catalog.SomePartitions(ctx, ids)
	if err == nil {
		l.updateOffsets(found)
	}

	exists := make(map[topic.Partition]bool, len(found))
	for _, p := range found {
		exists[p.ID] = true
	}
	for _, r := range reads {
		r.located = location{err: err, refreshed: true}
		if err == nil && !exists[r.Partition] {
			r.located.err = catalog.ErrNoTopic
		}
	}
}

// locateExtents finds the extents of the reads, in one call of the catalog.
func (l *Logs) locateExtents(ctx context.Context, reads []*Read, room int64) {
	if len(reads) == 0 {
		return
	}
	queries := make([]catalog.ExtentQuery, len(reads))
	for i, r := range reads {
		queries[i] = catalog.ExtentQuery{Partition: r.Partition, Offset: r.Offset, End: r.end(), Size: min(r.MaxBytes, room)}
	}

	answers, err := l.Catalog.ExtentsOfMany(ctx, queries, room)
	for i, r := range reads {
		if err != nil {
			r.located.err = err
			continue
		}
		r.located.extents = answers[i].Extents
		r.located.err = answers[i].Err
	}
}

// extentsWithin returns the first extent, and those after it that fit in maxBytes together with it.
func extentsWithin(extents []catalog.Extent, maxBytes int64) []catalog.Extent {
	var size int64
	for i, e := range extents {
		size += e.Size
		if i > 0 && size > maxBytes {
			return extents[:i]
		}
	}
	return extents
}
