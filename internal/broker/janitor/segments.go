package janitor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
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
	maxConcurrentSegments = 4
	// minUploadRate is in bytes a second. A segment that is uploaded more slowly than this is given up for now.
	minUploadRate = 256 << 10
	// indexBufferSize is how much of a log buildIndexes reads at a time.
	indexBufferSize = 8 << 10
)

// writeSegments uploads a segment for each run, several at a time, and commits
// each partition's segments in order. It returns how many it committed.
func (j *Janitor) writeSegments(ctx context.Context, scratch *scratchFile, runs []*catalog.Run, failed *itemFailures) (int, error) {
	metas := make([]segment.Meta, len(runs))
	for i, run := range runs {
		metas[i] = metaOf(run, j.epochsOf(run), j.Catalog.Now())
	}
	keyOf := func(i int, _ int64) string { return metas[i].Name("").Key }
	objects, err := j.Catalog.Reserve(ctx, catalog.Segment, catalog.Reserved, len(runs), keyOf)
	if err != nil {
		return 0, err
	}

	results := make([]error, len(runs))
	finished := make([]chan struct{}, len(runs))
	write := func(i int) error {
		if err := j.uploadSegment(ctx, metas[i], runs[i], scratch.logs[i]); err != nil {
			return err
		}
		if i > 0 && runs[i-1].Partition() == runs[i].Partition() {
			<-finished[i-1]
		}
		return j.Catalog.ReplaceWithSegment(ctx, runs[i], objects[i])
	}

	var writes errgroup.Group
	writes.SetLimit(maxConcurrentSegments)
	started := 0
	for i := range runs {
		if ctx.Err() != nil {
			break
		}
		started++
		finished[i] = make(chan struct{})
		writes.Go(func() error {
			defer close(finished[i])
			results[i] = panics.Catch(func() error { return write(i) })
			return nil
		})
	}
	_ = writes.Wait() // The errors are in results.
	written := j.recordResults(runs, results[:started], failed)

	// The segments that were committed are no longer reserved, so this discards only the others.
	interrupted := context.Cause(ctx)
	discardErr := j.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, objects...)
	return written, errors.Join(interrupted, discardErr)
}

// recordResults takes the results of the runs that were tried, and returns how many succeeded.
func (j *Janitor) recordResults(runs []*catalog.Run, results []error, failed *itemFailures) (written int) {
	for i, err := range results {
		run := runs[i]
		switch {
		case err == nil:
			written++
		case j.rewriter.writeBackoff.waiting(run.Partition()):
			// An earlier run of the partition has just failed, and this one could not follow it.
		case errors.Is(err, catalog.ErrStaleRun):
			// The partition has changed since the run was chosen, so the next pass chooses anew.
			j.rewriter.passWanted.Store(true)
		default:
			j.rewriter.writeBackoff.fail(run.Partition())
			failed.add(fmt.Errorf("write the segment of %s-%d at offset %d: %w", run.Topic.Name, run.Partition().Index(), run.Base(), err))
		}
	}
	return written
}

// epochsOf returns the leader epochs that gave a run's offsets.
func (j *Janitor) epochsOf(run *catalog.Run) batch.EpochHistory {
	return j.Epochs.Of(run.Partition()).Between(run.Base(), run.End())
}

// metaOf describes the segment of a run, and gives it a new id.
func metaOf(run *catalog.Run, epochs batch.EpochHistory, now time.Time) segment.Meta {
	meta := segment.Meta{
		Topic:            run.Topic.Name,
		TopicID:          run.Topic.ID.String(),
		Partition:        run.Partition().Index(),
		ID:               topic.NewID().String(),
		StartOffset:      run.Base(),
		EndOffset:        run.End() - 1,
		MaxTimestampMs:   -1,
		EventTimestampMs: now.UnixMilli(),
		LeaderEpochs:     map[int32]int64{},
		TxnIndexEmpty:    new(len(run.Aborts) == 0),
	}
	for _, epoch := range epochs {
		meta.LeaderEpochs[epoch.Number] = epoch.Start
	}
	for _, e := range run.Extents {
		meta.MaxTimestampMs = max(meta.MaxTimestampMs, e.MaxTimestamp)
	}
	return meta
}

// uploadSegment puts a run's log into the bucket, with the indexes that Kafka would have made for it.
func (j *Janitor) uploadSegment(ctx context.Context, meta segment.Meta, run *catalog.Run, log *io.SectionReader) error {
	timeout := storeTimeout + time.Duration(run.Size/minUploadRate)*time.Second
	ctx, timeLimit := deadline.With(ctx, timeout, fmt.Errorf("not finished within %s", timeout))
	defer timeLimit.Stop()

	offsetIndex, timeIndex, err := buildIndexes(log, run.Base())
	if err != nil {
		return err
	}
	input := segment.Input{Name: meta.Name(""), Meta: meta, Log: log}
	input.Indexes[segment.OffsetIndex] = sectionOf(offsetIndex)
	input.Indexes[segment.TimeIndex] = sectionOf(timeIndex)
	input.Indexes[segment.ProducerSnapshot] = sectionOf(batch.ProducerSnapshot(run.Open))
	input.Indexes[segment.LeaderEpochIndex] = sectionOf(j.epochsOf(run).Checkpoint())
	if len(run.Aborts) > 0 {
		input.Indexes[segment.TransactionIndex] = sectionOf(batch.TransactionIndex(run.Aborts))
	}

	_, err = j.writer.Write(ctx, j.Log, input)
	return err
}

func sectionOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// buildIndexes builds a log's offset and time indexes from its batches' headers. It fails if the offsets have a gap.
func buildIndexes(log *io.SectionReader, baseOffset int64) (offsetIndex, timeIndex []byte, err error) {
	indexer := batch.NewIndexer(baseOffset)
	buffer := make([]byte, indexBufferSize)
	var window []byte // the part of buffer that holds the log from position on
	var position int64
	offset := baseOffset
	for position < log.Size() {
		if len(window) < batch.HeaderSize {
			n, err := log.ReadAt(buffer, position)
			if n < batch.HeaderSize {
				return nil, nil, errors.Join(errors.New("the spool ends inside a batch"), err)
			}
			window = buffer[:n]
		}
		header := batch.Batch(window)
		if header.BaseOffset() != offset || header.Size() < batch.HeaderSize {
			return nil, nil, fmt.Errorf("the spool does not hold offset %d where it should", offset)
		}
		indexer.Add(header)

		offset = header.EndOffset()
		position += header.Size()
		window = window[min(header.Size(), int64(len(window))):]
	}
	offsetIndex, timeIndex = indexer.Finish()
	return offsetIndex, timeIndex, nil
}
