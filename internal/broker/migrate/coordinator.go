package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// These are the pauses between the rounds of the coordinator's jobs. A job that takes longer pauses for as long as it took.
const (
	watchInterval    = time.Second
	groupsInterval   = 2 * time.Second
	settingsInterval = 5 * time.Second
	extrasInterval   = 10 * time.Second
)

const (
	// problemPatience is how long a job fails before the status says so. An election in the source takes less.
	problemPatience = 10 * time.Second
	maxProblems     = 20
	// handOverPause is longer than any pause between rounds, so after it another broker may have been the coordinator.
	handOverPause = extrasInterval + time.Second
)

// A report is what the catalog stores of a coordinator's findings. The topics' own states are not taken from it.
type report struct {
	Version int `json:"version"`
	migration.Status
}

// decodeReport returns an empty report for one that is missing or of another version. The next round replaces it.
func decodeReport(data []byte) (r report) {
	if json.Unmarshal(data, &r) != nil || r.Version != settingsVersion {
		return report{Version: settingsVersion}
	}
	return r
}

// A coordinator runs the jobs that one broker does for a whole migration. They run side by side, so that none holds up another.
type coordinator struct {
	*runner
	// Only watch uses these. watchedAt is when its last round ended.
	paces     map[int64]*pace
	watchedAt time.Time

	// mu guards the rest.
	mu       sync.Mutex
	report   report
	failures map[string]failure
}

// A failure is a job's last error, and the time since which it has had no success.
type failure struct {
	err   error
	since time.Time
}

func (r *runner) newCoordinator() *coordinator {
	return &coordinator{runner: r, report: decodeReport(r.stored.Report), failures: map[string]failure{}}
}

func (r *runner) coordinate(ctx context.Context) {
	c := r.newCoordinator()
	var jobs sync.WaitGroup
	every := func(name string, interval time.Duration, job func(context.Context) error) {
		jobs.Go(func() {
			r.keepRunning(ctx, func(ctx context.Context) { c.repeat(ctx, name, interval, job) })
		})
	}
	every("watch", watchInterval, c.watch)
	if r.settings.Store != 0 {
		every("history", changePoll, c.adoptIfChanged())
	}
	if r.source != nil {
		every("groups", groupsInterval, c.copyGroupOffsets)
		every("settings", settingsInterval, c.copySettings)
		every("extras", extrasInterval, c.copyExtrasWhileFollowing)
	}
	jobs.Wait()
}

func (c *coordinator) repeat(ctx context.Context, name string, interval time.Duration, job func(context.Context) error) {
	for ctx.Err() == nil {
		began := time.Now()
		pause := changePoll
		var err error
		if held, _ := c.Cluster.Coordinates("migrate " + c.stored.ID); held {
			err = job(ctx)
			pause = max(interval, min(time.Since(began), extrasInterval))
		}
		if ctx.Err() == nil {
			c.noteOutcome(name, err)
		}
		_ = deadline.Sleep(ctx, pause)
	}
}

// noteOutcome logs when a job begins to fail, and when it works again.
func (c *coordinator) noteOutcome(job string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, wasFailing := c.failures[job]
	switch {
	case err == nil && wasFailing:
		delete(c.failures, job)
		c.log.Info("a migration's job works again", "job", job)
	case err != nil && wasFailing:
		c.failures[job] = failure{err: err, since: before.since}
	case err != nil:
		c.failures[job] = failure{err: err, since: time.Now()}
		c.log.Warn("a migration's job has failed, and is tried again", "job", job, "cause", err)
	}
}

// problems returns the lines of the errors that have lasted. The caller holds mu.
func (c *coordinator) problems() (lines []string) {
	for _, f := range c.failures {
		if time.Since(f.since) >= problemPatience || errors.Is(f.err, errSecretsLost) {
			lines = append(lines, strings.Split(f.err.Error(), "\n")...)
		}
	}
	slices.Sort(lines)
	lines = slices.Compact(lines)
	return lines[:min(len(lines), maxProblems)]
}

