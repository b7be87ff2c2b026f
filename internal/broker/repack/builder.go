package repack

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
)

// A Builder makes packs of batches, in scratch files. For each range, call Begin, Append for its batches, and End.
// Then call Commit, and Close in any case.
//
// Ranges share a pack while they come in order of partition and offset, and their topics have like retention.
type Builder struct {
	packer  *Packer
	round   Round
	drafts  []*draft
	changes []*change

	// These write the last of drafts. writer is nil once that is finished.
	buffer *bufio.Writer
	writer *pack.Writer

	// These describe the range between Begin and End.
	current     *change
	class       class
	maxRunBytes int64
	// runBase is the first offset of the run that is being written, and end is the offset after its last batch.
	runBase, end int64
}

// NewBuilder returns a Builder of packs that belong to a round.
func (p *Packer) NewBuilder(round Round) *Builder {
	return &Builder{packer: p, round: round, buffer: bufio.NewWriterSize(nil, bufferSize)}
}

// Begin starts on the replacement of a range. compacted is as in catalog.Replacement.
// The ranges of one partition must come in order, and must not overlap.
func (b *Builder) Begin(r *catalog.Range, compacted bool) {
	b.current = &change{Range: r, compacted: compacted}
	b.class = b.packer.classOf(r.Topic, b.round.Level)
	b.maxRunBytes = b.packer.LimitsOf(r.Topic).Bytes
	b.runBase = r.Base()
	b.end = r.Base()
}

// Append adds a batch, which has its final offsets and leader epoch. The Builder does not keep it.
func (b *Builder) Append(next batch.Batch) error {
	isFirst := b.end == b.current.Base()
	if isFirst {
		// The run does not claim the offsets of deleted batches.
		b.runBase = max(b.runBase, min(next.BaseOffset(), b.current.LogStartOffset))
	}

	isRunFull := !isFirst && b.writer.RunSize()+next.Size() > b.maxRunBytes
	if isRunFull {
		if err := b.endRun(); err != nil {
			return err
		}
	}
	if isFirst || isRunFull {
		if err := b.makeRoomForRun(); err != nil {
			return err
		}
	}
	if err := b.writer.Append(next); err != nil {
		return err
	}
	b.end = next.EndOffset()
	return nil
}

// End ends the range. Its last batch must end where the range does, even if that batch has no records.
func (b *Builder) End() error {
	r := b.current
	if b.end != r.End() {
		return fmt.Errorf("the batches of %s-%d end at offset %d, and their range at %d", r.Topic.Name, r.Partition().Index(), b.end, r.End())
	}
	if err := b.endRun(); err != nil {
		return err
	}
	b.changes = append(b.changes, r)
	b.current = nil
	return nil
}

// Skip takes the place of End for a range that is to stay as it is, and gets no result. What has been appended
// to it is never referred to. Skip may follow an error of Append or End, and fails if the Builder cannot go on.
func (b *Builder) Skip() error {
	defer func() { b.current = nil }()
	if b.writer == nil || b.writer.RunSize() == 0 {
		return nil
	}
	return b.endRun()
}

// Size returns the bytes that the Builder has in scratch files.
func (b *Builder) Size() (size int64) {
	for _, d := range b.drafts {
		size += d.size
	}
	return size
}

// Commit uploads the packs and replaces the ranges. It returns a result for each range, in order.
// After an error, some ranges may have been replaced all the same.
func (b *Builder) Commit(ctx context.Context) ([]Result, error) {
	if b.current != nil {
		return nil, errors.New("a range has been begun and not ended")
	}
	if err := b.finishDraft(); err != nil {
		return nil, err
	}
	return b.packer.publish(ctx, b.round, b.drafts, b.changes)
}

// Close frees the scratch files.
func (b *Builder) Close() { b.packer.scratch.release(b.drafts...) }

func (b *Builder) lastDraft() *draft { return b.drafts[len(b.drafts)-1] }

func (b *Builder) endRun() error {
	run := b.packer.describeRun(b.current.Range, b.runBase, b.end)
	if b.current.compacted {
		run.Aborts = nil
		run.CompactedEnd = run.End
	}
	run, err := b.writer.EndRun(run)
	if err != nil {
		return err
	}
	d := b.lastDraft()
	d.runs = append(d.runs, draftRun{Run: run, change: b.current})
	d.size = b.writer.Size()
	b.runBase = b.end
	return nil
}

// makeRoomForRun begins a new pack, unless the next run belongs in the one that is being written.
func (b *Builder) makeRoomForRun() error {
	if b.writer != nil && b.runFitsIn(b.lastDraft()) {
		return nil
	}
	if err := b.finishDraft(); err != nil {
		return err
	}
	file, err := b.packer.scratch.take()
	if err != nil {
		return err
	}
	b.drafts = append(b.drafts, &draft{class: b.class, file: file})
	b.buffer.Reset(io.NewOffsetWriter(file, 0))
	b.writer = pack.NewWriter(b.buffer)
	return nil
}

func (b *Builder) runFitsIn(d *draft) bool {
	if len(d.runs) == 0 {
		return d.class == b.class
	}
	isInOrder := d.runs[len(d.runs)-1].change.Partition() <= b.current.Partition()
	// The run's size is not known yet, so this takes the most that it can be.
	runBytes := min(b.current.Size(), b.maxRunBytes)
	return d.class == b.class && isInOrder && d.size+runBytes <= maxPackBytes && len(d.runs) < maxPackRuns
}

func (b *Builder) finishDraft() error {
	if b.writer == nil {
		return nil
	}
	if err := b.writer.Finish(b.packer.Catalog.Now().UnixMilli()); err != nil {
		return err
	}
	b.lastDraft().size = b.writer.Size()
	b.writer = nil
	return b.buffer.Flush()
}
