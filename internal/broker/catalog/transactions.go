package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Transaction is the row of a transactional id. One that does not exist has no State.
type Transaction struct {
	ID string
	sequence.Transaction
	TimeoutMillis int32
	StartedAt     int64 // -1 before its first transaction
}

const selectTransactions = "SELECT id, producer, epoch, previous_producer, previous_epoch, state, timeout, started_at FROM transactions "

func (x *Transaction) fields() []any {
	return []any{&x.ID, &x.Producer, &x.Epoch, &x.Previous.Producer, &x.Previous.Epoch, (*string)(&x.State), &x.TimeoutMillis, &x.StartedAt}
}

// mayWrite decides on a batch or on offsets of a transaction.
func (x *Transaction) mayWrite(who sequence.Identity, enlisted bool) error {
	if err := x.Check(who); errors.Is(err, kerr.ProducerFenced) {
		return kafkaerr.New(kerr.InvalidProducerEpoch, "%v", err)
	} else if err != nil {
		return err
	}
	if !enlisted {
		return kafkaerr.New(kerr.TransactionAbortable, "it was not added to the transaction")
	}
	return nil
}

func (t *tx) lockTransaction(id string) *Transaction {
	x := &Transaction{ID: id, StartedAt: -1}
	t.row(selectTransactions+"WHERE id = ?"+forUpdate, []any{[]byte(id)}, x.fields()...)
	return x
}

var replaceTransaction = replacing("id", "producer", "epoch", "previous_producer", "previous_epoch", "state", "timeout", "started_at", "updated_at")

func (t *tx) saveTransaction(x *Transaction) {
	t.insert("transactions", 9, []any{
		[]byte(x.ID), x.Producer, x.Epoch, x.Previous.Producer, x.Previous.Epoch, string(x.State), x.TimeoutMillis, x.StartedAt, t.now,
	}, replaceTransaction)
}

func (t *tx) begin(x *Transaction) {
	if x.State != sequence.Ongoing {
		x.State, x.StartedAt = sequence.Ongoing, t.now
		t.saveTransaction(x)
	}
}

func (t *tx) newProducer() int64 { return t.count("producer", 1) }

// NewProducer returns an id for a producer that is only idempotent.
func (c *Catalog) NewProducer(ctx context.Context) (id int64, err error) {
	err = c.tidy(ctx, func(t *tx) error { // a restore skips far ahead
		id = t.newProducer()
		return nil
	})
	return id, err
}

// InitTransactions gives a transactional id to a producer, and fences whoever had it.
func (c *Catalog) InitTransactions(ctx context.Context, id string, was sequence.Identity, timeoutMillis int32) (now sequence.Identity, err error) {
	err = c.write(ctx, func(t *tx) error {
		// Something to lock, so that two first calls do not both succeed as the first.
		t.exec("INSERT INTO transactions VALUES (?, -1, -1, -1, -1, '', 0, -1, 0) ON CONFLICT DO NOTHING", []byte(id))
		x := t.lockTransaction(id)
		ending, err := x.Init(was, t.newProducer)
		if err != nil {
			return err
		}
		x.TimeoutMillis, x.StartedAt, now = timeoutMillis, -1, x.Identity
		t.end(x, ending)
		return nil
	})
	return now, err
}

// AddToTransaction adds partitions and groups to a producer's transaction, and so begins it.
func (c *Catalog) AddToTransaction(ctx context.Context, id string, who sequence.Identity, partitions []topic.Partition, groups ...string) error {
	return c.write(ctx, func(t *tx) error {
		x := t.lockTransaction(id)
		if err := x.Check(who); err != nil {
			return err
		}
		t.begin(x)
		var values []any
		for _, key := range keys(partitions) {
			values = append(values, who.Producer, key, -1)
		}
		t.insert("open_partitions", 3, values, " ON CONFLICT DO NOTHING")
		for _, group := range groups {
			t.enlistGroup(who.Producer, group)
		}
		return nil
	})
}

func (t *tx) enlistGroup(producer int64, group string) {
	t.exec("INSERT INTO open_groups VALUES (?, ?) ON CONFLICT DO NOTHING", producer, []byte(group))
}

// EndTransaction commits or aborts, and returns who the producer now is. bump is KIP-890.
func (c *Catalog) EndTransaction(ctx context.Context, id string, who sequence.Identity, commit, bump bool) (now sequence.Identity, err error) {
	err = c.write(ctx, func(t *tx) error {
		x := t.lockTransaction(id)
		ending, err := x.End(who, commit, bump, t.newProducer)
		if now, t.idle = x.Identity, ending == nil; ending != nil {
			t.end(x, ending)
		}
		return err
	})
	return now, err
}

