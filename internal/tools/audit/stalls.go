package audit

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A Stall is a partition that has stopped tiering.
type Stall struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Leader    int32    `json:"leader"`
	Reason    string   `json:"reason"`
	Remedy    string   `json:"remedy"`
	Commands  []string `json:"commands"` // for a shell, in turn
}

const (
	// repeatedFailures is how many unfinished copies in a row show that copying fails.
	repeatedFailures = 3
	// closedSegmentFactor times segment.bytes is more than an active segment holds, with a margin for the estimate.
	closedSegmentFactor = 1.5
)

// A stallDetector tells a stall from a partition that is idle, slow or held back.
type stallDetector struct {
	cutoff          int64 // What happened before this time is overdue.
	bootstrapServer string
	// firstAfterCutoff returns the offset of the partition's first record that is not overdue.
	firstAfterCutoff func(*tieredPartition) (int64, error)
}

// copyProgress is how far a partition's tiering has come.
type copyProgress struct {
	tieredUpTo    int64
	lastSuccess   int64 // when a copy last finished
	untieredBytes int64
	attempts      []*segmentCopy // what its leader has begun since then, and not finished
}

func progressOf(p *tieredPartition, copies []*segmentCopy) copyProgress {
	progress := copyProgress{tieredUpTo: p.logStart, untieredBytes: p.localBytes}
	for _, c := range copies {
		if !c.wasFinished() {
			continue
		}
		progress.tieredUpTo = max(progress.tieredUpTo, c.end)
		progress.lastSuccess = max(progress.lastSuccess, c.finished)
		if c.end > p.localLogStart {
			progress.untieredBytes -= c.size
		}
	}
	for _, c := range copies {
		superseded := c.begun < progress.lastSuccess || c.end <= progress.tieredUpTo
		// Only this leader's attempts count. What another left undone may lie in this one's active segment.
		if !c.wasFinished() && !superseded && c.broker == p.leader {
			progress.attempts = append(progress.attempts, c)
		}
	}
	return progress
}

func formatMillis(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339) }

// check returns nil unless the partition is stalled.
func (d stallDetector) check(p *tieredPartition, copies []*segmentCopy) *Stall {
	if !p.copiesPromptly || p.offsetsErr != nil {
		return nil
	}
	progress := progressOf(p, copies)
	if progress.lastSuccess > d.cutoff {
		return nil
	}

	attempts := progress.attempts
	n := len(attempts)
	stall := &Stall{Topic: p.topic, Partition: p.index, Leader: p.leader, Commands: []string{}}
	switch {
	case n > 0 && attempts[n-1].begun < d.cutoff: // The copy task died during a copy.
		last := attempts[n-1]
		stall.Reason = fmt.Sprintf("broker %d began to copy offsets %d to %d at %s, as segment %s, "+
			"and has neither finished nor tried again",
			last.broker, last.start, last.end-1, formatMillis(last.begun), last.key.id)
		d.adviseLeaderChange(stall, p)
	case n >= repeatedFailures && attempts[0].begun < d.cutoff: // The task lives, and its copies fail.
		stall.Reason = fmt.Sprintf("broker %d has begun %d copies since %s, and none has finished",
			p.leader, n, formatMillis(attempts[0].begun))
		stall.Remedy = "look for the cause in that broker's log, or with 'yarder doctor'"
	case n == 0 && d.hasOverdueSegment(p, progress): // The task died between copies.
		stall.Reason = fmt.Sprintf("about %d bytes from offset %d on wait on broker %d, which has begun no copy of them",
			progress.untieredBytes, progress.tieredUpTo, p.leader)
		d.adviseLeaderChange(stall, p)
	default:
		return nil
	}
	return stall
}

// hasOverdueSegment estimates whether a closed segment has waited since before the cutoff.
// Kafka does not say where its segments end, so this takes the untiered bytes to be spread evenly over their offsets.
func (d stallDetector) hasOverdueSegment(p *tieredPartition, progress copyProgress) bool {
	limit := closedSegmentFactor * float64(p.segmentBytes)
	untieredOffsets := p.highWatermark - progress.tieredUpTo
	if float64(progress.untieredBytes) <= limit || untieredOffsets <= 0 {
		return false
	}
	firstRecent, err := d.firstAfterCutoff(p)
	if err != nil {
		return false
	}
	// Kafka copies nothing beyond the last stable offset.
	overdueOffsets := min(firstRecent, p.lastStable) - progress.tieredUpTo
	overdueBytes := float64(progress.untieredBytes) * float64(overdueOffsets) / float64(untieredOffsets)
	return overdueBytes > limit
}

// adviseLeaderChange names the leader change that gives the partition a new copy task.
func (d stallDetector) adviseLeaderChange(stall *Stall, p *tieredPartition) {
	next := slices.IndexFunc(p.replicas, func(id int32) bool { return id != p.leader && slices.Contains(p.isr, id) })
	if next < 0 {
		stall.Remedy = fmt.Sprintf("it needs a leader change, and has no other replica in sync: "+
			"add one and make it the leader, or restart broker %d", p.leader)
		return
	}
	stall.Remedy = fmt.Sprintf("make broker %d its leader", p.replicas[next])

	// A preferred election picks the first replica, so the new leader must be moved there.
	if next > 0 {
		replicas := slices.Concat(p.replicas[next:], p.replicas[:next])
		assignment := map[string]any{"topic": p.topic, "partition": p.index, "replicas": replicas}
		plan, _ := json.Marshal(map[string]any{"version": 1, "partitions": []any{assignment}})
		stall.Commands = append(stall.Commands,
			fmt.Sprintf("echo '%s' > move.json", plan),
			"kafka-reassign-partitions.sh --bootstrap-server "+d.bootstrapServer+
				" --execute --additional --reassignment-json-file move.json")
	}
	stall.Commands = append(stall.Commands,
		fmt.Sprintf("kafka-leader-election.sh --bootstrap-server %s --election-type preferred --topic %s --partition %d",
			d.bootstrapServer, p.topic, p.index))
}
