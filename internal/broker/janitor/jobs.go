package janitor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// jobTimeout ends one run of a job.
	jobTimeout = 30 * time.Minute
	// longJobTimeout does so for the jobs whose work grows with a partition's size. Each of their requests has its own limit.
	longJobTimeout = 24 * time.Hour
	// Each failure in a row adds a second to a job's pause, up to maxFailureDelay.
	maxFailureDelay = 10 * time.Second
	// A job that reads the whole catalog rests for restFactor times as long as that took, to leave the catalog to others.
	restFactor = 20
)

// ErrNotYet means that the catalog may not change the bucket yet. A job that
// meets it has neither succeeded nor failed, and is run again as usual.
var ErrNotYet = errors.New("the catalog is not yet known to own the bucket")

// These jobs report a backlog.
const (
	rollJob         = "roll"
	mergeJob        = "merge"
	compactJob      = "compact"
	compactLargeJob = "compact-large"
)

// errAgain is how a job succeeds when it has more to do, and is to be run again with no pause.
var errAgain = errors.New("again")

// A JobStatus says how a job has fared.
type JobStatus struct {
	Failures    int64     `json:"failures"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	Error       string    `json:"error,omitempty"` // of its last run
	// BacklogBytes is the size of the work that is due and not done. BehindSince is when there last was none.
	BacklogBytes int64     `json:"backlogBytes,omitempty"`
	BehindSince  time.Time `json:"behindSince,omitzero"`
}

// Every runs a job again and again, with a pause between runs.
func (j *Janitor) Every(name string, pause time.Duration, job func(context.Context) error) {
	j.recordOutcome(name, nil)
	j.jobs.Go(func() { j.repeat(name, pause, job) })
}

// EveryIfCoordinator is Every for a job that one broker does for the whole cluster.
func (j *Janitor) EveryIfCoordinator(name string, pause time.Duration, job func(context.Context) error) {
	j.Every(name, pause, func(ctx context.Context) error {
		if held, _ := j.Cluster.Coordinates(name); !held {
			return nil
		}
		return job(ctx)
	})
}

func (j *Janitor) repeat(name string, pause time.Duration, job func(context.Context) error) {
	failures := 0 // in a row
	nextPause := pause
	for {
		if err := deadline.Sleep(j.ctx, nextPause); err != nil {
			return
		}
		err := j.runOnce(name, job)
		if j.ctx.Err() != nil {
			return
		}

		nextPause = pause
		if errors.Is(err, errAgain) {
			nextPause = 0
		}
		switch {
		case errors.Is(err, ErrNotYet), errors.Is(err, errWaiting):
			// The job's status stays as it was.
		case err == nil, errors.Is(err, errAgain):
			failures = 0
			j.recordOutcome(name, nil)
		default:
			failures++
			j.recordOutcome(name, err)
			if isPowerOfTwo(failures) {
				j.Log.Error("a job failed; it will be run again", "job", name, "failures", failures, "cause", err)
			}
			if _, onlyItems := errors.AsType[*itemFailures](err); !onlyItems {
				nextPause += min(time.Duration(failures)*time.Second, maxFailureDelay)
			}
		}
	}
}

func isPowerOfTwo(n int) bool { return n&(n-1) == 0 }

func (j *Janitor) runOnce(name string, job func(context.Context) error) error {
	timeout := jobTimeout
	if name == compactLargeJob {
		timeout = longJobTimeout
	}
	ctx, cancel := context.WithTimeoutCause(j.ctx, timeout, fmt.Errorf("not finished within %s", timeout))
	defer cancel()
	return panics.Catch(func() error { return job(ctx) })
}

func (j *Janitor) recordOutcome(name string, err error) {
	j.statusMu.Lock()
	defer j.statusMu.Unlock()
	status := j.status[name]
	if err == nil {
		status.LastSuccess = time.Now()
		status.Error = ""
	} else {
		status.Failures++
		status.Error = err.Error()
	}
	j.status[name] = status
}

// recordBacklog notes how many bytes are due for a job now.
func (j *Janitor) recordBacklog(name string, bytes int64) {
	j.statusMu.Lock()
	defer j.statusMu.Unlock()
	status := j.status[name]
	switch {
	case bytes <= 0:
		status.BehindSince = time.Time{}
	case status.BehindSince.IsZero():
		status.BehindSince = time.Now()
	}
	status.BacklogBytes = max(bytes, 0)
	j.status[name] = status
}

// Status returns the status of each job, by its name.
func (j *Janitor) Status() map[string]JobStatus {
	j.statusMu.Lock()
	defer j.statusMu.Unlock()
	return maps.Clone(j.status)
}