// end saves x, and carries out its ending if it has one: markers, aborted ranges and offsets.
func (t *tx) end(x *Transaction, ending *sequence.Ending) {
	t.saveTransaction(x)
	if ending == nil {
		return
	}
	t.settleOffsets(ending)
	ids := t.openPartitions(ending.Producer)
	s := &sequencer{tx: t, partitions: t.partitions(forUpdate, ids...), producers: map[producerKey]*producerState{}}
	s.loadProducer(ending.Producer, ids)
	t.exec("DELETE FROM open_partitions WHERE producer = ?", ending.Producer)
	stillOpen := t.firstOpenOffsets(ids)
	var aborts []any
	for key, state := range s.producers {
		p := s.partitions[key.partition]
		if p == nil {
			continue
		}
		state.Raise(ending.Epoch)
		state.changed = true
		marker := batch.ControlBatch(ending.Producer, ending.Epoch, ending.Commit, t.now)
		marker.SetBaseOffset(p.HighWatermark)
		s.extend(p, marker, Extent{ControlBatch: marker})
		p.LastStableOffset = p.HighWatermark
		if first, ok := stillOpen[p.ID]; ok {
			p.LastStableOffset = first
		}
		if !ending.Commit && state.firstOffset >= 0 {
			p.LastAbort = marker.BaseOffset()
			aborts = append(aborts, int64(p.ID), p.LastAbort, state.firstOffset, p.LastStableOffset, ending.Producer)
		}
	}
	t.insert("aborts", 5, aborts, "")
	s.save()
}

func (t *tx) openPartitions(producer int64) []topic.Partition {
	return all(t, itself[topic.Partition], "SELECT partition_id FROM open_partitions WHERE producer = ? ORDER BY partition_id", producer)
}

// AbortOverdue aborts the transactions that have outlived their timeouts, and returns their ids.
// One that cannot be aborted does not hold back the others: the error names it.
func (c *Catalog) AbortOverdue(ctx context.Context) (aborted []string, err error) {
	var overdue []string
	err = c.read(ctx, func(t *tx) error {
		const query = "SELECT id FROM transactions WHERE state = 'Ongoing' AND started_at + timeout < ? ORDER BY id"
		overdue = all(t, itself[string], query, t.now)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var failures int
	var firstFailure error
	for _, id := range overdue {
		done, err := c.abortIfOverdue(ctx, id)
		switch {
		case err == nil && done:
			aborted = append(aborted, id)
		case err == nil:
			// It has ended meanwhile.
		case ctx.Err() != nil, errors.Is(err, ErrUnreachable):
			return aborted, err
		default:
			failures++
			firstFailure = cmp.Or(firstFailure, fmt.Errorf("transactional id %.200q: %w", id, err))
		}
	}
	if failures > 0 {
		return aborted, fmt.Errorf("cannot abort %d of %d overdue transactions; %w", failures, len(overdue), firstFailure)
	}
	return aborted, nil
}

func (c *Catalog) abortIfOverdue(ctx context.Context, id string) (aborted bool, err error) {
	err = c.write(ctx, func(t *tx) error {
		x := t.lockTransaction(id)
		aborted = x.State == sequence.Ongoing && x.StartedAt+int64(x.TimeoutMillis) < t.now
		if aborted {
			t.end(x, x.Expire(t.newProducer))
		}
		return nil
	})
	return aborted, err
}

// Transactions returns every transactional id.
func (c *Catalog) Transactions(ctx context.Context) (found []Transaction, err error) {
	err = c.read(ctx, func(t *tx) error {
		found = all(t, (*Transaction).fields, selectTransactions+"ORDER BY id")
		return nil
	})
	return found, err
}

// Transaction returns one transactional id, and the partitions of its ongoing transaction.
func (c *Catalog) Transaction(ctx context.Context, id string) (x Transaction, partitions []topic.Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		if !t.row(selectTransactions+"WHERE id = ?", []any{[]byte(id)}, x.fields()...) {
			return kafkaerr.New(kerr.TransactionalIDNotFound, "there is no such transactional id")
		}
		partitions = t.openPartitions(x.Producer)
		return nil
	})
	return x, partitions, err
}

// An ActiveProducer is a producer that a partition remembers.
type ActiveProducer struct {
	ID int64
	sequence.Producer
	WrittenAt   int64
	FirstOffset int64 // of its open transaction, or -1
}

// Producers returns those that a partition remembers.
func (c *Catalog) Producers(ctx context.Context, id topic.Partition) ([]ActiveProducer, error) {
	found, err := c.ProducersOfMany(ctx, []topic.Partition{id})
	return found[id], err
}
