package catalog

// Deleting records in steps
//
// Retention and DeleteRecords requests move log start offsets. Appends wait behind the partitions' locks meanwhile, so
// the work is cut into steps. A step is one transaction of two round trips, and is bounded in partitions and in rows.
//
// A partition with more extents than its share of a step has its log start offset moved only past those that the step
// deletes, and goes on in a later step. So the invariant holds after every step: no extent lies wholly below the log
// start offset, and Partition.Size is the bytes of the extents from there on. Brokers of earlier releases rely on that
// when they apply retention.bytes. After a crash the start lies somewhere on the way, and no client has been answered.
//
// A step never waits for a partition's lock while it holds another's. It passes over the partitions that are locked,
// which go to the end of the queue. Only after a step that got no lock does the next wait, for its first partition.
//
// A step that fails is tried again with half of its partitions, until the one that causes the failure is alone.

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// toHighWatermark is the offset by which a DeleteRecords request asks to delete all of a partition's records.
const toHighWatermark = -1

const (
	// maxPartitionsPerStep bounds the partitions that one step locks.
	maxPartitionsPerStep = 1000
	// maxRowsPerStep bounds the rows of one table that one step deletes.
	maxRowsPerStep = 5000
)

// A Deletion asks to delete a partition's records below an offset, and then holds the outcome.
type Deletion struct {
	Partition topic.Partition
	// Offset is -1 for all records. DeleteRecords replaces that by the high watermark that it first sees.
	Offset int64

	// LogStartOffset is the partition's afterwards. It is never lowered.
	LogStartOffset int64
	// Err concerns this partition alone. Unless it is a Kafka error, some or all of the records may have been deleted.
	Err error
}

// AdvanceLogStartOffset is DeleteRecords for one partition.
func (c *Catalog) AdvanceLogStartOffset(ctx context.Context, id topic.Partition, offset int64) (logStartOffset int64, err error) {
	d := &Deletion{Partition: id, Offset: offset}
	c.DeleteRecords(ctx, []*Deletion{d})
	return d.LogStartOffset, d.Err
}

// DeleteRecords carries out the deletions, and sets the outcome of each.
func (c *Catalog) DeleteRecords(ctx context.Context, deletions []*Deletion) {
	queue := slices.Clone(deletions)
	size := maxPartitionsPerStep
	waitForFirst := false
	for len(queue) > 0 {
		step := &deletionStep{deletions: queue[:min(size, len(queue))], waitForFirst: waitForFirst}
		began := time.Now()
		err := c.write(ctx, step.run)
		// After a slow failure the client may have given up and produced more, which an offset of -1 would then take too.
		wasSlow := time.Since(began) >= idleInTransactionTimeout
		waitForFirst = err == nil && !step.gotLock

		switch {
		case err == nil:
			c.deleteRemainingAborts(ctx, step)
			queue = append(queue[len(step.deletions):], step.report()...)
			size = min(2*size, maxPartitionsPerStep)
		case ctx.Err() != nil, errors.Is(err, ErrUnreachable), wasSlow && !step.waitForFirst:
			for _, d := range queue {
				d.Err = err
			}
			return
		case wasSlow, len(step.deletions) == 1:
			queue[0].Err = err
			queue = queue[1:]
		default:
			size = len(step.deletions) / 2
		}
	}
}

// A deletionStep is one transaction of DeleteRecords.
type deletionStep struct {
	deletions    []*Deletion
	waitForFirst bool

	// The rest is set by run.

	// outcomes has one for each deletion, which is nil if that is not finished.
	outcomes []*deletionOutcome
	gotLock  bool
	// deleted has the range of the extents that each partition has lost.
	deleted []offsetRange
	// deletedAborts is known once the step has been committed.
	deletedAborts *int64
}

type deletionOutcome struct {
	logStartOffset int64
	err            error
}

func (s *deletionStep) run(t *tx) error {
	ids := make([]topic.Partition, len(s.deletions))
	ranges := make([]offsetRange, len(s.deletions))
	for i, d := range s.deletions {
		ids[i] = d.Partition
		ranges[i] = offsetRange{partition: d.Partition, upTo: d.Offset}
		if d.Offset == toHighWatermark {
			ranges[i].upTo = math.MaxInt64
		}
	}
	share := maxRowsPerStep / len(s.deletions)
	extents := make([][]Extent, len(s.deletions))
	locked := t.lockIdlePartitionsLater(ids, s.waitForFirst)
	partitions := t.loadPartitionsLater(noLock, ids)
	t.scanOldestExtentsLater(ranges, share, func(i int, e Extent) { extents[i] = append(extents[i], e) })
	t.await()

	s.outcomes = make([]*deletionOutcome, len(s.deletions))
	s.gotLock = len(locked) > 0
	s.deleted = nil
	var changed []*Partition
	var cut []topic.Partition
	freed := map[int64]int64{}
	for i, d := range s.deletions {
		p := partitions[d.Partition]
		if err := d.resolve(p); err != nil {
			s.outcomes[i] = &deletionOutcome{err: err}
			continue
		}
		if d.Offset > p.LogStartOffset && locked[p.ID] {
			// If the partition is named again, the extents that were read for that are now out of date.
			delete(locked, p.ID)
			s.moveStart(p, d.Offset, extents[i], len(extents[i]) == share)
			for _, e := range extents[i] {
				freed[e.Object] += e.Size
			}
			changed = append(changed, p)
			if len(extents[i]) == 0 || extents[i][len(extents[i])-1].End < p.LogStartOffset {
				cut = append(cut, p.ID)
			}
		}
		if d.Offset <= p.LogStartOffset {
			s.outcomes[i] = &deletionOutcome{logStartOffset: p.LogStartOffset}
		}
	}

	t.unchanged = len(changed) == 0
	t.deleteRanges(rangeValues(s.deleted))
	s.deletedAborts = t.deleteSomeAborts(s.deleted)
	t.releaseBytes(freed)
	t.savePartitions(changed...)
	t.markCutPacks(cut)
	return nil
}

