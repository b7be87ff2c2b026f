// Package wal makes batches durable before the catalog gives them offsets: on a
// local disk, from where they go to the bucket, or in the bucket at once.
//
// Nothing is ever replayed. Bytes count only if the catalog has committed their
// frame, and it records how far into each file that is.
package wal

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// A Log takes frames. Their commits must be made in the order of the calls to Append.
type Log interface {
	// Append makes appends durable as one frame, and sets their positions.
	Append(ctx context.Context, appends []*catalog.Append) (catalog.Frame, error)
	// Pace says how many calls of Append may be under way, and how far apart small ones should begin.
	Pace() (depth int, gap time.Duration)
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
	Oldest time.Time // zero if there is nothing
	// Refusing is why appends fail, or nil.
	Refusing error
}
