package upload

// The journal of unfinished work.
//
// Failures leave things in the store that no caller will come back for: multipart uploads that were never completed,
// and objects whose delete failed. Each is described by a cleanupTask, and the Journal keeps one file for each task
// on the local disk.
//
// The invariant is that a task stays in the journal until it has succeeded at a time when no unanswered request can
// undo it. A request that got no answer may still be carried out: a late Create makes a new upload, and a late PUT or
// Complete brings back a deleted object. Such a request is assumed to have settled after Engine.settleTime.
//
// These guard the invariant:
//
//   - An upload is journalled ahead of its requests: the key before Create, the id before the first part, and the
//     Completing mark before Complete. A delete is journalled when it fails, or when a late write could undo it.
//   - A call runs its own tasks before it returns. The cleaner, a goroutine of the Engine, repeats those that remain
//     (cleanup.go).
//   - The cleaner locks a task's keys, and Upload cancels the journalled deletes of its key before it writes. If it
//     cannot, the upload fails. So a journalled delete never removes an object that this Engine wrote later.
//
// At a crash, each file holds either its old or its new state, because it is replaced by a rename. The next process
// loads all tasks, and treats every request of the last one as unanswered. A delete that the crash interrupted is not
// in the journal: its caller got no answer, and has to ask again.
//
// Losing a task wastes storage and loses no data. Therefore uploads go on when the journal is full or cannot be written:
// a full disk must not stop the uploads that would free it.

import (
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
	// maxJournalBytes bounds the tasks in memory, and so those on disk. It allows about 50,000.
	maxJournalBytes = 32 << 20
	// warningInterval is the least time between two warnings that the journal cannot keep a task.
	warningInterval = time.Minute
	// maxCleanerSleep is how long the cleaner sleeps when no task is scheduled.
	maxCleanerSleep = time.Hour

	entrySuffix     = ".json"
	temporarySuffix = ".tmp"
)

// ErrJournalLocked means that another process has the journal open.
var ErrJournalLocked = errors.New("another process holds its lock")

// A Journal keeps an Engine's unfinished aborts and deletes in a locked directory, so that they outlive the process.
// When the disk fails, they are kept in memory alone.
type Journal struct {
	dir  string // empty for a journal that lives only in memory
	lock *flock.Flock
	log  *slog.Logger
	wake chan struct{} // tells the cleaner that the schedule has changed

	mu sync.Mutex // guards the fields below
	// due holds every task, and when the cleaner should run it. The time is zero while a call still owns the task.
	due         map[*cleanupTask]time.Time
	byKey       map[string][]*cleanupTask
	bytes       int
	lastWarning time.Time
}

func newJournal(dir string, log *slog.Logger) *Journal {
	return &Journal{
		dir:   dir,
		log:   log,
		wake:  make(chan struct{}, 1),
		due:   map[*cleanupTask]time.Time{},
		byKey: map[string][]*cleanupTask{},
	}
}

// OpenJournal locks the journal in the directory path, making it if need be, and reads it.
func OpenJournal(path string, log *slog.Logger) (*Journal, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}

	j := newJournal(path, log)
	j.lock = flock.New(filepath.Join(path, "lock"))
	locked, err := j.lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if !locked {
		return nil, fmt.Errorf("%s: %w", path, ErrJournalLocked)
	}

	files, err := os.ReadDir(path)
	if err != nil {
		return nil, errors.Join(err, j.Close())
	}
	for _, file := range files {
		j.load(file.Name())
	}
	return j, nil
}

// load takes in one file of the journal's directory. An entry that cannot be read is left on disk, since a newer
// release may have written it.
func (j *Journal) load(fileName string) {
	path := filepath.Join(j.dir, fileName)
	switch {
	case strings.HasSuffix(fileName, temporarySuffix):
		// A crash interrupted this write, so nothing has relied on it. The task's earlier file, if any, still stands.
		_ = os.Remove(path)
	case strings.HasSuffix(fileName, entrySuffix):
		entry, err := readEntry(path)
		if err != nil {
			j.log.Warn("skipping an entry of the upload journal", "file", path, "cause", err)
			return
		}
		j.add(&cleanupTask{journalEntry: entry, fileName: fileName, log: j.log})
	}
}

