package catalog

import (
	"context"
	"math"
	"time"
)

// A Kind is what an object in the bucket holds.
type Kind string

// The kinds.
const (
	WAL      Kind = "wal"
	Segment  Kind = "segment" // three objects, whose keys begin with the Key
	Snapshot Kind = "snapshot"
)

// A State is how far an object has come. Each is recorded before it is written,
// so that no crash leaves one in the bucket that the catalog does not know.
type State string

// The states.
const (
	Reserved State = "reserved" // it may be on its way to the bucket; nothing refers to it
	Local    State = "local"    // a WAL file on the broker's disk
	Stored   State = "stored"
	Swept    State = "swept" // a stored WAL file that the janitor has been through
	Garbage  State = "garbage"
)

// An Object is something of the broker's in the bucket.
type Object struct {
	ID      int64
	Kind    Kind
	State   State
	Key     string
	Size    int64 // of a WAL file: where its last committed frame ends
	Extents int64 // how many a WAL file was given
	Since   int64 // when it was reserved, first written to, or became garbage
}

const selectObjects = "SELECT id, kind, state, key, size, extents, since FROM objects "

func (o *Object) fields() []any {
	return []any{&o.ID, (*string)(&o.Kind), (*string)(&o.State), &o.Key, &o.Size, &o.Extents, &o.Since}
}

// Reserve records n objects that are about to be written. key names the ith, given its id.
func (c *Catalog) Reserve(ctx context.Context, kind Kind, state State, n int, key func(i int, id int64) string) (objects []Object, err error) {
	tidy := c.tidy
	if kind == WAL {
		tidy = c.tidyForAppends // appends wait for a WAL file's key, so it must not queue behind other work
	}
	err = tidy(ctx, func(t *tx) error {
		objects = make([]Object, n)
		first := t.count("object", int64(n)) - int64(n) + 1
		var values []any
		for i := range objects {
			id := first + int64(i)
			objects[i] = Object{ID: id, Kind: kind, State: state, Key: key(i, id), Since: t.now}
			values = append(values, id, string(kind), string(state), objects[i].Key, 0, 0, t.now, 0)
		}
		t.insert("objects", 8, values, "")
		return nil
	})
	return objects, err
}

// Objects returns up to limit objects of a kind in a state, the oldest first.
func (c *Catalog) Objects(ctx context.Context, kind Kind, state State, limit int) (objects []Object, err error) {
	err = c.read(ctx, func(t *tx) error {
		objects = all(t, (*Object).fields, selectObjects+"WHERE state = ? AND kind = ? ORDER BY id LIMIT ?", string(state), string(kind), limit)
		return nil
	})
	return objects, err
}

// NewestObjects is Objects with the newest first.
func (c *Catalog) NewestObjects(ctx context.Context, kind Kind, state State, limit int) (objects []Object, err error) {
	err = c.read(ctx, func(t *tx) error {
		objects = all(t, (*Object).fields, selectObjects+"WHERE state = ? AND kind = ? ORDER BY id DESC LIMIT ?", string(state), string(kind), limit)
		return nil
	})
	return objects, err
}

// Inventory returns every object.
func (c *Catalog) Inventory(ctx context.Context) (objects []Object, err error) {
	err = c.read(ctx, func(t *tx) error {
		objects = all(t, (*Object).fields, selectObjects+"ORDER BY id")
		return nil
	})
	return objects, err
}

// SetState moves those of the objects that are in one state to another.
func (c *Catalog) SetState(ctx context.Context, from, to State, objects ...Object) error {
	return c.tidy(ctx, func(t *tx) error {
		for _, o := range objects {
			t.exec("UPDATE objects SET state = ? WHERE id = ? AND state = ?", string(to), o.ID, string(from))
		}
		return nil
	})
}

// release makes garbage of objects that snapshots taken so far may refer to.
func (t *tx) release(where string, args ...any) {
	t.exec("UPDATE objects SET state = 'garbage', since = ?, horizon = (SELECT value FROM counters WHERE name = 'object') WHERE "+where,
		append([]any{t.now}, args...)...)
}

// releaseSegments releases the segments among the extents that are about to be deleted.
func (t *tx) releaseSegments(extents string, args ...any) {
	t.release("kind = 'segment' AND id IN (SELECT object FROM extents WHERE "+extents+")", args...)
}

