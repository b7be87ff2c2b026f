package stall

import (
	"maps"
	"slices"
	"time"
)

// minFailureWindow is the least time for which a failed copy shows that Kafka tiers a topic.
// By default Kafka tries again every 30 s.
const minFailureWindow = 5 * time.Minute

// maxTopicsToDescribe is how many topics' configs one Check asks for, beyond those of the topics that are behind.
const maxTopicsToDescribe = 1000

// A Report is what the plugin has seen of Kafka. It reveals the topics that Kafka tiers but has never asked for a copy of.
type Report struct {
	// LogDirs are the broker's log.dirs, from its MBeans.
	LogDirs []string `json:"logDirs"`
	// CopyErrors and CopyLag are Kafka's RemoteCopyErrorsPerSec counts and RemoteCopyLagSegments, by topic.
	CopyErrors map[string]int64 `json:"copyErrors"`
	CopyLag    map[string]int64 `json:"copyLag"`
	// Enabled is remote.storage.enable, for the topics that the last Check asked about and Kafka described.
	Enabled map[string]bool `json:"enabled"`
}

// evidence is what suggests that Kafka tiers a topic of which this broker leads a partition.
type evidence struct {
	// enabled is the topic's remote.storage.enable, when Kafka last described it.
	enabled bool
	// lagging says that Kafka counts segments that wait to be copied.
	lagging bool
	// copyErrors is Kafka's count of failed copies, and failedAt is when it last rose.
	copyErrors int64
	failedAt   time.Time
	// describedAt is when the topic's configs were last asked for, or when it was first seen.
	describedAt time.Time
}

// Observe takes in a report on the topics of these leaders, and forgets all others. It is called before each Check.
func (d *Detector) Observe(leaders []Leader, report Report) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.logDirs = report.LogDirs

	topics := map[string]*evidence{}
	for _, leader := range leaders {
		e := d.evidence[leader.Topic]
		if e == nil {
			// A new topic waits its turn to be described, so that a broker that is starting is not asked before it listens.
			e = &evidence{describedAt: time.Now()}
		}
		topics[leader.Topic] = e
	}

	for name, e := range topics {
		if enabled, described := report.Enabled[name]; described {
			e.enabled = enabled
		}
		if report.CopyErrors[name] > e.copyErrors {
			e.failedAt = time.Now()
		}
		e.copyErrors = report.CopyErrors[name]
		e.lagging = report.CopyLag[name] > 0
	}
	d.evidence = topics
}

// copiesFailInKafka reports whether Kafka has lately failed to copy some partition of a topic. The caller holds d.mu.
func (d *Detector) copiesFailInKafka(topic string) bool {
	e := d.evidence[topic]
	return e != nil && time.Since(e.failedAt) < max(d.Threshold, minFailureWindow)
}

// locate returns where a topic's partitions may be, or false if nothing suggests that Kafka tiers it.
func (d *Detector) locate(topic string) (knownTopic, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()

	known, copiedFrom := d.known.Topics[topic]
	logDirs := slices.Concat(known.LogDirs, d.logDirs)
	slices.Sort(logDirs)
	known.LogDirs = slices.Compact(logDirs)

	e := d.evidence[topic]
	if e != nil && (e.enabled || e.lagging || d.copiesFailInKafka(topic)) {
		// The evidence is about whichever topic has the name now, which may not be the one that was copied from.
		known.ID = anyID
		return known, true
	}
	return known, copiedFrom
}

// takeTopicsToDescribe returns the topics whose configs are due to be asked for, the most overdue first,
// and notes that they have been. A topic is due four times per threshold. The caller holds d.mu.
func (d *Detector) takeTopicsToDescribe() []string {
	due := slices.Collect(maps.Keys(d.evidence))
	due = slices.DeleteFunc(due, func(name string) bool { return time.Since(d.evidence[name].describedAt) < d.Threshold/4 })
	slices.SortFunc(due, func(a, b string) int { return d.evidence[a].describedAt.Compare(d.evidence[b].describedAt) })
	due = due[:min(len(due), maxTopicsToDescribe)]

	for _, name := range due {
		d.evidence[name].describedAt = time.Now()
	}
	return due
}
