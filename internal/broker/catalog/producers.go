package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// NewProducer returns an id for a producer that is idempotent but not transactional.
func (c *Catalog) NewProducer(ctx context.Context) (id int64, err error) {
	// A restore moves the counter far ahead, so it does not matter if a copy of the catalog lacks this change.
	err = c.writeUncounted(ctx, func(t *tx) error {
		id = t.newProducerID()
		return nil
	})
	return id, err
}

// An ActiveProducer is a producer that a partition remembers.
type ActiveProducer struct {
	ID int64
	sequence.Producer
	WrittenAt int64
	// FirstOffset is that of its open transaction in the partition, or -1.
	FirstOffset int64
}

// ProducersOfMany returns the producers that each of the partitions remembers, in one query.
func (c *Catalog) ProducersOfMany(ctx context.Context, ids []topic.Partition) (found map[topic.Partition][]ActiveProducer, err error) {
	err = c.read(ctx, func(t *tx) error {
		found = map[topic.Partition][]ActiveProducer{}
		isWanted, arg := inList(t, asInt64s(ids))
		query := `SELECT partition_id, producer, epoch, recent, written_at, COALESCE(first_offset, -1)
			FROM producers LEFT JOIN open_partitions USING (producer, partition_id)
			WHERE partition_id` + isWanted + " ORDER BY producer"

		var id int64
		var p ActiveProducer
		var recent []byte
		t.scanEach(query, []any{arg}, []any{&id, &p.ID, &p.Epoch, &recent, &p.WrittenAt, &p.FirstOffset}, func() {
			p.Producer = sequence.Unpack(p.Epoch, recent)
			found[topic.Partition(id)] = append(found[topic.Partition(id)], p)
		})
		return nil
	})
	return found, err
}

// ExpireProducers forgets the producers and the transactional ids that have been idle for the given times.
// Those with an open transaction are kept.
func (c *Catalog) ExpireProducers(ctx context.Context, producers, transactionalIDs time.Duration) error {
	forgetTransactionalIDs := func(t *tx, within string, args []any) {
		cutoff := t.now - transactionalIDs.Milliseconds()
		t.exec("DELETE FROM transactions WHERE "+within+" AND state <> 'Ongoing' AND updated_at < ?", append(args, cutoff)...)
	}
	if err := c.sweep(ctx, sweep{table: "transactions", key: []string{"id"}, step: forgetTransactionalIDs}); err != nil {
		return err
	}

	forgetProducers := func(t *tx, within string, args []any) {
		const isIdle = " AND written_at < ? AND producer NOT IN (SELECT producer FROM open_partitions)"
		cutoff := t.now - producers.Milliseconds()
		deleted := queryColumn[int64](t, "DELETE FROM producers WHERE "+within+isIdle+" RETURNING producer", append(args, cutoff)...)
		if len(deleted) > 0 {
			t.markProducersForgotten(slices.Max(deleted))
		}
	}
	return c.sweep(ctx, sweep{table: "producers", key: []string{"producer", "partition_id"}, step: forgetProducers})
}

// markProducersForgotten records that producers up to this id may have lost their state,
// and so may go on at any sequence number in a partition that does not know them. See mustStartAtZero.
func (t *tx) markProducersForgotten(upTo int64) {
	// A client can make its id up. That must not affect the ids that have yet to be given out.
	upTo = min(upTo, t.lockCounter("producer"))
	t.exec("UPDATE counters SET value = ? WHERE name = 'forgotten' AND value < ?", upTo, upTo)
}
