package janitor

// What may delete an object
//
// deleteObjects, in this file, is the only code that deletes a broker's WAL files, packs, segments and journal
// from the bucket. Retention, DeleteRecords and the deletion of a topic change only the catalog. The janitor
// never lists the bucket to find garbage: each object's key is reserved in the catalog before it is
// written, and only an object that the catalog has marked as garbage is deleted (catalog/objects.go).
//
// These become garbage:
//
//   - A WAL file that no extent refers to any more, because its records are in packs or have been deleted.
//   - A pack or a segment that has lost its last extent: to merging, compaction, retention or the deletion of a topic.
//   - A file or a snapshot of the journal that newer ones have replaced (journal/snapshot.go).
//   - An object that was reserved and never put to use. Its writer discards it if the upload fails or loses
//     to a hedge. If the writer has died, the janitor does so after maxReservationAge.
//   - The directory of an Iceberg table that has been dropped with a purge. Only this is listed (garbage_tables.go).
//   - After a restore, what the restored catalog does not refer to. It is kept for as long as the restore says.
//
// Three things guard the delete itself:
//
//   - Time. Garbage is kept for Policy.Grace, so that a read or an upload that was under way can finish.
//     A replaced part of the journal has waited for as long already.
//   - The journal. Garbage is kept until the journal in the bucket has had it as garbage for Policy.Grace,
//     so that a restore finds its objects.
//   - Ownership. Options.MayDelete must have confirmed, within ownershipCheckInterval, that the bucket
//     is still this catalog's. A copy of the catalog that has been restored may need what this one calls garbage.
//
// The catalog forgets an object only after it has been deleted. If the broker dies in between, the object
// is deleted a second time, which does no harm: no key is ever used for another object.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	// maxReservationAge is longer than any run of a job, so that no upload lands after its key has been deleted.
	maxReservationAge = 2 * jobTimeout

	// garbagePageSize bounds the objects that are read from the catalog, deleted and forgotten in one step.
	garbagePageSize = 4000
)

// A collector is the state of a pass over the garbage. If a run of the job is cut short, the next
// goes on where it stopped, so that many objects that fail slowly cannot hide those that follow them.
type collector struct {
	passStarted time.Time
	cursor      catalog.Object // the last object that the pass has dealt with; zero between passes
	backoff     backoff[int64] // the objects that could not be deleted, by id
	// batchesResumeAt is when batch deletes are tried again, after the store has refused one.
	batchesResumeAt time.Time
}

// collectGarbage marks what has become garbage, and deletes what may be deleted. Either goes on when the other fails.
func (j *Janitor) collectGarbage(ctx context.Context) error {
	markErr := errors.Join(
		j.Catalog.ReleaseWAL(ctx),
		j.Catalog.Abandon(ctx, maxReservationAge),
	)
	deleteErr := j.deleteGarbage(ctx)
	return cmp.Or(markErr, deleteErr)
}

func (j *Janitor) deleteGarbage(ctx context.Context) error {
	c := &j.collector
	if c.cursor.ID == 0 {
		c.passStarted = time.Now()
	}

	var failed itemFailures
	for {
		page, err := j.Catalog.DeletableAfter(ctx, c.cursor, j.Grace, garbagePageSize)
		if err != nil {
			return err
		}
		if len(page) == 0 {
			break
		}
		last := page[len(page)-1]
		page = slices.DeleteFunc(page, func(o catalog.Object) bool { return c.backoff.waiting(o.ID) })

		deleted, err := j.deleteObjects(ctx, page, &failed)
		if len(deleted) > 0 {
			j.Log.Debug("deleted garbage", "objects", len(deleted))
			err = cmp.Or(j.Catalog.ForgetDeleted(ctx, deleted...), err)
		}
		if err != nil {
			return err
		}
		c.cursor = last
	}

	c.cursor = catalog.Object{}
	c.backoff.finishPass(c.passStarted)
	return c.backoff.outcome(&failed)
}

// deleteObjects deletes objects for as long as the bucket is this catalog's. It returns those that are gone.
func (j *Janitor) deleteObjects(ctx context.Context, objects []catalog.Object, failed *itemFailures) ([]catalog.Object, error) {
	d := &deleter{Janitor: j, outcomes: map[string]error{}}

	// A segment's manifest goes first, so that no reader finds half a segment.
	var firstKeys, otherKeys []string
	for _, object := range objects {
		if object.Kind == catalog.TableDirectory {
			d.emptyDirectory(ctx, object.Key)
			continue
		}
		firstKeys = append(firstKeys, keysOf(object)[0])
	}
	d.deleteKeys(ctx, firstKeys)
	for _, object := range objects {
		if keys := keysOf(object); d.isGone(keys[0]) {
			otherKeys = append(otherKeys, keys[1:]...)
		}
	}
	d.deleteKeys(ctx, otherKeys)

	var deleted []catalog.Object
	for _, object := range objects {
		gone, err := d.outcomeOf(keysOf(object))
		switch {
		case gone:
			deleted = append(deleted, object)
		case err != nil:
			j.collector.backoff.fail(object.ID)
			failed.add(err)
		}
	}
	return deleted, d.stopErr
}

// keysOf returns the keys that make up an object.
func keysOf(object catalog.Object) []string {
	if object.Kind == catalog.Segment {
		name := segment.Name{Key: object.Key}
		return []string{name.Manifest(), name.Log(), name.Indexes()}
	}
	return []string{object.Key}
}
