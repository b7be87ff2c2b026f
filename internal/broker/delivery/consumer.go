package delivery

import (
	"context"
	"math/rand/v2"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Consumer is a member of a share group in one share session. Only Wake is safe for concurrent use.
type Consumer struct {
	*Queues
	group  string
	holder inflight.Holder
	woken  chan struct{}

	partitions map[topic.Partition]*queue
	// newPartitions are those for which the catalog has yet to answer this consumer.
	newPartitions map[topic.Partition]bool
}

// NewConsumer returns a Consumer with no partitions. It must be closed.
func (qs *Queues) NewConsumer(group, member string) *Consumer {
	return &Consumer{
		Queues:        qs,
		group:         group,
		holder:        inflight.Holder{Member: member, Session: rand.Int64()},
		woken:         make(chan struct{}, 1),
		partitions:    map[topic.Partition]*queue{},
		newPartitions: map[topic.Partition]bool{},
	}
}

func (c *Consumer) key(id topic.Partition) catalog.SharePartition {
	return catalog.SharePartition{Group: c.group, Partition: id}
}

// Woken has a value whenever records may have become available, other than by an append or by the passing of time.
func (c *Consumer) Woken() <-chan struct{} { return c.woken }

// Wake gives Woken a value.
func (c *Consumer) Wake() {
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

// HasRecordsInFlight reports whether any member holds records of the consumer's partitions, or has released some.
// While that is so, a consumer that waits must call Refresh every RefreshInterval.
func (c *Consumer) HasRecordsInFlight() bool {
	for _, q := range c.partitions {
		if q.hasRecordsInFlight() {
			return true
		}
	}
	return false
}

// SetPartitions says which partitions the consumer fetches. It keeps the records that it holds of any others.
func (c *Consumer) SetPartitions(ids []topic.Partition) {
	isWanted := make(map[topic.Partition]bool, len(ids))
	for _, id := range ids {
		isWanted[id] = true
		if c.partitions[id] == nil {
			c.partitions[id] = c.attach(c.key(id), c)
			c.newPartitions[id] = true
		}
	}
	for id := range c.partitions {
		if !isWanted[id] {
			c.detach(c.key(id), c)
			delete(c.partitions, id)
			delete(c.newPartitions, id)
		}
	}
}

// A StartFunc returns the offsets at which a group begins partitions, and the errors of those for which it cannot tell.
type StartFunc func(ids []topic.Partition) (map[topic.Partition]int64, map[topic.Partition]error)

// Refresh asks the catalog for the states that are missing or old, and begins the partitions that the group has not begun.
// It returns the errors of the partitions that cannot be fetched.
func (c *Consumer) Refresh(ctx context.Context, rules inflight.Rules, findStarts StartFunc) map[topic.Partition]error {
	var due []topic.Partition
	for id, q := range c.partitions {
		if q.beginRefresh() || c.newPartitions[id] {
			due = append(due, id)
		}
	}
	failures := map[topic.Partition]error{}
	notBegun := c.refresh(ctx, due, rules, failures)
	if len(notBegun) == 0 {
		return failures
	}

	starts, errs := findStarts(notBegun)
	err := c.catalog.BeginShares(ctx, c.group, starts)
	if err == nil {
		notBegun = c.refresh(ctx, notBegun, rules, failures)
		err = catalog.ErrNoTopic
	}
	for _, id := range notBegun {
		failures[id] = err
		if errs[id] != nil {
			failures[id] = errs[id]
		}
	}
	return failures
}

// refresh adds to failures, and returns the partitions that the group has not begun.
func (c *Consumer) refresh(
	ctx context.Context, ids []topic.Partition, rules inflight.Rules, failures map[topic.Partition]error,
) (notBegun []topic.Partition) {
	var changes []*catalog.ShareChange
	for _, id := range ids {
		isNew := c.newPartitions[id]
		apply := func(records *inflight.Records, now int64) {
			records.Expire(rules, now)
			if isNew {
				// A client gives up the records of a session that it has lost. If that session's broker has died, nobody
				// else would release them before their locks run out.
				records.ReleaseHeld(rules, c.isEarlierSession)
			}
		}
		changes = append(changes, &catalog.ShareChange{SharePartition: c.key(id), Apply: apply})
	}

	err := c.commit(ctx, changes)
	for i, id := range ids {
		switch {
		case err != nil:
			failures[id] = err
		case changes[i].Err != nil:
			failures[id] = changes[i].Err
		case changes[i].Records == nil:
			notBegun = append(notBegun, id)
		default:
			delete(c.newPartitions, id)
		}
	}
	return notBegun
}

func (c *Consumer) isEarlierSession(h inflight.Holder) bool {
	return h.Member == c.holder.Member && h != c.holder
}

// Close releases the records that the consumer holds in its partitions. If that fails, their locks run out in time.
func (c *Consumer) Close(ctx context.Context, rules inflight.Rules) error {
	release := func(records *inflight.Records, _ int64) {
		records.ReleaseHeld(rules, func(h inflight.Holder) bool { return h == c.holder })
	}
	var changes []*catalog.ShareChange
	for id := range c.partitions {
		changes = append(changes, &catalog.ShareChange{SharePartition: c.key(id), Apply: release})
	}
	c.SetPartitions(nil)
	return c.commit(ctx, changes)
}
