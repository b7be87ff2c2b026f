package catalog

// Finding what has expired
//
// Retention takes whole extents from a partition's start, so a partition has nothing expired unless its first extent
// is. Expired has the database test that one extent of each partition, for thousands of partitions in a statement, and
// reads on only in those that pass. Its cost follows the partitions and what has expired, and never the history that is
// kept. It takes no lock. DeleteRecords then does the deleting (see delete_records.go).

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Retention says how much of a partition to keep. A negative value is no limit.
type Retention struct{ Millis, Bytes int64 }

// ExpiryLookahead is how long before its records expire Expired begins to name a partition.
const ExpiryLookahead = 30 * time.Second

const (
	// minLifeMillis is how long records are kept after they are written, however old their timestamps, unless
	// retention.ms is less. Kafka applies retention every five minutes, and consumers of a backfill rely on that time.
	minLifeMillis = int64(5 * time.Minute / time.Millisecond)
	// maxFutureMillis is how far ahead a timestamp is believed. One beyond it is a mistake, such as
	// microseconds for milliseconds, and would keep all that follows it in its partition for ever.
	maxFutureMillis = int64(365 * 24 * time.Hour / time.Millisecond)

	// maxPartitionsPerSearch bounds the partitions that one transaction of Expired looks at.
	maxPartitionsPerSearch = 5000
	// Such a transaction reads the extents of all its partitions in rounds. A round reads more of each partition than the
	// one before, as far as maxExtentsPerRound allows. What the last round leaves is found by the next call.
	maxSearchRounds    = 5
	firstRoundExtents  = 8
	roundGrowth        = 8
	maxExtentsPerRound = firstRoundExtents * maxPartitionsPerSearch
)

// tooOld reports whether all of an extent's records are past retention.ms.
func (r Retention) tooOld(e Extent, now int64) bool {
	sinceWritten := now - e.WrittenAt
	// A time of writing that is far in the future came from a wrong clock, and does not count.
	justWritten := sinceWritten > -minLifeMillis && sinceWritten <= min(r.Millis, minLifeMillis)
	hasUsableTimestamp := e.MaxTimestamp >= 0 && e.MaxTimestamp <= now+maxFutureMillis
	switch {
	case r.Millis < 0, justWritten:
		return false
	case hasUsableTimestamp:
		return now-e.MaxTimestamp > r.Millis
	default:
		return sinceWritten > r.Millis
	}
}

// tooLarge reports whether a partition would still reach retention.bytes without its oldest extent.
func (r Retention) tooLarge(bytesWithoutExtent int64) bool {
	return r.Bytes >= 0 && bytesWithoutExtent >= r.Bytes
}

// A limitedPartition is a partition whose topic has a limit of time or of size.
type limitedPartition struct {
	id        topic.Partition
	retention Retention
}

// Expired returns, for each partition with records past its retention, the offset to pass to DeleteRecords. Retention
// takes whole extents, and stops at the last stable offset. A partition whose first extent cannot go yet, but may grow
// too old within ExpiryLookahead, has the offset 0. With an error, it also returns what it found in other partitions.
func (c *Catalog) Expired(ctx context.Context, retention func(*topic.Topic) Retention) (map[topic.Partition]int64, error) {
	var topics []*topic.Topic
	err := c.read(ctx, func(t *tx) error {
		topics = t.loadEffectiveTopics("ORDER BY name")
		return nil
	})
	if err != nil {
		return nil, err
	}
	var limited []limitedPartition
	for _, each := range topics {
		limits := retention(each)
		if limits.Millis < 0 && limits.Bytes < 0 {
			continue
		}
		for index := range each.Partitions {
			limited = append(limited, limitedPartition{id: each.Partition(index), retention: limits})
		}
	}

	offsets := map[topic.Partition]int64{}
	var firstErr error
	for some := range slices.Chunk(limited, maxPartitionsPerSearch) {
		var searches []*expirySearch
		err := c.read(ctx, func(t *tx) error {
			searches = t.beginExpirySearches(some)
			t.continueExpirySearches(searches)
			return nil
		})
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		for _, s := range searches {
			offsets[s.id] = s.expiredEnd
		}
	}
	return offsets, firstErr
}

// An expirySearch goes through a partition's extents for as long as they have expired.
type expirySearch struct {
	limitedPartition
	logStartOffset   int64
	lastStableOffset int64
	// remainingBytes is the partition's size without the extents that the search has been offered.
	remainingBytes int64
	// expiredEnd is where the last expired extent ends, or 0.
	expiredEnd int64
	done       bool
}

// offset returns the offset from which the search goes on.
func (s *expirySearch) offset() int64 { return max(s.logStartOffset, s.expiredEnd) }

