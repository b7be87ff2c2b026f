package janitor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	// segmentBytes is the largest segment, and so the step in which retention frees space.
	segmentBytes = 256 << 20
	// A round also begins at so many extents or files, which keeps the catalog and its snapshots small.
	rollExtents = 200_000
	rollFiles   = 20_000

	segmentsAtOnce = 4
	// slowestUpload is in bytes a second. A segment that goes up more slowly than this is put off.
	slowestUpload = 256 << 10
)

type roller struct {
	lastRound  time.Time
	seen       map[int64]bool // the files of the last round
	more       atomic.Bool    // swept files hold records that can be rolled now
	unreadable unreadable
	unwritten  backoff[topic.Partition] // the partitions whose segments could not be written
}

// roll makes a round if one is due. A round reads the oldest WAL files
// once, for all partitions, and writes each partition's share as segments.
//
// A file is fresh until it has been through a round, and is swept from then on. What a round leaves
// in swept files is rolled by a later one, which takes fresh files only if those are due themselves.
func (j *Janitor) roll(ctx context.Context) error {
	started := time.Now()
	fresh, size, full, err := j.dueFiles(ctx)
	if err != nil {
		return err
	}
	// These hold records that a fault or an open transaction kept out of their own round, or that are another broker's to roll.
	swept, err := j.Catalog.NewestObjects(ctx, catalog.WAL, catalog.Swept, 10*rollFiles)
	if err != nil {
		return err
	}
	var failed itemFailures
	more := j.more.Swap(false)
	if len(fresh) == 0 && !more && !j.leftoversDue(swept) {
		if err := deadline.Sleep(ctx, min(restFactor*time.Since(started), 10*time.Second)); err != nil {
			return err
		}
		return j.rollOutcome(&failed)
	}
	files := map[int64]bool{}
	for _, file := range slices.Concat(swept, fresh) {
		files[file.ID] = true
	}
	if err := j.round(ctx, files, size, &failed); err != nil {
		j.more.Store(true)
		return err
	}
	j.unwritten.finishPass(started)
	j.lastRound, j.seen = time.Now(), files
	if err := errors.Join(j.Catalog.SetState(ctx, catalog.Stored, catalog.Swept, fresh...), j.Catalog.ReleaseWAL(ctx)); err != nil {
		return err
	}
	if full && failed.count == 0 {
		return errors.Join(errAgain, j.rollOutcome(&failed))
	}
	return j.rollOutcome(&failed)
}

// rollOutcome keeps the job's last failure in its status for as long as the store holds a partition up. Damage has its own report.
func (j *Janitor) rollOutcome(failed *itemFailures) error {
	if failed.count == 0 && j.unreadable.anyRefused() {
		return errWaiting
	}
	return j.unwritten.outcome(failed)
}

// dueFiles returns the oldest fresh files and their size, if there are enough to fill a round or they have waited long enough.
func (j *Janitor) dueFiles(ctx context.Context) (files []catalog.Object, size int64, full bool, err error) {
	files, err = j.Catalog.Objects(ctx, catalog.WAL, catalog.Stored, rollFiles)
	if err != nil || len(files) == 0 {
		return nil, 0, false, err
	}
	slices.SortStableFunc(files, func(a, b catalog.Object) int { return cmp.Compare(a.Since, b.Since) }) // each broker reserves ids of its own
	var extents int64
	for i, file := range files {
		size += file.Size
		extents += file.Extents
		if size >= j.RollBytes || extents >= rollExtents || i+1 == rollFiles {
			return files[:i+1], size, true, nil
		}
	}
	if j.Catalog.Now().Sub(time.UnixMilli(files[0].Since)) < j.RollAge {
		return nil, 0, false, nil
	}
	return files, size, false, nil
}

// leftoversDue reports whether swept files call for a round of their own.
func (j *Janitor) leftoversDue(swept []catalog.Object) bool {
	switch {
	case len(j.unwritten.due()) > 0:
		return true
	case len(swept) > 0 && time.Since(j.lastRound) >= j.RollAge:
		return true
	default:
		// Another broker's round has rolled only that broker's partitions.
		return j.Catalog.Shared() && slices.ContainsFunc(swept, func(file catalog.Object) bool { return !j.seen[file.ID] })
	}
}

// round rolls what it can. A partition that fails is added to failed, and is put off.
func (j *Janitor) round(ctx context.Context, files map[int64]bool, size int64, failed *itemFailures) error {
	for {
		runs, more, err := j.Catalog.Runs(ctx, files, catalog.RunLimits{
			RunBytes: segmentBytes,
			Bytes:    2 * max(size, j.RollBytes),
			Extents:  2 * rollExtents,
			Stops:    j.unreadable.stops(),
			Only:     func(id topic.Partition) bool { return j.Cluster.Leads(id) && !j.unwritten.waiting(id) },
		})
		if err != nil || len(runs) == 0 {
			return err
		}
		if more {
			j.more.Store(true)
		}
		faults, err := j.rollRuns(ctx, runs, failed)
		j.unreadable.add(faults)
		if err != nil || len(faults) == 0 {
			return err
		}
		// Nothing has been written. The runs are chosen again, short of what cannot be read.
		if err := j.reportFaults(ctx, faults, failed); err != nil {
			return err
		}
	}
}

