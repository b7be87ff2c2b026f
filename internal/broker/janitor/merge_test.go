package janitor_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

// bucketHas reports whether any pack or WAL file contains some text.
func (h *harness) bucketHas(text string) bool {
	for key, data := range h.bucket.Objects() {
		if !strings.HasPrefix(key, "catalog/") && strings.Contains(string(data), text) {
			return true
		}
	}
	return false
}

func TestManyRollsAreMergedIntoFewPacksAndNoByteIsWrittenMoreThanThreeTimes(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.policy.RollAge = time.Second
		var ids []topic.Partition
		for i := range 5 {
			ids = append(ids, h.create(fmt.Sprint("t", i), day))
		}
		var writes atomic.Int64
		h.bucket.SetFault(func(_ context.Context, call storetest.Call, do func() error) error {
			err := do()
			if call.Op == "Put" && strings.HasPrefix(call.Key, pack.Prefix) && bytes.Contains(h.bucket.Objects()[call.Key], []byte("traced")) {
				writes.Add(1)
			}
			return err
		})
		h.start()

		h.sendKeyed(h.create("other", day), record{value: "traced"})
		for range 2*64 + 1 {
			h.produce(ids...)
			h.waitUntil(time.Minute, "it is rolled", h.isRewritten(ids[0]))
		}
		time.Sleep(time.Minute)

		assert.Len(h, h.keys(pack.Prefix), 3, "two packs of 64 rolls each, and the last roll")
		assert.EqualValues(h, 3, writes.Load())
		for _, id := range ids {
			h.requireRewritten(id)
		}
	})
}

func TestDeletedRecordsLeaveTheBucket(t *testing.T) {
	padding := strings.Repeat(" ", 1000)
	cases := map[string]struct {
		deleted, kept string
		within        time.Duration
	}{
		"soon, if they were most of their pack":   {deleted: "secret" + padding, kept: "kept", within: rollAge},
		"after 24 roll ages, if they were little": {deleted: "secret", kept: "kept" + padding, within: 24 * rollAge},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			onLoneBroker(t, func(h *harness) {
				private := h.create("private", day)
				other := h.create("other", day)
				h.sendKeyed(private, record{value: c.deleted})
				h.sendKeyed(other, record{value: c.kept})
				h.start()
				time.Sleep(2 * rollAge)
				require.Len(h, h.keys(pack.Prefix), 1)

				_, err := h.catalog.AdvanceLogStartOffset(h.Context(), private, -1)
				require.NoError(h, err)
				time.Sleep(c.within - time.Second)
				assert.True(h, h.bucketHas("secret"), "the pack was rewritten before its time")
				h.waitUntil(time.Minute, "the record is gone", func() bool { return !h.bucketHas("secret") })
				assert.Equal(h, []record{{value: c.kept}}, h.readAll(other))
			})
		})
	}
}

func TestADamagedPackIsReportedAndHoldsUpNoOtherMerge(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.policy.RollAge = time.Second
		unlucky := h.create("unlucky", day)
		lucky := h.create("lucky", day)
		h.start()
		h.produce(unlucky, lucky)
		h.waitUntil(time.Minute, "it is rolled", h.isRewritten(lucky))
		damaged := h.keys(pack.Prefix)[0]
		data := h.bucket.Objects()[damaged]
		data[65]++
		h.bucket.Set(damaged, data)

		for range 16 {
			h.produce(unlucky, lucky)
			h.waitUntil(time.Minute, "it is rolled", h.isRewritten(lucky))
		}
		time.Sleep(time.Minute)

		assert.Contains(h, h.damageFound()[0], damaged)
		assert.Contains(h, h.damageFound()[0], "offsets 0 to 0 of unlucky-0")
		assert.LessOrEqual(h, len(h.keys(pack.Prefix)), 8)
		h.requireRewritten(lucky)
		_, _, err := h.fetch(unlucky, 0, 1<<20)
		assert.ErrorContains(h, err, damaged)
		_, next, err := h.fetch(unlucky, 1, 1<<20)
		require.NoError(h, err)
		assert.EqualValues(h, 17, next)
	})
}
