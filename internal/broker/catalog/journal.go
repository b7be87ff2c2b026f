package catalog

// What the catalog knows of its journal
//
// Package journal explains the whole mechanism. A file's life here is:
//
//  1. AddJournalFile takes the outbox's entries away, and stores the file that was made of them, in one transaction.
//     So a number stands for the same bytes, whoever uploads them and however often.
//  2. MarkStored records that it is in the bucket, and drops the bytes.
//  3. PruneJournal hands it to the janitor as garbage, once later snapshots have taken its place.
//
// Files are of use only behind a snapshot. When that chain is broken, by a restore or because too many files were
// waiting, the journal is restarted: no file is uploaded until a new snapshot has been.

import (
	"context"
	"errors"
	"time"
)

// A JournalObject is a file or a snapshot of the journal.
type JournalObject struct {
	// Kind is Journal or Snapshot.
	Kind   Kind
	Number int64
	Key    string
	// Time is that of its stamp.
	Time int64
	WAL  WALBound
	Size int64
	// Data is a file's bytes.
	Data []byte
}

const selectJournalObjects = "SELECT kind, number, key, taken_at, wal_id, wal_since, size, data FROM journal_objects "

func (o *JournalObject) fields() []any {
	return []any{(*string)(&o.Kind), &o.Number, &o.Key, &o.Time, &o.WAL.ID, &o.WAL.Since, &o.Size, &o.Data}
}

func (t *tx) insertJournalObject(o JournalObject) {
	t.exec("INSERT INTO journal_objects VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?)",
		string(o.Kind), o.Number, o.Key, o.Time, o.WAL.ID, o.WAL.Since, o.Size, nullable(o.Data))
}

// A JournalStatus says how far the journal has come.
type JournalStatus struct {
	LastNumber int64
	// HasChanges says that a stamp would have something to record.
	HasChanges bool
	// WaitingFiles and WaitingBytes are the files that are not in the bucket yet.
	WaitingFiles, WaitingBytes int64
	// NeedsSnapshot says that the journal has been restarted, and has no snapshot since.
	NeedsSnapshot bool
	// BehindSince is the time of the oldest change that the bucket lacks, or 0 if it lacks none.
	BehindSince int64
}

const needsSnapshot = `NOT EXISTS (SELECT 1 FROM journal_objects
	WHERE kind = 'snapshot' AND number >= restart_number AND stored_at > 0)`

// JournalStatus takes one round trip.
func (c *Catalog) JournalStatus(ctx context.Context) (status JournalStatus, err error) {
	var restartTime, oldestFile, oldestChange int64
	err = c.read(ctx, func(t *tx) error {
		status = JournalStatus{}
		oldestChange = 0
		t.scanLater("SELECT last_number, restart_time, "+needsSnapshot+" FROM journal", nil,
			[]any{&status.LastNumber, &restartTime, &status.NeedsSnapshot}, func() {})
		t.scanLater(selectWaitingFiles, nil, []any{&status.WaitingFiles, &status.WaitingBytes, &oldestFile}, func() {})
		t.scanLater("SELECT written_at FROM outbox ORDER BY id LIMIT 1", nil, []any{&oldestChange}, func() { status.HasChanges = true })
		t.scanLater("SELECT 1 FROM objects "+t.newlyReleased()+" LIMIT 1", nil, []any{new(int)}, func() { status.HasChanges = true })
		return nil
	})

	switch {
	case status.NeedsSnapshot:
		status.BehindSince = restartTime
	case status.WaitingFiles > 0:
		status.BehindSince = oldestFile
	default:
		status.BehindSince = oldestChange
	}
	return status, err
}

// In selectWaitingFiles, the concatenation keeps the database from going through all files by the primary key.
const selectWaitingFiles = `SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS BIGINT), COALESCE(MIN(taken_at), 0)
	FROM journal_objects WHERE stored_at = 0 AND kind || '' = 'journal'`

// ErrStampTaken means that another broker has added a file since the View began. That file has the changes, or the next will.
var ErrStampTaken = errors.New("another broker has added a file to the journal meanwhile")

