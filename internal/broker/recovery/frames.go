package recovery

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	walFilesAtOnce   = 32
	frameBufferSize  = 64 << 10
	progressInterval = 2 * time.Second
)

// A laterFile is a WAL file that may have frames which the catalog lacks. They begin at from.
type laterFile struct {
	key        string
	from, size int64

	// frames are those that could be read, and damage is why some could not, or nil.
	frames []wal.StoredFrame
	damage error
}

// findLaterFiles returns the WAL files that go on past what the catalog has committed of them.
func findLaterFiles(listing []store.Info, objects []catalog.Object, lastObject int64) (files []*laterFile) {
	known := map[string]catalog.Object{}
	for _, o := range objects {
		known[o.Key] = o
	}

	for _, info := range listing {
		id, isWAL := wal.ParseKey(info.Key)
		row, isKnown := known[info.Key]
		// A file that the catalog has had and forgotten is still there only because a delete was lost, or was not replicated.
		isForgotten := !isKnown && id <= lastObject
		if isWAL && !isForgotten && row.State != catalog.Garbage && info.Size > row.Size {
			files = append(files, &laterFile{key: info.Key, from: row.Size, size: info.Size})
		}
	}
	return files
}

// readFrames fills the files in. It keeps the batches' headers, and none of their records.
func (r *restore) readFrames(ctx context.Context, files []*laterFile) error {
	var done atomic.Int64
	progress := rate.Sometimes{Interval: progressInterval}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(walFilesAtOnce)

	for _, file := range files {
		reads.Go(func() error {
			progress.Do(func() { r.log.Info("reading later WAL files", "filesRead", done.Load(), "files", len(files)) })
			defer done.Add(1)

			send := func(ctx context.Context) error { return r.readFile(ctx, file) }
			err := r.retrier.Do(ctx, retry.Request{What: "read " + file.key, Log: r.log, Send: send})
			if store.ClassOf(err) == store.NotFound && r.DryRun {
				// A running broker has rolled it since the listing.
				return nil
			}
			return err
		})
	}
	return reads.Wait()
}

func (r *restore) readFile(ctx context.Context, file *laterFile) error {
	object, err := r.bucket.Get(ctx, file.key, file.from, file.size-file.from)
	if err != nil {
		return err
	}
	defer object.Close()

	body := &store.TrackedReader{Reader: object}
	file.frames = nil
	file.damage = wal.ScanFrames(bufio.NewReaderSize(body, frameBufferSize), file.from, file.size, func(frame wal.StoredFrame) error {
		file.frames = append(file.frames, frame)
		return nil
	})
	return body.Err
}

// problem returns what is wrong with a file that has been read.
func (f *laterFile) problem() (p journal.Problem, ok bool) {
	if f.damage != nil {
		return journal.Problem{Key: f.key, Cause: f.damage.Error()}, true
	}
	for _, frame := range f.frames {
		for _, b := range frame.Batches {
			if b.Damage != nil {
				return journal.Problem{Key: f.key, Cause: fmt.Sprintf("the batch at byte %d: %v", b.Position, b.Damage)}, true
			}
		}
	}
	return journal.Problem{}, false
}

// hasVersion1 reports whether the file has frames that say nothing of themselves, and so cannot be committed again.
func (f *laterFile) hasVersion1() bool {
	return slices.ContainsFunc(f.frames, func(frame wal.StoredFrame) bool { return frame.Description == nil })
}
