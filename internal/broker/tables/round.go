package tables

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// maxRoundTime is how long a round reads before it commits what it has, so that a long history shows progress.
	maxRoundTime = time.Minute
	// A round has a stream for each offsetsPerStream of its backlog, since each stream writes files of its own.
	offsetsPerStream = 100_000
	maxStreams       = 4
	// A fetch comes back empty if compaction has just replaced its records. maxEmptyFetches keeps any other cause from making a busy loop.
	maxEmptyFetches = 100
)

// A round is the work for one commit.
type round struct {
	*writer
	// partitions has the offsets up to which the round may read, by index.
	partitions []catalog.Partition

	// base is the offsets that the table has, and cursors is how far the round has come. Both are by index.
	base    []int64
	cursors []*cursor
	// missed counts the offsets that have been deleted from the topic since the table began to take it.
	missed     int64
	hasHistory bool

	converter *rows.Converter
	change    *snapshots.Change
	streams   []*stream
	rejects   *deadLetterChange

	// isCutShort says that the round left records for the next because it was long or large.
	isCutShort bool
	// stopErr describes a record that stops its partition, because the topic does not tolerate it.
	stopErr error
}

func (r *round) run(ctx context.Context) error {
	started := time.Now()
	if err := r.begin(ctx); err != nil {
		return err
	}
	if r.backlog() == 0 {
		r.progress.Offsets = r.base
		return nil
	}

	table := r.records.latest.Metadata
	r.converter = rows.NewConverter(r.settings, r.Schemas, table.CurrentSchema(), table.LastColumnID())
	r.change = snapshots.Begin(r.snapshotOptions(r.log), r.records.latest, r.settings.PartitionBy)
	defer r.change.Close()
	r.rejects = &deadLetterChange{round: r}
	defer r.rejects.close()
	r.startStreams()
	defer r.closeStreams()

	if err := r.convert(ctx); err != nil {
		return err
	}
	return r.commit(ctx, started)
}

// begin loads the table, and sets the cursors to its offsets.
func (r *round) begin(ctx context.Context) error {
	if err := r.loadRecordsTable(ctx); err != nil {
		return err
	}
	covered, err := snapshots.Covered(r.records.latest)
	if err != nil {
		return err
	}
	r.base = make([]int64, len(r.partitions))
	copy(r.base, covered[r.topic.ID])
	// Records that were deleted before the topic became a table are not missed.
	_, r.hasHistory = covered[r.topic.ID]

	for i, p := range r.partitions {
		// Another writer may have come further than the offsets that this one surveyed.
		c := &cursor{id: p.ID, next: r.base[i], end: max(p.LastStableOffset, r.base[i])}
		r.cursors = append(r.cursors, c)
	}
	return r.checkNotAhead(ctx)
}

// checkNotAhead fails if the table has offsets that the topic has not, as after a restore to an earlier time.
func (r *round) checkNotAhead(ctx context.Context) error {
	isAhead := func(p catalog.Partition) bool { return r.base[p.ID.Index()] > p.HighWatermark }
	if !slices.ContainsFunc(r.partitions, isAhead) {
		return nil
	}
	current, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(current, isAhead); i >= 0 {
		return fmt.Errorf("the table has partition %d up to offset %d, but the topic ends at %d; "+
			"roll the table back to a snapshot from before the restore, or drop it", i, r.base[i], current[i].HighWatermark)
	}
	return nil
}

// backlog returns how many offsets the round has yet to read.
func (r *round) backlog() (offsets int64) {
	for _, c := range r.cursors {
		if !c.isFinished() {
			offsets += c.end - c.next
		}
	}
	return offsets
}

// startStreams leaves half of the processors to the broker's clients.
func (r *round) startStreams() {
	count := min(int(r.backlog()/offsetsPerStream), len(r.cursors), runtime.GOMAXPROCS(0)/2, maxStreams)
	for index := range max(count, 1) {
		r.streams = append(r.streams, &stream{round: r, index: index, builder: r.converter.NewBuilder()})
	}
}

func (r *round) closeStreams() {
	for _, s := range r.streams {
		release(s.builder.Flush())
	}
}