// AddJournalFile makes a view the journal's last stamp. file holds all that v.Changes has visited.
// If a snapshot is given, it is recorded as on its way to the bucket.
func (c *Catalog) AddJournalFile(ctx context.Context, v *View, file JournalObject, snapshot *JournalObject) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		const advance = "UPDATE journal SET last_number = ?, last_time = ? WHERE last_number = ?"
		if t.execCounting(advance, v.Number, v.Time, v.Number-1) == 0 {
			return ErrStampTaken
		}

		isVisited, entries := inList(t, v.entries)
		t.exec("DELETE FROM outbox WHERE id"+isVisited, entries)
		t.insertJournalObject(file)
		if snapshot != nil {
			t.insertJournalObject(*snapshot)
		}
		if len(v.released) > 0 {
			isReleased, ids := inList(t, v.released)
			t.exec("UPDATE objects SET released_in = ? WHERE state = 'garbage' AND id"+isReleased, v.Number, ids)
		}
		return nil
	})
}

// RestartJournal drops the files that are not in the bucket. A new snapshot then takes their place.
func (c *Catalog) RestartJournal(ctx context.Context) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.restartJournal(0)
		return nil
	})
}

// restartJournal also makes sure that the next number is above after.
func (t *tx) restartJournal(after int64) {
	var last, since, oldestFile int64
	var isRestarted bool
	t.exec("SELECT 1 FROM journal" + forUpdate)
	t.scanLater(selectWaitingFiles, nil, []any{new(int64), new(int64), &oldestFile}, func() {})
	t.scanRow("SELECT last_number, restart_time, "+needsSnapshot+" FROM journal", nil, &last, &since, &isRestarted)
	switch {
	case isRestarted && since > 0:
		// The bucket has been behind since the restart before.
	case oldestFile > 0:
		since = oldestFile
	default:
		since = t.now
	}

	last = max(last, after)
	t.exec("UPDATE journal SET last_number = ?, restart_number = ?, restart_time = ?", last, last+1, since)
	// An upload of the oldest may be under way, or may have failed unclearly. So its key is kept, to be deleted in time.
	t.exec(`UPDATE journal_objects SET stored_at = -1, data = NULL WHERE kind = 'journal'
		AND number = (SELECT MIN(number) FROM journal_objects WHERE stored_at = 0 AND kind = 'journal')`)
	t.exec("DELETE FROM journal_objects WHERE stored_at = 0 AND kind = 'journal'")
}

// NextJournalFile returns the file that is to be uploaded next. It returns nil if none waits, or if a snapshot must come first.
func (c *Catalog) NextJournalFile(ctx context.Context) (file *JournalObject, err error) {
	const query = selectJournalObjects + `WHERE stored_at = 0 AND kind || '' = 'journal'
		AND NOT (SELECT ` + needsSnapshot + ` FROM journal) ORDER BY number LIMIT 1`
	err = c.read(ctx, func(t *tx) error {
		file = nil
		var row JournalObject
		t.scanLater(query, nil, row.fields(), func() { file = &row })
		return nil
	})
	return file, err
}

// isAwaitedWAL selects the WAL files that have records, and are not in the bucket.
const isAwaitedWAL = "state IN ('local', 'inline', 'sealed') AND kind = 'wal' AND size > 0"

// AwaitsWAL reports whether some of the WAL files within a bound are still not in the bucket.
func (c *Catalog) AwaitsWAL(ctx context.Context, bound WALBound) (awaits bool, err error) {
	if bound.ID == 0 {
		return false, nil
	}
	err = c.read(ctx, func(t *tx) error {
		awaits = false
		query := "SELECT 1 FROM objects WHERE " + isAwaitedWAL + " AND id <= ? AND since <= ? LIMIT 1"
		t.scanLater(query, []any{bound.ID, bound.Since}, []any{new(int)}, func() { awaits = true })
		return nil
	})
	return awaits, err
}

