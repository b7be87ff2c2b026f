package stall

import (
	"maps"
	"slices"
	"time"
)

// errorMemory is the least time for which a failed copy shows that Kafka tiers a topic. Kafka tries again every 30 s by default.
const errorMemory = 5 * time.Minute

// maxQuestions is how many topics' settings one Check asks for, beyond those that are behind.
const maxQuestions = 1000

// A Report is what the plugin has seen of Kafka. It finds the topics that Kafka tiers but has never asked for a copy of.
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
	enabled    bool
	lagging    bool
	copyErrors int64
	failedAt   time.Time // when copyErrors last rose
	askedAt    time.Time // or when the topic was first seen
}

// Observe takes in a report on the topics of these leaders, and forgets all others. It is called before each Check.
func (w *Watch) Observe(leaders []Leader, r Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.logDirs = r.LogDirs
	topics := map[string]*evidence{}
	for _, l := range leaders {
		e := w.evidence[l.Topic]
		if e == nil {
			// The first question waits too, so that a broker that is starting is not asked before it listens.
			e = &evidence{askedAt: time.Now()}
		}
		topics[l.Topic] = e
	}
	for name, e := range topics {
		if enabled, answered := r.Enabled[name]; answered {
			e.enabled = enabled
		}
		if r.CopyErrors[name] > e.copyErrors {
			e.failedAt = time.Now()
		}
		e.copyErrors = r.CopyErrors[name]
		e.lagging = r.CopyLag[name] > 0
	}
	w.evidence = topics
}

// failing reports whether Kafka has lately failed to copy some partition of a topic. The caller holds w.mu.
func (w *Watch) failing(topic string) bool {
	e := w.evidence[topic]
	return e != nil && time.Since(e.failedAt) < max(w.Threshold, errorMemory)
}

// locate returns where a topic's partitions may be, or false if nothing suggests that Kafka tiers it.
func (w *Watch) locate(topic string) (knownTopic, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	known, copiedFrom := w.topics.Topics[topic]
	known.LogDirs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(known.LogDirs, w.logDirs))))
	e := w.evidence[topic]
	if e != nil && (e.enabled || e.lagging || w.failing(topic)) {
		// This is about whichever topic has the name now, which may not be the one that was copied from.
		known.ID = anyID
		return known, true
	}
	return known, copiedFrom
}

// questions returns the topics whose settings are due to be asked for, the longest due first. The caller holds w.mu.
func (w *Watch) questions() []string {
	due := slices.Collect(maps.Keys(w.evidence))
	due = slices.DeleteFunc(due, func(name string) bool { return time.Since(w.evidence[name].askedAt) < w.Threshold/4 })
	slices.SortFunc(due, func(a, b string) int { return w.evidence[a].askedAt.Compare(w.evidence[b].askedAt) })
	due = due[:min(len(due), maxQuestions)]
	for _, name := range due {
		w.evidence[name].askedAt = time.Now()
	}
	return due
}
