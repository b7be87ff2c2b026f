package stall

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// anyID stands for the id of whichever topic is on disk under a name.
const anyID = ""

// A closedSegment is a segment on the broker's disk that Kafka no longer appends to.
type closedSegment struct {
	// base is its base offset, and end is that of the next segment.
	base, end int64
	// hasSnapshot says that the producers' state at end is on disk. Kafka cannot copy the segment without it.
	hasSnapshot bool
}

// closedSegments returns a partition's topic id, and those of its segments that Kafka could tier now.
// It returns false if the partition is not on disk, or belongs to another topic with the same name.
func (t knownTopic) closedSegments(leader Leader) (topicID string, closed []closedSegment, ok bool) {
	for _, logDir := range t.LogDirs {
		dir := filepath.Join(logDir, leader.String())
		topicID = topicIDOf(dir)
		if !t.hasID(topicID) {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			continue
		}
		return topicID, closedSegmentsIn(entries, leader.LastStableOffset), true
	}
	return "", nil, false
}

func (t knownTopic) hasID(id string) bool {
	return id != "" && (t.ID == anyID || t.ID == id)
}

// closedSegmentsIn returns the segments in a partition's directory that end at or before the last stable offset.
// The entries are sorted by name, which for Kafka's files is the order of their offsets.
func closedSegmentsIn(entries []os.DirEntry, lastStableOffset int64) (closed []closedSegment) {
	exists := map[string]bool{}
	for _, entry := range entries {
		exists[entry.Name()] = true
	}

	// Each log file closes the segment before it.
	previousBase := int64(-1)
	for _, entry := range entries {
		name, isLog := strings.CutSuffix(entry.Name(), ".log")
		base, err := strconv.ParseInt(name, 10, 64)
		if !isLog || err != nil || base > lastStableOffset {
			continue
		}
		if previousBase >= 0 {
			closed = append(closed, closedSegment{base: previousBase, end: base, hasSnapshot: exists[name+".snapshot"]})
		}
		previousBase = base
	}
	return closed
}

// topicIDOf returns the topic id that Kafka has written in a partition's directory, or "" if there is none.
func topicIDOf(dir string) string {
	metadata, _ := os.ReadFile(filepath.Join(dir, "partition.metadata"))
	for line := range strings.Lines(string(metadata)) {
		if id, ok := strings.CutPrefix(line, "topic_id:"); ok {
			return strings.TrimSpace(id)
		}
	}
	return ""
}
