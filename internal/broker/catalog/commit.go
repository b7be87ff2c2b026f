package catalog

// The commit
//
// A record gets its offset here. A produced batch goes through three steps, which package partitionlog drives:
//
//  1. Package wal makes it durable in a WAL file, together with the other batches of its flush. They are one Frame.
//     The bytes have no offsets yet, and nothing refers to them.
//  2. Commit runs one SQL transaction for the frames that are ready. It locks the row of each partition, gives each batch
//     the partition's high watermark as its offset (sequencer.admit), raises the high watermark, and inserts an extent
//     that says "these offsets are at this position of this file". The producer's sequence numbers are checked
//     and stored in the same transaction, so a batch and the memory of it cannot come apart.
//  3. The producer is answered.
//
// The invariant is that a partition's extents follow each other without gap or overlap up to its high watermark, and
// refer only to durable bytes. The lock on the partition's row guards it. Any broker may commit to any partition, and
// the order in which they get that lock is the order of the log. SQLite has one writer, which does the same.
//
// A commit takes two round trips to PostgreSQL, whatever it holds. The first locks and loads all rows, and the second
// writes them and commits. A statement sees only what was committed before it began, so rows that a lock guards are
// loaded by a later statement than the one that waits for that lock.
//
// Lock order. Rows are locked in this order: transactional ids, groups, objects, partitions. All of one kind are locked
// by one statement, in the order of their keys. The rows of producers and open_partitions are guarded by those of their
// partition and their transactional id. If PostgreSQL finds a deadlock all the same, the transaction is run again.
//
// If the broker dies between the WAL and the commit, the frame has no offsets and no producer was answered. Only
// a restore ever commits it (recommit.go). No extent refers to the bytes, so nobody reads them, and the producer sends its batches again.
// In a file on the disk they lie past the size in the file's row, where package wal never looks. A file that was written
// straight to the bucket stays Reserved until it is abandoned and deleted (see objects.go).
//
// If the broker dies between the commit and the answer, the records are in the log and the producer sends them again.
// An idempotent producer's batch is then recognised by its sequence numbers, and answered with its first offset.
// Any other producer's is appended twice, as it is in Kafka.
//
// A repeated commit is safe. If the connection fails during COMMIT, the broker cannot know the outcome, and runs the
// transaction again (see transact.go). The frames of a file are committed in order, and each commit stores the
// frame's end as the size of the file. So a file whose size has reached Frame.End already includes the frame, and the
// second attempt changes nothing. The lock on the file's row makes it wait for a first attempt that is still running.
//
// Two things fail a whole commit. A file may have become garbage, and so may be deleted at any time. Or the catalog
// may have a lower high watermark than this broker has seen, as after a failover to a standby that lagged. Going on
// would give offsets out twice, so the catalog is marked, and needs a restore.

