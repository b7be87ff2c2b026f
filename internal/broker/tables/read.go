package tables

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// fetchBytes bounds the batches that a round holds at a time, of all partitions together.
	fetchBytes = 8 << 20
	// maxParallelLoads bounds the partitions that wait for a disk or the store at once.
	maxParallelLoads = 16
)

// A cursor is a round's place in one partition.
type cursor struct {
	id        topic.Partition
	next, end int64
	// stopErr is set if the record at next cannot become a row, and the topic does not tolerate that.
	stopErr error
}

func (c *cursor) isFinished() bool { return c.next >= c.end || c.stopErr != nil }

// fetch reads the next batches of some of the partitions. They share their downloads, as those of a consumer's fetch do.
func (r *round) fetch(ctx context.Context, cursors []*cursor) ([]*partitionlog.Read, error) {
	reads := make([]*partitionlog.Read, len(cursors))
	for i, c := range cursors {
		reads[i] = &partitionlog.Read{Partition: c.id, Offset: c.next, MaxBytes: fetchBytes, Committed: true}
	}
	r.Logs.Locate(ctx, reads, fetchBytes)
	planned, err := r.plan(ctx, reads)
	if err != nil {
		return nil, err
	}

	r.Logs.StartLoads(reads)
	var loads errgroup.Group
	loads.SetLimit(maxParallelLoads)
	for _, read := range planned {
		loads.Go(func() error {
			return r.readError(read, panics.Catch(func() error { return r.Logs.Load(ctx, read) }))
		})
	}
	if err := loads.Wait(); err != nil {
		return nil, err
	}
	for i, err := range r.Logs.FinishLoads(ctx, planned) {
		if err != nil {
			return nil, r.readError(planned[i], err)
		}
	}
	return planned, nil
}

// plan shares fetchBytes out among the reads, and returns those that have something to load.
func (r *round) plan(ctx context.Context, reads []*partitionlog.Read) (planned []*partitionlog.Read, err error) {
	var size int64
	for _, read := range reads {
		read.MaxBytes = fetchBytes - size
		read.Oversize = size == 0
		err := r.Logs.Plan(ctx, read)
		switch {
		case errors.Is(err, kerr.OffsetOutOfRange) && read.Offset < read.State.LogStartOffset:
			r.skipDeleted(r.cursors[read.Partition.Index()], read.State.LogStartOffset)
		case err != nil:
			return nil, r.readError(read, err)
		case read.Size > read.MaxBytes && !read.Oversize:
			read.Skip()
		case read.Size > 0:
			size += read.Size
			planned = append(planned, read)
		}
	}
	return planned, nil
}

// skipDeleted moves a cursor past records that have left the topic.
func (r *round) skipDeleted(c *cursor, logStartOffset int64) {
	next := min(logStartOffset, c.end)
	if r.hasHistory {
		r.missed += next - c.next
	}
	c.next = next
}

func (r *round) readError(read *partitionlog.Read, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("read %s-%d at offset %d: %w", r.topic.Name, read.Partition.Index(), read.Offset, err)
}
