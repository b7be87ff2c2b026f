package catalog

// Kafka's transactions
//
// Kafka ends a transaction in two phases: its coordinator logs the decision, and then sends a control batch to the
// leader of each partition. Here the coordinator's state, the partitions and the groups' offsets are in one database,
// so the end is one SQL transaction, and the states PrepareCommit and PrepareAbort do not exist. Package sequence
// decides what a request may do. This file stores the result.
//
//   - InitTransactions gives the transactional id's row a producer id and an epoch. That fences the earlier holder,
//     and aborts what it had open.
//   - A partition or a group is enlisted by a row in open_partitions or open_groups. AddToTransaction adds it, or
//     under KIP-890 the first write does.
//   - Batches are committed like any others (see commit.go), and get their offsets at once. The first in a partition
//     is noted in open_partitions. Offsets of groups are stored beside the committed ones, under the producer's id.
//   - The end (applyEnding) appends a control batch to each enlisted partition, raises its last stable offset, records
//     the range in aborts if it is an abort, and commits or drops the groups' offsets. A control batch is in no WAL
//     file: its bytes are in its extent's row, until the janitor copies them into a segment.
//
// The invariant is that a partition's last stable offset is the first offset of its oldest open transaction, or its high
// watermark if it has none. Every step above first locks the transactional id's row, and checks the producer's epoch
// under that lock. So a write comes wholly before the end or wholly after it, and a fenced producer writes nothing.
//
// A broker keeps nothing of a transaction in memory, so any broker can serve any step, and a crash leaves nothing half
// done. A producer that was not answered repeats its request, which package sequence recognises. If the producer has
// died, the janitor calls AbortOverdue, which aborts the transaction once its timeout has passed.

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

// A Transaction is the row of a transactional id. For an id that does not exist, State is "".
type Transaction struct {
	ID string
	sequence.Transaction
	TimeoutMillis int32
	// StartedAt is when its latest transaction began, or -1 if its producer has begun none.
	StartedAt int64
}

const notStarted = -1

const selectTransactions = "SELECT id, producer, epoch, previous_producer, previous_epoch, state, timeout, started_at FROM transactions "

func (txn *Transaction) fields() []any {
	return []any{
		&txn.ID, &txn.Producer, &txn.Epoch, &txn.Previous.Producer, &txn.Previous.Epoch,
		(*string)(&txn.State), &txn.TimeoutMillis, &txn.StartedAt,
	}
}

// checkWrite decides whether a producer may write a batch or offsets in the transaction.
// enlisted says whether the partition or the group is part of it.
func (txn *Transaction) checkWrite(who sequence.Identity, enlisted bool) error {
	err := txn.Check(who)
	switch {
	case errors.Is(err, kerr.ProducerFenced):
		// Kafka answers a fenced producer's writes with this code, and only its other requests with PRODUCER_FENCED.
		return kafkaerr.New(kerr.InvalidProducerEpoch, "%v", err)
	case err != nil:
		return err
	case !enlisted:
		return kafkaerr.New(kerr.TransactionAbortable, "it was not added to the transaction")
	default:
		return nil
	}
}

func (t *tx) lockTransaction(id string) *Transaction {
	txn := &Transaction{ID: id, StartedAt: notStarted}
	t.scanRow(selectTransactions+"WHERE id = ?"+forUpdate, []any{[]byte(id)}, txn.fields()...)
	return txn
}

var upsertTransaction = onConflictUpdate("id",
	"producer", "epoch", "previous_producer", "previous_epoch", "state", "timeout", "started_at", "updated_at")

func (t *tx) saveTransaction(txn *Transaction) {
	row := []any{
		[]byte(txn.ID), txn.Producer, txn.Epoch, txn.Previous.Producer, txn.Previous.Epoch,
		string(txn.State), txn.TimeoutMillis, txn.StartedAt, t.now,
	}
	t.insert("transactions", len(row), row, upsertTransaction)
}

// markOngoing begins a transaction, and so starts its timeout, unless it has begun.
func (t *tx) markOngoing(txn *Transaction) {
	if txn.State == sequence.Ongoing {
		return
	}
	txn.State = sequence.Ongoing
	txn.StartedAt = t.now
	t.saveTransaction(txn)
}

// InitTransactions gives a transactional id to a producer, and fences whoever had it.
// was is the identity that the producer has had so far, or sequence.Nobody.
func (c *Catalog) InitTransactions(
	ctx context.Context, id string, was sequence.Identity, timeoutMillis int32,
) (given sequence.Identity, err error) {
	err = c.write(ctx, func(t *tx) error {
		// A new id needs a row to lock, or two first calls would both succeed as the first.
		t.exec("INSERT INTO transactions VALUES (?, -1, -1, -1, -1, '', 0, -1, 0) ON CONFLICT DO NOTHING", []byte(id))
		txn := t.lockTransaction(id)
		ending, err := txn.Init(was, t.newProducerID)
		if err != nil {
			return err
		}

		txn.TimeoutMillis = timeoutMillis
		txn.StartedAt = notStarted
		t.saveTransaction(txn)
		if ending != nil {
			t.applyEnding(ending)
		}
		given = txn.Identity
		return nil
	})
	return given, err
}

// AddToTransaction enlists partitions and groups in a producer's transaction, and so begins it.
func (c *Catalog) AddToTransaction(
	ctx context.Context, id string, who sequence.Identity, partitions []topic.Partition, groups ...string,
) error {
	return c.write(ctx, func(t *tx) error {
		txn := t.lockTransaction(id)
		if err := txn.Check(who); err != nil {
			return err
		}
		t.markOngoing(txn)

		var rows []any
		for _, partition := range sortedArgs(partitions) {
			rows = append(rows, who.Producer, partition, noOffset)
		}
		t.insert("open_partitions", 3, rows, onConflictDoNothing)
		for _, group := range groups {
			t.enlistGroup(who.Producer, group)
		}
		return nil
	})
}

