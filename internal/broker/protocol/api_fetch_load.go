package protocol

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/panics"
)

// This file loads the records that a Fetch has planned.
//
// One slow object must not hold up a consumer's other partitions. So a fetch that has something else to do responds
// without the loads that take long. Such a load is a straggler. It runs on, but only to learn whether its partition is
// slow or failing. Its records are dropped, and what it has downloaded stays in the cache. The connection remembers it,
// and checkStraggler decides what later fetches do with that partition.

const (
	// loadTimeout bounds the load of one partition. A fetch waits up to half as long for memory, and starts loads for
	// half as long, which keeps it under the 30 s after which clients give a request up.
	loadTimeout = 10 * time.Second
	// loadsAtOnce bounds the loads of one fetch that run at the same time.
	loadsAtOnce = 32
	// A fetch's running loads become stragglers once none of them has finished for stragglerPatience.
	stragglerPatience = 500 * time.Millisecond
)

var errLoadTimeout = fmt.Errorf("not read within %s", loadTimeout)

// reserveRecords acquires memory for size bytes that have been planned. If memory is short, it plans again for less.
func (c *call) reserveRecords(ctx context.Context, memory *reservation, partitions []*fetchPartition, size int64) error {
	if size <= unbudgetedBytes {
		return nil
	}

	wanted := demand{least: min(size, minFetchBytes), most: size, headroom: c.headroomFor(partitions)}
	if err := memory.acquire(ctx, wanted); err != nil {
		return err
	}
	granted := memory.held()
	if granted >= size {
		return nil
	}

	size, _ = c.planFetch(partitions, granted, 0)
	if size <= granted {
		return nil
	}

	// The first batch alone is larger than what was granted. To wait for the rest while holding a part could deadlock.
	memory.release()
	return memory.acquire(ctx, demand{least: size, most: size, headroom: c.headroomFor(partitions)})
}

// headroomFor keeps a quarter of the budget from fetches that wait for the store, for the consumers that keep up.
func (c *call) headroomFor(partitions []*fetchPartition) int64 {
	if slices.ContainsFunc(partitions, func(p *fetchPartition) bool { return p.Cold }) {
		return c.memory.records.capacity / 4
	}
	return 0
}

// loadRecords loads what has been planned, and resizes memory to what it has loaded.
//
// It leaves stragglers behind if the fetch has records to send, or if moreIsWaiting says that the next fetch would
// find some. If moreIsWaiting is nil, it waits for every load that it starts.
func (c *call) loadRecords(memory *reservation, partitions []*fetchPartition, moreIsWaiting func() bool) (hasStragglers bool) {
	if c.OwnLogs != nil {
		c.OwnLogs.StartLoads(readsOf(partitions))
	}
	var queue []*fetchPartition
	for _, p := range partitions {
		p.plannedSize = p.Size
		if p.Size == 0 {
			continue
		}

		switch {
		case !p.Waits():
			// The records are in memory, so the load needs neither a goroutine nor a timeout.
			p.err = panics.Catch(func() error { return c.Logs.Load(c.loadCtx, &p.Read) })
		case len(partitions) == 1:
			p.err = c.loadWithTimeout(&p.Read)
		default:
			queue = append(queue, p)
		}
	}

	if len(queue) > 0 {
		mayStopWaiting := func() bool {
			if moreIsWaiting == nil {
				return false
			}
			return slices.ContainsFunc(partitions, (*fetchPartition).hasRecords) || moreIsWaiting()
		}
		stragglers := c.loadConcurrently(queue, mayStopWaiting)
		for p, load := range stragglers {
			c.trackStraggler(p, load, memory)
		}
		hasStragglers = len(stragglers) > 0
	}

	if c.OwnLogs != nil {
		c.finishLoads(partitions)
	}
	memory.resize(loadedSize(partitions))
	return hasStragglers
}

// finishLoads gives the partitions that have records their aborted transactions.
func (c *call) finishLoads(partitions []*fetchPartition) {
	var loaded []*fetchPartition
	var reads []*partitionlog.Read
	for _, p := range partitions {
		if p.hasRecords() {
			loaded = append(loaded, p)
			reads = append(reads, &p.Read)
		}
	}
	ctx, cancel := context.WithTimeoutCause(c.loadCtx, loadTimeout, errLoadTimeout)
	defer cancel()
	for i, err := range c.OwnLogs.FinishLoads(ctx, reads) {
		loaded[i].err = err
	}
}

