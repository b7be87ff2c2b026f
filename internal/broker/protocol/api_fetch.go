package protocol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// maxFetch bounds an answer, whatever the client allows, but for one batch that is larger.
	maxFetch = 16 << 20
	// minFetch is what that bound falls to when memory is short.
	minFetch = 256 << 10
	// A Fetch of up to smallFetch bytes, which is about thirty partitions, may always wait for records.
	smallFetch = 1 << 10
	// firstLookup is how many partitions a plan first looks up in the catalog. Most fetches are full after so many.
	firstLookup, maxLookup = 32, 2048
)

// A fetched is one partition of a Fetch.
type fetched struct {
	partitionlog.Read
	index    int32
	maxBytes int64
	refused  error // before any read
	nearer   int32 // the broker to read it from instead, or -1
	err      error
	planned  int64 // what Size was before the load

	// These are for a partition whose read an earlier fetch left behind.
	postponed bool // that read is still running, so this fetch reads nothing
	awaited   bool // that read succeeded, so this one is not left behind
}

func (f *fetched) isToBeRead() bool { return f.refused == nil && f.nearer < 0 && !f.postponed }

func (f *fetched) hasRecords() bool { return f.err == nil && f.Size > 0 }

// starved is the partition that a connection's last fetch had no room for. The next begins there.
type starved struct{ partition topic.Partition }

// fetch keeps no sessions. A client that asks for one is told 0, and sends every partition each time.
func (c *call) fetch(request *kmsg.FetchRequest) net.Buffers {
	memory := c.memory.records.newHold()
	defer memory.release()
	if request.SessionID != 0 && request.SessionEpoch > 0 {
		return c.encodeFetch(c.code(kerr.FetchSessionIDNotFound), nil, nil, memory)
	}
	var all []*fetched
	var watched []topic.Partition
	rack := cmp.Or(request.Rack, c.rack())
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			f := &fetched{index: p.Partition, nearer: -1, maxBytes: int64(p.PartitionMaxBytes), Read: partitionlog.Read{Offset: p.FetchOffset, Committed: request.IsolationLevel == 1}}
			if f.Partition, f.refused = c.led(auth.Read, t.Topic, t.TopicID, p.Partition, p.CurrentLeaderEpoch); f.refused == nil {
				if watched, f.nearer = append(watched, f.Partition), c.nearer(f.Partition, request.Rack); f.nearer < 0 {
					f.refused = c.refer(f.Partition, rack)
				}
			}
			if f.isToBeRead() {
				c.recallStraggler(f)
			}
			all = append(all, f)
		}
	}
	first := max(0, slices.IndexFunc(all, func(f *fetched) bool { return f.Partition == c.starved.partition }))
	inTurn := slices.Concat(all[first:], all[:first])
	room := min(int64(request.MaxBytes), c.BufferBytes, max(minFetch, c.window.size-c.stragglerMemory.held()))
	maxWait := min(time.Duration(request.MaxWaitMillis)*time.Millisecond, idleTimeout)
	if slices.ContainsFunc(all, func(f *fetched) bool { return f.postponed }) {
		maxWait = min(maxWait, stragglerPatience)
	}
	deadline := time.Now().Add(maxWait)
	waiting := c.memory.waitingFetches.newHold()
	defer waiting.release()
	mayWait := c.size <= smallFetch || waiting.try(demand{least: c.size, most: c.size, spare: min(c.size, c.BufferBytes/8)})
	if mayWait {
		c.release() // A long poll must not hold other requests up.
	}

	woken, stop := c.Logs.Watch(watched)
	defer stop()
	_ = c.Logs.RefreshOffsets(c.ctx, watched) // what is cached is only behind
	size, ready := c.plan(inTurn, room, int64(request.MinBytes))
	switch {
	case ready, maxWait <= 0, len(all) == 0:
	case mayWait:
		size = c.awaitRecords(inTurn, room, int64(request.MinBytes), woken, deadline)
	default:
		c.refuseToWait(maxWait)
	}

	ctx, cancel := context.WithTimeout(c.ctx, loadTimeout/2)
	defer cancel()
	if err := c.reserve(ctx, memory, inTurn, size); err != nil {
		skipAll(all)
	}
	c.starved = firstStarved(inTurn)
	failed := slices.ContainsFunc(all, func(f *fetched) bool { return f.err != nil && kafkaerr.CodeOf(f.err) == nil })
	leftBehind := c.load(memory, inTurn, func() bool { return len(woken) > 0 || c.starved != starved{} })
	for _, f := range all {
		f.err = c.review(f)
	}
	if (size > 0 || failed) && !leftBehind && !slices.ContainsFunc(all, (*fetched).hasRecords) {
		skipAll(all)
		memory.release()
		c.sleep(min(maxWait, time.Second)) // or the client would ask again at once
	}
	return c.encodeFetch(0, request.Topics, all, memory)
}