func (t *tx) enlistGroup(producer int64, group string) {
	t.exec("INSERT INTO open_groups VALUES (?, ?) ON CONFLICT DO NOTHING", producer, []byte(group))
}

// EndTransaction commits or aborts, and returns the producer's identity from now on.
// With bumpEpoch, which is KIP-890, that has a new epoch.
func (c *Catalog) EndTransaction(
	ctx context.Context, id string, who sequence.Identity, commit, bumpEpoch bool,
) (next sequence.Identity, err error) {
	err = c.write(ctx, func(t *tx) error {
		txn := t.lockTransaction(id)
		ending, err := txn.End(who, commit, bumpEpoch, t.newProducerID)
		next = txn.Identity
		if ending == nil {
			// The request is refused, or repeats one that has succeeded.
			t.unchanged = true
			return err
		}
		t.saveTransaction(txn)
		t.applyEnding(ending)
		return nil
	})
	return next, err
}

// applyEnding commits or aborts a locked transaction in each of its groups and partitions.
func (t *tx) applyEnding(ending *sequence.Ending) {
	t.resolvePendingOffsets(ending)

	ids := t.openPartitions(ending.Producer)
	s := newSequencer(t)
	s.partitions = t.loadPartitions(forUpdate, ids...)
	s.loadProducer(ending.Producer, ids)
	t.exec("DELETE FROM open_partitions WHERE producer = ?", ending.Producer)
	stillOpen := t.firstOpenOffsets(ids)

	var abortRows []any
	for key, state := range s.producers {
		p := s.partitions[key.partition]
		if p == nil {
			// Its topic has been deleted.
			continue
		}
		state.RaiseEpoch(ending.Epoch)
		state.changed = true

		control := batch.ControlBatch(ending.Producer, ending.Epoch, ending.Commit, t.now)
		control.SetBaseOffset(p.HighWatermark)
		s.appendBatch(p, control, Extent{ControlBatch: control})

		p.LastStableOffset = p.HighWatermark
		if first, ok := stillOpen[p.ID]; ok {
			p.LastStableOffset = first
		}
		if !ending.Commit && state.hasOpenRecords() {
			p.LastAbort = control.BaseOffset()
			abortRows = append(abortRows, int64(p.ID), p.LastAbort, state.firstOffset, p.LastStableOffset, ending.Producer)
		}
	}
	t.insert("aborts", 5, abortRows, "")
	s.save()
}

// openPartitions returns the partitions that are enlisted in a producer's open transaction.
func (t *tx) openPartitions(producer int64) []topic.Partition {
	return queryColumn[topic.Partition](t, "SELECT partition_id FROM open_partitions WHERE producer = ? ORDER BY partition_id", producer)
}

// firstOpenOffsets returns where the oldest open transaction begins, for those of the partitions that have one.
func (t *tx) firstOpenOffsets(ids []topic.Partition) map[topic.Partition]int64 {
	isWanted, arg := inList(t, asInt64s(ids))
	query := `SELECT partition_id, MIN(first_offset) FROM open_partitions
		WHERE first_offset >= 0 AND partition_id` + isWanted + " GROUP BY partition_id"

	found := map[topic.Partition]int64{}
	var id, first int64
	t.scanEach(query, []any{arg}, []any{&id, &first}, func() { found[topic.Partition(id)] = first })
	return found
}

// AbortOverdue aborts the transactions that have outlived their timeouts, and returns their ids.
// One that cannot be aborted does not hold back the others: the error names it.
func (c *Catalog) AbortOverdue(ctx context.Context) (aborted []string, err error) {
	var overdue []string
	err = c.read(ctx, func(t *tx) error {
		const query = "SELECT id FROM transactions WHERE state = 'Ongoing' AND started_at + timeout < ? ORDER BY id"
		overdue = queryColumn[string](t, query, t.now)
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

// abortIfOverdue checks again under the lock, since the producer may have ended the transaction meanwhile.
func (c *Catalog) abortIfOverdue(ctx context.Context, id string) (aborted bool, err error) {
	err = c.write(ctx, func(t *tx) error {
		txn := t.lockTransaction(id)
		aborted = txn.State == sequence.Ongoing && txn.StartedAt+int64(txn.TimeoutMillis) < t.now
		if aborted {
			ending := txn.AbortAndFence(t.newProducerID)
			t.saveTransaction(txn)
			t.applyEnding(ending)
		}
		return nil
	})
	return aborted, err
}

// Transactions returns every transactional id.
func (c *Catalog) Transactions(ctx context.Context) (found []Transaction, err error) {
	err = c.read(ctx, func(t *tx) error {
		found = queryAll(t, (*Transaction).fields, selectTransactions+"ORDER BY id")
		return nil
	})
	return found, err
}

// Transaction returns one transactional id, and the partitions of its ongoing transaction.
func (c *Catalog) Transaction(ctx context.Context, id string) (txn Transaction, partitions []topic.Partition, err error) {
	err = c.read(ctx, func(t *tx) error {
		if !t.scanRow(selectTransactions+"WHERE id = ?", []any{[]byte(id)}, txn.fields()...) {
			return kafkaerr.New(kerr.TransactionalIDNotFound, "there is no such transactional id")
		}
		partitions = t.openPartitions(txn.Producer)
		return nil
	})
	return txn, partitions, err
}
