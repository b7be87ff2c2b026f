package upload

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"
)

const (
	// journalVersion is the format of a journalEntry.
	journalVersion = 1
	// taskOverhead estimates the bytes of memory that a task takes besides its keys.
	taskOverhead = 400
)

// A journalEntry is the part of a cleanupTask that is kept on disk, as one JSON file.
// It describes either the remains of an upload, or objects to delete.
type journalEntry struct {
	Version int `json:"version"`

	// Key is the key that was being uploaded.
	Key string `json:"key,omitempty"`
	// UploadID names the multipart upload to abort.
	UploadID string `json:"uploadId,omitempty"`
	// Completing says that a Complete of UploadID may be running.
	Completing bool `json:"completing,omitempty"`
	// UnknownUploads says that the store may hold uploads of Key whose ids never reached us.
	UnknownUploads bool `json:"strays,omitempty"`

	// Delete lists objects to delete. The first must be gone before the others are touched.
	Delete []string `json:"delete,omitempty"`
}

func (e journalEntry) isDelete() bool { return len(e.Delete) > 0 }

// needsRequests is false for an entry that only records that a write of Key may still take effect.
func (e journalEntry) needsRequests() bool {
	return e.UploadID != "" || e.UnknownUploads || e.isDelete()
}

func (e journalEntry) keys() []string {
	if e.Key != "" {
		return []string{e.Key}
	}
	return e.Delete
}

func readEntry(path string) (journalEntry, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return journalEntry{}, err
	}
	var entry journalEntry
	if err := json.Unmarshal(data, &entry); err != nil {
		return entry, err
	}

	if entry.Version != journalVersion {
		return entry, fmt.Errorf("it has version %d, and this release reads version %d", entry.Version, journalVersion)
	}
	isUpload := entry.Key != ""
	if isUpload == entry.isDelete() {
		return entry, errors.New("it names neither an upload nor a delete")
	}
	return entry, nil
}

// A cleanupTask is something to remove from the store. Only whoever has locked its keys may change it.
type cleanupTask struct {
	journalEntry
	fileName string // in the journal's directory
	log      *slog.Logger
	// settlesAt is when the last unanswered request for these keys can no longer take effect.
	// The task is repeated until it has succeeded after that time.
	settlesAt time.Time
	successes int // runs that succeeded too early to be the last
	failures  int // runs that failed since the cleaner's last success
}

func newCleanupTask(entry journalEntry, log *slog.Logger) *cleanupTask {
	entry.Version = journalVersion
	return &cleanupTask{journalEntry: entry, fileName: rand.Text() + entrySuffix, log: log}
}

// memorySize is what the task counts toward maxJournalBytes.
func (t *cleanupTask) memorySize() int {
	return taskOverhead + len(strings.Join(t.keys(), ""))
}
