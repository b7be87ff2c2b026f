package compaction

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// headMillis is how long the newest records are left alone, so that a consumer that keeps up sees every one.
	// A topic's segment.ms or max.compaction.lag.ms can shorten it.
	headMillis = 30_000
	// maxPartitionsPerSurvey bounds the partitions that one query of the catalog looks at.
	maxPartitionsPerSurvey = 5000
)

// A Task is a partition that is due for a pass.
type Task struct {
	catalog.CompactionBacklog
	Topic *topic.Topic
	// takesDirty is false for a pass that only removes tombstones and markers. If that took in dirty records too,
	// it would set new delete horizons, and each of those would call for another pass.
	takesDirty bool
	// youngAfter is the time after which written records are left for a later pass.
	youngAfter int64
	// limit is the offset from which records are left for a later pass, because the topic's table lacks them.
	limit int64
}

// DirtyBytes returns the size of the records that wait for the pass.
func (t Task) DirtyBytes() int64 { return t.Size - t.CleanBytes - t.YoungBytes }

// A schedule is the settings that say when a topic is compacted. Times are in milliseconds.
type schedule struct {
	minLag, maxLag int64
	minDirtyRatio  float64
	// Dirty records count toward the ratio once they have waited for waitMillis, or there are waitBytes of them.
	waitMillis, waitBytes int64
}

func (c *Compactor) scheduleOf(t *topic.Topic) schedule {
	maxLag := t.Settings.Number(topic.MaxCompactionLagMs, c.Defaults)
	segmentMillis := t.Settings.Number(topic.SegmentMs, c.Defaults)
	return schedule{
		minLag:        max(t.Settings.Number(topic.MinCompactionLagMs, c.Defaults), min(headMillis, segmentMillis, maxLag)),
		maxLag:        maxLag,
		minDirtyRatio: t.Settings.Ratio(topic.MinDirtyRatio, c.Defaults),
		waitMillis:    min(segmentMillis, c.RollAge.Milliseconds()),
		waitBytes:     t.Settings.Number(topic.SegmentBytes, c.Defaults),
	}
}

// wantsDirty reports whether a partition's dirty records call for a pass. The rule is that of Kafka's LogCleanerManager.
func (s schedule) wantsDirty(t Task, now int64) bool {
	waited := now - t.DirtySince
	dirty := t.DirtyBytes()
	switch {
	case !t.HasDirtyRecords(), dirty <= 0, waited < s.minLag:
		return false
	case waited >= s.maxLag:
		return true
	case waited < s.waitMillis && dirty < s.waitBytes:
		return false
	default:
		return float64(dirty) > s.minDirtyRatio*float64(dirty+t.CleanBytes)
	}
}

// Due returns those partitions that are due for a pass and for which isWanted is true, in order.
func (c *Compactor) Due(ctx context.Context, isWanted func(topic.Partition) bool) ([]Task, error) {
	if err := c.refreshTopics(ctx); err != nil {
		return nil, err
	}
	holds, err := c.Catalog.TableHolds(ctx, slices.Collect(maps.Values(c.topics)), c.TableWait)
	if err != nil {
		return nil, err
	}
	var queries []catalog.BacklogQuery
	for _, t := range c.topics {
		for index := range t.Partitions {
			if id := t.Partition(index); isWanted(id) {
				queries = append(queries, catalog.BacklogQuery{Partition: id, Expires: t.Settings.Expires(), Limit: holds.Limit(id)})
			}
		}
	}

	// Summing up the young records takes a look at every dirty extent. So it is done only for
	// the partitions that would be due if they had none.
	candidates, err := c.survey(ctx, queries, holds)
	if err != nil {
		return nil, err
	}
	queries = nil
	for _, t := range candidates {
		queries = append(queries, catalog.BacklogQuery{
			Partition:  t.Partition,
			YoungAfter: t.youngAfter,
			Expires:    t.Topic.Settings.Expires(),
			Limit:      t.limit,
		})
	}
	due, err := c.survey(ctx, queries, holds)
	slices.SortFunc(due, func(a, b Task) int { return cmp.Compare(a.Partition, b.Partition) })
	return due, err
}

// survey returns a task for each of the partitions that is due by the catalog's answer.
func (c *Compactor) survey(ctx context.Context, queries []catalog.BacklogQuery, holds catalog.TableHolds) (tasks []Task, err error) {
	for some := range slices.Chunk(queries, maxPartitionsPerSurvey) {
		backlogs, err := c.Catalog.CompactionBacklogs(ctx, some)
		if err != nil {
			return nil, err
		}
		now := c.Catalog.Now().UnixMilli()
		for _, backlog := range backlogs {
			task := Task{CompactionBacklog: backlog, Topic: c.topics[backlog.Partition.Topic()]}
			s := c.scheduleOf(task.Topic)
			task.youngAfter = max(now-s.minLag, 1)
			task.limit = holds.Limit(task.Partition)
			task.takesDirty = s.wantsDirty(task, now)
			if task.takesDirty || task.NextHorizon <= now {
				tasks = append(tasks, task)
			}
		}
	}
	return tasks, nil
}