// ReleaseWAL makes garbage of the WAL files in the bucket that no extent refers to.
func (c *Catalog) ReleaseWAL(ctx context.Context) error {
	const unused = "state IN ('stored', 'swept') AND kind = 'wal' AND NOT EXISTS (SELECT 1 FROM extents WHERE object = objects.id)"
	var ids []any
	err := c.read(ctx, func(t *tx) error {
		ids = all(t, itself[any], "SELECT id FROM objects WHERE "+unused+" LIMIT 10000")
		return nil
	})
	if err != nil || len(ids) == 0 {
		return err
	}
	return c.write(ctx, func(t *tx) error {
		inChunks(ids, 1, func(placeholders string, ids []any) {
			// Only a statement begun after the lock is sure to see a Commit that held it.
			all(t, itself[int64], "SELECT id FROM objects WHERE id IN ("+placeholders+")"+forUpdate, ids...)
			t.release("id IN ("+placeholders+") AND "+unused, ids...)
		})
		return nil
	})
}

// Abandon makes garbage of objects that were reserved longer ago than age. Whoever still
// holds one fails when it tries to put it to use.
func (c *Catalog) Abandon(ctx context.Context, age time.Duration) error {
	return c.tidy(ctx, func(t *tx) error {
		t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE state = 'reserved' AND since < ?", t.now, t.now-age.Milliseconds())
		return nil
	})
}

// Discard makes garbage of objects that nothing refers to, if they are in the given state.
// One that is Stored has no request under way, and so needs no grace.
func (c *Catalog) Discard(ctx context.Context, state State, objects ...Object) error {
	return c.tidy(ctx, func(t *tx) error {
		since := t.now
		if state == Stored {
			since = 0
		}
		for _, o := range objects {
			t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE id = ? AND state = ?", since, o.ID, string(state))
		}
		return nil
	})
}

// Deletable returns up to limit objects that have been garbage for longer than
// grace, and that no snapshot in the bucket refers to.
func (c *Catalog) Deletable(ctx context.Context, grace time.Duration, limit int) ([]Object, error) {
	return c.DeletableAfter(ctx, Object{}, grace, limit)
}

// DeletableAfter is Deletable for the objects that follow one that it has returned, in order of kind and id.
func (c *Catalog) DeletableAfter(ctx context.Context, after Object, grace time.Duration, limit int) (objects []Object, err error) {
	const pinning = "state IN ('reserved', 'stored', 'garbage') AND kind = 'snapshot' AND horizon <> ?"
	const deletable = "state = 'garbage' AND (kind, id) > (?, ?) AND since <= ? AND horizon < ?"
	err = c.read(ctx, func(t *tx) error {
		oldest := int64(math.MaxInt64)
		t.row("SELECT id FROM objects WHERE "+pinning+" ORDER BY id LIMIT 1", []any{unpinned}, &oldest)
		objects = all(t, (*Object).fields, selectObjects+"WHERE "+deletable+" ORDER BY kind, id LIMIT ?",
			string(after.Kind), after.ID, t.now-grace.Milliseconds(), oldest, limit)
		return nil
	})
	return objects, err
}

// unpinned is the horizon of a snapshot that no longer keeps garbage in the bucket.
const unpinned = -1

// Unpin lets the garbage that a snapshot refers to be deleted before the snapshot is. It has no
// effect unless the snapshot is garbage itself, and a newer one is stored for a restore to take.
func (c *Catalog) Unpin(ctx context.Context, snapshot Object) error {
	const superseded = "EXISTS (SELECT 1 FROM objects newer WHERE newer.state = 'stored' AND newer.kind = 'snapshot' AND newer.id > ?)"
	return c.tidy(ctx, func(t *tx) error {
		t.exec("UPDATE objects SET horizon = ? WHERE id = ? AND state = 'garbage' AND "+superseded, unpinned, snapshot.ID, snapshot.ID)
		return nil
	})
}

// ForgetDeleted drops the record of garbage that has been deleted.
func (c *Catalog) ForgetDeleted(ctx context.Context, objects ...Object) error {
	return c.tidy(ctx, func(t *tx) error {
		for _, o := range objects {
			t.exec("DELETE FROM objects WHERE id = ? AND state = 'garbage'", o.ID)
		}
		return nil
	})
}
