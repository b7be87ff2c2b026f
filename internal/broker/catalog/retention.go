package catalog

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// toHighWatermark is the offset by which a DeleteRecords request asks to delete all of a partition's records.
const toHighWatermark = -1

// AdvanceLogStartOffset deletes a partition's records below offset, or all of them if that is -1.
// It returns the log start offset, which it never lowers.
func (c *Catalog) AdvanceLogStartOffset(ctx context.Context, id topic.Partition, offset int64) (logStartOffset int64, err error) {
	err = c.write(ctx, func(t *tx) error {
		p := t.lockPartition(id)
		switch {
		case p == nil:
			return ErrNoTopic
		case offset == toHighWatermark:
			offset = p.HighWatermark
		case offset < 0 || offset > p.HighWatermark:
			return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is not between 0 and the partition's end at %d", offset, p.HighWatermark)
		}

		if offset > p.LogStartOffset {
			t.deleteRecordsBefore(p, offset)
		} else {
			t.unchanged = true
		}
		logStartOffset = p.LogStartOffset
		return nil
	})
	return logStartOffset, err
}

// deleteRecordsBefore deletes a locked partition's extents that lie wholly below offset.
// One that begins below it and ends above it stays, and its first records are no longer served.
func (t *tx) deleteRecordsBefore(p *Partition, offset int64) {
	const whollyBelow = "partition_id = ? AND end_offset <= ?"
	const measure = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT), COALESCE(MAX(end_offset), 0) FROM extents WHERE " + whollyBelow
	var deletedBytes, deletedEnd int64
	t.scanRow(measure, []any{int64(p.ID), offset}, &deletedBytes, &deletedEnd)

	t.deleteExtents(whollyBelow, int64(p.ID), offset)
	t.exec("DELETE FROM aborts WHERE partition_id = ? AND last_offset < ?", int64(p.ID), deletedEnd)

	p.LogStartOffset = offset
	p.PackedEnd = max(p.PackedEnd, deletedEnd)
	p.Size -= deletedBytes
	t.savePartitions(p)
}

// A Retention says how much of a partition to keep. A negative value is no limit.
type Retention struct{ Millis, Bytes int64 }

const (
	// minLifeMillis is how long records are kept after they are written, however old their timestamps, unless
	// retention.ms is less. Kafka applies retention every five minutes, and consumers of a backfill rely on that time.
	minLifeMillis = int64(5 * time.Minute / time.Millisecond)
	// maxFutureMillis is how far ahead a timestamp is believed. One beyond it is a mistake, such as
	// microseconds for milliseconds, and would keep all that follows it in its partition for ever.
	maxFutureMillis = int64(365 * 24 * time.Hour / time.Millisecond)
	// maxExpiredExtents bounds the extents that one transaction deletes, since appends wait behind it.
	maxExpiredExtents = 20_000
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

// Expired returns, for each partition with records past its retention, the offset to pass to AdvanceLogStartOffset.
// Retention takes whole extents, and stops at the last stable offset.
func (c *Catalog) Expired(ctx context.Context, retention func(*topic.Topic) Retention) (offsets map[topic.Partition]int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		retentionByTopic := map[int64]Retention{}
		for _, each := range t.loadTopics("") {
			retentionByTopic[each.Number] = retention(each)
		}

		offsets = map[topic.Partition]int64{}
		for _, p := range queryAll(t, (*Partition).fields, selectPartitions+"WHERE size > 0") {
			if end, found := t.expiredUpTo(p, retentionByTopic[p.ID.Topic()]); found {
				offsets[p.ID] = end
			}
		}
		return nil
	})
	return offsets, err
}

// expiredUpTo returns where the expired extents at a partition's start end, if there are any.
func (t *tx) expiredUpTo(p Partition, retention Retention) (end int64, found bool) {
	remainingBytes := p.Size
	extents := 0
	t.walkExtents(p.ID, p.LogStartOffset, func(e Extent) bool {
		remainingBytes -= e.Size
		expired := retention.tooLarge(remainingBytes) || retention.tooOld(e, t.now)
		if !expired || e.End > p.LastStableOffset {
			return false
		}
		end = e.End
		extents++
		return extents < maxExpiredExtents
	})
	return end, extents > 0
}