// awaitRecords plans again after each change, until there is reason to answer. It returns the size of the last plan.
func (c *call) awaitRecords(partitions []*fetched, room, minBytes int64, woken <-chan struct{}, deadline time.Time) int64 {
	patience := time.NewTimer(time.Until(deadline))
	defer patience.Stop()
	for {
		skipAll(partitions) // A plan refers to records in the tail cache, and would keep them alive outside any budget.
		over := true
		select {
		case <-woken:
			over = false
		case <-patience.C:
		case <-c.left:
		}
		size, ready := c.plan(partitions, room, minBytes)
		if ready || over {
			return size
		}
	}
}

// refuseToWait has a fetch answered at once. The connection waits in its place, which takes no memory.
func (c *call) refuseToWait(maxWait time.Duration) {
	c.pause = min(maxWait, 500*time.Millisecond)
	c.metrics.unwaited.Inc()
	if c.limitLog.Allow() {
		c.Log.Warn("too many fetches are waiting for records, so a large one is answered at once; raise --buffer-bytes",
			"client", c.clientID, "bytes", c.size, "limit", c.memory.waitingFetches.capacity)
	}
}

func skipAll(partitions []*fetched) {
	for _, f := range partitions {
		if f.Size > 0 {
			f.Skip()
		}
	}
}

func firstStarved(partitions []*fetched) starved {
	for _, f := range partitions {
		if f.err == nil && f.More && f.Size == 0 {
			return starved{f.Partition}
		}
	}
	return starved{}
}

// plan shares out the room, and says whether there is reason to answer now.
func (c *call) plan(partitions []*fetched, room, minBytes int64) (size int64, ready bool) {
	var reads []*partitionlog.Read
	for _, f := range partitions {
		if f.isToBeRead() {
			f.MaxBytes = min(f.maxBytes, room)
			reads = append(reads, &f.Read)
		}
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, loadTimeout, errLoadTimeout)
	defer cancel()
	located, lookup := 0, firstLookup // how many of reads are looked up, and how many to look up next
	for _, f := range partitions {
		switch {
		case f.refused != nil:
			f.err = f.refused
		case !f.isToBeRead():
			f.State, f.err = c.Logs.Offsets(ctx, f.Partition)
			ready = ready || f.nearer >= 0
		default:
			if located == 0 && c.OwnLogs != nil && len(partitions) > 1 {
				located = c.OwnLogs.Locate(ctx, reads, room-size, lookup)
				lookup = min(4*lookup, maxLookup)
			}
			reads, located = reads[1:], max(0, located-1)
			f.MaxBytes, f.Oversize = min(f.maxBytes, room-size), size == 0
			f.err = c.Logs.Plan(ctx, &f.Read)
		}
		if f.err != nil {
			f.Skip()
			ready = true
			continue
		}
		if f.Size > f.MaxBytes && !f.Oversize && size+f.Size > room { // too much to load for too little
			f.Skip()
		}
		size, ready = size+f.Size, ready || f.More
	}
	return size, ready || size >= minBytes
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
	if err == nil || kafkaerr.CodeOf(err) != nil || t == nil {
		return err
	}
	if class := store.ClassOf(err); class != store.Corrupt && class != store.NotFound {
		if !errors.Is(err, catalog.ErrUnreachable) {
			c.Log.Warn("a read failed, and the client is told to retry", "topic", t.Name, "partition", id.Index(), "offset", offset, "cause", err)
		}
		return kafkaerr.New(kerr.KafkaStorageError, "%v", err)
	}
	c.Damaged(fmt.Errorf("%s-%d cannot be read at offset %d: %w", t.Name, id.Index(), offset, err))
	return kafkaerr.New(kerr.CorruptMessage, "%v", err)
}

func hasZstd(data [][]byte) bool {
	for rest := slices.Concat(data...); len(rest) > 0; rest = rest[batch.Batch(rest).Size():] {
		if batch.Batch(rest).Codec() == batch.Zstd {
			return true
		}
	}
	return false
}