// add offers the search its partition's next extent.
func (s *expirySearch) add(e Extent, now int64) {
	if s.done {
		return
	}
	s.remainingBytes -= e.Size
	expired := s.retention.tooLarge(s.remainingBytes) || s.retention.tooOld(e, now)
	s.done = !expired || e.End > s.lastStableOffset
	if !s.done {
		s.expiredEnd = e.End
	}
}

// beginExpirySearches returns a search for each partition whose first extent is too large, or may soon be too old.
func (t *tx) beginExpirySearches(partitions []limitedPartition) (searches []*expirySearch) {
	// This must let through all that tooOld and tooLarge accept.
	const firstExtentMayExpire = `(
		SELECT CASE WHEN e.max_timestamp BETWEEN 0 AND ? THEN e.max_timestamp ELSE e.written_at END < ? OR p.size - e.size >= ?
		FROM extents e WHERE e.partition_id = p.id AND e.end_offset > p.start_offset
		ORDER BY e.end_offset LIMIT 1)`

	idsByRetention := map[Retention][]int64{}
	for _, p := range partitions {
		idsByRetention[p.retention] = append(idsByRetention[p.retention], int64(p.id))
	}
	for retention, ids := range idsByRetention {
		maxBytes := retention.Bytes
		if maxBytes < 0 {
			maxBytes = math.MaxInt64
		}
		cutoff := t.now + ExpiryLookahead.Milliseconds() - retention.Millis
		// With only a limit of size, the extents of a partition that is within it need not be looked at.
		var largerThan int64
		if retention.Millis < 0 {
			cutoff = math.MinInt64
			largerThan = maxBytes
		}

		isWanted, arg := inList(t, ids)
		query := "SELECT id, start_offset, stable_offset, size FROM partitions p WHERE id" + isWanted +
			" AND size > ? AND " + firstExtentMayExpire
		args := []any{arg, largerThan, t.now + maxFutureMillis, cutoff, maxBytes}
		var row expirySearch
		row.retention = retention
		dest := []any{(*int64)(&row.id), &row.logStartOffset, &row.lastStableOffset, &row.remainingBytes}
		t.scanLater(query, args, dest, func() { searches = append(searches, new(row)) })
	}
	t.await()
	return searches
}

// continueExpirySearches offers the searches their extents, in one round trip for each round.
func (t *tx) continueExpirySearches(searches []*expirySearch) {
	extentsEach := firstRoundExtents
	for round := 0; round < maxSearchRounds && len(searches) > 0; round++ {
		ranges := make([]offsetRange, len(searches))
		for i, s := range searches {
			ranges[i] = offsetRange{partition: s.id, after: s.offset(), upTo: math.MaxInt64}
		}
		limit := min(extentsEach, maxExtentsPerRound/len(searches))
		offered := make([]int, len(searches))
		t.scanOldestExtentsLater(ranges, limit, func(i int, e Extent) {
			offered[i]++
			searches[i].add(e, t.now)
		})
		t.await()

		var unfinished []*expirySearch
		for i, s := range searches {
			if !s.done && offered[i] == limit {
				unfinished = append(unfinished, s)
			}
		}
		searches = unfinished
		extentsEach *= roundGrowth
	}
}

// An offsetRange selects the extents of a partition that end after one offset, and no later than another.
type offsetRange struct {
	partition   topic.Partition
	after, upTo int64
}

// scanOldestExtentsLater visits the first extents of each range in order, up to limit of them, with the range's index.
// They have only their End, Object, Size and times. They have been visited once await returns.
func (t *tx) scanOldestExtentsLater(ranges []offsetRange, limit int, visit func(i int, e Extent)) {
	const selectColumns = "SELECT end_offset, object, size, max_timestamp, written_at FROM extents "
	var e Extent
	dest := []any{&e.End, &e.Object, &e.Size, &e.MaxTimestamp, &e.WrittenAt}

	if !t.postgres {
		const query = selectColumns + "WHERE partition_id = ? AND end_offset > ? AND end_offset <= ? ORDER BY end_offset LIMIT ?"
		for i, r := range ranges {
			t.scanLater(query, []any{int64(r.partition), r.after, r.upTo, limit}, dest, func() { visit(i, e) })
		}
		return
	}

	var wanted []any
	for i, r := range ranges {
		wanted = append(wanted, i, int64(r.partition), r.after, r.upTo)
	}
	var place int
	t.withRows(4, wanted, func(rows string, args []any) {
		query := "WITH wanted (place, id, after, up_to) AS (" + rows + `)
			SELECT place, oldest.* FROM wanted, LATERAL (` + selectColumns + `
				WHERE partition_id = wanted.id AND end_offset > after AND end_offset <= up_to ORDER BY end_offset LIMIT ?) AS oldest
			ORDER BY place, end_offset`
		t.scanLater(query, append(args, limit), append([]any{&place}, dest...), func() { visit(place, e) })
	})
}
