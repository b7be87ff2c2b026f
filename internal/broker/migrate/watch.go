package migrate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A comparison has the bounds of partitions in the source and here.
type comparison struct {
	starts, ends map[partitionKey]int64
	copies       map[topic.Partition]*catalog.ImportedPartition
	// epochs are those of the partitions that have been cut over.
	epochs       map[topic.Partition]catalog.SourceEpochs
	adoptedBytes map[int64]int64
}

// compare brings the report's topics up to date, and deletes the records that the source has deleted.
// A topic for which the source does not answer keeps its last figures.
func (c *coordinator) compare(ctx context.Context, v view) error {
	bounds, sourceErr, err := c.loadComparison(ctx, v)
	if err != nil {
		return err
	}

	c.mu.Lock()
	before := map[string]migration.TopicStatus{}
	for _, status := range c.report.Topics {
		before[status.Name] = status
	}
	c.mu.Unlock()

	var topics []migration.TopicStatus
	var deletions []*catalog.Deletion
	for _, m := range v.copies {
		if m.Deleted {
			continue
		}
		in := v.source[m.Name]
		status := before[m.Name]
		status.Name = m.Name
		status.Problem = ""
		status.AdoptedBytes = bounds.adoptedBytes[m.Number]
		switch {
		case c.source == nil, m.State == migration.Stopped:
			status.SecondsLeft = nil
		case m.State == migration.CutOver:
			c.compareFinished(&status, m, in, bounds)
		case in == nil:
			status.Problem = errTopicGone(m.Name).Error()
		case !in.wasMadeAnew(m.SourceID) && bounds.cover(in):
			deletions = append(deletions, c.compareFollowed(&status, m, in, bounds)...)
		}
		topics = append(topics, status)
	}

	c.mu.Lock()
	c.report.Topics = topics
	if c.source != nil {
		c.report.CheckedAt = c.Catalog.Now()
	}
	c.mu.Unlock()
	return cmp.Or(c.deleteRecords(ctx, v, deletions), sourceErr)
}

// loadComparison asks the source first. So a copy is never found to be further behind than it is.
func (c *coordinator) loadComparison(ctx context.Context, v view) (bounds comparison, sourceErr, err error) {
	var keys []partitionKey
	var ids, cutOver []topic.Partition
	for _, m := range v.copies {
		if in := v.source[m.Name]; in != nil && !m.Deleted {
			keys = append(keys, in.keys()...)
		}
		ids = append(ids, m.PartitionIDs()...)
		if m.State == migration.CutOver {
			cutOver = append(cutOver, m.PartitionIDs()...)
		}
	}
	if c.source != nil {
		var startsErr, endsErr error
		bounds.starts, startsErr = c.source.offsets(ctx, keys, logStartOffset)
		bounds.ends, endsErr = c.source.offsets(ctx, keys, highWatermark)
		sourceErr = cmp.Or(startsErr, endsErr)
	}

	bounds.copies, err = c.Catalog.ImportedPartitions(ctx, ids)
	if err == nil {
		bounds.epochs, err = c.Catalog.SourceEpochs(ctx, cutOver)
	}
	if err == nil && c.settings.Store != 0 {
		bounds.adoptedBytes, err = c.History.AdoptedBytes(ctx)
	}
	return bounds, sourceErr, err
}

// cover reports whether the source has answered for every partition of a topic.
func (b comparison) cover(in *sourceTopic) bool {
	for _, key := range in.keys() {
		_, hasStart := b.starts[key]
		_, hasEnd := b.ends[key]
		if !hasStart || !hasEnd {
			return false
		}
	}
	return true
}

// compareFollowed sets a topic's lag, and returns the deletions that bring its log start offsets to the source's.
func (c *coordinator) compareFollowed(
	status *migration.TopicStatus, m *catalog.MigratedTopic, in *sourceTopic, b comparison,
) (deletions []*catalog.Deletion) {
	status.Lag = 0
	var copied int64
	for _, key := range in.keys() {
		next := b.starts[key]
		if p := b.copies[m.Partition(key.index)]; p != nil {
			next = max(next, p.HighWatermark)
			if start := min(b.starts[key], p.HighWatermark); start > p.LogStartOffset {
				deletions = append(deletions, &catalog.Deletion{Partition: p.ID, Offset: start})
			}
		}
		copied += next
		status.Lag += max(b.ends[key]-next, 0)
	}

	if c.paces[m.Number] == nil {
		c.paces[m.Number] = &pace{}
	}
	pace := c.paces[m.Number]
	pace.observe(time.Now(), status.Lag, copied)
	status.SecondsLeft = pace.secondsLeft()
	if pace.isStalled(time.Now()) && m.State == migration.Following {
		status.Problem = "nothing has been copied for a minute, though the source has more; the brokers' logs say why"
	}
	return deletions
}

