package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/access"
	"github.com/yarder-project/yarder/internal/batch"
	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/refusal"
	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/stream"
	"github.com/yarder-project/yarder/internal/topic"
	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	// maxFetch bounds an answer, whatever the client allows, but for one batch that is larger.
	maxFetch = 16 << 20
	// loadTimeout is under the 30 s after which clients give a request up.
	loadTimeout = 10 * time.Second
	loadsAtOnce = 16
)

// A fetched is one partition of a Fetch.
type fetched struct {
	stream.Read
	index    int32
	maxBytes int64
	refused  error // before any read
	nearer   int32 // the broker to read it from instead, or -1
	err      error
}

// starved is the partition that a connection's last fetch had no room for. The next begins there.
type starved struct{ partition topic.Partition }

// fetch keeps no sessions. A client that asks for one is told 0, and sends every partition each time.
func (c *call) fetch(request *kmsg.FetchRequest) net.Buffers {
	if request.SessionID != 0 && request.SessionEpoch > 0 {
		return c.encodeFetch(c.code(kerr.FetchSessionIDNotFound), nil, nil)
	}
	var all []*fetched
	var watched []topic.Partition
	rack := cmp.Or(request.Rack, c.rack())
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			f := &fetched{index: p.Partition, nearer: -1, maxBytes: int64(p.PartitionMaxBytes), Read: stream.Read{Offset: p.FetchOffset, Committed: request.IsolationLevel == 1}}
			if f.Partition, f.refused = c.led(access.Read, t.Topic, t.TopicID, p.Partition, p.CurrentLeaderEpoch); f.refused == nil {
				if watched, f.nearer = append(watched, f.Partition), c.nearer(f.Partition, request.Rack); f.nearer < 0 {
					f.refused = c.refer(f.Partition, rack)
				}
			}
			all = append(all, f)
		}
	}
	c.release() // a long poll must not hold producers up
	first := max(0, slices.IndexFunc(all, func(f *fetched) bool { return f.Partition == c.starved.partition }))
	inTurn, room := slices.Concat(all[first:], all[:first]), min(int64(request.MaxBytes), maxFetch, c.BufferBytes)
	patience := time.NewTimer(time.Duration(request.MaxWaitMillis) * time.Millisecond)
	defer patience.Stop()

	woken, stop := c.Logs.Watch(watched)
	defer stop()
	_ = c.Logs.Sync(c.ctx, watched) // what is cached is only behind
	size, ready := c.plan(inTurn, room, int64(request.MinBytes))
	for waiting := request.MaxWaitMillis > 0 && len(all) > 0; waiting && !ready; {
		select {
		case <-woken:
			size, ready = c.plan(inTurn, room, int64(request.MinBytes))
		case <-patience.C:
			waiting = false
		case <-c.left:
			waiting = false
		}
	}
	failed := slices.ContainsFunc(all, func(f *fetched) bool { return f.err != nil && refusal.CodeOf(f.err) == nil })
	if !c.load(all, size) && (size > 0 || failed) { // or the client would ask again at once
		select {
		case <-time.After(min(time.Duration(request.MaxWaitMillis)*time.Millisecond, time.Second)):
		case <-c.left:
		}
	}
	return c.encodeFetch(0, request.Topics, all)
}

// plan shares out the room, and says whether there is reason to answer now.
func (c *call) plan(partitions []*fetched, room, minBytes int64) (size int64, ready bool) {
	c.starved = starved{}
	for _, f := range partitions {
		if f.err = f.refused; f.nearer >= 0 {
			f.State, f.err = c.Logs.Offsets(c.ctx, f.Partition)
			ready = true
			continue
		} else if f.err == nil {
			f.MaxBytes, f.Oversize = min(f.maxBytes, room-size), size == 0
			f.err = c.Logs.Plan(c.ctx, &f.Read)
		}
		if f.err != nil {
			f.Size, ready = 0, true
			continue
		}
		if f.Size > f.MaxBytes && !f.Oversize && size+f.Size > room { // too much to load for too little
			f.Skip()
		}
		if f.More && f.Size == 0 && c.starved == (starved{}) {
			c.starved = starved{f.Partition}
		}
		size, ready = size+f.Size, ready || f.More
	}
	return size, ready || size >= minBytes
}

// load reads what has been planned, and reports whether any of it could be read.
func (c *call) load(partitions []*fetched, size int64) (some bool) {
	ctx, cancel := context.WithTimeoutCause(c.ctx, loadTimeout, fmt.Errorf("not read within %s", loadTimeout))
	defer cancel()
	var noMemory error
	if size = min(size, c.BufferBytes); size > readBuffer {
		if noMemory = c.responseMemory.Acquire(ctx, size); noMemory == nil {
			c.cleanup = func() { c.responseMemory.Release(size) }
		}
	}
	var loads sync.WaitGroup
	slots := make(chan struct{}, loadsAtOnce)
	for _, f := range partitions {
		load := func() { f.err = verdict.Catch(func() error { return c.Logs.Load(ctx, &f.Read) }) }
		switch {
		case f.Size == 0:
		case noMemory != nil:
			f.Skip()
		case f.Cold && len(partitions) > 1:
			slots <- struct{}{}
			loads.Go(func() {
				load()
				<-slots
			})
		default:
			load()
		}
	}
	loads.Wait()
	for _, f := range partitions {
		f.err = c.review(f)
		some = some || f.err == nil && f.Size > 0
	}
	return some
}

// review returns what the client is told of a partition that has been loaded.
func (c *call) review(f *fetched) error {
	if f.err == nil && c.version < 10 && hasZstd(f.Data) {
		return kerr.UnsupportedCompressionType
	}
	return c.readFailure(f.Partition, f.Offset, f.err)
}

// readFailure reports damage, and makes of it an error that a client does not pass over.
func (c *call) readFailure(id topic.Partition, offset int64, err error) error {
	t := c.topics.of(id)
	if err == nil || refusal.CodeOf(err) != nil || t == nil {
		return err
	}
	if class := store.ClassOf(err); class != store.Corrupt && class != store.NotFound {
		if !errors.Is(err, catalog.ErrUnreachable) {
			c.Log.Warn("a read failed, and the client is told to retry", "topic", t.Name, "partition", id.Index(), "offset", offset, "cause", err)
		}
		return refusal.New(kerr.KafkaStorageError, "%v", err)
	}
	c.Damaged(fmt.Errorf("%s-%d cannot be read at offset %d: %w", t.Name, id.Index(), offset, err))
	return refusal.New(kerr.CorruptMessage, "%v", err)
}

func hasZstd(data [][]byte) bool {
	for rest := slices.Concat(data...); len(rest) > 0; rest = rest[batch.Batch(rest).Size():] {
		if batch.Batch(rest).Codec() == batch.Zstd {
			return true
		}
	}
	return false
}
