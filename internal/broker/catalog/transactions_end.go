package catalog

// Ending transactions
//
// Any number of transactions end in three round trips. transactions.go explains what an end does.
//
//  1. The transactional ids are locked, and their partitions and groups are read. That decides which of them end.
//  2. Those groups and partitions are locked, and the pending offsets and the producers' states are read.
//  3. All is written, with COMMIT.

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An endRequest is a call of EndTransaction.
type endRequest struct {
	id        string
	who       sequence.Identity
	commit    bool
	bumpEpoch bool
	// next is the result.
	next sequence.Identity
}

// An openTransaction is all that a producer has enlisted.
type openTransaction struct {
	partitions []*producerState
	groups     []string
}

// An end is a transaction whose outcome has been decided.
type end struct {
	*sequence.Ending
	openTransaction
}

// EndTransaction commits or aborts, and returns the producer's identity from now on.
// With bumpEpoch, which is KIP-890, that has a new epoch.
func (c *Catalog) EndTransaction(
	ctx context.Context, id string, who sequence.Identity, commit, bumpEpoch bool,
) (next sequence.Identity, err error) {
	request := &endRequest{id: id, who: who, commit: commit, bumpEpoch: bumpEpoch}
	if err := c.gathered.ends.do(ctx, request, c.serveEnds); err != nil {
		return sequence.Nobody, err
	}
	return request.next, nil
}

func (c *Catalog) serveEnds(ctx context.Context, requests []*pending[*endRequest]) (served int, err error) {
	ids := make([]string, len(requests))
	producers := make([]int64, len(requests))
	for i, p := range requests {
		ids[i] = p.request.id
		producers[i] = p.request.who.Producer
	}

	err = c.write(ctx, func(t *tx) error {
		s := newSequencer(t)
		s.lockTransactionsLater(ids)
		// What is read for a producer that does not hold its id is not guarded. It is not used, since its request is refused.
		open := t.loadOpenTransactionsLater(producers)
		t.await()

		fitting := thoseThatFit(requests, func(r *endRequest) int { return len(open[r.who.Producer].partitions) })
		served = len(fitting)
		var ends []end
		applyEach(fitting, func(r *endRequest) error {
			txn := s.transactions[r.id]
			ending, err := txn.End(r.who, r.commit, r.bumpEpoch, t.newProducerID)
			r.next = txn.Identity
			if ending == nil {
				// The request is refused, or repeats one that has succeeded.
				return err
			}
			s.changedTransactions[txn.ID] = txn
			ends = append(ends, end{Ending: ending, openTransaction: open[ending.Producer]})
			// A later request of this producer may abort again, and must find nothing open.
			delete(open, ending.Producer)
			return nil
		})

		t.unchanged = len(ends) == 0
		s.applyEnds(ends)
		s.save()
		return nil
	})
	return served, err
}

// applyEnding commits or aborts one locked transaction in each of its groups and partitions.
func (t *tx) applyEnding(ending *sequence.Ending) {
	s := newSequencer(t)
	open := t.loadOpenTransactionsLater([]int64{ending.Producer})
	t.await()
	s.applyEnds([]end{{Ending: ending, openTransaction: open[ending.Producer]}})
	s.save()
}

// loadOpenTransactionsLater returns what each of the producers has enlisted. The result is there after await.
func (t *tx) loadOpenTransactionsLater(producers []int64) map[int64]openTransaction {
	found := map[int64]openTransaction{}
	isWanted, arg := inList(t, producers)

	row := producerState{enlisted: true}
	dest := []any{&row.key.producer, (*int64)(&row.key.partition), &row.firstOffset}
	t.scanLater("SELECT producer, partition_id, first_offset FROM open_partitions WHERE producer"+isWanted, []any{arg}, dest, func() {
		open := found[row.key.producer]
		open.partitions = append(open.partitions, new(row))
		found[row.key.producer] = open
	})

	var producer int64
	var group string
	t.scanLater("SELECT producer, group_id FROM open_groups WHERE producer"+isWanted, []any{arg}, []any{&producer, &group}, func() {
		open := found[producer]
		open.groups = append(open.groups, group)
		found[producer] = open
	})
	return found
}

