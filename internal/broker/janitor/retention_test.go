package janitor_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (h *harness) isExpired(id topic.Partition) func() bool {
	return func() bool {
		p := h.state(id)
		return p.LogStartOffset == p.HighWatermark
	}
}

func TestABackfillIsKeptForItsRetentionOrFiveMinutes(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		minute := h.create("minute", time.Minute)
		week := h.create("week", 7*day)
		h.produceAt(time.Now().Add(-8*day).UnixMilli(), minute, week)
		h.start()

		time.Sleep(55 * time.Second)
		assert.Zero(h, h.state(minute).LogStartOffset)
		h.waitUntil(10*time.Second, "a minute's retention is applied", h.isExpired(minute))

		time.Sleep(230 * time.Second)
		require.Zero(h, h.state(week).LogStartOffset)
		h.requireRewritten(week)
		h.waitUntil(15*time.Second, "a week's retention is applied", h.isExpired(week))
	})
}

func TestOnlyAnAbsurdTimestampIsTakenForTheTimeOfWriting(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		absurd := h.create("microseconds", time.Minute)
		planned := h.create("next-month", time.Minute)
		h.produceAt(time.Now().UnixMicro(), absurd)
		h.produceAt(time.Now().Add(30*day).UnixMilli(), planned)
		h.produce(absurd, planned)
		h.start()

		time.Sleep(55 * time.Second)
		assert.Zero(h, h.state(absurd).LogStartOffset)
		h.waitUntil(10*time.Second, "retention is applied", h.isExpired(absurd))
		time.Sleep(10 * time.Second)
		assert.Zero(h, h.state(planned).LogStartOffset, "Kafka keeps it until its own time has passed")
	})
}

func TestRecordsWrittenUnderAWrongClockExpireByTheirTimestamps(t *testing.T) {
	for name, wrongBy := range map[string]time.Duration{"ahead": 3650 * day, "behind": -3650 * day} {
		t.Run(name, func(t *testing.T) {
			onLoneBroker(t, func(h *harness) {
				id := h.create("orders", time.Minute)
				h.produce(id)
				h.sql(fmt.Sprintf("UPDATE extents SET written_at = written_at + %d", wrongBy.Milliseconds()))
				h.start()
				time.Sleep(55 * time.Second)
				assert.Zero(h, h.state(id).LogStartOffset)
				h.waitUntil(10*time.Second, "retention is applied", h.isExpired(id))
			})
		})
	}
}

func TestPartitionsThatCannotBeTrimmedHoldBackNoOthers(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		var broken, sound []topic.Partition
		for i := range 10 {
			broken = append(broken, h.create(fmt.Sprint("broken", i), time.Second))
		}
		for i := range 10 {
			sound = append(sound, h.create(fmt.Sprint("sound", i), time.Second))
		}
		h.produce(append(broken, sound...)...)
		h.sql(fmt.Sprintf("CREATE TRIGGER broken BEFORE DELETE ON extents WHEN OLD.partition_id < %d "+
			"BEGIN SELECT RAISE(FAIL, 'a bad page'); END", sound[0]))
		h.start()

		time.Sleep(5 * time.Second)
		for _, id := range sound {
			assert.True(h, h.isExpired(id)())
		}
		assert.Regexp(h, `broken\d-0.*a bad page`, h.failures())

		h.sql("DROP TRIGGER broken")
		time.Sleep(15 * time.Second)
		for _, id := range broken {
			assert.True(h, h.isExpired(id)())
		}
		assert.Empty(h, h.failures())
	})
}
