package janitor_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func TestAMissingWALFileIsReportedByPartitionAndRolledOnceItIsBack(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		orders := h.create("orders", day)
		payments := h.create("payments", day)
		other := h.create("other", day)
		h.produce(orders)
		lost := h.produce(orders, payments)
		h.produce(orders, payments, other)
		content := h.bucket.Objects()[lost]
		require.NoError(h, h.bucket.Delete(h.Context(), lost))
		h.start()

		time.Sleep(rollAge + 20*time.Second)
		h.requireRewritten(other)
		assert.EqualValues(h, 1, h.state(orders).PackedEnd)
		found := h.damageFound()
		require.Len(h, found, 2, "once for each partition")
		assert.Contains(h, found[0], "offsets 1 to 1 of orders-0")
		assert.Contains(h, found[0], lost)
		assert.Contains(h, found[1], "offsets 0 to 0 of payments-0")
		assert.Contains(h, h.failures(), lost)

		h.bucket.Set(lost, content)
		h.waitUntil(time.Minute, "no WAL file is left", func() bool { return len(h.keys("wal/")) == 0 })
		h.requireRewritten(orders)
		h.requireRewritten(payments)
		assert.Empty(h, h.failures())
	})
}

func TestAWALFileThatCannotBeReadHoldsUpOnlyItsOwnPartitions(t *testing.T) {
	eachRefusal(t, func(h *harness, refuse refusal) {
		unlucky := h.create("unlucky", day)
		lucky := h.create("lucky", day)
		bad := h.produce(unlucky)
		later := h.produce(unlucky, lucky)
		h.fail("Get", refuse, bad)
		h.start()
		h.waitUntil(rollAge+70*time.Second, "the other partition is rewritten", h.isRewritten(lucky))
		h.requireRewritten(lucky)
		time.Sleep(5 * time.Second)
		assert.Contains(h, h.failures(), "unlucky-0")
		assert.Empty(h, h.damageFound(), "the records are sound")

		reads := len(h.bucket.Calls("Get"))
		h.produce(unlucky, lucky)
		h.waitUntil(rollAge+5*time.Second, "the next pass is over", h.isRewritten(lucky))
		for _, call := range h.bucket.Calls("Get")[reads:] {
			assert.NotEqual(h, later, call.Key, "what lies behind the bad file was read for nothing")
		}

		h.bucket.SetFault(nil)
		h.waitUntil(2*time.Minute, "the partition is rewritten", h.isRewritten(unlucky))
		h.requireRewritten(unlucky)
	})
}

func TestRecordsStayInTheirWALFilesWhilePacksCannotBeWritten(t *testing.T) {
	eachRefusal(t, func(h *harness, refuse refusal) {
		id := h.create("orders", day)
		h.fail("Put", refuse, pack.Prefix)
		file := h.produce(id)
		h.start()

		time.Sleep(rollAge + 3*time.Minute)
		assert.Len(h, h.keys(file), 1)
		assert.Contains(h, h.failures(), "orders-0")
		status := h.janitor.Status()["roll"]
		assert.Positive(h, status.BacklogBytes)
		assert.Greater(h, time.Since(status.BehindSince), 2*time.Minute)

		h.bucket.SetFault(nil)
		h.waitUntil(5*time.Minute, "no WAL file is left", h.isEmpty("wal/"))
		h.requireRewritten(id)
		assert.Empty(h, h.failures())
		assert.Zero(h, h.janitor.Status()["roll"].BacklogBytes)
	})
}

func TestATrimDuringARoundCostsNoFurtherRound(t *testing.T) {
	cases := map[string]struct {
		logStartOffset int64
		packs          int
	}{
		"of some records": {logStartOffset: 2, packs: 1},
		"of all records":  {logStartOffset: 3, packs: 0},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onLoneBroker(t, func(h *harness) {
				trimmed := h.create("trimmed", day)
				other := h.create("other", day)
				for range 3 {
					h.produce(trimmed)
				}
				writing := make(chan struct{}, 10)
				resume := make(chan struct{})
				h.bucket.SetFault(func(_ context.Context, call storetest.Call, do func() error) error {
					if call.Op == "Put" && strings.HasPrefix(call.Key, pack.Prefix) {
						writing <- struct{}{}
						<-resume
					}
					return do()
				})
				h.start()
				<-writing
				_, err := h.catalog.AdvanceLogStartOffset(h.Context(), trimmed, c.logStartOffset)
				require.NoError(h, err)
				h.produce(other)
				close(resume)

				time.Sleep(rollAge - 5*time.Second)
				assert.Zero(h, h.state(other).PackedEnd, "a new WAL file was rewritten before its time")
				assert.Empty(h, writing, "more packs were written")
				assert.Len(h, h.keys(pack.Prefix), c.packs)
				assert.Equal(h, c.logStartOffset, h.state(trimmed).LogStartOffset)
				h.requireRewritten(trimmed)

				time.Sleep(10 * time.Second)
				h.requireRewritten(other)
			})
		})
	}
}
