package catalog

// Producer ids
//
// Kafka counts producer ids from 0, and its producers bring theirs along when their topics are migrated here. If two producers
// had one id, the batches of one could be dropped as duplicates of the other's. So ids here begin far above any of Kafka's, at a
// base that is drawn at random, because the source may be another Yarder.
//
// Earlier releases counted from 1. Those of their ids that are still in use can collide, and CollidingProducers finds them.
// A producer gets a new id when it is restarted, even if it has a transactional id.

import (
	"context"
	"math/rand/v2"
	"slices"
)

const (
	// producerBaseStep leaves each cluster 2^40 ids, of which a restore skips 2^32.
	producerBaseStep = 1 << 40
	// producerBases keeps ids below 2^53, so that they stay exact as numbers in JSON.
	producerBases = 1<<13 - 2
)

func (t *tx) newProducerID() int64 {
	id := t.addToCounter("producer", 1)
	if id > producerBaseStep {
		return id
	}
	base := (1 + rand.Int64N(producerBases)) * producerBaseStep
	t.exec("UPDATE counters SET value = ? WHERE name = 'last_low_producer'", id-1)
	t.exec("UPDATE counters SET value = ? WHERE name = 'producer_base'", base)
	return t.addToCounter("producer", base+1-id)
}

// haveSameBase reports whether one cluster may have given out both ids.
func haveSameBase(a, b int64) bool { return a/producerBaseStep == b/producerBaseStep }

// CollidingProducers returns those of a source's producer ids that a producer of this cluster has, or may be given.
func (c *Catalog) CollidingProducers(ctx context.Context, ids []int64) (colliding []int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		var last, lastLow, base int64
		t.counterLater("producer", &last)
		t.counterLater("last_low_producer", &lastLow)
		t.counterLater("producer_base", &base)
		t.await()
		if base == 0 {
			lastLow = last
		}

		colliding = nil
		var low []int64
		for _, id := range ids {
			switch {
			case base > 0 && haveSameBase(id, base):
				colliding = append(colliding, id)
			case id > 0 && id <= lastLow:
				low = append(low, id)
			}
		}
		isLow, arg := inList(t, low)
		query := "SELECT producer FROM transactions WHERE producer" + isLow + `
			UNION SELECT producer FROM producers JOIN topics ON number = partition_id >> 20 WHERE epoch_base = 0 AND producer` + isLow
		colliding = append(colliding, queryColumn[int64](t, query, arg, arg)...)
		return nil
	})
	slices.Sort(colliding)
	return slices.Compact(colliding), err
}
