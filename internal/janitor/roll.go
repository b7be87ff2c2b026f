package janitor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/batch"
	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/segment"
	"github.com/yarder-project/yarder/internal/topic"
	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	// segmentBytes is the largest segment, and so the step in which retention frees space.
	segmentBytes = 256 << 20
	// A round also begins at so many extents or files, which keeps the catalog and its snapshots small.
	rollExtents = 200_000
	rollFiles   = 20_000

	segmentsAtOnce = 4
)

type roller struct {
	lastRound time.Time
	seen      map[int64]bool            // the files of the last round
	more      bool                      // the last round left something out
	stops     map[topic.Partition]int64 // where a damaged extent begins
}

// roll makes a round if one is due. A round reads the oldest WAL files
// once, for all partitions, and writes each partition's share as segments.
func (j *Janitor) roll(ctx context.Context) error {
	started := time.Now()
	fresh, err := j.Catalog.Objects(ctx, catalog.WAL, catalog.Stored, rollFiles)
	if err != nil {
		return err
	}
	// These hold records that an open transaction kept out of their own round, or that are another broker's to roll.
	swept, err := j.Catalog.Objects(ctx, catalog.WAL, catalog.Swept, 10*rollFiles)
	if err != nil {
		return err
	}
	slices.SortStableFunc(fresh, func(a, b catalog.Object) int { return cmp.Compare(a.Since, b.Since) }) // each broker reserves ids of its own
	var size, extents int64
	full := len(fresh) == rollFiles
	for i, file := range fresh {
		if size, extents = size+file.Size, extents+file.Extents; size >= j.RollBytes || extents >= rollExtents {
			fresh, full = fresh[:i+1], true
			break
		}
	}
	old := len(fresh) > 0 && time.Since(time.UnixMilli(fresh[0].Since)) >= j.RollAge
	missed := j.Catalog.Shared() && slices.ContainsFunc(swept, func(file catalog.Object) bool { return !j.seen[file.ID] })
	if !full && !old {
		if !j.more && !missed && (len(swept) == 0 || time.Since(j.lastRound) < j.RollAge) {
			return verdict.Sleep(ctx, min(restFactor*time.Since(started), 10*time.Second))
		} else if j.Catalog.Shared() { // or each broker's round would set off another's
			fresh = nil
		}
	}
	files := map[int64]bool{}
	for _, file := range slices.Concat(swept, fresh) {
		files[file.ID] = true
	}
	if err := j.round(ctx, files, size); err != nil {
		return err
	}
	j.lastRound, j.seen = time.Now(), files
	if err := errors.Join(j.Catalog.Advance(ctx, catalog.Stored, catalog.Swept, fresh...), j.Catalog.ReleaseWAL(ctx)); err != nil || !full {
		return err
	}
	return errAgain
}

func (j *Janitor) round(ctx context.Context, files map[int64]bool, size int64) error {
	runs, more, err := j.Catalog.Runs(ctx, files, catalog.RunLimits{
		RunBytes: segmentBytes, Bytes: 2 * max(size, j.RollBytes), Extents: 2 * rollExtents, Stops: j.stops, Only: j.Cluster.Leads,
	})
	if err != nil {
		return err
	}
	if j.more = more; len(runs) == 0 {
		return nil
	}
	started := time.Now()
	s, err := j.fillSpool(ctx, runs)
	if err != nil {
		return err
	}
	defer s.file.Close()
	if len(s.damaged) > 0 { // choose again, short of the damage
		if err := j.noteDamage(ctx, s.damaged); err != nil {
			return err
		}
		return j.round(ctx, files, size)
	}
	if err := j.writeSegments(ctx, s, runs); err != nil {
		return err
	}
	j.Log.Info("rolled WAL files into segments", "files", len(files), "segments", len(runs), "bytes", s.size, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

func (j *Janitor) noteDamage(ctx context.Context, damaged []damage) error {
	if j.stops == nil {
		j.stops = map[topic.Partition]int64{}
	}
	slices.SortFunc(damaged, func(a, b damage) int { return int(b.Base - a.Base) })
	for _, d := range damaged {
		// Its file may simply have been deleted, after retention or another janitor was done with it.
		if p, err := j.Catalog.Partition(ctx, d.Partition); err != nil && !errors.Is(err, catalog.ErrNoTopic) {
			return err
		} else if err == nil && p.Rolled <= d.Base {
			j.stops[d.Partition] = d.Base // the lowest comes last
			j.Damaged(d.err)
		}
	}
	return nil
}

// writeSegments uploads side by side, and commits each partition's segments in order.
func (j *Janitor) writeSegments(ctx context.Context, s *spool, runs []*catalog.Run) error {
	metas := make([]segment.Meta, len(runs))
	for i, run := range runs {
		metas[i] = metaOf(run)
	}
	objects, err := j.Catalog.Reserve(ctx, catalog.Segment, catalog.Reserved, len(runs), func(i int, _ int64) string { return metas[i].Name("").Key })
	if err != nil {
		return err
	}
	writes, writing := errgroup.WithContext(ctx)
	writes.SetLimit(segmentsAtOnce)
	var previous chan struct{}
	for i, run := range runs {
		before, done := previous, make(chan struct{})
		previous = done
		writes.Go(func() error {
			defer close(done)
			return verdict.Catch(func() error {
				err := j.writeSegment(writing, metas[i], run, s.logs[i])
				if err != nil {
					return err
				}
				if i > 0 && runs[i-1].Partition() == run.Partition() {
					<-before
				}
				if err = j.Catalog.Roll(writing, run, objects[i]); errors.Is(err, catalog.ErrStaleRun) {
					j.mu.Lock()
					defer j.mu.Unlock()
					j.more, err = true, nil
				}
				return err
			})
		})
	}
	err = writes.Wait()
	return errors.Join(err, j.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, objects...))
}

func metaOf(run *catalog.Run) segment.Meta {
	meta := segment.Meta{
		Topic: run.Topic.Name, TopicID: run.Topic.ID.String(), Partition: run.Partition().Index(), ID: topic.NewID().String(),
		StartOffset: run.Base(), EndOffset: run.End() - 1, MaxTimestampMs: -1, EventTimestampMs: time.Now().UnixMilli(),
		LeaderEpochs: map[int32]int64{batch.LeaderEpoch: run.Base()}, TxnIndexEmpty: new(len(run.Aborts) == 0),
	}
	for _, e := range run.Extents {
		meta.MaxTimestampMs = max(meta.MaxTimestampMs, e.MaxTimestamp)
	}
	return meta
}

func (j *Janitor) writeSegment(ctx context.Context, meta segment.Meta, run *catalog.Run, log *io.SectionReader) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	offsets, times, err := index(log, run.Base())
	if err != nil {
		return err
	}
	in := segment.Input{Name: meta.Name(""), Meta: meta, Log: log}
	for index, data := range map[segment.Index][]byte{
		segment.OffsetIndex: offsets, segment.TimeIndex: times, segment.ProducerSnapshot: batch.ProducerSnapshot(run.Open),
		segment.LeaderEpochIndex: batch.EpochCheckpoint(run.Base()), segment.TransactionIndex: batch.TransactionIndex(run.Aborts),
	} {
		if index != segment.TransactionIndex || len(data) > 0 {
			in.Indexes[index] = io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
		}
	}
	_, err = j.writer.Write(ctx, j.Log, in)
	return err
}
