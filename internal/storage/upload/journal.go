package upload

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/yarder-project/yarder/internal/storage/store/dir"
)

const (
	journalVersion = 1
	// maxJournalBytes bounds the chores in memory, and so on disk: about 50,000 of them.
	maxJournalBytes = 32 << 20
	choreOverhead   = 400
)

// ErrJournalLocked means that another process has the journal open.
var ErrJournalLocked = errors.New("another process holds its lock")

// A record is the part of a chore that is kept on disk, as one JSON file.
type record struct {
	Version int `json:"version"`

	// Either the remains of an upload to Key...
	Key        string `json:"key,omitempty"`
	UploadID   string `json:"uploadId,omitempty"`   // to abort
	Completing bool   `json:"completing,omitempty"` // a Complete of UploadID may be running
	Strays     bool   `json:"strays,omitempty"`     // there may be uploads whose ids never reached us

	// ...or objects to delete, the first before the others.
	Delete []string `json:"delete,omitempty"`
}

func (r record) keys() []string {
	if r.Key != "" {
		return []string{r.Key}
	}
	return r.Delete
}

// A chore is work owed to the store. Whoever has claimed its keys may change it.
type chore struct {
	record
	file string
	log  *slog.Logger
	// until is when the last unanswered request can no longer take effect. The
	// chore is repeated until it has been done after that.
	until            time.Time
	rounds, failures int
}

func newChore(r record, log *slog.Logger) *chore {
	r.Version = journalVersion
	return &chore{record: r, file: rand.Text() + ".json", log: log}
}

// A Journal keeps chores in a locked directory, one file each. When the disk
// fails they are kept in memory alone: a full disk must not stop the uploads
// that would free it.
type Journal struct {
	dir  string // empty for memory only
	lock *flock.Flock
	log  *slog.Logger
	wake chan struct{}

	mu         sync.Mutex
	due        map[*chore]time.Time // zero while a call owns the chore
	byKey      map[string][]*chore
	bytes      int
	complained time.Time
}

func newJournal(dir string, log *slog.Logger) *Journal {
	return &Journal{dir: dir, log: log, wake: make(chan struct{}, 1), due: map[*chore]time.Time{}, byKey: map[string][]*chore{}}
}

// OpenJournal locks the journal in path, making it if need be, and reads it.
func OpenJournal(path string, log *slog.Logger) (*Journal, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	j := newJournal(path, log)
	j.lock = flock.New(filepath.Join(path, "lock"))
	if locked, err := j.lock.TryLock(); err != nil || !locked {
		return nil, fmt.Errorf("%s: %w", path, cmp.Or(err, ErrJournalLocked))
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, errors.Join(err, j.Close())
	}
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		if strings.HasSuffix(file, ".tmp") {
			_ = os.Remove(file) // half written, so never acted on
		} else if strings.HasSuffix(file, ".json") {
			if r, err := readRecord(file); err != nil {
				log.Warn("skipping an entry of the upload journal", "file", file, "cause", err)
			} else {
				j.add(&chore{record: r, file: entry.Name(), log: log})
			}
		}
	}
	return j, nil
}

func readRecord(file string) (record, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return record{}, err
	}
	var r record
	switch err := json.Unmarshal(data, &r); {
	case err != nil:
		return r, err
	case r.Version != journalVersion:
		return r, fmt.Errorf("it has version %d, and this release reads version %d", r.Version, journalVersion)
	case (r.Key == "") == (len(r.Delete) == 0):
		return r, errors.New("it names neither an upload nor a delete")
	}
	return r, nil
}

// Close releases the lock.
func (j *Journal) Close() error { return j.lock.Unlock() }

// Len returns the number of chores.
func (j *Journal) Len() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.due)
}

// resume schedules the chores of an earlier process, whose requests may land until the given time.
func (j *Journal) resume(until time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for c := range j.due {
		c.until, j.due[c] = until, time.Now()
	}
}

func weight(c *chore) int { return choreOverhead + len(strings.Join(c.keys(), "")) }

// add reports whether c is in the journal now.
func (j *Journal) add(c *chore) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.due[c]; known {
		return true
	}
	if j.bytes+weight(c) > maxJournalBytes {
		return false
	}
	j.due[c] = time.Time{}
	j.bytes += weight(c)
	for _, key := range c.keys() {
		j.byKey[key] = append(j.byKey[key], c)
	}
	return true
}

// save adds c, or records its new state.
func (j *Journal) save(c *chore) {
	if !j.add(c) {
		j.complain("the upload journal is full, so new leftovers will stay in the store", errors.New("the store has long refused to remove them"))
	} else if err := j.write(c); err != nil {
		j.complain("cannot write the upload journal, so a crash would leave unfinished uploads in the store", err)
	}
}

func (j *Journal) write(c *chore) error {
	if j.dir == "" {
		return nil
	}
	data, err := json.Marshal(c.record)
	if err != nil {
		return err
	}
	path := filepath.Join(j.dir, c.file)
	file, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return dir.SyncDir(j.dir)
}

func (j *Journal) complain(message string, cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if time.Since(j.complained) > time.Minute {
		j.complained = time.Now()
		j.log.Warn(message, "directory", j.dir, "cause", cause)
	}
}

// schedule hands c to the sweeper.
func (j *Journal) schedule(c *chore, due time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.due[c]; known {
		j.due[c] = due
	}
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// remove forgets c. It fails if c's file may remain.
func (j *Journal) remove(c *chore) error {
	if !j.has(c) {
		return nil
	}
	if j.dir != "" {
		err := os.Remove(filepath.Join(j.dir, c.file))
		// Only a delete could do harm by coming back after a power cut.
		if err == nil && len(c.Delete) > 0 {
			err = dir.SyncDir(j.dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.due, c)
	j.bytes -= weight(c)
	for _, key := range c.keys() {
		if j.byKey[key] = slices.DeleteFunc(j.byKey[key], func(other *chore) bool { return other == c }); len(j.byKey[key]) == 0 {
			delete(j.byKey, key)
		}
	}
	return nil
}

func (j *Journal) has(c *chore) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, known := j.due[c]
	return known
}

// about returns the chores that concern key.
func (j *Journal) about(key string) []*chore {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.byKey[key])
}

// cancelDeletes drops every delete that includes key, which is about to be written again.
func (j *Journal) cancelDeletes(key string) error {
	for _, c := range j.about(key) {
		if len(c.Delete) > 0 {
			if err := j.remove(c); err != nil {
				return fmt.Errorf("cancel a journalled delete of this key: %w", err)
			}
		}
	}
	return nil
}

// ready returns the chores that are due, the longest overdue first, and how long
// it is until the next of the others.
func (j *Journal) ready() (chores []*chore, next time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	next = time.Hour
	for c, due := range j.due {
		if wait := time.Until(due); wait > 0 {
			next = min(next, wait)
		} else if !due.IsZero() {
			chores = append(chores, c)
		}
	}
	slices.SortFunc(chores, func(a, b *chore) int { return j.due[a].Compare(j.due[b]) })
	return chores, next
}
