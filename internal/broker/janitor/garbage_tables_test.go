package janitor_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

func TestAPurgeWaitsForOwnershipAndOutlastsAFailedDelete(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		const directory = "tables/default/orders-1"
		for _, key := range []string{"/data/a", "/data/locked", "/metadata/b", "2/data/another-tables"} {
			h.bucket.Set(directory+key, []byte("rows"))
		}
		name := catalog.IcebergName{Namespace: "default", Table: "orders"}
		_, err := h.catalog.CreateIcebergTable(h.Context(), name, "current")
		require.NoError(h, err)
		drop := catalog.IcebergDrop{Name: name, MetadataLocation: "current", Purge: directory}
		require.NoError(h, h.catalog.DropIcebergTable(h.Context(), drop))

		h.setNotOwned(errors.New("the cluster has been restored"))
		h.start()
		time.Sleep(time.Minute)
		assert.Len(h, h.keys(directory), 4)

		h.fail("Delete", lockedObject, directory+"/data/locked")
		h.setNotOwned(nil)
		h.waitUntil(5*time.Minute, "the others are deleted", func() bool { return len(h.keys(directory)) == 2 })
		time.Sleep(time.Minute)
		assert.Contains(h, h.failures(), "the object is locked")

		h.bucket.SetFault(nil)
		h.waitUntil(5*time.Minute, "all is well", func() bool { return h.isEmpty(directory+"/")() && h.failures() == "" })
		assert.Len(h, h.keys(directory), 1)
	})
}