// watch adds the source's new topics and partitions, compares the copies with it, and stores the report.
func (c *coordinator) watch(ctx context.Context) error {
	if time.Since(c.watchedAt) > handOverPause {
		if err := c.takeOver(ctx); err != nil {
			return err
		}
	}
	defer func() { c.watchedAt = time.Now() }()

	v, err := c.look(ctx)
	var problems []string
	var topicsErr error
	if err == nil {
		var found bool
		found, topicsErr = c.addTopics(ctx, v)
		topicsErr = errors.Join(topicsErr, c.updateTopics(ctx, v, false))
		if found {
			v, err = c.look(ctx)
		}
	}
	if err == nil {
		err = c.compare(ctx, v)
	}
	if late := c.uncopied(v, finished); len(late) > 0 {
		problems = append(problems, fmt.Sprintf(
			"these topics appeared in the source after `finish`, and are not copied: %s; select them with `start` or `abort`", listSome(late, ", ")))
	}

	// Once every topic has been cut over, the source may be switched off.
	if v.hasEnded() {
		err = nil
	}
	return errors.Join(err, topicsErr, c.saveReport(ctx, problems))
}

// takeOver goes on from the last coordinator's figures, which are all there is for as long as the source does not answer.
func (c *coordinator) takeOver(ctx context.Context) error {
	sources, err := c.Catalog.Sources(ctx)
	if err != nil {
		return err
	}
	c.paces = map[int64]*pace{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, stored := range sources {
		if stored.ID == c.stored.ID {
			last := decodeReport(stored.Report)
			c.report.Topics = last.Topics
			c.report.CheckedAt = last.CheckedAt
		}
	}
	return nil
}

func (c *coordinator) saveReport(ctx context.Context, problems []string) error {
	c.mu.Lock()
	c.report.Problems = slices.Concat(problems, c.problems())
	data, err := json.Marshal(c.report)
	c.mu.Unlock()
	if err != nil {
		return err
	}
	return c.Catalog.SaveSourceReport(ctx, c.stored.ID, data)
}

// adoptIfChanged returns a job that adopts histories. It asks the catalog only if topics have changed, or the last round failed.
func (c *coordinator) adoptIfChanged() func(context.Context) error {
	var seen int64 = -1
	return func(ctx context.Context) error {
		changes := c.Server.CacheChanges()
		if changes == seen {
			return nil
		}
		err := c.whileFollowing(ctx, func(v view) error { return c.adoptHistories(ctx, v) })
		if err != nil {
			_ = deadline.Sleep(ctx, settingsInterval)
			return err
		}
		seen = changes
		return nil
	}
}

// whileFollowing runs a job, unless every topic has been cut over or stopped.
func (c *coordinator) whileFollowing(ctx context.Context, job func(view) error) error {
	v, err := c.look(ctx)
	switch {
	case v.hasEnded():
		return nil
	case err != nil:
		return err
	default:
		return job(v)
	}
}

func (c *coordinator) copySettings(ctx context.Context) error {
	return c.whileFollowing(ctx, func(v view) error { return c.updateTopics(ctx, v, true) })
}

// copyExtrasWhileFollowing stops with the last cut-over, so that tidying the old cluster up takes no rights away here.
func (c *coordinator) copyExtrasWhileFollowing(ctx context.Context) error {
	if !c.settings.ACLs && c.secrets.Registry == nil {
		return nil
	}
	return c.whileFollowing(ctx, func(view) error {
		counts, err := c.copyExtras(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.report.ACLs = counts.acls
		c.report.Schemas = counts.schemas
		return err
	})
}

// copyGroupOffsets goes on after the cut-over, since groups may still be reading the last records in the source.
func (c *coordinator) copyGroupOffsets(ctx context.Context) error {
	moved, err := c.copyAllGroups(ctx)
	if err != nil {
		return c.whileFollowing(ctx, func(view) error { return err })
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Groups = len(moved)
	c.report.MovedGroups = 0
	for _, hasMoved := range moved {
		if hasMoved {
			c.report.MovedGroups++
		}
	}
	return nil
}
