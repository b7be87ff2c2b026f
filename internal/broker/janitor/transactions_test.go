package janitor_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func TestATransactionThatCannotBeAbortedHoldsBackNoOthers(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.create("orders", day)
		for name, timeoutMillis := range map[string]int32{"a-broken": 1000, "b-sound": 60_000} {
			who, err := h.catalog.InitTransactions(h.Context(), name, sequence.Nobody, timeoutMillis)
			require.NoError(h, err)
			require.NoError(h, h.catalog.AddToTransaction(h.Context(), name, who, []topic.Partition{id}))
		}
		h.sql("CREATE TRIGGER broken BEFORE UPDATE ON transactions WHEN CAST(OLD.id AS TEXT) = 'a-broken' " +
			"BEGIN SELECT RAISE(FAIL, 'a bad page'); END")
		h.start()

		time.Sleep(62 * time.Second)
		sound, _, err := h.catalog.Transaction(h.Context(), "b-sound")
		require.NoError(h, err)
		assert.Equal(h, sequence.Aborted, sound.State)
		assert.Contains(h, h.failures(), "a bad page")
	})
}
