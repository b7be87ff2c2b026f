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
//   - The end (transactions_end.go) appends a control batch to each enlisted partition, raises its last stable offset, records
//     the range in aborts if it is an abort, and commits or drops the groups' offsets. A control batch is in no WAL
//     file: its bytes are in its extent's row, until the janitor copies them into a pack.
//
// The invariant is that a partition's last stable offset is the first offset of its oldest open transaction, or its high
// watermark if it has none. Every step above first locks the transactional id's row, and checks the producer's epoch
// under that lock. So a write comes wholly before the end or wholly after it, and a fenced producer writes nothing.
//
// Requests of many producers share a SQL transaction; see gather.go.
//
// A broker keeps nothing of a transaction in memory, so any broker can serve any step, and a crash leaves nothing half
// done. A producer that was not answered repeats its request, which package sequence recognises. If the producer has
// died, the janitor calls AbortOverdue, which aborts the transaction once its timeout has passed.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/sequence"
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

// saveTransaction stores transactional ids that are locked. None may be named twice.
func (t *tx) saveTransaction(transactions ...*Transaction) {
	const columns = 9
	rows := make([]any, 0, columns*len(transactions))
	for _, txn := range transactions {
		rows = append(rows,
			[]byte(txn.ID), txn.Producer, txn.Epoch, txn.Previous.Producer, txn.Previous.Epoch,
			string(txn.State), txn.TimeoutMillis, txn.StartedAt, t.now)
	}
	t.insert("transactions", columns, rows, upsertTransaction)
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

		if was == sequence.Nobody && txn.Producer < producerBaseStep {
			// An earlier release gave this id out, and one of Kafka's may collide with it. See producer_ids.go.
			txn.Identity = sequence.Identity{Producer: t.newProducerID()}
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

// An enlistment is a request to add partitions and groups to a transaction.
type enlistment struct {
	id         string
	who        sequence.Identity
	partitions []topic.Partition
	groups     []string
}

func (e enlistment) rows() int { return len(e.partitions) + len(e.groups) }

// AddToTransaction enlists partitions and groups in a producer's transaction, and so begins it.
func (c *Catalog) AddToTransaction(
	ctx context.Context, id string, who sequence.Identity, partitions []topic.Partition, groups ...string,
) error {
	request := enlistment{id: id, who: who, partitions: partitions, groups: groups}
	if slices.ContainsFunc(groups, isTooLongToGather) {
		return serveAlone(ctx, request, c.serveEnlistments)
	}
	return c.gathered.enlistments.do(ctx, request, c.serveEnlistments)
}

func (c *Catalog) serveEnlistments(ctx context.Context, requests []*pending[enlistment]) (served int, err error) {
	requests = thoseThatFit(requests, enlistment.rows)
	ids := make([]string, len(requests))
	for i, p := range requests {
		ids[i] = p.request.id
	}

	return len(requests), c.write(ctx, func(t *tx) error {
		s := newSequencer(t)
		s.lockTransactionsLater(ids)
		t.await()

		var partitionRows, groupRows []any
		accepted := applyEach(requests, func(e enlistment) error {
			txn := s.transactions[e.id]
			if err := txn.Check(e.who); err != nil {
				return err
			}
			s.markOngoing(txn)
			for _, partition := range e.partitions {
				partitionRows = append(partitionRows, e.who.Producer, int64(partition), noOffset)
			}
			for _, group := range e.groups {
				groupRows = append(groupRows, e.who.Producer, []byte(group))
			}
			return nil
		})

		t.unchanged = accepted == 0
		t.insert("open_partitions", 3, partitionRows, onConflictDoNothing)
		t.insert("open_groups", 2, groupRows, onConflictDoNothing)
		s.save()
		return nil
	})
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

// AbortProducer aborts a producer's open transaction, in all of its partitions, and fences the producer.
// It does nothing if the producer has none.
func (c *Catalog) AbortProducer(ctx context.Context, producer sequence.Identity) error {
	return c.write(ctx, func(t *tx) error {
		var id string
		if !t.scanRow("SELECT id FROM transactions WHERE state = 'Ongoing' AND producer = ?", []any{producer.Producer}, &id) {
			return nil
		}
		txn := t.lockTransaction(id)
		if txn.State != sequence.Ongoing || txn.Producer != producer.Producer {
			return nil
		}
		if txn.Epoch != producer.Epoch {
			return kafkaerr.New(kerr.InvalidProducerEpoch, "the producer's epoch is %d", txn.Epoch)
		}
		ending := txn.AbortAndFence(t.newProducerID)
		t.saveTransaction(txn)
		t.applyEnding(ending)
		return nil
	})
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
		const selectOpen = "SELECT partition_id FROM open_partitions WHERE producer = ? ORDER BY partition_id"
		partitions = queryColumn[topic.Partition](t, selectOpen, txn.Producer)
		return nil
	})
	return txn, partitions, err
}
