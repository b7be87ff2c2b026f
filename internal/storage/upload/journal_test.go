package upload_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// runProcess stands for the life of one process. It runs work with an engine whose journal is in dir,
// and returns how many entries the journal still holds.
func runProcess(t *testing.T, bucket *storetest.Memory, dir string, work func(h harness)) int {
	journal, err := upload.OpenJournal(dir, quiet)
	require.NoError(t, err)
	defer journal.Close()

	engine := upload.New(bucket, upload.Options{PartSize: partSize, Journal: journal})
	h := harness{T: t, bucket: bucket, engine: engine}
	work(h)
	h.engine.Close()
	return journal.Len()
}

func (h harness) delete(keys ...string) error {
	ctx, cancel := context.WithTimeout(h.Context(), 10*time.Second)
	defer cancel()
	return h.engine.Delete(ctx, quiet, keys[0], keys[1:]...)
}

func TestTheNextProcessFinishesWhatOneLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		dir := t.TempDir()
		bucket.Set("manifest", nil)
		bucket.Set("log", nil)

		entriesLeft := runProcess(t, bucket, dir, func(h harness) {
			bucket.SetFault(func(_ context.Context, c storetest.Call, do func() error) error {
				if c.Op == "CreateUpload" {
					return do()
				}
				return store.Errorf(store.Throttled, "down")
			})
			require.Error(t, h.upload(time.Minute, "k", upload.Bytes(make([]byte, 300))))
			require.Error(t, h.delete("manifest", "log"))
		})
		assert.Equal(t, 2, entriesLeft)
		require.Len(t, bucket.Uploads(), 1)

		assert.Zero(t, runProcess(t, bucket, dir, harness.requireCleanup))
		assert.Empty(t, bucket.Objects())
	})
}

func TestAPendingDeleteSparesAnObjectThatIsWrittenAgain(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.inject("Delete", anyPart, always, fail(store.Throttled))
		require.Error(h, h.delete("k"))
		h.requireSuccess(10)
		assert.Contains(h, h.bucket.Objects(), "k")
	})
}

func TestAnObjectThatLandsAfterItsDeleteIsRemoved(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.inject("Put", anyPart, always, applyLate(time.Minute))
		require.Error(h, h.upload(time.Second, "k", upload.Bytes([]byte("x"))))
		require.NoError(h, h.delete("k"))
		h.requireCleanup()
		assert.Empty(h, h.bucket.Objects())
	})
}

func TestADeleteLeavesTheRestWhileTheFirstKeyStands(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.bucket.Set("manifest", nil)
		h.bucket.Set("log", nil)
		h.inject("Delete", anyPart, 1, fail(store.Permanent))
		require.Error(h, h.delete("manifest", "log"))
		assert.Len(h, h.bucket.Objects(), 2)
	})
}

func TestAJournalHasOneOwner(t *testing.T) {
	dir := t.TempDir()
	journal, err := upload.OpenJournal(dir, quiet)
	require.NoError(t, err)
	defer journal.Close()
	_, err = upload.OpenJournal(dir, quiet)
	assert.ErrorIs(t, err, upload.ErrJournalLocked)
}

func TestAJournalPassesOverWhatItCannotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		dir := t.TempDir()
		files := map[string]string{
			"torn.json":  `{"version":1,"del`,
			"newer.json": `{"version":99,"delete":["kept"]}`,
			"good.json":  `{"version":1,"delete":["doomed"]}`,
		}
		for name, content := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		bucket.Set("kept", nil)
		bucket.Set("doomed", nil)
		runProcess(t, bucket, dir, harness.requireCleanup)
		assert.Equal(t, map[string][]byte{"kept": nil}, bucket.Objects())
		assert.FileExists(t, filepath.Join(dir, "newer.json"))
	})
}