// applyEnds commits or aborts locked transactions, in order, in each of their groups and partitions.
func (s *sequencer) applyEnds(ends []end) {
	pendingOffsets := s.takePendingOffsetsLater(ends)
	stillOpen := s.leavePartitionsLater(ends)
	s.await()

	s.commitPendingOffsets(ends, pendingOffsets)
	openAfter := firstOffsetsAfter(ends, stillOpen)
	var abortRows []any
	for _, e := range ends {
		for _, state := range e.partitions {
			p := s.partitions[state.key.partition]
			if p == nil {
				// Its topic has been deleted.
				continue
			}
			s.appendControlBatch(p, state, e.Ending)
			p.LastStableOffset = min(p.HighWatermark, openAfter[state.key])
			if !e.Commit && state.hasOpenRecords() {
				p.LastAbort = p.HighWatermark - 1
				abortRows = append(abortRows, int64(p.ID), p.LastAbort, state.firstOffset, p.LastStableOffset, e.Producer)
			}
		}
	}
	s.insert("aborts", 5, abortRows, "")
}

func (s *sequencer) appendControlBatch(p *lockedPartition, state *producerState, ending *sequence.Ending) {
	state.RaiseEpoch(ending.Epoch)
	s.markChanged(state)

	control := batch.ControlBatch(ending.Producer, ending.Epoch, ending.Commit, s.now)
	control.SetBaseOffset(p.HighWatermark)
	s.appendBatch(p, control, Extent{ControlBatch: control})
	s.change.ControlBatches = append(s.change.ControlBatches, ControlBatch{Partition: p.ID, Batch: control})
}

// noneOpen is the first offset of the oldest open transaction in a partition that has none.
const noneOpen = math.MaxInt64

// leavePartitionsLater locks the partitions of the transactions, loads their producers' states, and takes them out of
// open_partitions. After await, the result says for each partition where the oldest of the other transactions begins.
func (s *sequencer) leavePartitionsLater(ends []end) (stillOpen map[topic.Partition]int64) {
	s.producers = map[producerKey]*producerState{}
	stillOpen = map[topic.Partition]int64{}
	var producers []int64
	var keys []any
	for _, e := range ends {
		producers = append(producers, e.Producer)
		for _, state := range e.partitions {
			s.producers[state.key] = state
			stillOpen[state.key.partition] = noneOpen
			keys = append(keys, state.key.producer, int64(state.key.partition))
		}
	}
	if len(keys) == 0 {
		return stillOpen
	}

	ids := slices.Collect(maps.Keys(stillOpen))
	s.lockPartitionsLater(ids)
	s.loadProducersLater(keys)
	hasEnded, arg := inList(s.tx, producers)
	s.exec("DELETE FROM open_partitions WHERE producer"+hasEnded, arg)

	wanted := make([]any, len(ids))
	for i, id := range ids {
		wanted[i] = int64(id)
	}
	const selectOldest = `SELECT id, COALESCE(
		(SELECT first_offset FROM open_partitions WHERE partition_id = id AND first_offset >= 0 ORDER BY first_offset LIMIT 1), -1)
		FROM wanted`
	var id, first int64
	s.withRows(1, wanted, func(rows string, args []any) {
		s.scanLater("WITH wanted (id) AS ("+rows+") "+selectOldest, args, []any{&id, &first}, func() {
			if first >= 0 {
				stillOpen[topic.Partition(id)] = first
			}
		})
	})
	return stillOpen
}

// firstOffsetsAfter returns, for each control batch, where the oldest transaction begins that is still open after it.
// That is one of stillOpen, which it changes, or one of the ends that come later.
func firstOffsetsAfter(ends []end, stillOpen map[topic.Partition]int64) map[producerKey]int64 {
	after := map[producerKey]int64{}
	for _, e := range slices.Backward(ends) {
		for _, state := range e.partitions {
			id := state.key.partition
			after[state.key] = stillOpen[id]
			if state.hasOpenRecords() {
				stillOpen[id] = min(stillOpen[id], state.firstOffset)
			}
		}
	}
	return after
}