// compareFinished looks for what has happened in the source since a topic's cut-over. in is nil if it has been deleted there.
func (c *coordinator) compareFinished(status *migration.TopicStatus, m *catalog.MigratedTopic, in *sourceTopic, b comparison) {
	const advice = ", and so its tiered segments, which are still served from its bucket; see whether they can be read here"
	delete(c.paces, m.Number)
	status.Lag = 0
	status.SecondsLeft = nil
	isSameTopic := in != nil && !in.wasMadeAnew(m.SourceID)
	if !isSameTopic && status.AdoptedBytes > 0 {
		status.Problem = "the source has deleted the topic" + advice
	}
	if in == nil || !b.cover(in) {
		return
	}

	var stray int64
	var places []string
	for _, key := range in.keys() {
		id := m.Partition(key.index)
		var cutOver int64
		if epochs := b.epochs[id]; isSameTopic && len(epochs) > 0 {
			cutOver = epochs[len(epochs)-1].Start
		}
		if b.ends[key] > cutOver {
			stray += b.ends[key] - cutOver
			places = append(places, fmt.Sprintf("partition %d from offset %d", key.index, cutOver))
		}

		p := b.copies[id]
		if isSameTopic && p != nil && b.starts[key] > p.LogStartOffset && status.AdoptedBytes > 0 {
			status.Problem = "the source has deleted records" + advice
		}
	}
	isNew := status.StrayOffsets == 0
	status.StrayOffsets = stray
	status.Warning = ""
	if stray == 0 {
		return
	}
	status.Warning = "the source has records that are not here, in " + listSome(places, ", ")
	if isNew {
		c.log.Error("records have been written to the source after the cut-over", "topic", m.Name, "offsets", stray, "cause", status.Warning)
	}
}

// deleteRecords first makes sure that the offsets, which were asked for by name, were not those of new topics of those names.
func (c *coordinator) deleteRecords(ctx context.Context, before view, deletions []*catalog.Deletion) error {
	if len(deletions) == 0 {
		return nil
	}
	after, err := c.look(ctx)
	if err != nil {
		return err
	}
	isSame := map[int64]bool{}
	for _, m := range after.copies {
		was, is := before.source[m.Name], after.source[m.Name]
		isSame[m.Number] = isFollowed(m) && was != nil && is != nil && is.id == was.id
	}

	var safe []*catalog.Deletion
	for _, d := range deletions {
		if isSame[d.Partition.Topic()] {
			safe = append(safe, d)
		}
	}
	c.Catalog.DeleteRecords(ctx, safe)
	for _, d := range safe {
		err = cmp.Or(err, d.Err)
	}
	return err
}

const (
	// paceWindow is the time over which a topic's pace is measured.
	paceWindow = 30 * time.Second
	stallTime  = time.Minute
)

// A pace is how fast a topic's lag has lately been falling.
type pace struct {
	samples []lagSample
	// copied is the sum of the partitions' next offsets, and advancedAt is when that last rose or had no need to.
	copied     int64
	advancedAt time.Time
}

type lagSample struct {
	at  time.Time
	lag int64
}

func (p *pace) observe(now time.Time, lag, copied int64) {
	if len(p.samples) == 0 || lag == 0 || copied != p.copied {
		p.advancedAt = now
	}
	p.copied = copied
	p.samples = append(p.samples, lagSample{at: now, lag: lag})
	for len(p.samples) > 2 && now.Sub(p.samples[1].at) >= paceWindow {
		p.samples = p.samples[1:]
	}
}

func (p *pace) isStalled(now time.Time) bool { return now.Sub(p.advancedAt) >= stallTime }

// secondsLeft returns nil if the lag is not falling.
func (p *pace) secondsLeft() *int64 {
	first := p.samples[0]
	last := p.samples[len(p.samples)-1]
	switch {
	case last.lag == 0:
		return new(int64)
	case last.lag >= first.lag:
		return nil
	}
	perSecond := float64(first.lag-last.lag) / last.at.Sub(first.at).Seconds()
	return new(int64(math.Ceil(float64(last.lag) / perSecond)))
}
