package janitor_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// addGarbage puts n objects into the bucket, which the catalog lists as garbage.
func (h *harness) addGarbage(prefix string, n int) {
	keyOf := func(i int, _ int64) string { return fmt.Sprint(prefix, i) }
	objects, err := h.catalog.Reserve(h.Context(), catalog.WAL, catalog.Reserved, n, keyOf)
	require.NoError(h, err)
	for _, o := range objects {
		h.bucket.Set(o.Key, []byte("garbage"))
	}
	require.NoError(h, h.catalog.Discard(h.Context(), catalog.Reserved, objects...))
}

func (h *harness) isEmpty(prefix string) func() bool {
	return func() bool { return len(h.keys(prefix)) == 0 }
}

func TestObjectsThatCannotBeDeletedHoldBackNoOthers(t *testing.T) {
	eachRefusal(t, func(h *harness, refuse refusal) {
		h.addGarbage("wal/locked", 20)
		h.addGarbage("wal/free", 600)
		h.fail("Delete", refuse, "wal/locked")
		h.start()
		h.waitUntil(time.Minute, "the others are deleted", h.isEmpty("wal/free"))
		time.Sleep(20 * time.Second)
		assert.Contains(h, h.failures(), "wal/locked")

		h.bucket.SetFault(nil)
		h.waitUntil(2*time.Minute, "all is well", func() bool { return h.isEmpty("wal/")() && h.failures() == "" })
	})
}

func TestGarbageIsDeletedWhileLookingForMoreFails(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.addGarbage("wal/free", 1)
		id := h.create("orders", day)
		h.produce(id)
		_, err := h.catalog.AdvanceLogStartOffset(h.Context(), id, -1)
		require.NoError(h, err)
		h.sql("CREATE TRIGGER broken BEFORE UPDATE ON objects WHEN NEW.state <> OLD.state BEGIN SELECT RAISE(FAIL, 'a bad page'); END")
		h.start()
		h.waitUntil(time.Minute, "the garbage is deleted", h.isEmpty("wal/free"))
		assert.Contains(h, h.failures(), "a bad page")
	})
}

func TestGarbageIsKeptWhileTheJournalCannotBeWritten(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.create("orders", day)
		file := h.produce(id)
		h.start()
		h.waitUntil(time.Minute, "there is a snapshot", func() bool { return len(h.keys(journal.SnapshotPrefix)) > 0 })
		h.fail("Put", lockedObject, journal.FilePrefix, journal.SnapshotPrefix)

		time.Sleep(5 * time.Minute)
		h.requireRewritten(id)
		require.Len(h, h.keys(file), 1, "the bucket's journal refers to it")
		assert.Contains(h, h.failures(), "the object is locked")

		h.bucket.SetFault(nil)
		h.waitUntil(5*time.Minute, "the WAL file is deleted", h.isEmpty(file))
	})
}

func lockedObject(context.Context) error { return store.Errorf(store.Denied, "the object is locked") }

func TestAFailedDeleteIsNotFinishedOnceTheBucketIsAnothers(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.addGarbage("wal/old", 1)
		h.fail("Delete", lockedObject, "wal/")
		h.start()
		h.waitUntil(time.Minute, "the delete has failed", func() bool { return h.failures() != "" })

		h.setNotOwned(errors.New("the cluster has been restored"))
		time.Sleep(time.Second)
		h.bucket.SetFault(nil)
		time.Sleep(3 * time.Minute)
		assert.Len(h, h.keys("wal/old"), 1)
		assert.Contains(h, h.failures(), "has been restored")
	})
}

func TestWaitingForOwnershipChangesNothingAndIsNoFailure(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.create("orders", day)
		h.addGarbage("wal/old", 1)
		h.setNotOwned(fmt.Errorf("a challenge is open: %w", janitor.ErrNotYet))
		h.start()
		time.Sleep(time.Minute)
		assert.Equal(h, []string{"wal/old0"}, h.keys(""))
		for name, status := range h.janitor.Status() {
			assert.Zero(h, status.Failures, name)
		}

		h.setNotOwned(nil)
		time.Sleep(20 * time.Second)
		assert.Empty(h, h.keys("wal/"))
		assert.NotEmpty(h, h.keys(journal.SnapshotPrefix))
	})
}