// loadedSize returns how many bytes the budget should count for the partitions' records.
func loadedSize(partitions []*fetchPartition) int64 {
	var size int64
	for _, p := range partitions {
		if p.hasRecords() {
			// The records keep alive the whole buffer that they were read into.
			size += max(p.plannedSize, p.Size)
		}
	}
	if size <= unbudgetedBytes {
		return 0
	}
	return size
}

func (c *call) loadWithTimeout(read *partitionlog.Read) error {
	ctx, cancel := context.WithTimeoutCause(c.loadCtx, loadTimeout, errLoadTimeout)
	defer cancel()
	return panics.Catch(func() error { return c.Logs.Load(ctx, read) })
}

// A backgroundLoad is the load of one partition, in a goroutine of its own.
type backgroundLoad struct {
	offset int64
	done   chan struct{}

	// These belong to the goroutine until done is closed.
	read partitionlog.Read
	err  error
	took time.Duration
}

// loadConcurrently loads the partitions of queue, and returns the loads that it has stopped waiting for.
// A partition whose load has not finished, or has not been started, is left without records.
func (c *call) loadConcurrently(queue []*fetchPartition, mayStopWaiting func() bool) map[*fetchPartition]*backgroundLoad {
	// Each load works on a copy of its plan, because it may outlast the fetch.
	reads := make([]partitionlog.Read, len(queue))
	for i, p := range queue {
		reads[i] = p.Read
		p.Skip()
	}

	running := map[*fetchPartition]*backgroundLoad{}
	finished := make(chan *fetchPartition, loadsAtOnce)
	noProgress := time.NewTicker(stragglerPatience)
	defer noProgress.Stop()
	began := time.Now()
	next := 0
	for {
		for next < len(queue) && len(running) < loadsAtOnce && time.Since(began) < loadTimeout/2 {
			running[queue[next]] = c.startLoad(queue[next], reads[next], finished)
			next++
		}
		if len(running) == 0 {
			return nil
		}

		select {
		case p := <-finished:
			c.collectLoad(p, running[p])
			delete(running, p)
			noProgress.Reset(stragglerPatience)
		case <-noProgress.C:
			if !mustAwaitAny(running) && mayStopWaiting() {
				return running
			}
		}
	}
}

func (c *call) startLoad(p *fetchPartition, read partitionlog.Read, finished chan<- *fetchPartition) *backgroundLoad {
	load := &backgroundLoad{offset: read.Offset, read: read, done: make(chan struct{})}
	c.loads.Go(func() {
		began := time.Now()
		load.err = c.loadWithTimeout(&load.read)
		load.took = time.Since(began)
		close(load.done)
		finished <- p
	})
	return load
}

// collectLoad gives a partition the result of its load.
// The connection forgets an earlier straggler of the partition, unless this load too was slow but successful.
func (c *call) collectLoad(p *fetchPartition, load *backgroundLoad) {
	p.Read = load.read
	p.err = load.err
	if load.err != nil || load.took < stragglerPatience {
		delete(c.stragglers, p.Partition)
	}
}

func mustAwaitAny(running map[*fetchPartition]*backgroundLoad) bool {
	for p := range running {
		if p.mustAwait {
			return true
		}
	}
	return false
}

// trackStraggler lets a load go on after its fetch has been answered. Its memory stays reserved until it ends.
func (c *call) trackStraggler(p *fetchPartition, load *backgroundLoad, memory *reservation) {
	c.stragglers[p.Partition] = load
	moved := memory.moveTo(c.stragglerMemory, p.plannedSize)
	c.loads.Go(func() {
		<-load.done
		load.read.Skip()
		c.stragglerMemory.shrink(moved)
	})
}

// checkStraggler decides what a fetch does with a partition for which an earlier fetch has left a straggler.
func (c *call) checkStraggler(p *fetchPartition) {
	load, ok := c.stragglers[p.Partition]
	if !ok {
		return
	}

	select {
	case <-load.done:
	default:
		// It is still running. A second load of the same offset would only hang beside it.
		p.stragglerRunning = load.offset == p.Offset
		return
	}

	if load.err == nil {
		// The partition is slow, but it works. If every fetch left it behind, it would starve.
		p.mustAwait = true
		return
	}

	// It has failed, and the client is told why if it still asks for that offset.
	delete(c.stragglers, p.Partition)
	if load.offset == p.Offset {
		p.refusal = load.err
	}
}