import (
	"context"
	"errors"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An Append is a batch on its way into a partition.
type Append struct {
	Partition topic.Partition
	// Topic is the partition's. The WAL frame names it, for a restore whose catalog does not have it yet.
	Topic *topic.Topic
	Batch batch.Batch
	// Position is where the batch begins in the WAL file.
	Position int64

	TransactionalID string
	// Enlists says that the batch adds its partition to its transaction, as in KIP-890.
	Enlists bool
	// MustStart says that the producer is known not to have written to the partition yet, so its sequence must be 0.
	MustStart bool
	// KnownHighWatermark is a high watermark that the broker has seen the partition reach.
	KnownHighWatermark int64

	// Outcome is set by Commit.
	Outcome
}

// An Outcome is what became of an Append.
type Outcome struct {
	Err error
	// Offset is that of the batch's first record.
	Offset int64
	// Timestamp is the greatest in the batch.
	Timestamp      int64
	LogStartOffset int64
	// Duplicate says that the batch had been appended before, at Offset.
	Duplicate bool
}

// A Frame is the appends of one flush, which are durable in a WAL file.
type Frame struct {
	File Object
	// End is where the frame ends in the file. It rises with each frame, and so identifies it.
	End     int64
	Appends []*Append
	// Data is the frame itself if it is not durable yet, and the commit is to store it. See inline.go.
	Data []byte
	// ID names the frame, whichever file it is in. It is zero if no restore is to know of it.
	ID FrameID
}

// A FrameID is a process that writes frames, and a number that rises with each frame of that process.
type FrameID struct{ Writer, Number int64 }

// ErrWentBack fails a commit to a catalog that lacks an earlier one. The catalog stays marked until it is restored.
var ErrWentBack = errors.New("the catalog has lost commits that this broker has seen")

var errFileGone = errors.New("the WAL file was given up before its frame was committed")

// Commit sets the Outcome of each append, which is its offset or a Kafka error, and returns the partitions that grew.
// The frames are committed in order, and all or none of them. If Commit itself fails, the outcomes mean nothing.
func (c *Catalog) Commit(ctx context.Context, frames ...Frame) (grown []Partition, err error) {
	var appends []*Append
	for _, frame := range frames {
		appends = append(appends, frame.Appends...)
	}

	var wentBack bool
	err = c.writeForAppends(ctx, func(t *tx) error {
		t.idempotent = true
		t.skipObserver = true
		wentBack = false

		s := newSequencer(t)
		s.lockTransactionsLater(transactionalIDsOf(appends))
		files := t.lockWALFilesLater(frames)
		s.loadForAppendsLater(appends)
		t.await()

		fresh, err := uncommitted(frames, files)
		if err != nil || len(fresh) == 0 {
			// If the files already include the frames, an earlier attempt committed, and its reply was lost.
			// Keep the outcomes that it stored in the appends, and the partitions that it stored in grown.
			return err
		}
		wentBack = slices.ContainsFunc(appends, s.isAheadOfCatalog)
		if wentBack {
			// Returning the error here would roll the mark back.
			t.exec("UPDATE ownership SET went_back = 1")
			return nil
		}

		for _, frame := range fresh {
			if err := s.admitFrame(frame, files[frame.File.ID]); err != nil {
				return err
			}
		}
		t.saveFrames(fresh, files)
		s.save()
		grown = t.change.Partitions
		return nil
	})
	if err == nil && wentBack {
		return nil, ErrWentBack
	}
	return grown, err
}

func transactionalIDsOf(appends []*Append) (ids []string) {
	for _, a := range appends {
		if a.Batch.Transactional() {
			ids = append(ids, a.TransactionalID)
		}
	}
	return ids
}

// lockWALFilesLater locks the rows of the frames' files. After await, the result has those that are not garbage, by id.
func (t *tx) lockWALFilesLater(frames []Frame) map[int64]*Object {
	ids := make([]int64, len(frames))
	for i, frame := range frames {
		ids[i] = frame.File.ID
	}
	isWanted, arg := inList(t, ids)

	files := map[int64]*Object{}
	var row Object
	t.scanLater(selectObjects+"WHERE id"+isWanted+" ORDER BY id"+forUpdate, []any{arg}, row.fields(), func() {
		if row.State != Garbage {
			files[row.ID] = new(row)
		}
	})
	return files
}

// uncommitted returns the frames that their files do not include yet. It fails if one of the files is gone.
func uncommitted(frames []Frame, files map[int64]*Object) (fresh []Frame, err error) {
	for _, frame := range frames {
		file := files[frame.File.ID]
		// The key has a random part, so it tells this file from one that an older catalog gave the same id.
		if file == nil || file.Key != frame.File.Key {
			return nil, errFileGone
		}
		if file.Size < frame.End {
			fresh = append(fresh, frame)
		}
	}
	return fresh, nil
}

// admitFrame sets the outcomes of a frame's appends, and notes in its locked file that this now includes the frame.
func (s *sequencer) admitFrame(frame Frame, file *Object) error {
	switch {
	case frame.Data != nil:
		if err := checkInlineFrame(frame, file); err != nil {
			return err
		}
		file.State = Inline
	case file.State == Reserved:
		// It was written straight to the bucket.
		file.State = Stored
	}

	extentsBefore := len(s.extents)
	for _, a := range frame.Appends {
		a.Outcome = s.admit(a, file.ID)
	}
	file.Extents += int64(len(s.extents) - extentsBefore)

	// A file's age counts from its first frame.
	if file.Size == 0 {
		file.Since = s.now
	}
	file.Size = frame.End
	return nil
}

// saveFrames writes the rows of the frames' files, and how far their writer has come. The frames are all one writer's.
func (t *tx) saveFrames(frames []Frame, files map[int64]*Object) {
	for _, file := range files {
		t.exec("UPDATE objects SET state = ?, size = ?, extents = ?, since = ? WHERE id = ?",
			string(file.State), file.Size, file.Extents, file.Since, file.ID)
	}
	t.saveInlineFrames(frames)

	// A commit whose caller has stopped waiting may come after a later one.
	const advanceWriter = `INSERT INTO wal_writers VALUES (?, ?, ?) ON CONFLICT (id)
		DO UPDATE SET last_frame = excluded.last_frame, written_at = excluded.written_at WHERE wal_writers.last_frame < excluded.last_frame`
	if last := frames[len(frames)-1].ID; last.Writer != 0 {
		t.exec(advanceWriter, last.Writer, last.Number, t.now)
	}
}
