// Package janitor does the broker's background work: it rolls WAL files into
// segments, applies retention, deletes garbage, ends overdue transactions and
// saves snapshots of the catalog.
//
// Each job has its own goroutine, so one that waits for the store holds up no
// other. Within a job, an item that fails is put off and the rest go on.
// Nothing is deleted from the bucket unless the catalog lists it as garbage.
// A stored time is compared only with the catalog's clock.
// A cluster's janitors roll their own partitions and deal the other jobs out. Any two may overlap.
package janitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// Policy is what an operator can set.
type Policy struct {
	// WAL files are rolled once they hold RollBytes together, or the oldest is RollAge old.
	RollBytes int64
	RollAge   time.Duration
	// Grace is how long garbage is kept for readers that are under way, and older snapshots as fallbacks.
	Grace            time.Duration
	SnapshotInterval time.Duration

	ProducerExpiry, TransactionalIDExpiry time.Duration
}

// Options configure a Janitor.
type Options struct {
	Policy
	Catalog *catalog.Catalog
	Cluster *cluster.Member
	Engine  *upload.Engine
	WAL     wal.Log
	Files   *wal.Reader
	// Scratch is a directory for files that no restart needs.
	Scratch  string
	Defaults topic.Settings
	Log      *slog.Logger
	Epochs   catalog.LeaderEpochs
	// Owns is asked before segments or a snapshot are uploaded, and MayDelete before objects are deleted. They fail if
	// the bucket is no longer this catalog's. While that is being settled, they wait or fail with ErrNotYet.
	Owns, MayDelete func(context.Context) error
	// Damaged is told of records that cannot be read.
	Damaged func(error)
}

const (
	// jobTimeout ends one run of a job. Reservations outlast it, so nothing lands after its key has been swept up.
	jobTimeout     = 30 * time.Minute
	reservationAge = 2 * jobTimeout
	// restFactor keeps a job that reads the whole catalog to a small share of the time.
	restFactor = 20
)

// A Janitor runs jobs until it is closed.
type Janitor struct {
	Options
	writer *segment.Writer
	ctx    context.Context
	stop   context.CancelFunc
	jobs   sync.WaitGroup

	roller
	snapshotter
	collector
	untrimmed backoff[topic.Partition] // the partitions in which retention has failed

	mu     sync.Mutex
	status map[string]JobStatus
}

// A JobStatus says how a job has fared.
type JobStatus struct {
	Failures    int64     `json:"failures"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	Error       string    `json:"error,omitempty"` // of its last run
}

// Start returns a Janitor that is at work.
func Start(ctx context.Context, opts Options) *Janitor {
	j := &Janitor{Options: opts, writer: segment.NewWriter(opts.Engine, segment.Format{}, nil), status: map[string]JobStatus{}}
	j.ctx, j.stop = context.WithCancel(context.WithoutCancel(ctx))
	j.share("transactions", time.Second, j.abortOverdue)
	j.share("retention", 2*time.Second, j.applyRetention)
	j.share("expiry", min(10*time.Minute, j.ProducerExpiry, j.TransactionalIDExpiry), func(ctx context.Context) error {
		return j.Catalog.ExpireProducers(ctx, j.ProducerExpiry, j.TransactionalIDExpiry)
	})
	j.Every("roll", time.Second, j.roll)
	j.Every("reread", time.Second, j.reread)
	j.share("garbage", 2*time.Second, j.collect)
	if !j.Catalog.Shared() {
		j.Every("snapshot", min(time.Second, j.SnapshotInterval), j.snapshotIfDue)
	}
	return j
}

// share is Every for a job that one broker does for all.
func (j *Janitor) share(name string, pause time.Duration, job func(context.Context) error) {
	j.Every(name, pause, func(ctx context.Context) error {
		if held, _ := j.Cluster.Coordinates(name); !held {
			return nil
		}
		return job(ctx)
	})
}

// ErrNotYet means that the catalog may not change the bucket yet. A job that
// meets it has neither succeeded nor failed, and is run again as usual.
var ErrNotYet = errors.New("the catalog is not yet known to own the bucket")

// errAgain is a job's success when it has more to do at once.
var errAgain = errors.New("again")

// Every runs a job again and again, with a pause between runs.
func (j *Janitor) Every(name string, pause time.Duration, job func(context.Context) error) {
	j.note(name, nil)
	j.jobs.Go(func() { j.repeat(name, pause, job) })
}

func (j *Janitor) repeat(name string, pause time.Duration, job func(context.Context) error) {
	failures := 0
	next := pause
	for deadline.Sleep(j.ctx, next) == nil {
		err := j.run(job)
		if j.ctx.Err() != nil {
			return
		}
		next = pause
		if errors.Is(err, errAgain) {
			next = 0
		}
		switch {
		case errors.Is(err, ErrNotYet), errors.Is(err, errWaiting):
			// The job's status stays as it was.
		case err == nil, errors.Is(err, errAgain):
			failures = 0
			j.note(name, nil)
		default:
			failures++
			j.note(name, err)
			if failures&(failures-1) == 0 {
				j.Log.Error("a job failed; it will be run again", "job", name, "failures", failures, "cause", err)
			}
			if _, onlyItems := errors.AsType[*itemFailures](err); !onlyItems {
				next += time.Duration(min(failures, 10)) * time.Second
			}
		}
	}
}

func (j *Janitor) run(job func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(j.ctx, jobTimeout, fmt.Errorf("not finished within %s", jobTimeout))
	defer cancel()
	return panics.Catch(func() error { return job(ctx) })
}

func (j *Janitor) note(name string, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	status := j.status[name]
	if err == nil {
		status.LastSuccess, status.Error = time.Now(), ""
	} else {
		status.Failures, status.Error = status.Failures+1, err.Error()
	}
	j.status[name] = status
}

// Status returns each job's, by name.
func (j *Janitor) Status() map[string]JobStatus {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.status)
}

// Close ends the jobs. Snapshot can still be called.
func (j *Janitor) Close() {
	j.stop()
	j.jobs.Wait()
}

func (j *Janitor) abortOverdue(ctx context.Context) error {
	aborted, err := j.Catalog.AbortOverdue(ctx)
	for _, id := range aborted {
		j.Log.Warn("aborted a transaction that outlived its timeout", "transactionalId", id)
	}
	if err != nil {
		// A transaction that cannot be aborted must not make the others outlive their timeouts by more.
		return &itemFailures{first: err, count: 1}
	}
	return nil
}