// Close releases the lock.
func (j *Journal) Close() error { return j.lock.Unlock() }

// Len returns the number of unfinished tasks.
func (j *Journal) Len() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.due)
}

// resume schedules the tasks of an earlier process, whose requests may take effect until settlesAt.
func (j *Journal) resume(settlesAt time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for task := range j.due {
		task.settlesAt = settlesAt
		j.due[task] = time.Now()
	}
}

// save adds a task, or records its new state. A failure is only logged.
func (j *Journal) save(task *cleanupTask) {
	if !j.add(task) {
		cause := errors.New("the store has long refused to remove them")
		j.warnSparingly("the upload journal is full, so new leftovers will stay in the store", cause)
		return
	}
	if err := j.writeFile(task); err != nil {
		j.warnSparingly("cannot write the upload journal, so a crash would leave unfinished uploads in the store", err)
	}
}

// add keeps a task in memory, unless it is there already. It returns false if there is no room.
func (j *Journal) add(task *cleanupTask) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.due[task]; known {
		return true
	}
	size := task.memorySize()
	if j.bytes+size > maxJournalBytes {
		return false
	}

	j.due[task] = time.Time{}
	j.bytes += size
	for _, key := range task.keys() {
		j.byKey[key] = append(j.byKey[key], task)
	}
	return true
}

// writeFile replaces a task's file, atomically and durably.
func (j *Journal) writeFile(task *cleanupTask) error {
	if j.dir == "" {
		return nil
	}
	data, err := json.Marshal(task.journalEntry)
	if err != nil {
		return err
	}

	path := filepath.Join(j.dir, task.fileName)
	file, err := os.OpenFile(path+temporarySuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return dir.SyncDir(j.dir)
}

func (j *Journal) warnSparingly(message string, cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if time.Since(j.lastWarning) > warningInterval {
		j.lastWarning = time.Now()
		j.log.Warn(message, "directory", j.dir, "cause", cause)
	}
}

// schedule hands a task to the cleaner.
func (j *Journal) schedule(task *cleanupTask, due time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.due[task]; known {
		j.due[task] = due
	}
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// remove forgets a task. If its file may remain, remove fails and the task is kept.
func (j *Journal) remove(task *cleanupTask) error {
	if !j.contains(task) {
		return nil
	}
	if err := j.removeFile(task); err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.due, task)
	j.bytes -= task.memorySize()
	for _, key := range task.keys() {
		j.byKey[key] = slices.DeleteFunc(j.byKey[key], func(other *cleanupTask) bool { return other == task })
		if len(j.byKey[key]) == 0 {
			delete(j.byKey, key)
		}
	}
	return nil
}

func (j *Journal) removeFile(task *cleanupTask) error {
	if j.dir == "" {
		return nil
	}
	err := os.Remove(filepath.Join(j.dir, task.fileName))
	// Only a delete could do harm by coming back after a power cut, so only its removal is synced.
	if err == nil && task.isDelete() {
		err = dir.SyncDir(j.dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (j *Journal) contains(task *cleanupTask) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, known := j.due[task]
	return known
}

// tasksFor returns the tasks that concern key.
func (j *Journal) tasksFor(key string) []*cleanupTask {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.byKey[key])
}

// cancelDeletes drops every delete that includes key, which is about to be written again.
func (j *Journal) cancelDeletes(key string) error {
	for _, task := range j.tasksFor(key) {
		if !task.isDelete() {
			continue
		}
		if err := j.remove(task); err != nil {
			return fmt.Errorf("cancel a journalled delete of this key: %w", err)
		}
	}
	return nil
}

// dueTasks returns the tasks that are due, the longest overdue first, and how long it is until the next of the others.
func (j *Journal) dueTasks() (tasks []*cleanupTask, untilNext time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	untilNext = maxCleanerSleep
	for task, due := range j.due {
		wait := time.Until(due)
		switch {
		case due.IsZero():
			// A call still owns this task.
		case wait > 0:
			untilNext = min(untilNext, wait)
		default:
			tasks = append(tasks, task)
		}
	}
	slices.SortFunc(tasks, func(a, b *cleanupTask) int { return j.due[a].Compare(j.due[b]) })
	return tasks, untilNext
}
