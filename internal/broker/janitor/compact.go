package janitor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/compaction"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxCompactionRest bounds the rest after a search for partitions to compact. It is part of the time by which
// max.compaction.lag.ms may be missed.
const maxCompactionRest = 15 * time.Second

// A compactionLane compacts either the small partitions or the large ones. There are two lanes,
// so that a pass of an hour over one partition does not make the others miss their max.compaction.lag.ms.
type compactionLane struct {
	*Janitor
	job        string
	takesLarge bool
	compactor  *compaction.Compactor
	backoff    backoff[topic.Partition]
}

func (j *Janitor) newCompactionLane(job string, takesLarge bool) *compactionLane {
	compactor := compaction.New(compaction.Options{
		Catalog:   j.Catalog,
		Packer:    j.packer,
		Defaults:  j.Defaults,
		RollAge:   j.RollAge,
		TableWait: j.TableWait,
		MaxKeys:   cmp.Or(j.CompactionKeys, compaction.DefaultMaxKeys),
	})
	return &compactionLane{Janitor: j, job: job, takesLarge: takesLarge, compactor: compactor}
}

// compactIfDue makes a pass over each of the lane's partitions that is due.
func (l *compactionLane) compactIfDue(ctx context.Context) error {
	started := time.Now()
	tasks, err := l.compactor.Due(ctx, func(id topic.Partition) bool { return l.Cluster.Leads(id) && !l.backoff.waiting(id) })
	if err != nil {
		return err
	}
	rest := min(restFactor*time.Since(started), maxCompactionRest)
	tasks = slices.DeleteFunc(tasks, func(t compaction.Task) bool {
		isLarge := t.Size > compaction.StepBytes
		return isLarge != l.takesLarge
	})

	var backlog, unfinished int64
	for _, t := range tasks {
		backlog += t.DirtyBytes()
	}
	l.recordBacklog(l.job, backlog)
	var failed itemFailures
	for len(tasks) > 0 {
		pass := compaction.NextPass(tasks)
		tasks = tasks[len(pass):]
		left, err := l.compact(ctx, pass, &failed)
		if err != nil {
			return err
		}
		unfinished += left
	}
	l.recordBacklog(l.job, unfinished)
	l.backoff.finishPass(started)

	if unfinished > 0 && unfinished < backlog && failed.count == 0 {
		return errors.Join(errAgain, l.backoff.outcome(&failed))
	}
	if err := deadline.Sleep(ctx, rest); err != nil {
		return err
	}
	return l.backoff.outcome(&failed)
}

// compact makes one pass, and returns the dirty bytes of the partitions that it did not finish.
func (l *compactionLane) compact(ctx context.Context, tasks []compaction.Task, failed *itemFailures) (unfinished int64, err error) {
	started := time.Now()
	outcomes, err := l.compactor.Compact(ctx, tasks)
	if err != nil {
		return 0, err
	}
	var faults []repack.Fault
	var finished, removed int64
	for _, outcome := range outcomes {
		switch {
		case outcome.Finished:
			finished++
			removed += outcome.RemovedRecords
			continue
		case outcome.Fault != nil:
			faults = append(faults, *outcome.Fault)
		case outcome.Err != nil:
			l.backoff.fail(outcome.Partition)
			failed.add(outcome.Err)
		}
		unfinished += outcome.DirtyBytes()
	}
	if finished > 0 {
		l.Log.Info("compacted partitions", "partitions", finished, "removedRecords", removed, "took", time.Since(started).Round(time.Millisecond))
	}

	faults, err = l.currentFaults(ctx, faults)
	for _, f := range faults {
		l.backoff.fail(f.Partition)
		l.reportFault(f, failed)
	}
	return unfinished, err
}
