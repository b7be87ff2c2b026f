package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxRun is how many bytes of neighbouring units one GET asks for. Each unit is
// served as soon as it has arrived.
const maxRun = 4 << 20

// An object is a stored object seen as a row of units, each checked and cached by itself.
type object struct {
	layout    *layout
	key       string
	isIndexes bool
	size      int64
	units     int64
	locate    func(unit int64) (stored span, plainSize int64)
	decode    func(unit int64, stored []byte) ([]byte, error) // may overwrite stored
}

type unitKey struct {
	manifest [16]byte
	unit     int64
}

type unitEntry = cache.Entry[unitKey, []byte]

func (r *Reader) cacheOf(o object) (units *cache.Cache[unitKey, []byte], room int64) {
	if o.isIndexes {
		return r.indexes, r.opts.IndexCache
	}
	return r.blocks, r.opts.LogCache
}

// diskKey names a unit in the disk cache, which holds it as it is stored: still encrypted, if it is.
func (o object) diskKey(unit int64) string {
	return fmt.Sprintf("%x%s-%d", o.layout.fingerprint, path.Ext(o.key), unit)
}

// unit returns one unit of o. If it has to be downloaded, so are the missing ones
// that follow it, up to last and up to so many bytes.
func (r *Reader) unit(ctx context.Context, log *slog.Logger, o object, unit, last, bytes int64) ([]byte, error) {
	units, _ := r.cacheOf(o)
	data, err := shared(ctx, units, unitKey{o.layout.fingerprint, unit}, func(first *unitEntry) { r.load(log, o, first, unit, last, bytes) })
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", o.key, err)
	}
	return data, nil
}

// load begins the download of a unit whose entry has just been claimed, as unit describes.
func (r *Reader) load(log *slog.Logger, o object, first *unitEntry, unit, last, bytes int64) {
	units, room := r.cacheOf(o)
	run := []*unitEntry{first}
	stored, total := o.locate(unit)
	for next := unit + 1; next <= last; next++ {
		after, size := o.locate(next)
		if total += size; total > min(bytes, room/4) || after.Position != stored.end() {
			break
		}
		entry, isNew := units.Claim(unitKey{o.layout.fingerprint, next})
		if !isNew {
			break
		}
		run, stored = append(run, entry), after
	}
	r.start(func(d *download) error { return d.units(log, o, unit, run) }, func(err error) {
		if class := store.ClassOf(err); class == store.Corrupt || class == store.NotFound {
			r.Forget(o.layout.name) // the segment may have been replaced or deleted
		}
		for _, entry := range run {
			entry.Fill(nil, err)
		}
	})
}

// A download is work for the cache that no single reader owns.
type download struct {
	*Reader
	ctx       context.Context
	timeLimit *deadline.Deadline
}

// start runs work in the background, and gives its failure to failed.
func (r *Reader) start(work func(*download) error, failed func(error)) {
	r.downloads.Go(func() {
		// It gives up just before the reader who began it, who then learns the cause.
		limit := r.opts.Timeout - r.opts.Timeout/20
		ctx, timeLimit := deadline.With(r.ctx, limit, fmt.Errorf("the store sent nothing for %s", limit))
		defer timeLimit.Stop()
		if err := panics.Catch(func() error { return work(&download{r, ctx, timeLimit}) }); err != nil {
			failed(err)
		}
	})
}

func (d *download) reserve(ctx context.Context, size int64) (release func(), err error) {
	size = min(max(size, preferredBlockSize), downloadMemory)
	if d.memory.Acquire(ctx, size) != nil {
		return nil, fmt.Errorf("wait for download memory: %w", context.Cause(ctx))
	}
	return func() { d.memory.Release(size) }, nil
}

