package janitor_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

// withClock runs a broker of a cluster whose clock starts at the given time.
// A synctest bubble has a clock of its own, while PostgreSQL keeps the real time.
func withClock(t *testing.T, now time.Time, url string, bucket *storetest.Memory, run func(h *harness)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now))
		database, err := catalog.ParseDatabase(url)
		require.NoError(t, err)
		c, err := catalog.OpenPostgres(t.Context(), database)
		require.NoError(t, err)
		run(newHarness(t, c, bucket))
	})
}

func TestABrokerWhoseClockIsEightDaysAheadExpiresNothing(t *testing.T) {
	t.Parallel()
	url := rig.NewDatabase(t)
	bucket := storetest.NewMemory()
	now := time.Now()
	var orders, pending topic.Partition
	withClock(t, now, url, bucket, func(h *harness) {
		orders = h.create("orders", 7*day)
		pending = h.create("pending", 7*day)
		idempotent, err := h.catalog.NewProducer(h.Context())
		require.NoError(h, err)
		_, err = h.catalog.InitTransactions(h.Context(), "idle", sequence.Nobody, 900_000)
		require.NoError(h, err)
		who, err := h.catalog.InitTransactions(h.Context(), "open", sequence.Nobody, 900_000)
		require.NoError(h, err)
		plain := workload.Batch{Producer: idempotent, Values: workload.Numbers(0, 1), Timestamp: now.UnixMilli()}
		open := workload.Batch{Producer: who.Producer, Epoch: who.Epoch, Transactional: true, Values: workload.Numbers(0, 1)}
		h.commit(
			&catalog.Append{Partition: orders, Batch: plain.Bytes()},
			&catalog.Append{Partition: pending, Batch: open.Bytes(), TransactionalID: "open", Enlists: true},
		)
		h.addGarbage("wal/garbage-in-its-grace", 1)
	})

	withClock(t, now.Add(8*day), url, bucket, func(h *harness) {
		objects, err := h.catalog.Inventory(h.Context())
		require.NoError(h, err)
		keys := h.keys("wal/")
		h.policy.RollAge = time.Hour
		h.policy.Grace = time.Hour
		h.policy.ProducerExpiry = 3 * time.Minute
		h.start()
		time.Sleep(h.policy.ProducerExpiry + time.Second) // until every job has run

		assert.Empty(h, h.failures())
		assert.Zero(h, h.state(orders).LogStartOffset, "retention")
		assert.Zero(h, h.state(pending).LastStableOffset, "the open transaction")
		assert.Equal(h, keys, h.keys("wal/"), "nothing is deleted")
		assert.Empty(h, h.keys("packs/"), "nothing is rewritten")
		objectsAfter, err := h.catalog.Inventory(h.Context())
		require.NoError(h, err)
		assert.Equal(h, objects, objectsAfter, "no reservation is given up")
		producers, err := h.catalog.ProducersOfMany(h.Context(), []topic.Partition{orders})
		require.NoError(h, err)
		assert.Len(h, producers[orders], 1)
		transactions, err := h.catalog.Transactions(h.Context())
		require.NoError(h, err)
		assert.Len(h, transactions, 2)
	})
}

func TestABrokerWithAWrongClockUsesTheWALKeysThatItReserves(t *testing.T) {
	t.Parallel()
	withClock(t, time.Now().Add(8*day), rig.NewDatabase(t), storetest.NewMemory(), func(h *harness) {
		id := h.create("orders", day)
		h.produce(id)
		reserved, err := h.catalog.Inventory(h.Context())
		require.NoError(h, err)
		h.produce(id)
		reservedAfter, err := h.catalog.Inventory(h.Context())
		require.NoError(h, err)
		assert.Len(h, reservedAfter, len(reserved))
	})
}
