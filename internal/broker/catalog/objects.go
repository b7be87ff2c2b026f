package catalog

// The life of an object
//
// Every WAL file and pack has a row in objects from before its first byte is written until after it has
// been deleted. So no crash leaves something in the bucket that the catalog does not know. The states are:
//
//	a WAL file on the disk:    Local    --upload-------------> Stored --janitor--> Swept --> Garbage
//	a WAL file in the bucket:  Reserved --Commit-------------> Stored --janitor--> Swept --> Garbage
//	a pack:                    Reserved --Replace------------> Stored ---------------------> Garbage
//
// inline.go has the states of a WAL file in the catalog. The journal's files and snapshots get their rows only as garbage
// (see journal.go). Earlier releases wrote segments and other snapshots, which are Stored until they become garbage.
//
// The invariant is that no extent refers to garbage. An object becomes garbage in one of these ways (see garbage.go):
//
//   - A WAL file in the bucket has no extents left, because they were rolled into packs or deleted (ReleaseWAL).
//   - The last extent of a pack or a segment is replaced or deleted. The same transaction releases it (see packs.go).
//   - Its writer has no use for it: an upload failed, or a WAL file got no records (Discard).
//   - It has been Reserved for too long, as it is when its writer has crashed (Abandon).
//   - A restore, or the move to PostgreSQL, finds that nothing will ever use it (see restore.go and move.go).
//
// Each step that puts an object to use checks its state under the row's lock, and fails for garbage. So a writer that
// was only slow, and whose object was abandoned, cannot leave an extent that points at nothing.
//
// Garbage is deleted by the janitor, which takes only what DeletableAfter returns. That has passed two tests:
//
//   - It has been garbage for a grace period, so that reads and uploads that were under way have ended.
//   - A file of the journal that records it as garbage has been in the bucket for the grace period too. Until then a
//     restore, or a reader of the past, may need it. Each stamp leaves its number with the garbage that it is the first to see.
//
// The janitor deletes the object first and its row second (ForgetDeleted). After a crash in between, it deletes the
// object again, which does no harm.

import "context"

// A Kind is what an object in the bucket holds.
type Kind string

const (
	// WAL is a file of frames, with the batches of many partitions.
	WAL Kind = "wal"
	// Pack is one object with ranges of one or many partitions. See package pack.
	Pack Kind = "pack"
	// Segment is a range of one partition, as earlier releases wrote it. It is three objects in the bucket, whose keys begin with the Key.
	Segment Kind = "segment"
	// Adopted is a segment in the bucket of another cluster, or a part of one. It is never deleted. See adopted.go.
	Adopted Kind = "adopted"
	// Snapshot is a copy of the catalog.
	Snapshot Kind = "snapshot"
	// Journal is a file of the catalog's changes.
	Journal Kind = "journal"
	// TableDirectory is all the files of an Iceberg table that has been purged. It has a row only as garbage.
	TableDirectory Kind = "table"
)

// IsSegment reports whether the kind has the format of a segment, wherever that lies.
func (k Kind) IsSegment() bool { return k == Segment || k == Adopted }

// A State is how far an object has come in its life.
type State string

const (
	// Reserved is an object that may be on its way to the bucket. Nothing refers to it.
	Reserved State = "reserved"
	// Local is a WAL file on the broker's disk.
	Local State = "local"
	// Inline is a WAL file whose bytes are in the catalog.
	Inline State = "inline"
	// Sealed is a WAL file in the catalog that takes no more frames.
	Sealed State = "sealed"
	// Stored is an object that is in the bucket, and in use.
	Stored State = "stored"
	// Swept is a stored WAL file that the janitor has been through once, to roll its extents into packs.
	Swept State = "swept"
	// Garbage is an object that waits to be deleted.
	Garbage State = "garbage"
)

// AwaitsUpload reports whether a WAL file in this state has its bytes elsewhere than in the bucket.
func (s State) AwaitsUpload() bool { return s == Local || s == Inline || s == Sealed }

