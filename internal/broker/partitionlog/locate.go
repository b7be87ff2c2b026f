package partitionlog

import (
	"cmp"
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// The catalog is asked for three times as many of a partition's extents as the consumer's last fetch used, within these bounds.
	minPageRows = 2
	maxPageRows = 4096
	// The partitions of a consumer that is not known share firstRows, within these bounds.
	firstRows        = 49_152
	minFirstPageRows = 4
	maxFirstPageRows = 128
	// maxLocatedRows is about the most extents that one fetch asks for. Past it, every partition's page shrinks. To leave
	// partitions out would have them fall behind the others, and the objects that they share be downloaded twice.
	maxLocatedRows = 1 << 16
)

// A location is what Locate has found out about a Read, so that Plan need not ask.
type location struct {
	err error
	// refreshed says that the partition's offsets have just been read from the catalog.
	refreshed bool
	// searched says that extents is what the Read is to load. If there are none, other reads have taken all the room.
	searched bool
	extents  []catalog.Extent
	// ahead is the extents that the consumer will probably want next, and aheadBytes is how much of them to read ahead.
	ahead      []catalog.Extent
	aheadBytes int64
	// compactedEnd is the partition's, as of the extents.
	compactedEnd int64
}

// Locate asks the catalog, for many reads together, what Plan would ask for each of them. That takes one round trip, and
// one more if offsets are not cached. It shares room bytes out among the reads by where their records lie (see choose.go).
// Each read must be planned next, with no higher MaxBytes.
func (l *Logs) Locate(ctx context.Context, reads []*Read, room int64) {
	var needOffsets []*Read
	for _, r := range reads {
		var isCached bool
		r.located = location{}
		r.State, isCached = l.cachedOffsets(r.Partition)
		if !isCached || !r.isInRange() {
			needOffsets = append(needOffsets, r)
		}
	}
	l.locateOffsets(ctx, needOffsets)

	var cold []*Read
	for _, r := range reads {
		if r.located.err == nil && r.isInRange() && r.Offset < r.End() && !l.tailHas(r) {
			cold = append(cold, r)
		}
	}
	l.locateExtents(ctx, cold, room)
}

// locateOffsets reads the offsets of the reads' partitions from the catalog, and caches them.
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
	states := make(map[topic.Partition]catalog.Partition, len(found))
	for _, p := range found {
		states[p.ID] = p
	}
	for _, r := range reads {
		var exists bool
		r.State, exists = states[r.Partition]
		r.located = location{err: err, refreshed: true}
		if err == nil && !exists {
			r.located.err = catalog.ErrNoTopic
		}
	}
}

// locateExtents gives the reads their extents, in one call of the catalog.
func (l *Logs) locateExtents(ctx context.Context, reads []*Read, room int64) {
	if len(reads) == 0 {
		return
	}
	for _, r := range reads {
		r.located.searched = true
	}
	queries, isSequential := l.extentQueries(reads)
	answers, err := l.Catalog.ExtentsOfMany(ctx, queries)
	if err != nil {
		for _, r := range reads {
			r.located.err = err
		}
		return
	}

	candidates := make([]*candidate, len(answers))
	for i, answer := range answers {
		reads[i].located.err = answer.Err
		reads[i].located.compactedEnd = answer.CompactedEnd
		candidates[i] = &candidate{read: reads[i], extents: answer.Extents}
	}
	choose(candidates, room, l.Downloads.Limit(), isSequential)

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range candidates {
		l.cacheEntry(c.read.Partition).readers.at(c.read.Offset).pageRows = min(3*c.taken+minPageRows, maxPageRows)
	}
}

// extentQueries returns a query for each read, as far as maxLocatedRows allows,
// and whether one of them goes on where an earlier read ended.
func (l *Logs) extentQueries(reads []*Read) (queries []catalog.ExtentQuery, isSequential bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	firstPageRows := min(max(firstRows/len(reads), minFirstPageRows), maxFirstPageRows)
	rows := 0
	// The reads that are left out go first in the next fetch.
	for _, r := range reads[:min(len(reads), maxLocatedRows/minPageRows)] {
		reader := l.cacheEntry(r.Partition).readers.at(r.Offset)
		query := catalog.ExtentQuery{Partition: r.Partition, Offset: r.Offset, Limit: cmp.Or(reader.pageRows, firstPageRows)}
		queries = append(queries, query)
		rows += query.Limit
		if reader.isSequential {
			isSequential = true
		}
	}
	if rows > maxLocatedRows {
		for i := range queries {
			queries[i].Limit = max(queries[i].Limit*maxLocatedRows/rows, minPageRows)
		}
	}
	return queries, isSequential
}

// A reader is a consumer that reads a partition from its extents. It is known by the offset that it will ask for next.
type reader struct {
	offset int64
	// isSequential says that an earlier read has ended at offset.
	isSequential bool
	// pageRows is how many extents to ask the catalog for, or 0 if that is not known.
	pageRows int
}

// recentReaders are a partition's last few readers, the most recent first.
type recentReaders []reader

const maxRecentReaders = 4

// at returns the reader at an offset, which is new if there was none.
func (rs *recentReaders) at(offset int64) *reader {
	found := reader{offset: offset}
	i := slices.IndexFunc(*rs, func(r reader) bool { return r.offset == offset })
	switch {
	case i >= 0:
		found = (*rs)[i]
		*rs = slices.Delete(*rs, i, i+1)
	case len(*rs) == maxRecentReaders:
		*rs = (*rs)[:maxRecentReaders-1]
	}
	*rs = slices.Insert(*rs, 0, found)
	return &(*rs)[0]
}

// noteReadEnd moves a reader past the batches that it has loaded.
func (l *Logs) noteReadEnd(r *Read) {
	l.mu.Lock()
	defer l.mu.Unlock()
	reader := l.cacheEntry(r.Partition).readers.at(r.Offset)
	reader.offset = r.next
	reader.isSequential = true
}
