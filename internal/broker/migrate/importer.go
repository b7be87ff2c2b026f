package migrate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// A flush begins once flushBytes have been fetched, or flushDelay after the first of them. So a source that is followed
	// live costs each broker two PUTs a second at most.
	flushBytes = 32 << 20
	flushDelay = 500 * time.Millisecond
	// maxFlushes bounds those that are under way, and so the memory. The fetchers wait for them.
	maxFlushes = 3
)

// errOvertaken ends a session whose partitions are no longer where it thinks. Another broker may have copied the same offsets.
var errOvertaken = errors.New("a partition has changed since its batches were fetched")

// An importer gathers the drafts of a session's fetchers, and flushes them together. Flushes upload their packs side by side, and
// are committed in order.
type importer struct {
	*runner
	ctx context.Context
	// fail ends the session.
	fail func(error)

	// mu guards the fields below, and every draft.
	mu      sync.Mutex
	pending []*draft
	bytes   int64
	timer   *time.Timer
	// committed is closed once the last flush so far has ended.
	committed chan struct{}
	slots     chan struct{}
}

func newImporter(ctx context.Context, r *runner, fail func(error)) *importer {
	i := &importer{runner: r, ctx: ctx, fail: fail, committed: make(chan struct{}), slots: make(chan struct{}, maxFlushes)}
	close(i.committed)
	return i
}

// edit lets change add batches to a draft. size is the memory that they hold. It waits while too many flushes are under way.
func (i *importer) edit(d *draft, size int64, change func() error) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	wasPending := d.next != nil
	err := change()
	if d.next == nil {
		return err
	}
	if !wasPending {
		i.pending = append(i.pending, d)
	}

	i.bytes += size
	if i.bytes >= flushBytes {
		i.flushLocked()
	} else if i.timer == nil {
		i.timer = time.AfterFunc(flushDelay, i.flush)
	}
	return err
}

func (i *importer) flush() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.flushLocked()
}

func (i *importer) flushLocked() {
	if i.timer != nil {
		i.timer.Stop()
		i.timer = nil
	}
	if len(i.pending) == 0 {
		return
	}
	imports := make([]*repack.Imported, len(i.pending))
	for n, d := range i.pending {
		imports[n] = d.take()
	}
	slices.SortFunc(imports, func(a, b *repack.Imported) int { return cmp.Compare(a.Partition, b.Partition) })
	i.pending = nil
	i.bytes = 0

	previous := i.committed
	committed := make(chan struct{})
	i.committed = committed
	i.slots <- struct{}{}
	go func() {
		defer close(committed)
		if err := panics.Catch(func() error { return i.store(imports, previous) }); err != nil {
			i.fail(err)
		}
		<-previous
		<-i.slots
	}()
}

func (i *importer) store(imported []*repack.Imported, previous <-chan struct{}) error {
	packs, err := i.Packer.WriteImports(i.ctx, imported)
	if err != nil {
		return err
	}
	<-previous

	imports := make([]*catalog.Import, len(imported))
	for n, each := range imported {
		imports[n] = each.Import
	}
	err = i.Catalog.Import(i.ctx, packs, imports)
	if err == nil && slices.ContainsFunc(imports, func(each *catalog.Import) bool { return !each.Applied }) {
		err = errOvertaken
	}
	if err == nil {
		return nil
	}

	// The packs that were put to use are no longer reserved. If this fails, the janitor gives the others up later.
	objects := make([]catalog.Object, len(packs))
	for n, p := range packs {
		objects[n] = p.Object
	}
	_ = i.Catalog.Discard(context.WithoutCancel(i.ctx), catalog.Reserved, objects...)
	return err
}

// close flushes what is pending, and waits for all flushes. The fetchers must have stopped.
func (i *importer) close() {
	i.mu.Lock()
	i.flushLocked()
	committed := i.committed
	i.mu.Unlock()
	<-committed
}
