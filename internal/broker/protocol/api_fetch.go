package protocol

import (
	"cmp"
	"context"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves Fetch, which goes through these steps:
//
//  1. Plan: find out how much each partition can contribute, without reading any records. If that is less than
//     fetch.min.bytes, wait for appends and plan again (the long poll).
//  2. Reserve memory for the planned records, and load them (api_fetch_load.go).
//  3. Encode everything but the records (api_fetch_encode.go).
//  4. Send the response, with the records spliced in (api_fetch_send.go).
//
// api_fetch_session.go lets a client leave out the partitions that have not changed.

const (
	// maxFetchBytes bounds a response's records, whatever the client allows. Only a single batch may be larger.
	maxFetchBytes = 16 << 20
	// minFetchBytes is what that bound falls to when memory is short.
	minFetchBytes = 256 << 10
	// A request of up to smallFetchRequest bytes, which is about thirty partitions, may always wait for records.
	smallFetchRequest = 1 << 10

	// A long poll of at least minIdleWait leaves a change notification the time to arrive.
	minIdleWait = 100 * time.Millisecond

	// These keep a client from fetching in a tight loop, when its fetch could load nothing or was not allowed to wait.
	failedFetchBackoff = time.Second
	skippedPollBackoff = 500 * time.Millisecond
)

// These are the first versions of Fetch that have a feature.
const (
	fetchLogStartOffsetVersion   = 5
	fetchSessionVersion          = 7
	fetchZstdVersion             = 10
	fetchPreferredReplicaVersion = 11
	fetchTopicIDVersion          = 13
)

// A fetchPartition is one partition of a Fetch.
type fetchPartition struct {
	partitionlog.Read
	index int32
	// clientMaxBytes is the client's limit for this partition. Read.MaxBytes is what the current plan allows.
	clientMaxBytes int64
	// preferredReplica is the broker to read the partition from instead, or noPreferredReplica.
	preferredReplica int32

	// refusal is an error that was known before any planning. Each plan copies it to err.
	refusal error
	// err is the outcome of the last plan or load.
	err error
	// plannedSize is what Read.Size was before the load.
	plannedSize int64

	// stragglerRunning says that an earlier fetch is still loading this offset, so this fetch does not read it.
	stragglerRunning bool
	// mustAwait says that an earlier fetch's load was slow but succeeded, so this fetch waits for its own.
	mustAwait bool
}

func (p *fetchPartition) shouldRead() bool {
	return p.refusal == nil && p.preferredReplica < 0 && !p.stragglerRunning
}

func (p *fetchPartition) hasRecords() bool { return p.err == nil && p.Size > 0 }

// handleFetch returns the encoded response without its records, which it leaves in c.records.
func (c *call) handleFetch(request *kmsg.FetchRequest) net.Buffers {
	memory := c.memory.records.newReservation()
	defer memory.release()

	session, err := c.updateSession(request)
	if err != nil {
		return c.encodeFetch(c.errorCode(err), 0, nil, nil, memory)
	}
	if session == nil {
		partitions := c.fetch(request, nil, memory)
		return c.encodeFetch(0, 0, request.Topics, partitions, memory)
	}

	deadline := time.Now().Add(maxWaitOf(request, nil))
	if c.staysQuiet(session, request, deadline) {
		return c.encodeFetch(0, session.id, nil, nil, memory)
	}
	request.MaxWaitMillis = int32(time.Until(deadline).Round(time.Millisecond).Milliseconds())
	request.Topics = topicsOf(session.partitions)
	session.lookedAt = time.Now()
	session.cacheChanges = c.cacheChanges.Load()
	topics, partitions := session.withNews(c.fetch(request, session, memory))
	return c.encodeFetch(0, session.id, topics, partitions, memory)
}

// fetch reads the partitions of a request, and returns them in its order. session is nil if there is none.
func (c *call) fetch(request *kmsg.FetchRequest, session *fetchSession, memory *reservation) []*fetchPartition {
	partitions, watched := c.resolveFetchPartitions(request)
	rotated := rotateToStarved(partitions, c.starved)
	window := max(minFetchBytes, c.window.size-c.stragglerMemory.held())
	maxBytes := min(int64(request.MaxBytes), c.BufferBytes, window, c.fetchQuotaBytes())
	minBytes := int64(request.MinBytes)
	maxWait := maxWaitOf(request, partitions)
	deadline := time.Now().Add(maxWait)

	waiting := c.memory.waitingFetches.newReservation()
	defer waiting.release()
	mayWait := c.admitLongPoll(waiting)

	// The watch begins before the first plan, so that no append can slip in between.
	woken, stopWatching := c.Logs.Watch(watched)
	if session == nil {
		defer stopWatching()
	} else {
		session.keepWatch(woken, stopWatching)
	}
	willWait := mayWait && minBytes > 0 && maxWait >= minIdleWait
	if !willWait || c.OwnLogs == nil || !c.OwnLogs.IsIdle(readsOf(partitions)) {
		// If the refresh fails, the cached offsets are merely behind, and the consumer gets the rest later.
		_ = c.Logs.RefreshOffsets(c.ctx, watched)
	}

	size, ready := c.planFetch(rotated, maxBytes, minBytes)
	// The rest of the time goes to waiting: for records, for memory and for the store.
	defer c.beginWait()()
	if !ready && maxWait > 0 && len(partitions) > 0 {
		if mayWait {
			size = c.longPoll(rotated, maxBytes, minBytes, woken, deadline)
		} else {
			c.skipLongPoll(maxWait)
		}
	}

	ctx, cancel := context.WithTimeout(c.ctx, loadTimeout/2)
	defer cancel()
	if err := c.reserveRecords(ctx, memory, rotated, size); err != nil {
		dropRecords(partitions)
	}
	c.starved = firstStarved(rotated)
	planFailed := slices.ContainsFunc(partitions, func(p *fetchPartition) bool { return isUnknownOutcome(p.err) })

	moreIsWaiting := func() bool { return len(woken) > 0 || c.starved != 0 }
	hasStragglers := c.loadRecords(memory, rotated, moreIsWaiting)
	if c.starved == 0 {
		// A partition whose first batch turned out not to fit must go first next time, where any size fits.
		c.starved = firstStarved(rotated)
	}
	for _, p := range partitions {
		p.err = c.fetchError(p)
	}

	// If failures have left nothing to send, the client would ask again at once, and fail again.
	hasRecords := slices.ContainsFunc(partitions, (*fetchPartition).hasRecords)
	if (size > 0 || planFailed) && !hasStragglers && !hasRecords {
		dropRecords(partitions)
		memory.release()
		c.sleep(min(maxWait, failedFetchBackoff))
	}
	return partitions
}

// resolveFetchPartitions finds and authorizes the partitions of a request.
// It returns all of them in the request's order, and the ids of those whose appends should end a long poll.
func (c *call) resolveFetchPartitions(request *kmsg.FetchRequest) (partitions []*fetchPartition, watched []topic.Partition) {
	rack := cmp.Or(request.Rack, c.clientRack())
	for _, t := range request.Topics {
		for _, wanted := range t.Partitions {
			p := &fetchPartition{
				Read:             partitionlog.Read{Offset: wanted.FetchOffset, Committed: request.IsolationLevel == readCommitted},
				index:            wanted.Partition,
				clientMaxBytes:   int64(wanted.PartitionMaxBytes),
				preferredReplica: noPreferredReplica,
			}
			partitions = append(partitions, p)

			p.Partition, p.refusal = c.partitionAtEpoch(auth.Read, t.Topic, t.TopicID, wanted.Partition, wanted.CurrentLeaderEpoch)
			if p.refusal != nil {
				continue
			}
			watched = append(watched, p.Partition)

			p.preferredReplica = c.preferredReadReplica(p.Partition, request.Rack)
			if p.preferredReplica < 0 {
				p.refusal = c.checkLeaderMoved(p.Partition, rack)
			}
			if p.shouldRead() {
				c.checkStraggler(p)
			}
		}
	}
	return partitions, watched
}

// rotateToStarved returns the partitions beginning with the one that the last fetch had no room for.
// Otherwise the first partitions of a request could fill every response.
func rotateToStarved(partitions []*fetchPartition, starved topic.Partition) []*fetchPartition {
	first := slices.IndexFunc(partitions, func(p *fetchPartition) bool { return p.Partition == starved })
	first = max(0, first)
	return slices.Concat(partitions[first:], partitions[:first])
}

// firstStarved returns the first partition that has records but got no room, or 0.
func firstStarved(partitions []*fetchPartition) topic.Partition {
	for _, p := range partitions {
		if p.err == nil && p.More && p.Size == 0 {
			return p.Partition
		}
	}
	return 0
}

// maxWaitOf returns how long a fetch may wait for records.
// The end of a straggler does not wake a long poll, so the wait is short while one is running.
func maxWaitOf(request *kmsg.FetchRequest, partitions []*fetchPartition) time.Duration {
	maxWait := min(time.Duration(request.MaxWaitMillis)*time.Millisecond, idleTimeout)
	if slices.ContainsFunc(partitions, func(p *fetchPartition) bool { return p.stragglerRunning }) {
		return min(maxWait, stragglerPatience)
	}
	return maxWait
}

// admitLongPoll reports whether the fetch may wait for records. If so, it moves the request from the budget for
// requests to that for waiting fetches, so that a long poll does not hold other requests up.
func (c *call) admitLongPoll(waiting *reservation) bool {
	if c.requestSize > smallFetchRequest {
		wanted := demand{least: c.requestSize, most: c.requestSize, headroom: min(c.requestSize, c.BufferBytes/8)}
		granted := waiting.tryAcquire(wanted)
		if !granted {
			return false
		}
	}
	c.releaseRequest()
	return true
}

// longPoll plans again after each append, until there is reason to respond. It returns the size of the last plan.
func (c *call) longPoll(partitions []*fetchPartition, maxBytes, minBytes int64, woken <-chan struct{}, deadline time.Time) int64 {
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()

	for {
		// A plan refers to records in the tail cache, and would keep them in memory outside any budget.
		dropRecords(partitions)

		mustRespond := false
		select {
		case <-woken:
		case <-timeout.C:
			mustRespond = true
		case <-c.closing:
			mustRespond = true
		}

		size, ready := c.planFetch(partitions, maxBytes, minBytes)
		if ready || mustRespond {
			return size
		}
	}
}

// skipLongPoll is for a fetch that has no memory to wait in. It is answered at once,
// and the connection pauses after the response instead, which takes no memory.
func (c *call) skipLongPoll(maxWait time.Duration) {
	c.pauseAfterResponse = min(maxWait, skippedPollBackoff)
	c.metrics.fetchesNotWaiting.Inc()
	if c.limitLog.Allow() {
		c.Log.Warn("too many fetches are waiting for records, so a large one is answered at once; raise --buffer-bytes",
			"client", c.clientID, "bytes", c.requestSize, "limit", c.memory.waitingFetches.capacity)
	}
}

// dropRecords forgets what has been planned or loaded for the partitions.
func dropRecords(partitions []*fetchPartition) {
	for _, p := range partitions {
		if p.Size > 0 {
			p.Skip()
		}
	}
}

// readsOf returns the reads of those of the partitions that the fetch reads.
func readsOf(partitions []*fetchPartition) []*partitionlog.Read {
	reads := make([]*partitionlog.Read, 0, len(partitions))
	for _, p := range partitions {
		if p.shouldRead() {
			reads = append(reads, &p.Read)
		}
	}
	return reads
}

// planFetch shares maxBytes out among the partitions, in their order, and returns the size of the plan.
// The fetch is ready if it has minBytes, or if waiting would not help: a partition has an error,
// is to be read elsewhere, or has more records than fit.
func (c *call) planFetch(partitions []*fetchPartition, maxBytes, minBytes int64) (size int64, ready bool) {
	ctx, cancel := context.WithTimeoutCause(c.ctx, loadTimeout, errLoadTimeout)
	defer cancel()
	if c.OwnLogs != nil {
		for _, p := range partitions {
			p.MaxBytes = min(p.clientMaxBytes, maxBytes)
		}
		c.OwnLogs.Locate(ctx, readsOf(partitions), max(maxBytes, 1))
	}

	for _, p := range partitions {
		switch {
		case p.refusal != nil:
			p.err = p.refusal
		case !p.shouldRead():
			p.State, p.err = c.Logs.Offsets(ctx, p.Partition)
		default:
			p.MaxBytes = min(p.clientMaxBytes, maxBytes-size)
			// The first batch of a response is sent whatever its size, so that the consumer always advances (KIP-74).
			p.Oversize = size == 0
			p.err = c.Logs.Plan(ctx, &p.Read)
		}
		if p.err != nil {
			p.Skip()
			ready = true
			continue
		}

		// A read may have to load more than it returns. It is put off if that would take the fetch past its limit.
		loadsTooMuch := p.Size > p.MaxBytes && size+p.Size > maxBytes
		if loadsTooMuch && !p.Oversize {
			p.Skip()
		}
		size += p.Size
		if p.More || p.preferredReplica >= 0 {
			ready = true
		}
	}
	return size, ready || size >= minBytes
}

// fetchError returns the error that the client is told for a partition that has been loaded, or nil.
func (c *call) fetchError(p *fetchPartition) error {
	if p.err == nil && c.version < fetchZstdVersion && hasZstdBatch(p.Data) {
		return kerr.UnsupportedCompressionType
	}
	return c.classifyReadError(p.Partition, p.Offset, p.err)
}

func hasZstdBatch(data [][]byte) bool {
	rest := slices.Concat(data...)
	for len(rest) > 0 {
		first := batch.Batch(rest)
		if first.Codec() == batch.Zstd {
			return true
		}
		rest = rest[first.Size():]
	}
	return false
}
