// Package stall finds partitions that have stopped tiering. Some stalls begin
// inside Kafka, and no call ever arrives, so it does not wait for one: it holds the
// closed segments on the broker's disk against the bucket.
package stall

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/storage/segment"
)

// A Leader is a partition that this broker leads, as Kafka's MBeans describe it.
type Leader struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Stable    int64  `json:"stable"` // Kafka tiers nothing past the last stable offset
}

func (l Leader) String() string { return fmt.Sprint(l.Topic, "-", l.Partition) }

// A State is how a partition is faring.
type State string

// The states.
const (
	OK State = "ok"
	// Behind has had a segment waiting for longer than the threshold, perhaps on purpose.
	Behind State = "behind"
	// Stalled is behind, is making no progress, and is known to be meant to.
	Stalled State = "stalled"
)

// A Status describes one partition.
type Status struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	State     State   `json:"state"`
	Segments  int     `json:"waitingSegments"`
	Seconds   float64 `json:"oldestSeconds"`
	LastError string  `json:"lastError,omitempty"`
}

// Options configure a Watch.
type Options struct {
	Threshold time.Duration
	File      string // where it remembers topics; "" for nowhere
	// Tiered returns the offset after the last that the bucket holds of a partition.
	Tiered func(ctx context.Context, partition segment.Meta) (int64, error)
	Log    *slog.Logger
}

// A Watch is safe for concurrent use.
type Watch struct {
	Options
	checking sync.Mutex

	mu         sync.Mutex
	topics     *memory
	partitions map[string]*partition
	evidence   map[string]*evidence // by topic
	logDirs    []string
}

type partition struct {
	topicID  string
	tiered   int64
	waiting  map[int64]time.Time // since when each segment could have been tiered from here
	copying  int
	progress time.Time // when tiered last rose
	lookedAt time.Time // in the bucket
	warnedAt time.Time

	copyError string // of the last copy, while a segment waits
	lookError string // of the last look in the bucket, while a segment waits
	// noSnapshotBefore is the end of the last waiting segment that Kafka fails to copy for lack of a producer snapshot, or 0.
	noSnapshotBefore int64

	Status
}

// New returns a Watch that knows what an earlier one learned.
func New(opts Options) *Watch {
	return &Watch{Options: opts, topics: recall(opts.File, opts.Log), partitions: map[string]*partition{}}
}

// Interval returns how often Check should be called.
func (w *Watch) Interval() time.Duration {
	return max(min(w.Threshold/8, 10*time.Second), 100*time.Millisecond)
}

func (w *Watch) partition(l Leader, topicID string) *partition {
	p := w.partitions[l.String()]
	if p == nil || p.topicID != topicID {
		p = &partition{topicID: topicID, Status: Status{Topic: l.Topic, Partition: l.Partition, State: OK}}
		w.partitions[l.String()] = p
	}
	return p
}

// Copying notes the start of a copy of the file at path. ended takes the text of its error, or "".
func (w *Watch) Copying(m segment.Meta, path string) (ended func(failure string)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.topics.learn(m.Topic, m.TopicID, filepath.Dir(filepath.Dir(path)))
	p := w.partition(Leader{Topic: m.Topic, Partition: m.Partition}, m.TopicID)
	p.copying++
	return func(failure string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		p.copying--
		p.copyError, p.lookError = failure, ""
		if failure == "" {
			p.advance(m.EndOffset + 1)
			p.noSnapshotBefore = 0
		}
		p.LastError = p.lastError()
	}
}

func (p *partition) advance(tiered int64) {
	if tiered > p.tiered {
		p.tiered, p.progress = tiered, time.Now()
	}
}

