package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Source is the journal in a bucket, as it was listed at one time. It only reads.
type Source struct {
	bucket  store.Bucket
	retrier *retry.Retrier
	log     *slog.Logger
	// snapshots are in order of age, the oldest first, and files has the files' numbers in order.
	snapshots []Snapshot
	files     []int64
}

// NewSource finds the journal in a listing of the bucket. If the catalog is in PostgreSQL, a snapshot of version 1 is from
// before it moved there, and is passed over.
func NewSource(bucket store.Bucket, retrier *retry.Retrier, listing []store.Info, inPostgres bool, log *slog.Logger) *Source {
	s := &Source{bucket: bucket, retrier: retrier, log: log}
	for _, info := range listing {
		if number, ok := ParseFileKey(info.Key); ok {
			s.files = append(s.files, number)
		}
		snapshot, ok := ParseSnapshotKey(info.Key)
		if ok && (!snapshot.IsVersion1 || !inPostgres) {
			s.snapshots = append(s.snapshots, snapshot)
		}
	}

	slices.Sort(s.files)
	slices.SortFunc(s.snapshots, func(a, b Snapshot) int {
		switch {
		case a.IsVersion1 == b.IsVersion1:
			return cmp.Compare(a.Number, b.Number)
		case a.IsVersion1:
			return -1
		default:
			return 1
		}
	})
	return s
}

// ListSource is NewSource for a caller that has no listing.
func ListSource(ctx context.Context, bucket store.Bucket, retrier *retry.Retrier, inPostgres bool, log *slog.Logger) (*Source, error) {
	// In this order, no file is listed without the snapshot that it follows.
	files, err := retrier.List(ctx, log, bucket, FilePrefix)
	if err != nil {
		return nil, err
	}
	snapshots, err := retrier.List(ctx, log, bucket, SnapshotPrefix)
	if err != nil {
		return nil, err
	}
	return NewSource(bucket, retrier, slices.Concat(files, snapshots), inPostgres, log), nil
}

// IsEmpty reports whether the bucket has neither a snapshot nor a file.
func (s *Source) IsEmpty() bool { return len(s.snapshots) == 0 && len(s.files) == 0 }

// LastNumber returns the highest number of any file or snapshot, or 0.
func (s *Source) LastNumber() (last int64) {
	if len(s.files) > 0 {
		last = s.files[len(s.files)-1]
	}
	for _, snapshot := range s.snapshots {
		if !snapshot.IsVersion1 {
			last = max(last, snapshot.Number)
		}
	}
	return last
}

// A Target says which state to load. The zero value is the newest.
type Target struct {
	// Snapshot is the key of one snapshot, which is taken with no later file.
	Snapshot string
	// At is a time. The state is the last that has no change from after it.
	At time.Time
}

// A State says what has been loaded.
type State struct {
	Snapshot Snapshot
	// Files is how many files were applied to it.
	Files int
	// Header is that of the last of them, or else the snapshot's. For version 1 it has only Time.
	Header Header
	// Problems are what could not be read. If one is a file, the state ends before it.
	Problems []Problem
}

// A Problem is a file or a snapshot that is missing or damaged.
type Problem struct {
	Key   string `json:"object"`
	Cause string `json:"cause"`
	// Missing says that the bucket does not have it.
	Missing bool `json:"missing"`
}

// ErrTooEarly means that the journal does not go back to Target.At.
var ErrTooEarly = errors.New("the bucket does not go back that far")

// An UnreadableError means that no snapshot could be read.
type UnreadableError struct{ Problems []Problem }

func (e *UnreadableError) Error() string {
	text := "the bucket has no snapshot of the catalog that can be read"
	for _, p := range e.Problems {
		text += fmt.Sprintf("; %s: %s", p.Key, p.Cause)
	}
	return text
}

// Load makes a SQLite catalog in a new file. The caller must close it. If the Source is empty, so is the catalog.
func (s *Source) Load(ctx context.Context, path string, target Target) (*catalog.Catalog, State, error) {
	if s.IsEmpty() && target == (Target{}) {
		c, err := catalog.OpenSQLite(ctx, path)
		return c, State{}, err
	}
	candidates, err := s.snapshotsFor(target)
	if err != nil {
		return nil, State{}, err
	}

	var problems []Problem
	for _, snapshot := range slices.Backward(candidates) {
		c, state, err := s.loadFrom(ctx, path, snapshot, target)
		problem, isDamage := problemOf(snapshot.Key, err)
		if !isDamage {
			state.Problems = append(problems, state.Problems...)
			return c, state, err
		}
		s.log.Warn("passing over a snapshot that cannot be read", "key", snapshot.Key, "cause", err)
		problems = append(problems, problem)
	}
	return nil, State{}, &UnreadableError{Problems: problems}
}

// snapshotsFor returns the snapshots that can lead to a target, the oldest first.
func (s *Source) snapshotsFor(target Target) ([]Snapshot, error) {
	var keys []string
	var usable []Snapshot
	for _, snapshot := range s.snapshots {
		keys = append(keys, snapshot.Key)
		isNamed := target.Snapshot == "" || target.Snapshot == snapshot.Key
		isInTime := target.At.IsZero() || !snapshot.Time.After(target.At)
		if isNamed && isInTime {
			usable = append(usable, snapshot)
		}
	}

	switch {
	case len(usable) > 0:
		return usable, nil
	case target.Snapshot != "":
		return nil, fmt.Errorf("there is no snapshot %s; there are %q", target.Snapshot, keys)
	case len(s.snapshots) > 0:
		return nil, fmt.Errorf("%w: its oldest snapshot is of %s", ErrTooEarly, s.snapshots[0].Time.Format(time.RFC3339Nano))
	case len(s.files) > 0:
		cause := fmt.Sprintf("the snapshot that %s follows is missing", FileKey(s.files[0]))
		return nil, &UnreadableError{Problems: []Problem{{Key: SnapshotPrefix, Cause: cause, Missing: true}}}
	default:
		return nil, &UnreadableError{}
	}
}

// problemOf reports whether an error lies with the object, and not with the store or this machine.
func problemOf(key string, err error) (p Problem, isDamage bool) {
	switch store.ClassOf(err) {
	case store.NotFound:
		return Problem{Key: key, Cause: "it is missing", Missing: true}, err != nil
	case store.Corrupt:
		return Problem{Key: key, Cause: err.Error()}, true
	default:
		return Problem{}, false
	}
}
