package stall

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
)

const knownTopicsVersion = 1

// knownTopics records the topics that Kafka has asked for a copy of, and where they are on disk. It is saved as JSON,
// so that a topic is still watched after a restart even if Kafka never asks again.
type knownTopics struct {
	Version int                   `json:"version"`
	Topics  map[string]knownTopic `json:"topics"`

	file string
	log  *slog.Logger
}

// A knownTopic is a topic's id, and the log directories in which its partitions may be.
type knownTopic struct {
	ID      string   `json:"id"`
	LogDirs []string `json:"logDirs"`
}

// loadKnownTopics starts with no topics if the file cannot be used. The next copies add them again.
func loadKnownTopics(file string, log *slog.Logger) *knownTopics {
	k := &knownTopics{file: file, log: log}
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, k)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot read which topics are tiered, so each is watched only from its next copy", "cause", err)
	}

	if err != nil || k.Version != knownTopicsVersion || k.Topics == nil {
		k.Version = knownTopicsVersion
		k.Topics = map[string]knownTopic{}
	}
	return k
}

// add records that a topic has a partition in logDir. It replaces an earlier topic with the same name.
func (k *knownTopics) add(name, id, logDir string) {
	topic := k.Topics[name]
	if topic.ID != id {
		topic = knownTopic{ID: id}
	}
	if slices.Contains(topic.LogDirs, logDir) {
		return
	}
	topic.LogDirs = append(slices.Clone(topic.LogDirs), logDir)
	k.Topics[name] = topic

	if err := k.save(); err != nil {
		k.log.Warn("cannot save which topics are tiered", "cause", err)
	}
}

func (k *knownTopics) save() error {
	if k.file == "" {
		return nil
	}
	data, err := json.Marshal(k)
	if err != nil {
		return err
	}
	if err := os.WriteFile(k.file+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(k.file+".new", k.file)
}
