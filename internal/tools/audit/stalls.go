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

// A judge tells a stall from a partition that is idle, slow or held back.
type judge struct {
	cutoff int64 // what happened before it is overdue
	broker string
	// firstAfterCutoff returns the offset of the partition's first record that is not.
	firstAfterCutoff func(*live) (int64, error)
}

func clock(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339) }

func (j judge) stall(p *live, entries []*entry) *Stall {
	if !p.prompt || p.unknown != nil {
		return nil
	}
	tiered, lastSuccess, untiered := p.start, int64(0), p.localBytes
	for _, e := range entries {
		if e.finished > 0 {
			tiered, lastSuccess = max(tiered, e.end), max(lastSuccess, e.finished)
		}
		if e.finished > 0 && e.end > p.localStart {
			untiered -= e.size
		}
	}
	// What another leader left undone may lie in this one's active segment.
	tries := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool {
		return e.finished > 0 || e.begun < lastSuccess || e.end <= tiered || e.broker != p.leader
	})
	stall := &Stall{Topic: p.topic, Partition: p.index, Leader: p.leader, Commands: []string{}}
	switch n := len(tries); {
	case lastSuccess > j.cutoff:
		return nil
	case n > 0 && tries[n-1].begun < j.cutoff:
		last := tries[n-1]
		stall.Reason = fmt.Sprintf("broker %d began to copy offsets %d to %d at %s, as segment %s, and has neither finished nor tried again",
			last.broker, last.start, last.end-1, clock(last.begun), last.key.id)
	case n > 2 && tries[0].begun < j.cutoff:
		stall.Reason = fmt.Sprintf("broker %d has begun %d copies since %s, and none has finished", p.leader, n, clock(tries[0].begun))
		stall.Remedy = "look for the cause in that broker's log, or with 'yarder doctor'"
		return stall
	case n == 0 && j.overdue(p, tiered, untiered):
		stall.Reason = fmt.Sprintf("about %d bytes from offset %d on wait on broker %d, which has begun no copy of them", untiered, tiered, p.leader)
	default:
		return nil
	}
	j.prescribe(stall, p)
	return stall
}

// overdue estimates whether a closed segment has waited since before the cutoff. Kafka does not say where its segments end.
func (j judge) overdue(p *live, tiered, untiered int64) bool {
	limit := 1.5 * float64(p.segmentBytes)
	if float64(untiered) <= limit || p.end <= tiered {
		return false
	}
	recent, err := j.firstAfterCutoff(p)
	return err == nil && float64(untiered)*float64(min(recent, p.stable)-tiered)/float64(p.end-tiered) > limit
}

// prescribe names the leader change that gives the partition a new copy task.
func (j judge) prescribe(stall *Stall, p *live) {
	next := slices.IndexFunc(p.replicas, func(id int32) bool { return id != p.leader && slices.Contains(p.isr, id) })
	if next < 0 {
		stall.Remedy = fmt.Sprintf("it needs a leader change, and has no other replica in sync: add one and make it the leader, or restart broker %d", p.leader)
		return
	}
	stall.Remedy = fmt.Sprintf("make broker %d its leader", p.replicas[next])
	if next > 0 {
		order := slices.Concat(p.replicas[next:], p.replicas[:next])
		plan, _ := json.Marshal(map[string]any{"version": 1, "partitions": []any{map[string]any{"topic": p.topic, "partition": p.index, "replicas": order}}})
		stall.Commands = append(stall.Commands, fmt.Sprintf("echo '%s' > move.json", plan),
			"kafka-reassign-partitions.sh --bootstrap-server "+j.broker+" --execute --additional --reassignment-json-file move.json")
	}
	stall.Commands = append(stall.Commands,
		fmt.Sprintf("kafka-leader-election.sh --bootstrap-server %s --election-type preferred --topic %s --partition %d", j.broker, p.topic, p.index))
}