// convert reads and converts records until every cursor is at its end, or the round has enough for one commit.
func (r *round) convert(ctx context.Context) error {
	// This broker's cache may not have seen the other brokers' appends yet.
	if err := r.Logs.RefreshOffsets(ctx, r.partitionIDs()); err != nil {
		return err
	}

	stopAt := time.Now().Add(maxRoundTime)
	emptyFetches := 0
	for {
		unfinished := slices.DeleteFunc(slices.Clone(r.cursors), (*cursor).isFinished)
		if len(unfinished) == 0 {
			break
		}
		if r.change.Full() || r.rejects.isFull() || time.Now().After(stopAt) {
			r.isCutShort = true
			break
		}

		backlog := r.backlog()
		reads, err := r.fetch(ctx, unfinished)
		if err != nil {
			return err
		}
		if err := r.inEachStream(ctx, func(ctx context.Context, s *stream) error { return s.add(ctx, reads) }); err != nil {
			return err
		}

		if r.backlog() == backlog {
			emptyFetches++
		}
		if emptyFetches > maxEmptyFetches {
			return fmt.Errorf("partition %d has no batch at offset %d", unfinished[0].id.Index(), unfinished[0].next)
		}
	}
	return r.inEachStream(ctx, func(ctx context.Context, s *stream) error { return s.flush(ctx) })
}

func (r *round) inEachStream(ctx context.Context, work func(context.Context, *stream) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range r.streams {
		group.Go(func() error {
			return panics.Catch(func() error { return work(ctx, s) })
		})
	}
	return group.Wait()
}

// streamOf returns the one stream that takes a read's partition, so that its records stay in order.
func (r *round) streamOf(read *partitionlog.Read) *stream {
	return r.streams[int(read.Partition.Index())%len(r.streams)]
}

func (r *round) commit(ctx context.Context, started time.Time) error {
	reached := make([]int64, len(r.cursors))
	for i, c := range r.cursors {
		reached[i] = c.next
		if r.stopErr == nil {
			r.stopErr = c.stopErr
		}
	}
	if slices.Equal(reached, r.base) {
		r.progress.Offsets = r.base
		return nil
	}

	committed, err := r.change.Commit(ctx, r.converter.Schema(), snapshots.Offsets{r.topic.ID: reached}, func(ctx context.Context) error {
		if err := r.Owns(ctx); err != nil {
			return err
		}
		return r.rejects.commit(ctx, reached)
	})
	if err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	r.records.latest = committed

	var written int64
	for _, s := range r.streams {
		written += s.rows
	}
	r.progress.Offsets = reached
	r.progress.CommittedAt = r.Catalog.Now().UnixMilli()
	r.progress.DeadLetters += r.rejects.count
	r.progress.Missed += r.missed
	r.gauges.rows.Add(written)
	r.gauges.deadLetters.Add(r.rejects.count)
	r.gauges.missed.Add(r.missed)
	r.logCommit(written, time.Since(started))
	return nil
}

func (r *round) logCommit(written int64, took time.Duration) {
	r.log.Debug("committed to the table", "rows", written, "took", took.Round(time.Millisecond))
	if r.rejects.count > 0 {
		r.log.Warn("some records could not become rows, and are in the dead-letter table",
			"records", r.rejects.count, "deadLetters", r.deadLetters.name.Table)
	}
	if r.missed > 0 {
		r.log.Error("records were deleted from the topic before the table had them", "offsets", r.missed)
	}
}

// tolerates reports whether a record that failed to convert with this error may go to the dead-letter table.
// isRecords is false if the error is not the record's, and may pass.
func tolerates(tolerance topic.Tolerance, err error) (isTolerated, isRecords bool) {
	_, isInvalid := errors.AsType[*rows.InvalidError](err)
	_, isMismatch := errors.AsType[*rows.MismatchError](err)
	switch {
	case isInvalid, errors.Is(err, errTooLarge):
		return tolerance != topic.TolerateNone, true
	case isMismatch:
		return tolerance == topic.TolerateAll, true
	default:
		return false, false
	}
}

func release(batches []rows.Batch) {
	for _, b := range batches {
		b.Rows.Release()
	}
}