// resolve checks the deletion against its partition, which is nil if there is none, and fixes an offset of -1.
func (d *Deletion) resolve(p *Partition) error {
	switch {
	case p == nil:
		return ErrNoTopic
	case d.Offset == toHighWatermark:
		d.Offset = p.HighWatermark
	case d.Offset < 0 || d.Offset > p.HighWatermark:
		return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is not between 0 and the partition's end at %d", d.Offset, p.HighWatermark)
	}
	return nil
}

// moveStart moves a locked partition's start toward offset. below is its first extents that lie wholly below offset,
// and more says that there may be others. An extent that ends above offset stays, and its first records are no longer served.
func (s *deletionStep) moveStart(p *Partition, offset int64, below []Extent, more bool) {
	if len(below) > 0 {
		end := below[len(below)-1].End
		s.deleted = append(s.deleted, offsetRange{partition: p.ID, upTo: end})
		p.PackedEnd = max(p.PackedEnd, end)
		if more {
			offset = end
		}
	}
	for _, e := range below {
		p.Size -= e.Size
	}
	p.LogStartOffset = max(p.LogStartOffset, offset)
}

// report passes the outcomes of a committed step on to its deletions, and returns those that are not finished.
func (s *deletionStep) report() (unfinished []*Deletion) {
	for i, d := range s.deletions {
		outcome := s.outcomes[i]
		if outcome == nil {
			unfinished = append(unfinished, d)
			continue
		}
		d.LogStartOffset = outcome.logStartOffset
		d.Err = outcome.err
	}
	return unfinished
}

// lockIdlePartitionsLater locks those of the partitions that nobody else has locked. Their ids are there after await.
func (t *tx) lockIdlePartitionsLater(ids []topic.Partition, waitForFirst bool) map[topic.Partition]bool {
	locked := make(map[topic.Partition]bool, len(ids))
	if !t.postgres {
		for _, id := range ids {
			locked[id] = true
		}
		return locked
	}

	if waitForFirst {
		t.exec("SELECT 1 FROM partitions WHERE id = ?"+forUpdate, int64(ids[0]))
	}
	const query = "SELECT id FROM partitions WHERE id = ANY(?) ORDER BY id FOR UPDATE SKIP LOCKED"
	var id topic.Partition
	t.scanLater(query, []any{asInt64s(ids)}, []any{(*int64)(&id)}, func() { locked[id] = true })
	return locked
}

func rangeValues(ranges []offsetRange) (values []any) {
	for _, r := range ranges {
		values = append(values, int64(r.partition), r.after, r.upTo)
	}
	return values
}

// deleteSomeAborts deletes up to maxRowsPerStep of the aborted transactions that end in deleted extents.
// It costs no round trip, and so their number is known only once the transaction has been committed.
func (t *tx) deleteSomeAborts(deleted []offsetRange) (count *int64) {
	count = new(int64)
	if !t.postgres {
		const query = `DELETE FROM aborts WHERE partition_id = ? AND last_offset IN (
			SELECT last_offset FROM aborts WHERE partition_id = ? AND last_offset < ? LIMIT ?)`
		for _, r := range deleted {
			*count += t.execCounting(query, int64(r.partition), int64(r.partition), r.upTo, maxRowsPerStep-*count)
		}
		return count
	}

	t.withRows(3, rangeValues(deleted), func(rows string, args []any) {
		query := "WITH gone (id, after, up_to) AS (" + rows + `)
			DELETE FROM aborts WHERE ctid = ANY(ARRAY(
				SELECT oldest.ctid FROM gone, LATERAL (
					SELECT ctid FROM aborts WHERE partition_id = gone.id AND last_offset < up_to ORDER BY last_offset LIMIT ?) AS oldest
				LIMIT ?))`
		t.enqueue(queuedStatement{text: query, args: append(args, maxRowsPerStep, maxRowsPerStep), changedRows: count})
	})
	return count
}

// deleteRemainingAborts deletes the aborted transactions that a step had no room for, since one extent may hold any number.
// Nothing reads them, so it needs no lock, and those that a failure leaves can wait for their partition's next deletion.
func (c *Catalog) deleteRemainingAborts(ctx context.Context, step *deletionStep) {
	for count := step.deletedAborts; *count == maxRowsPerStep; {
		err := c.writeUncounted(ctx, func(t *tx) error {
			count = t.deleteSomeAborts(step.deleted)
			return nil
		})
		if err != nil {
			return
		}
	}
}
