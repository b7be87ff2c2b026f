package tables

// Records that cannot become rows
//
// They go to a second table, and two tables cannot be committed together. The dead letters are committed first, so none is
// lost. If the round then fails, the next meets the same records again. It sees that the dead-letter table's offsets are
// ahead of its own, and writes upserts by topic id, partition and offset. So no record is there twice.
//
// A record that could be converted by the second round, because its schema was registered in between, is in both tables.

import (
	"context"
	"fmt"
	"sync"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// A deadLetterChange is what one round adds to the dead-letter table. Its streams share it.
type deadLetterChange struct {
	round *round

	mu    sync.Mutex
	count int64
	// The rest is set by the first dead letter.
	builder *rows.DeadLetters
	change  *snapshots.Change
	// covered is the offsets of the dead-letter table, and mayRepeat says that it may have some of this round's records.
	covered   []int64
	mayRepeat bool
}

func (d *deadLetterChange) add(ctx context.Context, record rows.Record, reason error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.change == nil {
		if err := d.begin(ctx); err != nil {
			return err
		}
	}
	d.builder.Add(record, reason)
	d.count++
	if d.builder.Bytes() >= builderBytes {
		return d.flush(ctx)
	}
	return nil
}

func (d *deadLetterChange) begin(ctx context.Context) error {
	r := d.round
	if err := r.loadOrCreate(ctx, &r.deadLetters, rows.DeadLetterSchema()); err != nil {
		return err
	}
	if err := checkDeadLetterColumns(r.deadLetters.latest); err != nil {
		return err
	}
	covered, err := snapshots.Covered(r.deadLetters.latest)
	if err != nil {
		return err
	}
	d.covered = make([]int64, len(r.base))
	copy(d.covered, covered[r.topic.ID])
	for i, offset := range d.covered {
		if offset > r.base[i] {
			d.mayRepeat = true
		}
	}

	d.builder = rows.NewDeadLetters(r.topic.ID)
	d.change = snapshots.Begin(r.snapshotOptions(r.log), r.deadLetters.latest, nil)
	return nil
}

// checkDeadLetterColumns fails unless the table numbers its columns as the rows do. Readers would otherwise mix them up.
func checkDeadLetterColumns(t *warehouse.Table) error {
	wanted, err := iceberg.IndexNameByID(rows.DeadLetterSchema())
	if err != nil {
		return err
	}
	for id, name := range wanted {
		if found, _ := t.Metadata.CurrentSchema().FindColumnName(id); found != name {
			return fmt.Errorf("field %d of %s is %q and not %q; drop that table, and it will be made anew", id, t.Name, found, name)
		}
	}
	return nil
}

func (d *deadLetterChange) flush(ctx context.Context) error {
	batches := d.builder.Flush()
	defer release(batches)
	for _, b := range batches {
		if !d.mayRepeat {
			// An append need not search the table for earlier rows.
			b.IDFields = nil
			b.Operations = nil
		}
		if err := d.change.Write(ctx, 0, b); err != nil {
			return fmt.Errorf("write dead letters: %w", err)
		}
	}
	return nil
}

func (d *deadLetterChange) isFull() bool { return d.change != nil && d.change.Full() }

// commit is called once the streams have finished. It does nothing if there was no dead letter.
func (d *deadLetterChange) commit(ctx context.Context, reached []int64) error {
	if d.change == nil {
		return nil
	}
	if err := d.flush(ctx); err != nil {
		return err
	}
	for i, offset := range reached {
		d.covered[i] = max(d.covered[i], offset)
	}

	kept := &d.round.deadLetters
	offsets := snapshots.Offsets{d.round.topic.ID: d.covered}
	committed, err := d.change.Commit(ctx, nil, offsets, nil)
	if err != nil {
		return fmt.Errorf("the dead-letter table: %w", err)
	}
	kept.latest = committed
	return nil
}

func (d *deadLetterChange) close() {
	if d.change != nil {
		release(d.builder.Flush())
		d.change.Close()
	}
}
