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

// maxGetBytes is how many bytes of neighbouring units one GET asks for. Each unit is
// served as soon as it has arrived.
const maxGetBytes = 4 << 20

// manifestMemoryFactor times a manifest's size is the memory that is reserved for reading and parsing it.
const manifestMemoryFactor = 4

// An object is a stored object seen as a row of units, each checked and cached by itself.
// The units of a log are its blocks, and those of the .indexes object are the indexes.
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

func (o object) cacheKey(unit int64) unitKey {
	return unitKey{manifest: o.layout.fingerprint, unit: unit}
}

// diskKey names a unit in the disk cache, which holds it as it is stored: still encrypted, if it is.
func (o object) diskKey(unit int64) string {
	return fmt.Sprintf("%x%s-%d", o.layout.fingerprint, path.Ext(o.key), unit)
}

// unit returns one unit of o. If it has to be downloaded, so are the missing ones
// that follow it, up to last and up to so many bytes.
func (r *Reader) unit(ctx context.Context, log *slog.Logger, o object, unit, last, bytes int64) ([]byte, error) {
	units, _ := r.cacheOf(o)
	data, err := getOrLoad(ctx, units, o.cacheKey(unit), func(first *unitEntry) { r.load(log, o, first, unit, last, bytes) })
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", o.key, err)
	}
	return data, nil
}

// load begins the download of a unit whose entry has just been claimed. In the same GET it takes the units that
// follow, up to last and up to so many bytes, for as long as they are adjacent and nobody else has claimed them.
func (r *Reader) load(log *slog.Logger, o object, first *unitEntry, unit, last, bytes int64) {
	units, room := r.cacheOf(o)
	limit := min(bytes, room/4) // One GET must not push much else out of the cache.
	entries := []*unitEntry{first}
	previous, total := o.locate(unit)
	for next := unit + 1; next <= last; next++ {
		stored, size := o.locate(next)
		total += size
		if total > limit || stored.Position != previous.end() {
			break
		}
		entry, isNew := units.Claim(o.cacheKey(next))
		if !isNew {
			break
		}
		entries = append(entries, entry)
		previous = stored
	}

	work := func(d *download) error { return d.fillUnits(log, o, unit, entries) }
	failed := func(err error) {
		if class := store.ClassOf(err); class == store.Corrupt || class == store.NotFound {
			r.Forget(o.layout.name) // The segment may have been replaced or deleted.
		}
		for _, entry := range entries {
			entry.Fill(nil, err)
		}
	}
	r.start(work, failed)
}

// A download is work for the cache that no single reader owns.
type download struct {
	*Reader
	ctx       context.Context
	timeLimit *deadline.Deadline
	furthest  int64 // the position in its object after the furthest byte received
}

