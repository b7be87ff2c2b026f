package dir_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/dir"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func open(t *testing.T, root string) store.Bucket {
	t.Helper()
	bucket, err := dir.Open(root)
	require.NoError(t, err)
	return bucket
}

func TestADirectoryKeepsTheContract(t *testing.T) {
	storetest.Contract(t, func(t *testing.T) store.Bucket { return open(t, t.TempDir()) })
}

func TestNoKeyLeavesTheRoot(t *testing.T) {
	outer := t.TempDir()
	root := filepath.Join(outer, "root")
	require.NoError(t, os.Mkdir(root, 0o700))
	bucket := open(t, root)
	for _, key := range []string{"../out", "a/../../out", "a\x00b", ""} {
		assert.Error(t, bucket.Put(t.Context(), key, store.BytesBody([]byte("x"))), key)
	}
	assert.NoFileExists(t, filepath.Join(outer, "out"))
}

func TestAReaderNeverSeesHalfAnObject(t *testing.T) {
	bucket := open(t, t.TempDir())
	versions := [][]byte{storetest.Random(1, 1<<20), storetest.Random(2, 1<<19)}
	require.NoError(t, bucket.Put(t.Context(), "a/k", store.BytesBody(versions[0])))
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, version := range versions {
		writers.Go(func() {
			for range 20 {
				assert.NoError(t, bucket.Put(t.Context(), "a/k", store.BytesBody(version)))
			}
		})
	}
	for range 200 {
		got, err := storetest.Read(t.Context(), bucket, "a/k", 0, store.ToEnd)
		require.NoError(t, err)
		require.True(t, slices.Equal(got, versions[0]) || slices.Equal(got, versions[1]))
	}
}

func TestADeleteNeverFailsAPutBesideIt(t *testing.T) {
	bucket := open(t, t.TempDir())
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, key := range []string{"topic/0/a", "topic/0/b", "topic/1/a"} {
		writers.Go(func() {
			for range 100 {
				assert.NoError(t, bucket.Put(t.Context(), key, store.BytesBody(nil)))
				assert.NoError(t, bucket.Delete(t.Context(), key))
			}
		})
	}
}

func TestAMissingRootIsNotTakenForMissingObjects(t *testing.T) {
	root := filepath.Join(t.TempDir(), "mount")
	_, err := dir.Open(root)
	require.ErrorContains(t, err, root)

	require.NoError(t, os.Mkdir(root, 0o700))
	bucket := open(t, root)
	require.NoError(t, os.RemoveAll(root))
	_, err = bucket.Get(t.Context(), "k", 0, store.ToEnd)
	assert.NotEqual(t, store.NotFound, store.ClassOf(err), "%v", err)
	assert.Error(t, bucket.Put(t.Context(), "a/k", store.BytesBody(nil)))
	assert.NoDirExists(t, root)
}
