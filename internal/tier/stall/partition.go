package stall

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A partition is what the Detector knows of one partition's tiering. Detector.mu guards it.
type partition struct {
	Status

	topicID string
	// tieredEnd is the offset after the last one that is known to be in the bucket.
	tieredEnd int64
	// waitingSince holds, by base offset, when each segment that is not tiered was first seen closed on this leader.
	waitingSince  map[int64]time.Time
	copiesRunning int

	// progressAt is when a copy by this broker last raised tieredEnd.
	progressAt    time.Time
	askedBucketAt time.Time
	warnedAt      time.Time

	// copyError and bucketError are the errors of the last copy and the last question to the bucket.
	// They are cleared when no segment waits.
	copyError   string
	bucketError string
	// noSnapshotBefore is the end of the last waiting segment that Kafka fails to copy for lack of a producer snapshot, or 0.
	noSnapshotBefore int64
}

// copyEnded notes the outcome of the copy of a segment whose offsets stop before end.
func (p *partition) copyEnded(end int64, failure string) {
	p.copiesRunning--
	p.copyError = failure
	p.bucketError = ""
	if failure == "" {
		if end > p.tieredEnd {
			p.tieredEnd = end
			p.progressAt = time.Now()
		}
		p.noSnapshotBefore = 0
	}
	p.LastError = p.lastError()
}

// bucketAnswered notes what the bucket holds of the partition, or why that is not known.
func (p *partition) bucketAnswered(tieredEnd int64, err error) {
	p.askedBucketAt = time.Now()
	p.bucketError = ""
	if err != nil {
		p.bucketError = err.Error()
	}
	p.tieredEnd = max(p.tieredEnd, tieredEnd)
}

// updateWaiting notes which of the closed segments are not tiered. It returns how long the oldest has waited,
// which is zero only if none waits.
func (p *partition) updateWaiting(closed []closedSegment) (longest time.Duration) {
	waitingSince := map[int64]time.Time{}
	for _, s := range closed {
		if s.end > p.tieredEnd {
			since := cmp.Or(p.waitingSince[s.base], time.Now())
			waitingSince[s.base] = since
			longest = max(longest, time.Since(since), time.Nanosecond)
		}
	}

	p.waitingSince = waitingSince
	p.Segments = len(waitingSince)
	p.Seconds = longest.Round(time.Millisecond).Seconds()
	return longest
}

// nextState returns the state of a partition whose oldest untiered segment has waited so long.
func (p *partition) nextState(waited, threshold time.Duration, copiesAtOnce bool) State {
	switch {
	case waited <= threshold:
		return OK
	case !copiesAtOnce:
		// The delay may be on purpose, or the topic's configs are not known.
		return Behind
	case p.copiesRunning == 0 && time.Since(p.progressAt) > threshold:
		return Stalled
	case p.State == Stalled && p.LastError != "":
		// Kafka keeps retrying a copy that fails. A retry that is under way does not end the alarm.
		return Stalled
	}
	return Behind
}

// diagnose brings LastError up to date. failsInKafka says that Kafka counts failed copies of the partition's topic.
func (p *partition) diagnose(closed []closedSegment, failsInKafka bool) {
	if p.Segments == 0 {
		p.copyError = ""
		p.bucketError = ""
	}

	// Kafka copies segments in order, so a missing snapshot explains its failures only if the next segment lacks one.
	p.noSnapshotBefore = 0
	next := slices.IndexFunc(closed, func(s closedSegment) bool { return s.end > p.tieredEnd })
	if failsInKafka && next >= 0 && !closed[next].hasSnapshot {
		for _, s := range closed[next:] {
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
	return cmp.Or(p.copyError, p.bucketError)
}

// remedy tells the operator what to do about a stall.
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
