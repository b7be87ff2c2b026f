package journal_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
)

func TestAWaitForTheJournalEndsOnlyOnceTheBucketHasTheChange(t *testing.T) {
	onBoth(t, func(h *harness) {
		requireWaits := func(why string) {
			ctx, cancel := context.WithTimeout(h.Context(), 300*time.Millisecond)
			defer cancel()
			require.Error(h, h.catalog.AwaitJournal(ctx), why)
		}
		_, err := h.commit(catalog.Reserved, h.orders.Partition(0))
		require.NoError(h, err)
		requireWaits("the change is in no file")
		require.NoError(h, h.writer.Stamp(h.Context()))
		requireWaits("the file is not in the bucket")
		require.NoError(h, h.catalog.RestartJournal(h.Context()))
		requireWaits("the file has been dropped, and no snapshot has taken its place")

		h.flush()
		require.NoError(h, h.catalog.AwaitJournal(h.Context()))
		records, _ := h.load(journal.Target{})
		assert.EqualValues(h, 1, records)
	})
}

func TestAWaitForTheJournalEndsThoughTheCatalogKeepsChanging(t *testing.T) {
	onBoth(t, func(h *harness) {
		ended := make(chan error, 1)
		go func() { ended <- h.catalog.AwaitJournal(h.Context()) }()
		require.Eventually(h, func() bool {
			h.addFiles(1)
			_, err := h.commit(catalog.Reserved, h.orders.Partition(0))
			return err != nil || len(ended) > 0
		}, time.Minute, 50*time.Millisecond)
		assert.NoError(h, <-ended)
	})
}