// Check looks at the partitions that this broker leads, and forgets the others. meant says, of some topics,
// whether Kafka is set to copy their segments at once. It returns the topics that it would like to know that of.
func (w *Watch) Check(ctx context.Context, leaders []Leader, meant map[string]bool) (ask []string) {
	w.checking.Lock()
	defer w.checking.Unlock()
	led := map[string]bool{}
	for _, l := range leaders {
		known, tiers := w.locate(l.Topic)
		if !tiers {
			continue
		}
		topicID, closed, ok := known.closedSegments(l)
		if !ok {
			continue
		}
		led[l.String()] = true
		if w.check(ctx, l, topicID, closed, meant) != OK {
			ask = append(ask, l.Topic)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.partitions, func(name string, p *partition) bool { return !led[name] && p.copying == 0 })
	ask = slices.Compact(slices.Sorted(slices.Values(ask)))
	others := slices.DeleteFunc(w.questions(), func(topic string) bool { return slices.Contains(ask, topic) })
	return append(ask, others...)
}

func (w *Watch) check(ctx context.Context, l Leader, topicID string, closed []span, meant map[string]bool) State {
	w.mu.Lock()
	p := w.partition(l, topicID)
	// Another leader may have tiered them, so the bucket is asked before they count, and now and then after.
	look := p.wait(closed) > 0 && p.copying == 0 && time.Since(p.lookedAt) > w.Threshold/2
	w.mu.Unlock()
	var tiered int64
	var err error
	if look {
		tiered, err = w.Tiered(ctx, segment.Meta{Topic: l.Topic, TopicID: topicID, Partition: l.Partition})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if look && ctx.Err() == nil {
		p.looked(tiered, err)
	}
	age, was := p.wait(closed), p.State
	p.diagnose(closed, w.failing(l.Topic))
	switch on, known := meant[l.Topic]; {
	case age <= w.Threshold:
		p.State = OK
	case known && on && p.copying == 0 && time.Since(p.progress) > w.Threshold, known && on && p.LastError != "" && was == Stalled:
		p.State = Stalled
	default:
		p.State = Behind
	}
	w.report(p, was)
	return p.State
}

// looked notes what the bucket holds of the partition, or why that is not known.
func (p *partition) looked(tiered int64, err error) {
	p.lookedAt = time.Now()
	p.lookError = ""
	if err != nil {
		p.lookError = err.Error()
	}
	p.tiered = max(p.tiered, tiered)
}

// diagnose brings LastError up to date. kafkaFails says that Kafka counts failed copies of the partition's topic.
func (p *partition) diagnose(closed []span, kafkaFails bool) {
	if p.Segments == 0 {
		p.copyError, p.lookError = "", ""
	}
	p.noSnapshotBefore = 0
	first := slices.IndexFunc(closed, func(s span) bool { return s.end > p.tiered })
	if kafkaFails && first >= 0 && !closed[first].hasSnapshot {
		for _, s := range closed[first:] {
			if !s.hasSnapshot {
				p.noSnapshotBefore = s.end
			}
		}
	}
	p.LastError = p.lastError()
}

func (p *partition) lastError() string {
	if p.noSnapshotBefore > 0 {
		return fmt.Sprint("Kafka fails before it calls the plugin, since a segment before offset ",
			p.noSnapshotBefore, " has no producer snapshot")
	}
	return cmp.Or(p.copyError, p.lookError)
}

func (p *partition) remedy() string {
	switch {
	case p.noSnapshotBefore > 0:
		return fmt.Sprint("reassign the partition to new replicas, which write the snapshots as they copy it, ",
			"or give up the records before offset ", p.noSnapshotBefore, " with kafka-delete-records.sh")
	case p.LastError != "":
		return "mend the cause of the last error, and Kafka goes on by itself; if it does not, move the partition's leadership"
	}
	return "Kafka is not asking for copies; move the partition's leadership to another replica and back, or restart this broker"
}

// wait notes which of the closed segments are not tiered, and returns the age of the oldest.
func (p *partition) wait(closed []span) (oldest time.Duration) {
	waiting := map[int64]time.Time{}
	for _, s := range closed {
		if s.end > p.tiered {
			waiting[s.base] = cmp.Or(p.waiting[s.base], time.Now())
			oldest = max(oldest, time.Since(waiting[s.base]), time.Nanosecond)
		}
	}
	p.waiting, p.Segments, p.Seconds = waiting, len(waiting), oldest.Round(time.Millisecond).Seconds()
	return oldest
}

func (w *Watch) report(p *partition, was State) {
	log := w.Log.With("waiting", p.Segments, "for", time.Duration(p.Seconds)*time.Second, "partition", Leader{Topic: p.Topic, Partition: p.Partition})
	switch {
	case p.State == Stalled && (was != Stalled || time.Since(p.warnedAt) > w.Threshold):
		p.warnedAt = time.Now()
		log.Warn("tiering has stalled", "lastError", cmp.Or(p.LastError, "none"), "remedy", p.remedy())
	case p.State == Behind && was == OK:
		log.Info("tiering is behind", "lastError", cmp.Or(p.LastError, "none"))
	case p.State == OK && was != OK:
		log.Info("tiering has caught up")
	}
}

// Statuses returns each partition's, by name.
func (w *Watch) Statuses() []Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	statuses := []Status{}
	for _, name := range slices.Sorted(maps.Keys(w.partitions)) {
		statuses = append(statuses, w.partitions[name].Status)
	}
	return statuses
}
