package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// maxExtents bounds the extents that one read of a partition returns.
	maxExtents = 4096
	// maxSharedPageRows keeps each partition's page small when one query serves many partitions.
	maxSharedPageRows = 16_384
	// maxSharedPages bounds the queries for extents that one ExtentsOfMany sends to PostgreSQL.
	maxSharedPages = 5
)

// An ExtentQuery has the arguments of Extents for one partition.
type ExtentQuery struct {
	Partition         topic.Partition
	Offset, End, Size int64
}

// FoundExtents answers an ExtentQuery.
type FoundExtents struct {
	Extents []Extent
	// Err is a Kafka error that concerns this partition alone.
	Err error
}

// An extentSearch is an ExtentQuery under way. Its Offset advances past the extents that it has found.
type extentSearch struct {
	ExtentQuery
	*FoundExtents
	foundBytes int64
	done       bool
}

// add offers the search its partition's next extent, and reports whether more are wanted.
func (s *extentSearch) add(e Extent) bool {
	if s.done || !s.accepts(e) {
		s.done = true
		return false
	}
	s.Extents = append(s.Extents, e)
	s.foundBytes += e.Size
	s.Offset = e.End

	full := s.foundBytes >= s.Size || len(s.Extents) >= maxExtents
	s.done = full || e.End >= s.End || e.Kind == Segment || e.Kind == Pack
	return !s.done
}

// accepts takes the first extent whatever its size, so that a fetch always makes progress.
func (s *extentSearch) accepts(e Extent) bool {
	if len(s.Extents) == 0 {
		return true
	}
	return e.Kind != Segment && e.Kind != Pack && s.foundBytes+e.Size <= s.Size
}

// usedBytes is how much of the fetch's room the search has taken.
func (s *extentSearch) usedBytes() int64 { return min(s.foundBytes, s.Size) }

// ExtentsOfMany is Extents for many partitions, in a number of round trips that does not grow with them. Once the
// answers to earlier queries add up to room bytes, later ones may get fewer extents than they asked for, or none.
func (c *Catalog) ExtentsOfMany(ctx context.Context, queries []ExtentQuery, room int64) (found []FoundExtents, err error) {
	ids := make([]topic.Partition, len(queries))
	for i, query := range queries {
		ids[i] = query.Partition
	}
	err = c.read(ctx, func(t *tx) error {
		found = make([]FoundExtents, len(queries))
		partitions := t.loadPartitions(noLock, ids...)
		var searches []*extentSearch
		for i, query := range queries {
			p := partitions[query.Partition]
			switch {
			case p == nil:
				found[i].Err = ErrNoTopic
			case query.Offset < p.LogStartOffset:
				found[i].Err = errBeforeLogStart(query.Offset, p.LogStartOffset)
			default:
				searches = append(searches, &extentSearch{ExtentQuery: query, FoundExtents: &found[i]})
			}
		}

		if t.postgres {
			t.searchTogether(searches, room)
		} else {
			t.searchInTurn(searches, room)
		}
		return nil
	})
	return found, err
}

// searchInTurn is for SQLite, where a query costs no round trip.
func (t *tx) searchInTurn(searches []*extentSearch, room int64) {
	for _, s := range searches {
		if room <= 0 {
			return
		}
		t.walkExtents(s.Partition, s.Offset, s.add)
		room -= s.usedBytes()
	}
}

// searchTogether asks PostgreSQL for the next page of every partition in one query.
func (t *tx) searchTogether(searches []*extentSearch, room int64) {
	// place is the position of a partition in the arrays, counted from 1.
	const query = `SELECT wanted.place, page.*
		FROM unnest(CAST(? AS BIGINT[]), CAST(? AS BIGINT[])) WITH ORDINALITY AS wanted (id, after, place),
		LATERAL (` + selectExtents + `
			WHERE e.partition_id = wanted.id AND e.end_offset > wanted.after
			ORDER BY e.end_offset LIMIT ?) AS page
		ORDER BY wanted.place, page.end_offset`

	pageRows := firstPageRows
	for range maxSharedPages {
		unfinished := unfinishedSearches(searches, room)
		if len(unfinished) == 0 {
			return
		}
		ids := make([]int64, len(unfinished))
		offsets := make([]int64, len(unfinished))
		for i, s := range unfinished {
			ids[i] = int64(s.Partition)
			offsets[i] = s.Offset
		}
		limit := max(firstPageRows, min(pageRows, maxSharedPageRows/len(unfinished)))

		var place int
		var e Extent
		t.scanEach(query, []any{ids, offsets, limit}, append([]any{&place}, e.fields()...), func() {
			unfinished[place-1].add(e)
		})
		pageRows *= pageGrowth
	}
}

// unfinishedSearches returns the searches that want more extents, as far as earlier ones have left room.
func unfinishedSearches(searches []*extentSearch, room int64) (unfinished []*extentSearch) {
	for _, s := range searches {
		if room <= 0 {
			break
		}
		if !s.done {
			unfinished = append(unfinished, s)
		}
		room -= s.usedBytes()
	}
	return unfinished
}
