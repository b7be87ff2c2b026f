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

const (
	checksPerThreshold = 8
	minInterval        = 100 * time.Millisecond
	maxInterval        = 10 * time.Second
)

// A Leader is a partition that this broker leads, as Kafka's MBeans describe it.
type Leader struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// LastStableOffset is the offset past which Kafka tiers nothing.
	LastStableOffset int64 `json:"stable"`
}

// String returns the partition's name, which is also that of its directory.
func (l Leader) String() string { return fmt.Sprint(l.Topic, "-", l.Partition) }

// A State says whether a partition is tiering.
type State string

const (
	// OK means that no segment has waited for longer than the threshold.
	OK State = "ok"
	// Behind means that a segment has waited for longer than the threshold, perhaps on purpose.
	Behind State = "behind"
	// Stalled means that the partition is behind and makes no progress, although its topic is set to be copied at once.
	Stalled State = "stalled"
)

// A Status describes one partition.
type Status struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	State     State  `json:"state"`
	// Segments is how many segments wait to be tiered, and Seconds is how long the oldest has waited.
	Segments  int     `json:"waitingSegments"`
	Seconds   float64 `json:"oldestSeconds"`
	LastError string  `json:"lastError,omitempty"`
}

// Options configure a Detector.
type Options struct {
	// Threshold is how long a segment may wait before its partition is behind.
	Threshold time.Duration
	// File is where the Detector saves the topics that it has seen copies of. If it is empty, they are not saved.
	File string
	// TieredEnd returns the offset after the last one that the bucket holds of a partition.
	TieredEnd func(ctx context.Context, partition segment.Meta) (int64, error)
	Log       *slog.Logger
}

// A Detector tracks the partitions that one broker leads. It is safe for concurrent use.
type Detector struct {
	Options
	// checking lets one Check run at a time. It is taken before mu.
	checking sync.Mutex

	// mu guards the fields below and all that they point to. It is released while the bucket is asked.
	mu         sync.Mutex
	known      *knownTopics
	partitions map[string]*partition // The key is the partition's name.
	evidence   map[string]*evidence  // The key is the topic's name.
	logDirs    []string
}

// New returns a Detector that knows the topics that an earlier one saved.
func New(opts Options) *Detector {
	return &Detector{
		Options:    opts,
		known:      loadKnownTopics(opts.File, opts.Log),
		partitions: map[string]*partition{},
	}
}

// Interval returns how often Check should be called.
func (d *Detector) Interval() time.Duration {
	return max(min(d.Threshold/checksPerThreshold, maxInterval), minInterval)
}

// partition returns a partition's state, which starts afresh if its topic has been created anew. The caller holds d.mu.
func (d *Detector) partition(leader Leader, topicID string) *partition {
	p := d.partitions[leader.String()]
	if p == nil || p.topicID != topicID {
		p = &partition{
			topicID: topicID,
			Status:  Status{Topic: leader.Topic, Partition: leader.Partition, State: OK},
		}
		d.partitions[leader.String()] = p
	}
	return p
}

// CopyStarted notes that Kafka has asked for a copy of the segment whose log is at logPath.
// The caller must call ended with the text of the copy's error, or with "" if it succeeded.
func (d *Detector) CopyStarted(meta segment.Meta, logPath string) (ended func(failure string)) {
	d.mu.Lock()
	defer d.mu.Unlock()

	logDir := filepath.Dir(filepath.Dir(logPath))
	d.known.add(meta.Topic, meta.TopicID, logDir)
	p := d.partition(Leader{Topic: meta.Topic, Partition: meta.Partition}, meta.TopicID)
	p.copiesRunning++

	return func(failure string) {
		d.mu.Lock()
		defer d.mu.Unlock()
		p.copyEnded(meta.EndOffset+1, failure)
	}
}

// Check updates the state of the partitions that this broker leads, and forgets the others.
//
// copiesAtOnce says, of the topics whose configs are known, whether Kafka is set to copy their segments as soon as they close.
// Check returns the topics whose configs it wants for next time, beginning with those that are behind or stalled.
func (d *Detector) Check(ctx context.Context, leaders []Leader, copiesAtOnce map[string]bool) (toDescribe []string) {
	d.checking.Lock()
	defer d.checking.Unlock()

	checked := map[string]bool{}
	var late []string
	for _, leader := range leaders {
		topic, tiered := d.locate(leader.Topic)
		if !tiered {
			continue
		}
		topicID, closed, ok := topic.closedSegments(leader)
		if !ok {
			continue
		}
		checked[leader.String()] = true
		if d.checkPartition(ctx, leader, topicID, closed, copiesAtOnce[leader.Topic]) != OK {
			late = append(late, leader.Topic)
		}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.partitions, func(name string, p *partition) bool { return !checked[name] && p.copiesRunning == 0 })

	slices.Sort(late)
	late = slices.Compact(late)
	others := slices.DeleteFunc(d.takeTopicsToDescribe(), func(topic string) bool { return slices.Contains(late, topic) })
	return append(late, others...)
}

func (d *Detector) checkPartition(ctx context.Context, leader Leader, topicID string, closed []closedSegment, copiesAtOnce bool) State {
	d.mu.Lock()
	p := d.partition(leader, topicID)
	// Another leader may have tiered the waiting segments, so the bucket is asked at once, and again twice per threshold.
	waited := p.updateWaiting(closed)
	askBucket := waited > 0 && p.copiesRunning == 0 && time.Since(p.askedBucketAt) > d.Threshold/2
	d.mu.Unlock()

	var tieredEnd int64
	var err error
	if askBucket {
		tieredEnd, err = d.TieredEnd(ctx, segment.Meta{Topic: leader.Topic, TopicID: topicID, Partition: leader.Partition})
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if askBucket && ctx.Err() == nil {
		p.bucketAnswered(tieredEnd, err)
	}
	waited = p.updateWaiting(closed)
	p.diagnose(closed, d.copiesFailInKafka(leader.Topic))

	previous := p.State
	p.State = p.nextState(waited, d.Threshold, copiesAtOnce)
	d.logState(p, previous)
	return p.State
}

// logState logs a change of state, and repeats the warning about a stall once per threshold.
func (d *Detector) logState(p *partition, previous State) {
	log := d.Log.With(
		"waiting", p.Segments,
		"for", time.Duration(p.Seconds)*time.Second,
		"partition", Leader{Topic: p.Topic, Partition: p.Partition})
	warningDue := previous != Stalled || time.Since(p.warnedAt) > d.Threshold

	switch {
	case p.State == Stalled && warningDue:
		p.warnedAt = time.Now()
		log.Warn("tiering has stalled", "lastError", cmp.Or(p.LastError, "none"), "remedy", p.remedy())
	case p.State == Behind && previous == OK:
		log.Info("tiering is behind", "lastError", cmp.Or(p.LastError, "none"))
	case p.State == OK && previous != OK:
		log.Info("tiering has caught up")
	}
}

// Statuses returns the status of each partition, in the order of their names.
func (d *Detector) Statuses() []Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	statuses := []Status{}
	for _, name := range slices.Sorted(maps.Keys(d.partitions)) {
		statuses = append(statuses, d.partitions[name].Status)
	}
	return statuses
}
