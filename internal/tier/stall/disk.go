package stall

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const memoryVersion = 1

// memory is where the topics that have been copied from are on disk.
type memory struct {
	Version int                   `json:"version"`
	Topics  map[string]knownTopic `json:"topics"`

	file string
	log  *slog.Logger
}

type knownTopic struct {
	ID      string   `json:"id"`
	LogDirs []string `json:"logDirs"`
}

// recall starts afresh if the file cannot be used. The next copies teach it again.
func recall(file string, log *slog.Logger) *memory {
	m := &memory{file: file, log: log}
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, m)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot read which topics are tiered, so each is watched only from its next copy", "cause", err)
	}
	if err != nil || m.Version != memoryVersion || m.Topics == nil {
		m.Version, m.Topics = memoryVersion, map[string]knownTopic{}
	}
	return m
}

func (m *memory) learn(topic, id, logDir string) {
	known := m.Topics[topic]
	if known.ID == id && slices.Contains(known.LogDirs, logDir) {
		return
	} else if known.ID != id {
		known = knownTopic{ID: id}
	}
	known.LogDirs = append(slices.Clone(known.LogDirs), logDir)
	if m.Topics[topic] = known; m.file == "" {
		return
	}
	data, err := json.Marshal(m)
	if err == nil {
		err = os.WriteFile(m.file+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(m.file+".new", m.file)
	}
	if err != nil {
		m.log.Warn("cannot save which topics are tiered", "cause", err)
	}
}

// anyID stands for the id of whichever topic is on disk under a name.
const anyID = ""

// A span is a segment's offsets, up to and without end.
type span struct {
	base, end int64
	// hasSnapshot says that the producers' state at end is on disk. Kafka cannot copy the segment without it.
	hasSnapshot bool
}

// closedSegments returns a partition's topic id, and those of its segments that Kafka could tier now. It fails if
// the partition is not on disk, or is of another topic with the same name.
func (t knownTopic) closedSegments(l Leader) (topicID string, closed []span, ok bool) {
	for _, logDir := range t.LogDirs {
		dir := filepath.Join(logDir, l.String())
		topicID = topicIDOf(dir)
		if topicID == "" || t.ID != anyID && t.ID != topicID {
			continue
		}
		entries, err := os.ReadDir(dir) // in the order of their offsets
		if err != nil {
			continue
		}
		names := map[string]bool{}
		for _, entry := range entries {
			names[entry.Name()] = true
		}
		previous := int64(-1)
		for _, entry := range entries {
			name, isLog := strings.CutSuffix(entry.Name(), ".log")
			if base, err := strconv.ParseInt(name, 10, 64); isLog && err == nil && base <= l.Stable {
				if previous >= 0 {
					closed = append(closed, span{base: previous, end: base, hasSnapshot: names[name+".snapshot"]})
				}
				previous = base
			}
		}
		return topicID, closed, true
	}
	return "", nil, false
}

// topicIDOf returns the id in a partition's directory, or "".
func topicIDOf(dir string) string {
	metadata, _ := os.ReadFile(filepath.Join(dir, "partition.metadata"))
	for line := range strings.Lines(string(metadata)) {
		if id, ok := strings.CutPrefix(line, "topic_id:"); ok {
			return strings.TrimSpace(id)
		}
	}
	return ""
}
