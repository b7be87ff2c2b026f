package protocol

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// loadTimeout bounds the read of one partition. A fetch waits up to half as long for memory, and starts
	// reads for half as long, which keeps it under the 30 s after which clients give a request up.
	loadTimeout = 10 * time.Second
	loadsAtOnce = 32
	// A fetch that has other records to send leaves its reads behind once none has finished for stragglerPatience.
	stragglerPatience = 500 * time.Millisecond
)

var errLoadTimeout = fmt.Errorf("not read within %s", loadTimeout)

// reserve takes memory for size bytes that have been planned. If memory is short, it plans again for less.
func (c *call) reserve(ctx context.Context, memory *hold, partitions []*fetched, size int64) error {
	if size <= readBuffer {
		return nil
	}
	if err := memory.take(ctx, demand{least: min(size, minFetch), most: size, spare: c.spareFor(partitions)}); err != nil {
		return err
	}
	granted := memory.held()
	if granted >= size {
		return nil
	}
	size, _ = c.plan(partitions, granted, 0)
	if size <= granted {
		return nil
	}
	// The first batch is larger. To wait for the rest while holding a part could deadlock.
	memory.release()
	return memory.take(ctx, demand{least: size, most: size, spare: c.spareFor(partitions)})
}

// spareFor keeps a quarter of the budget from reads that wait for the store, for consumers who keep up.
func (c *call) spareFor(partitions []*fetched) int64 {
	if slices.ContainsFunc(partitions, func(f *fetched) bool { return f.Cold }) {
		return c.memory.records.capacity / 4
	}
	return 0
}

// A loading is the read of one partition, in a goroutine of its own.
type loading struct {
	offset int64
	done   chan struct{}
	// These belong to the goroutine until done is closed.
	read partitionlog.Read
	err  error
	took time.Duration
}

func (c *call) loadOne(r *partitionlog.Read) error {
	ctx, cancel := context.WithTimeoutCause(c.loadCtx, loadTimeout, errLoadTimeout)
	defer cancel()
	return panics.Catch(func() error { return c.Logs.Load(ctx, r) })
}

// load reads what has been planned, and leaves memory at the size of what it has read.
// If hasOthers is not nil, it says whether the fetch has other records to go on with, beyond those that are read here.
// Stragglers are then left behind, and load reports whether there were any.
func (c *call) load(memory *hold, partitions []*fetched, hasOthers func() bool) (leftBehind bool) {
	var queue []*fetched
	for _, f := range partitions {
		f.planned = f.Size
		switch {
		case f.Size == 0:
		case !f.Waits():
			f.err = panics.Catch(func() error { return c.Logs.Load(c.loadCtx, &f.Read) })
		case len(partitions) > 1:
			queue = append(queue, f)
		default:
			f.err = c.loadOne(&f.Read)
		}
	}
	if len(queue) > 0 {
		mayLeave := func() bool {
			return hasOthers != nil && (slices.ContainsFunc(partitions, (*fetched).hasRecords) || hasOthers())
		}
		stragglers := c.loadSideBySide(queue, mayLeave)
		for f, l := range stragglers {
			c.leaveBehind(f, l, memory)
		}
		leftBehind = len(stragglers) > 0
	}

	var size int64
	for _, f := range partitions {
		if f.hasRecords() {
			size += max(f.planned, f.Size) // The records keep alive the buffer that they were read into.
		}
	}
	if size <= readBuffer {
		size = 0
	}
	memory.resize(size)
	return leftBehind
}

// loadSideBySide returns the reads that are still running. Partitions whose reads have not finished are left empty.
func (c *call) loadSideBySide(queue []*fetched, mayLeave func() bool) (running map[*fetched]*loading) {
	reads := make([]partitionlog.Read, len(queue))
	for i, f := range queue {
		reads[i] = f.Read
		f.Skip()
	}
	running = map[*fetched]*loading{}
	finished := make(chan *fetched, loadsAtOnce)
	quiet := time.NewTicker(stragglerPatience)
	defer quiet.Stop()
	began := time.Now()
	for next := 0; ; {
		for ; next < len(queue) && len(running) < loadsAtOnce && time.Since(began) < loadTimeout/2; next++ {
			running[queue[next]] = c.startLoading(queue[next], reads[next], finished)
		}
		if len(running) == 0 {
			return nil
		}
		select {
		case f := <-finished:
			l := running[f]
			delete(running, f)
			f.Read, f.err = l.read, l.err
			if l.err != nil || l.took < stragglerPatience {
				delete(c.stragglers, f.Partition)
			}
			quiet.Reset(stragglerPatience)
		case <-quiet.C:
			if !awaitsAny(running) && mayLeave() {
				return running
			}
		}
	}
}

func awaitsAny(running map[*fetched]*loading) bool {
	for f := range running {
		if f.awaited {
			return true
		}
	}
	return false
}

func (c *call) startLoading(f *fetched, read partitionlog.Read, finished chan<- *fetched) *loading {
	l := &loading{offset: read.Offset, read: read, done: make(chan struct{})}
	c.loads.Go(func() {
		began := time.Now()
		l.err = c.loadOne(&l.read)
		l.took = time.Since(began)
		close(l.done)
		finished <- f
	})
	return l
}

// leaveBehind lets a read go on after its fetch has been answered, to learn whether the partition is slow or failing.
// Its records are not kept, since the client may never ask for them again.
func (c *call) leaveBehind(f *fetched, l *loading, memory *hold) {
	c.stragglers[f.Partition] = l
	moved := memory.move(c.stragglerMemory, f.planned)
	c.loads.Go(func() {
		<-l.done
		l.read.Skip()
		c.stragglerMemory.shrink(moved)
	})
}

// recallStraggler decides what a fetch does with a partition whose read an earlier fetch left behind.
func (c *call) recallStraggler(f *fetched) {
	l := c.stragglers[f.Partition]
	if l == nil {
		return
	}
	select {
	case <-l.done:
	default:
		f.postponed = l.offset == f.Offset
		return
	}
	if l.err == nil {
		f.awaited = true // It is slow, but it works. Leaving it behind each time would starve it.
		return
	}
	delete(c.stragglers, f.Partition)
	if l.offset == f.Offset {
		f.refused = l.err
	}
}