// rollRuns writes a segment for each run, unless some of their extents cannot be read. Then it returns those.
func (j *Janitor) rollRuns(ctx context.Context, runs []*catalog.Run, failed *itemFailures) ([]fault, error) {
	started := time.Now()
	s, err := newSpool(j.Scratch)
	if err != nil {
		return nil, err
	}
	defer s.file.Close()
	if err := j.Owns(ctx); err != nil {
		return nil, err
	}
	faults, err := j.fillSpool(ctx, s, runs)
	if err != nil || len(faults) > 0 {
		return faults, err
	}
	written, err := j.writeSegments(ctx, s, runs, failed)
	if written > 0 {
		took := time.Since(started).Round(time.Millisecond)
		j.Log.Info("rolled WAL files into segments", "files", s.walFiles, "segments", written, "bytes", s.size, "took", took)
	}
	return nil, err
}

// writeSegments uploads side by side, commits each partition's segments in order, and returns how many it committed.
func (j *Janitor) writeSegments(ctx context.Context, s *spool, runs []*catalog.Run, failed *itemFailures) (int, error) {
	metas := make([]segment.Meta, len(runs))
	for i, run := range runs {
		metas[i] = metaOf(run, j.epochsOf(run), j.Catalog.Now())
	}
	objects, err := j.Catalog.Reserve(ctx, catalog.Segment, catalog.Reserved, len(runs), func(i int, _ int64) string { return metas[i].Name("").Key })
	if err != nil {
		return 0, err
	}
	results := make([]error, len(runs))
	var writes errgroup.Group
	writes.SetLimit(segmentsAtOnce)
	var previous chan struct{}
	for i, run := range runs {
		if ctx.Err() != nil {
			results = results[:i:i]
			break
		}
		before, done := previous, make(chan struct{})
		previous = done
		result := &results[i]
		writes.Go(func() error {
			defer close(done)
			*result = panics.Catch(func() error {
				if err := j.writeSegment(ctx, metas[i], run, s.logs[i]); err != nil {
					return err
				}
				if i > 0 && runs[i-1].Partition() == run.Partition() {
					<-before
				}
				return j.Catalog.ReplaceWithSegment(ctx, run, objects[i])
			})
			return nil
		})
	}
	_ = writes.Wait() // the errors are in results
	written := j.settleRuns(runs, results, failed)
	return written, errors.Join(context.Cause(ctx), j.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, objects...))
}

// settleRuns takes the results of the runs that were tried, and returns how many succeeded.
func (j *Janitor) settleRuns(runs []*catalog.Run, results []error, failed *itemFailures) (written int) {
	for i, err := range results {
		run := runs[i]
		switch {
		case err == nil:
			written++
		case j.unwritten.waiting(run.Partition()):
			// An earlier run of the partition has just failed, and this one could not follow it.
		case errors.Is(err, catalog.ErrStaleRun):
			j.more.Store(true)
		default:
			j.unwritten.fail(run.Partition())
			failed.add(fmt.Errorf("write the segment of %s-%d at offset %d: %w", run.Topic.Name, run.Partition().Index(), run.Base(), err))
		}
	}
	return written
}

// epochsOf returns the leader epochs that gave a run's offsets.
func (j *Janitor) epochsOf(run *catalog.Run) batch.EpochHistory {
	return j.Epochs.Of(run.Partition()).Between(run.Base(), run.End())
}

func metaOf(run *catalog.Run, epochs batch.EpochHistory, now time.Time) segment.Meta {
	meta := segment.Meta{
		Topic: run.Topic.Name, TopicID: run.Topic.ID.String(), Partition: run.Partition().Index(), ID: topic.NewID().String(),
		StartOffset: run.Base(), EndOffset: run.End() - 1, MaxTimestampMs: -1, EventTimestampMs: now.UnixMilli(),
		LeaderEpochs: map[int32]int64{}, TxnIndexEmpty: new(len(run.Aborts) == 0),
	}
	for _, epoch := range epochs {
		meta.LeaderEpochs[epoch.Number] = epoch.Start
	}
	for _, e := range run.Extents {
		meta.MaxTimestampMs = max(meta.MaxTimestampMs, e.MaxTimestamp)
	}
	return meta
}

func (j *Janitor) writeSegment(ctx context.Context, meta segment.Meta, run *catalog.Run, log *io.SectionReader) error {
	timeout := storePatience + time.Duration(run.Size/slowestUpload)*time.Second
	ctx, timeLimit := deadline.With(ctx, timeout, fmt.Errorf("not finished within %s", timeout))
	defer timeLimit.Stop()
	offsets, times, err := index(log, run.Base())
	if err != nil {
		return err
	}
	in := segment.Input{Name: meta.Name(""), Meta: meta, Log: log}
	for index, data := range map[segment.Index][]byte{
		segment.OffsetIndex: offsets, segment.TimeIndex: times, segment.ProducerSnapshot: batch.ProducerSnapshot(run.Open),
		segment.LeaderEpochIndex: j.epochsOf(run).Checkpoint(), segment.TransactionIndex: batch.TransactionIndex(run.Aborts),
	} {
		if index != segment.TransactionIndex || len(data) > 0 {
			in.Indexes[index] = io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
		}
	}
	_, err = j.writer.Write(ctx, j.Log, in)
	return err
}
