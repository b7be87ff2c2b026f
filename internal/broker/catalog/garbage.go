package catalog

// objects.go explains when an object becomes garbage, and when garbage may be deleted.

import (
	"context"
	"time"
)

// releaseObjects makes garbage of objects that have been in use.
func (t *tx) releaseObjects(condition string, args ...any) {
	t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE "+condition, append([]any{t.now}, args...)...)
}

// deleteExtents deletes the extents that meet a condition, releases their bytes, and reports whether there were any.
func (t *tx) deleteExtents(condition string, args ...any) (found bool) {
	freed := map[int64]int64{}
	var object, size int64
	t.scanEach("DELETE FROM extents WHERE "+condition+" RETURNING object, size", args, []any{&object, &size}, func() {
		freed[object] += size
	})
	t.releaseBytes(freed)
	return len(freed) > 0
}

// unusedWAL selects the WAL files in the bucket that no extent refers to. Asking for the next object that has an extent
// takes one look into an index. For NOT EXISTS, PostgreSQL may choose to read all extents.
const unusedWAL = `state IN ('stored', 'swept') AND kind = 'wal'
	AND id <> COALESCE((SELECT MIN(object) FROM extents WHERE object >= objects.id), 0)`

// ReleaseWAL makes garbage of the WAL files in the bucket that no extent refers to.
func (c *Catalog) ReleaseWAL(ctx context.Context) error {
	for {
		// Reading first spares an idle broker a write.
		var ids []int64
		err := c.read(ctx, func(t *tx) error {
			ids = queryColumn[int64](t, "SELECT id FROM objects WHERE "+unusedWAL+" LIMIT ?", maxRowsPerStep)
			return nil
		})
		if err != nil || len(ids) == 0 {
			return err
		}

		err = c.write(ctx, func(t *tx) error {
			isFound, arg := inList(t, ids)
			// The lock has a statement of its own. Only a statement that begins after it has been granted
			// is sure to see the extents of a Commit that held it.
			t.exec("SELECT 1 FROM objects WHERE id"+isFound+" ORDER BY id"+forUpdate, arg)
			t.releaseObjects("id"+isFound+" AND "+unusedWAL, arg)
			return nil
		})
		if err != nil || len(ids) < maxRowsPerStep {
			return err
		}
	}
}

// Abandon makes garbage of objects that were reserved longer ago than age. A writer that still
// holds one fails when it tries to put it to use.
func (c *Catalog) Abandon(ctx context.Context, age time.Duration) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE state = 'reserved' AND since < ?", t.now, t.now-age.Milliseconds())
		return nil
	})
}

// Discard makes garbage of those of the objects that are in the given state. Nothing may refer to them.
func (c *Catalog) Discard(ctx context.Context, state State, objects ...Object) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		isGiven, arg := inList(t, objectIDs(objects))
		t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE state = ? AND id"+isGiven, t.now, string(state), arg)
		return nil
	})
}

// DeletableAfter returns up to limit objects that have been garbage for longer than grace, and that the journal in the bucket has
// had as garbage for as long. They are in order of kind and id. after is the last object of the page before, or zero for the first page.
func (c *Catalog) DeletableAfter(ctx context.Context, after Object, grace time.Duration, limit int) (objects []Object, err error) {
	// Files are uploaded in order, so everything up to a stored number is in the bucket.
	const selectStoredNumber = "SELECT number FROM journal_objects WHERE stored_at > 0 AND stored_at <= ? " +
		"ORDER BY stored_at DESC, number DESC LIMIT 1"
	const selectDeletable = selectObjects + `
		WHERE state = 'garbage' AND (kind, id) > (?, ?) AND since <= ? AND released_in <> 0 AND released_in <= ?
		ORDER BY kind, id LIMIT ?`

	err = c.read(ctx, func(t *tx) error {
		cutoff := t.now - grace.Milliseconds()
		var storedNumber int64
		t.scanRow(selectStoredNumber, []any{cutoff}, &storedNumber)
		objects = queryAll(t, (*Object).fields, selectDeletable, string(after.Kind), after.ID, cutoff, storedNumber, limit)
		return nil
	})
	return objects, err
}

// ForgetDeleted drops the rows of garbage that has been deleted from the bucket.
func (c *Catalog) ForgetDeleted(ctx context.Context, objects ...Object) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		isGiven, arg := inList(t, objectIDs(objects))
		t.exec("DELETE FROM objects WHERE state = 'garbage' AND id"+isGiven, arg)
		return nil
	})
}

func objectIDs(objects []Object) []int64 {
	ids := make([]int64, len(objects))
	for i, o := range objects {
		ids[i] = o.ID
	}
	return ids
}