// MarkStored records that a file or a snapshot is in the bucket.
func (c *Catalog) MarkStored(ctx context.Context, o JournalObject) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		if o.Kind == Snapshot {
			// The files up to the snapshot that ends a restart follow nothing, so they are not worth uploading.
			t.exec(`DELETE FROM journal_objects WHERE stored_at = 0 AND kind = 'journal' AND number <= ?
				AND (SELECT `+needsSnapshot+` FROM journal)`, o.Number)
		}
		t.exec("UPDATE journal_objects SET stored_at = ?, size = ?, data = NULL WHERE kind = ? AND number = ? AND stored_at = 0",
			t.now, o.Size, string(o.Kind), o.Number)
		return nil
	})
}

// A JournalHistory is the snapshots in the bucket, and what has been added since the newest.
type JournalHistory struct {
	// Snapshots are in order of number.
	Snapshots              []JournalObject
	LaterFiles, LaterBytes int64
	// RestartNumber is the least number of a snapshot that today's files follow.
	RestartNumber int64
	// OldestNumber is that of the oldest file or snapshot.
	OldestNumber int64
	// HasVersion1 says that there are snapshots of a release that had no journal.
	HasVersion1 bool
}

// JournalHistory takes one round trip.
func (c *Catalog) JournalHistory(ctx context.Context) (h JournalHistory, err error) {
	const isStoredSnapshot = "kind = 'snapshot' AND stored_at > 0"
	const selectLater = `SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM journal_objects
		WHERE kind = 'journal' AND number > (SELECT MAX(number) FROM journal_objects WHERE ` + isStoredSnapshot + ")"
	const selectOldest = `SELECT COALESCE(MIN(number), 0) FROM journal_objects WHERE kind = 'snapshot'`

	err = c.read(ctx, func(t *tx) error {
		h = JournalHistory{}
		var row JournalObject
		t.scanLater(selectJournalObjects+"WHERE "+isStoredSnapshot+" ORDER BY number", nil, row.fields(), func() {
			h.Snapshots = append(h.Snapshots, row)
		})
		t.scanLater(selectLater, nil, []any{&h.LaterFiles, &h.LaterBytes}, func() {})
		t.scanLater(selectOldest, nil, []any{&h.OldestNumber}, func() {})
		t.scanLater("SELECT restart_number FROM journal", nil, []any{&h.RestartNumber}, func() {})
		t.scanLater("SELECT 1 FROM objects WHERE "+isVersion1Snapshot+" LIMIT 1", nil, []any{new(int)}, func() { h.HasVersion1 = true })
		return nil
	})
	return h, err
}

const isVersion1Snapshot = "state = 'stored' AND kind = 'snapshot'"

// writerMemory is how long the catalog remembers a process that commits no more frames. A restore ignores frames that old.
const writerMemory = 24 * time.Hour

// PruneJournal makes garbage of everything that the stored snapshot with this number has taken the place of.
func (c *Catalog) PruneJournal(ctx context.Context, number int64) error {
	const deleteOlder = `DELETE FROM journal_objects
		WHERE kind = 'snapshot' AND number < ? OR kind = 'journal' AND number <= ? AND stored_at <> 0 RETURNING kind, key`

	return c.writeUncounted(ctx, func(t *tx) error {
		var old []Object
		row := Object{State: Garbage}
		t.scanEach(deleteOlder, []any{number, number}, []any{(*string)(&row.Kind), &row.Key}, func() { old = append(old, row) })
		t.releaseObjects(isVersion1Snapshot)
		t.exec("DELETE FROM wal_writers WHERE written_at < ?", t.now-writerMemory.Milliseconds())

		lastID := t.addToCounter("object", int64(len(old)))
		for i := range old {
			old[i].ID = lastID - int64(i)
		}
		t.insertObjects(old...)
		// No state that can be restored refers to them, so they need not wait for the journal.
		isOld, ids := inList(t, objectIDs(old))
		t.exec("UPDATE objects SET released_in = -1 WHERE id"+isOld, ids)
		return nil
	})
}
