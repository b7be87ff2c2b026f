// Package delivery hands the records of share groups (KIP-932) to their members. Package inflight has the rules.
//
// The catalog decides who gets which record, so safety rests on nothing here. This package only makes a request cost one commit:
//
//  1. The broker remembers the last state that the catalog returned for each share partition that its members fetch (a queue).
//  2. A request applies to a copy of that its own acknowledgements, and the acquisitions that other requests have yet to commit.
//     The copy says from which offset to read the log. One request at a time reads a queue, so no two read the same records.
//  3. It commits its acknowledgements and its acquisitions together, and sends the member what the catalog has granted.
//
// If another broker has changed the state meanwhile, the request is granted less than it has read, and it learns the new state.
// Brokers do not tell each other of such changes. One that has waiting members asks again every RefreshInterval, but only while
// records are in flight.
package delivery

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// RefreshInterval is how late a waiting member may learn that a lock has run out, or that another broker has released a record.
	RefreshInterval = 250 * time.Millisecond
	// With no records in flight, only an append or a reset of the group's offsets can change anything. A reset needs a group with
	// no members, so idleRefreshInterval matters only to a consumer that kept its share session while it was out of its group.
	idleRefreshInterval = 30 * time.Second
)

// Catalog is what Queues need from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	ChangeShares(ctx context.Context, changes []*catalog.ShareChange) error
	BeginShares(ctx context.Context, group string, starts map[topic.Partition]int64) error
}

// Queues are the share partitions that this broker's members fetch. They are safe for concurrent use.
type Queues struct {
	catalog Catalog

	mu     sync.Mutex // may be held while a queue's lock is taken
	queues map[catalog.SharePartition]*queue
}

// New returns Queues that have no consumers yet.
func New(c Catalog) *Queues {
	return &Queues{catalog: c, queues: map[catalog.SharePartition]*queue{}}
}

// A queue is what this broker knows of one share partition. It exists while any consumer has it.
type queue struct {
	mu        sync.Mutex
	consumers map[*Consumer]bool

	// records is the catalog's state as of sequence, and is never changed. It is nil until the catalog has given one.
	records  *inflight.Records
	sequence int64
	askedAt  time.Time

	// isReserved says that a request is reading the log, and has yet to say what it acquires.
	isReserved bool
	// uncommitted are the acquisitions that are on their way to the catalog.
	uncommitted []*inflight.Acquisition
	// bytesPerOffset is from the last read, or 0.
	bytesPerOffset int64
}

func (qs *Queues) attach(key catalog.SharePartition, c *Consumer) *queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[key]
	if q == nil {
		q = &queue{consumers: map[*Consumer]bool{}}
		qs.queues[key] = q
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.consumers[c] = true
	return q
}

func (qs *Queues) detach(key catalog.SharePartition, c *Consumer) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[key]

	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.consumers, c)
	if len(q.consumers) == 0 {
		delete(qs.queues, key)
	}
}

// find returns nil if no consumer has the share partition.
func (qs *Queues) find(key catalog.SharePartition) *queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return qs.queues[key]
}

// commit makes changes in the catalog, and keeps the states that it returns.
func (qs *Queues) commit(ctx context.Context, changes []*catalog.ShareChange) error {
	if len(changes) == 0 {
		return nil
	}
	if err := qs.catalog.ChangeShares(ctx, changes); err != nil {
		return err
	}
	for _, change := range changes {
		if q := qs.find(change.SharePartition); q != nil {
			q.learn(change.Records, change.Sequence)
		}
	}
	return nil
}

func (q *queue) learn(records *inflight.Records, sequence int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if sequence <= q.sequence {
		return
	}
	isSame := records != nil && q.records != nil && records.Equal(q.records)
	q.records = records
	q.sequence = sequence
	q.askedAt = time.Now()
	if !isSame {
		q.wakeLocked()
	}
}

func (q *queue) wakeLocked() {
	for c := range q.consumers {
		c.Wake()
	}
}

func (q *queue) hasRecordsInFlight() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.records != nil && len(q.records.Ranges) > 0
}

// beginRefresh reports whether the caller is to ask the catalog for the state. Of many callers at once, only one is.
func (q *queue) beginRefresh() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	interval := idleRefreshInterval
	switch {
	case q.records == nil:
		return true
	case len(q.records.Ranges) > 0:
		interval = RefreshInterval
	}
	if time.Since(q.askedAt) < interval {
		return false
	}
	q.askedAt = time.Now()
	return true
}

// withdraw ends a request's reservation, if it still has it, and forgets its acquisition, if it has one.
func (q *queue) withdraw(isReserver bool, acquisition *inflight.Acquisition) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if isReserver {
		q.isReserved = false
	}
	q.uncommitted = slices.DeleteFunc(q.uncommitted, func(a *inflight.Acquisition) bool { return a == acquisition })
	q.wakeLocked()
}
