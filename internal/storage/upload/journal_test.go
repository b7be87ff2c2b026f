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

// process runs work with an engine whose journal is in dir, and returns what the journal still holds.
func process(t *testing.T, bucket *storetest.Memory, dir string, work func(h harness)) int {
	journal, err := upload.OpenJournal(dir, quiet)
	require.NoError(t, err)
	defer journal.Close()
	h := harness{t, bucket, upload.New(bucket, upload.Options{PartSize: partSize, Journal: journal})}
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
		bucket, dir := storetest.NewMemory(), t.TempDir()
		bucket.Set("manifest", nil)
		bucket.Set("log", nil)
		assert.Equal(t, 2, process(t, bucket, dir, func(h harness) {
			bucket.SetFault(func(_ context.Context, c storetest.Call, do func() error) error {
				if c.Op == "CreateUpload" {
					return do()
				}
				return store.Errorf(store.Throttled, "down")
			})
			require.Error(t, h.upload(time.Minute, "k", upload.Bytes(make([]byte, 300))))
			require.Error(t, h.delete("manifest", "log"))
		}))
		require.Len(t, bucket.Uploads(), 1)
		assert.Zero(t, process(t, bucket, dir, harness.settles))
		assert.Empty(t, bucket.Objects())
	})
}

func TestAPendingDeleteSparesAnObjectThatIsWrittenAgain(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.on("Delete", 0, always, fail(store.Throttled))
		require.Error(h, h.delete("k"))
		h.succeeds(10)
		assert.Contains(h, h.bucket.Objects(), "k")
	})
}

func TestAnObjectThatLandsAfterItsDeleteIsRemoved(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.on("Put", 0, always, landLate(time.Minute))
		require.Error(h, h.upload(time.Second, "k", upload.Bytes([]byte("x"))))
		require.NoError(h, h.delete("k"))
		h.settles()
		assert.Empty(h, h.bucket.Objects())
	})
}

func TestADeleteLeavesTheRestWhileTheFirstKeyStands(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.bucket.Set("manifest", nil)
		h.bucket.Set("log", nil)
		h.on("Delete", 0, 1, fail(store.Permanent))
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
		bucket, dir := storetest.NewMemory(), t.TempDir()
		for name, content := range map[string]string{
			"torn.json":  `{"version":1,"del`,
			"newer.json": `{"version":99,"delete":["kept"]}`,
			"good.json":  `{"version":1,"delete":["doomed"]}`,
		} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		bucket.Set("kept", nil)
		bucket.Set("doomed", nil)
		process(t, bucket, dir, harness.settles)
		assert.Equal(t, map[string][]byte{"kept": nil}, bucket.Objects())
		assert.FileExists(t, filepath.Join(dir, "newer.json"))
	})
}