// An Object is a WAL file, a pack, a segment, or a part of the journal.
type Object struct {
	ID    int64
	Kind  Kind
	State State
	Key   string
	// Size is, for a WAL file, where its last committed frame ends.
	Size int64
	// Extents is how many extents a WAL file was given. It does not fall when they are deleted.
	Extents int64
	// Since is when the object was reserved, had its first frame committed, or became garbage.
	Since int64
}

const selectObjects = "SELECT id, kind, state, key, size, extents, since FROM objects "

func (o *Object) fields() []any {
	return []any{&o.ID, (*string)(&o.Kind), (*string)(&o.State), &o.Key, &o.Size, &o.Extents, &o.Since}
}

func (t *tx) insertObjects(objects ...Object) {
	const columns = 8
	// Only earlier releases use the column horizon.
	const noHorizon = 0
	var rows []any
	for _, o := range objects {
		rows = append(rows, o.ID, string(o.Kind), string(o.State), o.Key, o.Size, o.Extents, o.Since, noHorizon)
	}
	t.insert("objects (id, kind, state, key, size, extents, since, horizon)", columns, rows, "")
}

// Reserve records n objects that are about to be written. key returns the key of the i-th, given its id.
func (c *Catalog) Reserve(
	ctx context.Context, kind Kind, state State, n int, key func(i int, id int64) string,
) (objects []Object, err error) {
	write := c.writeUncounted
	if kind == WAL {
		// Appends wait for a WAL file's key, so it must not queue behind other work.
		write = c.writeUncountedForAppends
	}
	err = write(ctx, func(t *tx) error {
		lastID := t.addToCounter("object", int64(n))
		firstID := lastID - int64(n) + 1
		objects = make([]Object, n)
		for i := range objects {
			id := firstID + int64(i)
			objects[i] = Object{ID: id, Kind: kind, State: state, Key: key(i, id), Since: t.now}
		}
		t.insertObjects(objects...)
		return nil
	})
	return objects, err
}

// SetState moves those of the objects that are in one state to another.
func (c *Catalog) SetState(ctx context.Context, from, to State, objects ...Object) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		isGiven, arg := inList(t, objectIDs(objects))
		t.exec("SELECT 1 FROM objects WHERE id"+isGiven+" ORDER BY id"+forUpdate, arg)
		t.exec("UPDATE objects SET state = ? WHERE state = ? AND id"+isGiven, string(to), string(from), arg)
		return nil
	})
}

// Objects returns up to limit objects of a kind in a state, the oldest first.
func (c *Catalog) Objects(ctx context.Context, kind Kind, state State, limit int) ([]Object, error) {
	return c.readObjects(ctx, "WHERE state = ? AND kind = ? ORDER BY id LIMIT ?", string(state), string(kind), limit)
}

// NewestObjects is Objects with the newest first.
func (c *Catalog) NewestObjects(ctx context.Context, kind Kind, state State, limit int) ([]Object, error) {
	return c.readObjects(ctx, "WHERE state = ? AND kind = ? ORDER BY id DESC LIMIT ?", string(state), string(kind), limit)
}

// Inventory returns every object, the oldest first.
func (c *Catalog) Inventory(ctx context.Context) ([]Object, error) {
	return c.readObjects(ctx, "ORDER BY id")
}

func (c *Catalog) readObjects(ctx context.Context, clauses string, args ...any) (objects []Object, err error) {
	err = c.read(ctx, func(t *tx) error {
		objects = queryAll(t, (*Object).fields, selectObjects+clauses, args...)
		return nil
	})
	return objects, err
}

// LastObjectID returns the highest id that an object has been given.
func (c *Catalog) LastObjectID(ctx context.Context) (id int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.scanRow("SELECT value FROM counters WHERE name = 'object'", nil, &id)
		return nil
	})
	return id, err
}
