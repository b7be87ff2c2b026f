package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// AdvanceLogStartOffset moves a partition's start up to offset, or to its end if that is -1, and returns the start.
func (c *Catalog) AdvanceLogStartOffset(ctx context.Context, id topic.Partition, offset int64) (start int64, err error) {
	err = c.write(ctx, func(t *tx) error {
		p := t.partitions(forUpdate, id)[id]
		switch {
		case p == nil:
			return ErrNoTopic
		case offset == -1:
			offset = p.HighWatermark
		case offset < 0 || offset > p.HighWatermark:
			return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is not between 0 and the partition's end at %d", offset, p.HighWatermark)
		}
		if t.idle = offset <= p.LogStartOffset; !t.idle {
			t.trim(p, offset)
		}
		start = p.LogStartOffset
		return nil
	})
	return start, err
}

func (t *tx) trim(p *Partition, offset int64) {
	const doomed = "partition_id = ? AND end_offset <= ?"
	var size, end int64
	t.row("SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT), COALESCE(MAX(end_offset), 0) FROM extents WHERE "+doomed, []any{int64(p.ID), offset}, &size, &end)
	t.releaseSegments(doomed, int64(p.ID), offset)
	t.exec("DELETE FROM extents WHERE "+doomed, int64(p.ID), offset)
	t.exec("DELETE FROM aborts WHERE partition_id = ? AND last_offset < ?", int64(p.ID), end)
	p.LogStartOffset, p.SegmentsEnd, p.Size = offset, max(p.SegmentsEnd, end), p.Size-size
	t.savePartitions(p)
}

// A Retention says how much of a partition to keep. A negative value is no limit.
type Retention struct{ Millis, Bytes int64 }

const (
	// minLife is how long records outlast their writing, however old their timestamps, unless retention.ms
	// is less. Kafka applies retention every five minutes, and consumers of a backfill rely on that time.
	minLife = int64(5 * time.Minute / time.Millisecond)
	// maxLead is how far ahead a timestamp is believed. One beyond it is a mistake, such as
	// microseconds for milliseconds, and would keep all that follows it in its partition for ever.
	maxLead = int64(365 * 24 * time.Hour / time.Millisecond)
)

// tooOld reports whether all of an extent's records are past the limit of time.
func (r Retention) tooOld(e Extent, now int64) bool {
	if r.Millis < 0 {
		return false
	}
	// A time of writing that is well ahead came from a wrong clock, and does not count.
	sinceWritten := now - e.WrittenAt
	if sinceWritten > -minLife && sinceWritten <= min(r.Millis, minLife) {
		return false
	}
	if e.MaxTimestamp < 0 || e.MaxTimestamp > now+maxLead {
		return sinceWritten > r.Millis
	}
	return now-e.MaxTimestamp > r.Millis
}

// maxTrim bounds the extents that one transaction deletes, since appends wait behind it.
const maxTrim = 20_000

// Expired returns, for each partition with records past its retention, the offset to Trim it to.
func (c *Catalog) Expired(ctx context.Context, retention func(*topic.Topic) Retention) (offsets map[topic.Partition]int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		offsets = map[topic.Partition]int64{}
		limits := map[int64]Retention{}
		for _, each := range t.topics("") {
			limits[each.Number] = retention(each)
		}
		for _, p := range all(t, (*Partition).fields, selectPartitions+"WHERE size > 0") {
			limit, count := limits[p.ID.Topic()], 0
			t.walk(p.ID, p.LogStartOffset, func(e Extent) bool {
				p.Size -= e.Size
				tooLarge := limit.Bytes >= 0 && p.Size >= limit.Bytes
				if e.End > p.LastStableOffset || !tooLarge && !limit.tooOld(e, t.now) {
					return false
				}
				offsets[p.ID], count = e.End, count+1
				return count < maxTrim
			})
		}
		return nil
	})
	return offsets, err
}

// ExpireProducers forgets the producers and the transactional ids that have been idle for so long.
func (c *Catalog) ExpireProducers(ctx context.Context, producers, transactionalIDs time.Duration) error {
	return c.tidy(ctx, func(t *tx) error {
		t.exec("DELETE FROM transactions WHERE state <> 'Ongoing' AND updated_at < ?", t.now-transactionalIDs.Milliseconds())
		if gone := all(t, itself[int64], "DELETE FROM producers WHERE written_at < ? AND producer NOT IN (SELECT producer FROM open_partitions) RETURNING producer",
			t.now-producers.Milliseconds()); len(gone) > 0 {
			t.forgetProducers(slices.Max(gone))
		}
		return nil
	})
}

// forgetProducers records that producers up to this id may go on in a partition that does not know them.
func (t *tx) forgetProducers(upTo int64) {
	upTo = min(upTo, t.count("producer", 0)) // a client can make its id up
	t.exec("UPDATE counters SET value = ? WHERE name = 'forgotten' AND value < ?", upTo, upTo)
}