// start runs work in the background, and gives its failure to failed.
func (r *Reader) start(work func(*download) error, failed func(error)) {
	r.downloads.Go(func() {
		// It gives up just before the reader who began it, who then learns the cause.
		limit := r.opts.Timeout - r.opts.Timeout/20
		ctx, timeLimit := deadline.With(r.ctx, limit, fmt.Errorf("the store sent nothing for %s", limit))
		defer timeLimit.Stop()
		d := &download{Reader: r, ctx: ctx, timeLimit: timeLimit}
		if err := panics.Catch(func() error { return work(d) }); err != nil {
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
	err = d.retrier.Do(d.ctx, retry.Request{What: "get the manifest", Log: log, Send: func(ctx context.Context) error {
		object, err := d.bucket.Get(ctx, name.Manifest(), 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		if object.Length > MaxManifestSize {
			return fmt.Errorf("it has %d bytes, over the limit of %d", object.Length, MaxManifestSize)
		}
		release, err := d.reserve(ctx, manifestMemoryFactor*object.Length)
		if err != nil {
			return err
		}
		defer release()
		data := make([]byte, object.Length)
		if _, err := d.readFull(object, data, 0); err != nil {
			return err
		}
		l, err = parseLayout(name, data, d.opts.Keys)
		return err
	}})
	return l, err
}

// readFull reads buf, which lies at position in its object. Only bytes beyond the
// furthest so far renew the deadline, so a download that goes in circles ends.
func (d *download) readFull(from io.Reader, buf []byte, position int64) (filled int, err error) {
	for filled < len(buf) && err == nil {
		var n int
		n, err = from.Read(buf[filled:])
		filled += n
		if reached := position + int64(filled); reached > d.furthest {
			d.furthest = reached
			d.timeLimit.Renew()
		}
	}
	return filled, err
}

// fromDisk fills an entry from the disk cache, if that has the unit and it passes its checks.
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

// fillUnits fills the entries of o's units from first on.
func (d *download) fillUnits(log *slog.Logger, o object, first int64, entries []*unitEntry) error {
	stored, plainSize := o.locate(first)
	release, err := d.reserve(d.ctx, stored.Size+plainSize)
	if err != nil {
		return err
	}
	defer release()

	t := &transfer{download: d, log: log, object: o, next: first, entries: entries}
	for len(t.entries) > 0 && d.fromDisk(o, t.next, t.entries[0]) {
		d.timeLimit.Renew()
		t.advance()
	}
	if len(t.entries) == 0 {
		return nil
	}

	last, _ := o.locate(first + int64(len(entries)) - 1)
	t.end = last.end()
	for {
		what := fmt.Sprintf("get bytes %d to %d", t.position(), t.end-1)
		err := d.retrier.Do(d.ctx, retry.Request{What: what, Log: log, Send: t.get})
		if !errors.Is(err, errResume) {
			return err
		}
	}
}

// A transfer is a download of adjacent units. It keeps what has arrived, so that each GET goes on where the last one broke.
type transfer struct {
	*download
	log    *slog.Logger
	object object
	end    int64 // the position after the last unit

	next    int64        // the first unit that has not arrived in full
	entries []*unitEntry // of next and the units after it
	buf     []byte       // for next, as it is stored
	filled  int          // how much of buf has arrived
}

// position returns where the first byte that has not arrived is in the object.
func (t *transfer) position() int64 {
	stored, _ := t.object.locate(t.next)
	return stored.Position + int64(t.filled)
}

func (t *transfer) advance() {
	t.next++
	t.entries = t.entries[1:]
}

// get sends one GET for all that is left, and delivers each unit as it arrives.
func (t *transfer) get(ctx context.Context) error {
	o := t.object
	position := t.position()
	body, err := t.bucket.Get(ctx, o.key, position, t.end-position)
	if store.ClassOf(err) == store.OutOfRange {
		return damaged("it ends before byte %d, and its manifest says that it has %d", position, o.size)
	}
	if err != nil {
		return err
	}
	defer body.Close()
	if body.Size != o.size {
		return damaged("it has %d bytes, and its manifest says %d", body.Size, o.size)
	}

	furthestBefore := t.furthest
	for len(t.entries) > 0 {
		if t.buf == nil {
			stored, _ := o.locate(t.next)
			t.buf = make([]byte, stored.Size)
		}
		n, err := t.readFull(body, t.buf[t.filled:], t.position())
		t.filled += n
		if err != nil && t.furthest > furthestBefore && t.ctx.Err() == nil {
			t.log.Warn("resuming a download", "key", o.key, "position", t.position(), "cause", err)
			return errResume
		}
		if err != nil {
			return err
		}
		if err := t.deliver(); err != nil {
			return err
		}
	}
	return nil
}

// deliver checks the unit that has just arrived, and gives it to those who wait for it.
func (t *transfer) deliver() error {
	stored := t.buf
	t.buf = nil
	t.filled = 0

	// The disk cache gets the bytes before they are checked, since decode may overwrite them.
	diskKey := t.object.diskKey(t.next)
	t.opts.Disk.Put(diskKey, stored)
	plain, err := t.object.decode(t.next, stored)
	if err != nil {
		t.opts.Disk.Remove(diskKey)
		return err
	}
	t.entries[0].Fill(plain, nil)
	t.advance()
	return nil
}
