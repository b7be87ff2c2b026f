// Package wal is the write-ahead log: it makes batches durable before the catalog gives them offsets.
// The batches of all partitions share its files. There are three kinds of Log: Disk syncs to a local file and uploads
// it later (disk.go), Bucket writes to the bucket at once (bucket.go), and Inline leaves small frames to the catalog's
// own commit (inline.go).
//
// Unlike a database's WAL, this one is not replayed at a start. A frame counts only once the catalog has
// committed it, and readers find its batches only through the catalog's extents. So whatever a crash
// leaves half written or uncommitted is never served, and needs no repair. partitionlog/append.go
// describes the whole path of an append. Only a restore, whose catalog lacks the last commits, reads
// the frames themselves. That is why they describe themselves (description.go).
//
// Records are read from their WAL file (reader.go) until the janitor has rolled them into packs.
package wal

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// A Log writes frames. The caller must commit them in the order of the calls to Append.
type Log interface {
	// Append makes a flush durable as one frame, and sets the appends' positions.
	Append(ctx context.Context, flush Flush) (catalog.Frame, error)
	// Pace says how many calls of Append may run at once, and how far apart small ones should begin.
	Pace() (maxAppends int, gap time.Duration)
	// Drain returns once all that has been appended is in the bucket.
	Drain(ctx context.Context) error
	// Status describes what is not in the bucket yet.
	Status() Status
	// Close ends the background work. No Append may be under way.
	Close()
}

// Status is the state of a Log.
type Status struct {
	Files  int
	Bytes  int64
	Oldest time.Time // when the oldest file was created; zero if there are no files
	// Refusing is why appends fail, or nil.
	Refusing error
}

// failureMemory is how long a failed append shows in Status when no other has been tried.
// Without a limit, a broker that was taken out of service for it would never get another chance.
const failureMemory = 15 * time.Second
