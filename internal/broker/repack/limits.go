package repack

import (
	"math/bits"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// FinalLevel is the level of a pack that is merged no more. Rolling writes level 0, and each merge adds one.
	FinalLevel = 2
	// LargeRun is the size from which a run is not worth merging: one GET of it already costs little for each byte.
	LargeRun = 4 << 20

	// maxPackBytes bounds the batches of a pack, which is uploaded in one request. Only a larger extent exceeds it.
	maxPackBytes = 64 << 20
	// maxPackRuns bounds a pack's index, and the rows that a query by pack must go through.
	maxPackRuns = 10_000

	// Retention deletes whole runs, so a run holds at most one part in retentionSteps of retention.bytes.
	retentionSteps = 4
	// A topic's settings never cut runs below these, which would only fill the catalog.
	minRunBytes  = 16 << 10
	minRunMillis = 1000
)

// RunLimits say which extents of a topic may be joined in one run.
type RunLimits struct {
	Bytes int64
	// Millis bounds the time between the writing of the first extent's last record and that of the last extent's.
	Millis int64
}

// LimitsOf returns the limits that keep a topic's retention at least as exact as Kafka's segments would.
func (p *Packer) LimitsOf(t *topic.Topic) RunLimits {
	bytes := min(maxPackBytes, t.Settings.Number(topic.SegmentBytes, p.Defaults))
	millis := t.Settings.Number(topic.SegmentMs, p.Defaults)
	if t.Settings.Expires() {
		if limit := t.Settings.Number(topic.RetentionBytes, p.Defaults); limit >= 0 {
			bytes = min(bytes, limit/retentionSteps)
		}
		if limit := t.Settings.Number(topic.RetentionMs, p.Defaults); limit >= 0 {
			millis = min(millis, limit)
		}
	}
	if t.Settings.Compacted() {
		// Compaction takes a run only once its newest record is old enough, and by then its oldest must not be overdue.
		minLag := t.Settings.Number(topic.MinCompactionLagMs, p.Defaults)
		if minLag > 0 {
			millis = min(millis, t.Settings.Number(topic.MaxCompactionLagMs, p.Defaults)-minLag)
		}
	}
	// The catalog does not know when an extent's first record was written. So each level may add its share to a run's span.
	return RunLimits{Bytes: max(bytes, minRunBytes), Millis: max(millis/(FinalLevel+1), minRunMillis)}
}

// Split cuts a range into ranges that are within its topic's limits, each as long as it can be. It never cuts an extent.
func (p *Packer) Split(r *catalog.Range) []*catalog.Range {
	limits := p.LimitsOf(r.Topic)
	var parts []*catalog.Range
	first := 0
	var bytes int64
	for i, e := range r.Extents {
		fits := bytes+e.Size <= limits.Bytes && e.WrittenAt-r.Extents[first].WrittenAt <= limits.Millis
		if i > first && !fits {
			parts = append(parts, r.Slice(first, i))
			first = i
			bytes = 0
		}
		bytes += e.Size
	}
	return append(parts, r.Slice(first, len(r.Extents)))
}

// A class is what the runs of one pack have in common, so that they tend to be deleted or merged at about the same time.
type class struct {
	level     int64
	compacted bool
	// The limits of retention are rounded to their number of bits. They are 0 where there is no limit.
	retentionMillis, retentionBytes int
}

func (p *Packer) classOf(t *topic.Topic, level int64) class {
	c := class{level: level, compacted: t.Settings.Compacted()}
	if t.Settings.Expires() {
		c.retentionMillis = magnitude(t.Settings.Number(topic.RetentionMs, p.Defaults))
		c.retentionBytes = magnitude(t.Settings.Number(topic.RetentionBytes, p.Defaults))
	}
	return c
}

func magnitude(limit int64) int {
	if limit < 0 {
		return 0
	}
	return 1 + bits.Len64(uint64(limit))
}