func (d *download) manifest(log *slog.Logger, name Name) (l *layout, err error) {
	var furthest int64
	err = d.retrier.Do(d.ctx, retry.Request{What: "get the manifest", Log: log, Send: func(ctx context.Context) error {
		object, err := d.bucket.Get(ctx, name.Manifest(), 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		if object.Length > MaxManifestSize {
			return fmt.Errorf("it has %d bytes, over the limit of %d", object.Length, MaxManifestSize)
		}
		release, err := d.reserve(ctx, 4*object.Length)
		if err != nil {
			return err
		}
		defer release()
		data := make([]byte, object.Length)
		if _, err := d.fill(object, data, 0, &furthest); err != nil {
			return err
		}
		l, err = parseLayout(name, data, d.opts.Keys)
		return err
	}})
	return l, err
}

// fill reads buf, which lies at position in its object. Only bytes beyond the
// furthest so far renew the deadline, so a download that goes in circles ends.
func (d *download) fill(from io.Reader, buf []byte, position int64, furthest *int64) (filled int, err error) {
	for filled < len(buf) && err == nil {
		var n int
		n, err = from.Read(buf[filled:])
		if filled += n; position+int64(filled) > *furthest {
			*furthest = position + int64(filled)
			d.timeLimit.Renew()
		}
	}
	return filled, err
}

func (d *download) fromDisk(o object, unit int64, entry *unitEntry) bool {
	stored, _ := o.locate(unit)
	data := d.opts.Disk.Get(o.diskKey(unit), stored.Size)
	if data == nil {
		return false
	}
	plain, err := o.decode(unit, data)
	if err != nil {
		d.opts.Disk.Remove(o.diskKey(unit))
		return false
	}
	entry.Fill(plain, nil)
	return true
}

// errResume ends a request that broke after it had made progress. The next one
// goes on from there, with no pause.
var errResume = errors.New("resume")

// units fills run, the entries of o's units from first on.
func (d *download) units(log *slog.Logger, o object, first int64, run []*unitEntry) error {
	stored, plainSize := o.locate(first)
	release, err := d.reserve(d.ctx, stored.Size+plainSize)
	if err != nil {
		return err
	}
	defer release()

	for ; len(run) > 0 && d.fromDisk(o, first, run[0]); run, first = run[1:], first+1 {
		d.timeLimit.Renew()
	}
	if len(run) == 0 {
		return nil
	}
	stored, _ = o.locate(first)
	last, _ := o.locate(first + int64(len(run)) - 1)
	var buf []byte // of the unit in hand
	var filled int
	var furthest int64
	send := func(ctx context.Context) error {
		position, before := stored.Position+int64(filled), furthest
		object, err := d.bucket.Get(ctx, o.key, position, last.end()-position)
		if store.ClassOf(err) == store.OutOfRange {
			return damaged("it ends before byte %d, and its manifest says that it has %d", position, o.size)
		} else if err != nil {
			return err
		}
		defer object.Close()
		if object.Size != o.size {
			return damaged("it has %d bytes, and its manifest says %d", object.Size, o.size)
		}
		for len(run) > 0 {
			if stored, _ = o.locate(first); buf == nil {
				buf = make([]byte, stored.Size)
			}
			n, err := d.fill(object, buf[filled:], stored.Position+int64(filled), &furthest)
			if filled += n; err != nil && furthest > before && d.ctx.Err() == nil {
				log.Warn("resuming a download", "key", o.key, "position", stored.Position+int64(filled), "cause", err)
				return errResume
			} else if err != nil {
				return err
			}
			d.opts.Disk.Put(o.diskKey(first), buf) // before it is overwritten
			plain, err := o.decode(first, buf)
			if buf, filled = nil, 0; err != nil {
				d.opts.Disk.Remove(o.diskKey(first))
				return err
			}
			run[0].Fill(plain, nil)
			run, first = run[1:], first+1
		}
		return nil
	}
	for err = errResume; errors.Is(err, errResume); {
		what := fmt.Sprintf("get bytes %d to %d", stored.Position+int64(filled), last.end()-1)
		err = d.retrier.Do(d.ctx, retry.Request{What: what, Log: log, Send: send})
	}
	return err
}
