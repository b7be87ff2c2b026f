// Package storetest holds the contract that every store.Bucket must keep, and a
// Bucket in memory for tests of the packages above.
package storetest

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// partSize is the least that S3 takes for a part that is not the last.
const partSize = 5 << 20

// Random returns size bytes that depend on the seed alone.
func Random(seed uint64, size int) []byte {
	data := make([]byte, size)
	source := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)})
	// Reading from ChaCha8 never fails.
	_, _ = source.Read(data)
	return data
}

// Read returns a range of an object.
func Read(ctx context.Context, b store.Bucket, key string, offset, length int64) ([]byte, error) {
	object, err := b.Get(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	return io.ReadAll(object)
}

// Contract tests a kind of Bucket. open returns an empty one.
func Contract(t *testing.T, open func(*testing.T) store.Bucket) {
	tests := map[string]func(suite){
		"an object reads back, whole and in ranges": suite.ranges,
		"a missing object is not found":             suite.missing,
		"a put replaces and a delete removes":       suite.replace,
		"many objects are deleted at once":          suite.deleteMany,
		"keys stay text":                            suite.oddKeys,
		"a listing is complete":                     suite.listing,
		"bytes that fail their checksum are lost":   suite.corrupt,
		"parts join in order":                       suite.multipart,
		"an aborted upload is gone":                 suite.abort,
		"a cancelled call does nothing":             suite.cancelled,
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			test(suite{T: t, ctx: t.Context(), bucket: open(t)})
		})
	}
}

// A suite is one test of the contract, with its own empty bucket.
type suite struct {
	*testing.T
	ctx    context.Context
	bucket store.Bucket
}

func (s suite) put(key string, data []byte) {
	require.NoError(s, s.bucket.Put(s.ctx, key, store.BytesBody(data)), key)
}

func (s suite) requireContent(key string, want []byte) {
	got, err := Read(s.ctx, s.bucket, key, 0, store.ToEnd)
	require.NoError(s, err, key)
	require.True(s, slices.Equal(want, got), "the content of %s", key)
}

func (s suite) assertMissing(key string) {
	_, err := s.bucket.Get(s.ctx, key, 0, store.ToEnd)
	assert.Equal(s, store.NotFound, store.ClassOf(err), "get: %v", err)
	_, err = s.bucket.Head(s.ctx, key)
	assert.Equal(s, store.NotFound, store.ClassOf(err), "head: %v", err)
}

// list returns the keys of all pages, sorted. A key that is listed twice is there twice.
func (s suite) list(prefix string) (keys []string) {
	err := store.Walk(s.ctx, s.bucket, prefix, store.Once, func(page []store.Info) {
		for _, info := range page {
			keys = append(keys, info.Key)
		}
	})
	require.NoError(s, err)
	slices.Sort(keys)
	return keys
}

func (s suite) ranges() {
	data := Random(1, 1000)
	s.put("a/b", data)

	// The bytes that come back should be those from offset up to end.
	cases := []struct{ offset, length, end int64 }{
		{offset: 0, length: store.ToEnd, end: 1000},
		{offset: 0, length: 1, end: 1},
		{offset: 10, length: 90, end: 100},
		{offset: 999, length: 1, end: 1000},
		{offset: 500, length: store.ToEnd, end: 1000},
		{offset: 990, length: 100, end: 1000},
	}
	for _, r := range cases {
		object, err := s.bucket.Get(s.ctx, "a/b", r.offset, r.length)
		require.NoError(s, err, r)
		got, err := io.ReadAll(object)
		require.NoError(s, err)
		require.NoError(s, object.Close())
		assert.Equal(s, data[r.offset:r.end], got, r)
		assert.Equal(s, []int64{r.end - r.offset, 1000}, []int64{object.Length, object.Size}, r)
	}

	for _, offset := range []int64{1000, 5000} {
		_, err := s.bucket.Get(s.ctx, "a/b", offset, 1)
		assert.Equal(s, store.OutOfRange, store.ClassOf(err), "%v", err)
	}

	info, err := s.bucket.Head(s.ctx, "a/b")
	require.NoError(s, err)
	assert.Equal(s, store.Info{Key: "a/b", Size: 1000, Modified: info.Modified}, info)
	if !info.Modified.IsZero() {
		assert.WithinDuration(s, time.Now(), info.Modified, 10*time.Minute)
	}

	s.put("empty", nil)
	s.requireContent("empty", nil)
}

func (s suite) missing() {
	s.put("a/b/c", []byte("x"))
	s.assertMissing("a/b/d")
	s.assertMissing("z/y")
	assert.NoError(s, s.bucket.Delete(s.ctx, "a/b/d"))
}

func (s suite) replace() {
	s.put("k", []byte("the first and longer"))
	s.put("k", []byte("second"))
	s.requireContent("k", []byte("second"))
	require.NoError(s, s.bucket.Delete(s.ctx, "k"))
	s.assertMissing("k")
	assert.Empty(s, s.list(""))
}

func (s suite) oddKeys() {
	keys := []string{"a b+c", "p%20q%", "q?x=1&y#z", "semi;colon,=$@", "x<y>&\"'", "ünï/çode/日本"}
	for _, key := range keys {
		s.put(key, []byte(key))
	}
	for _, key := range keys {
		s.requireContent(key, []byte(key))
	}
	assert.Equal(s, keys, s.list(""))
}

func (s suite) listing() {
	// A page holds at most 1000 keys, so these need two.
	var keys []string
	for i := range 1005 {
		keys = append(keys, fmt.Sprintf("t/%d/%04d", i/600, i))
		s.put(keys[i], []byte{1})
	}
	s.put("u/0", nil)
	assert.Equal(s, keys, s.list("t/"))
	assert.Equal(s, keys, s.list("t"))
	assert.Equal(s, keys[600:610], s.list("t/1/060"))
	assert.Equal(s, keys[600:], s.list("t/1/"))
	assert.Empty(s, s.list("v"))
}

func (s suite) corrupt() {
	s.put("first", []byte("a store may choose its checksum now"))
	body := store.BytesBody(Random(2, 1000))
	body.CRC32C++
	err := s.bucket.Put(s.ctx, "k", body)
	assert.Equal(s, store.Corrupt, store.ClassOf(err), "%v", err)
	s.assertMissing("k")
	_, err = s.bucket.PutPart(s.ctx, s.createUpload("k"), 1, 0, body)
	assert.Equal(s, store.Corrupt, store.ClassOf(err), "%v", err)
}

func (s suite) createUpload(key string) store.Upload {
	u, err := s.bucket.CreateUpload(s.ctx, key, "token")
	require.NoError(s, err)
	return u
}

func (s suite) putPart(u store.Upload, number int, data []byte) store.Part {
	part, err := s.bucket.PutPart(s.ctx, u, number, int64(number-1)*partSize, store.BytesBody(data))
	require.NoError(s, err)
	return part
}

func (s suite) uploadIDs(key string) (ids []string) {
	uploads, err := s.bucket.ListUploads(s.ctx, key)
	require.NoError(s, err)
	for _, u := range uploads {
		ids = append(ids, u.ID)
	}
	return ids
}

func (s suite) multipart() {
	assert.Empty(s, s.uploadIDs("dir/k"))
	data := Random(3, partSize+100)
	u := s.createUpload("dir/k")
	s.createUpload("dir/k2")
	require.NoError(s, s.bucket.ProbeUpload(s.ctx, u, false))

	if !u.InOrder {
		// Parts may come in any order, and a part that is sent again replaces the earlier one.
		s.putPart(u, 2, data[partSize:])
		s.putPart(u, 1, Random(4, partSize))
	}
	first := s.putPart(u, 1, data[:partSize])
	second := s.putPart(u, 2, data[partSize:])
	require.NoError(s, s.bucket.ProbeUpload(s.ctx, u, true))
	assert.Equal(s, []string{u.ID}, s.uploadIDs("dir/k"))
	s.assertMissing("dir/k")
	assert.Empty(s, s.list(""))

	require.NoError(s, s.bucket.CompleteUpload(s.ctx, u, []store.Part{first, second}))
	s.requireContent("dir/k", data)
	assert.Empty(s, s.uploadIDs("dir/k"))
	require.NoError(s, s.bucket.AbortUpload(s.ctx, u))
	s.requireContent("dir/k", data)
}

func (s suite) abort() {
	u := s.createUpload("k")
	part := s.putPart(u, 1, []byte("x"))
	for range 2 {
		require.NoError(s, s.bucket.AbortUpload(s.ctx, u))
	}
	assert.Empty(s, s.uploadIDs("k"))
	err := s.bucket.ProbeUpload(s.ctx, u, true)
	assert.Equal(s, store.UploadGone, store.ClassOf(err), "probe: %v", err)
	_, err = s.bucket.PutPart(s.ctx, u, 2, partSize, store.BytesBody([]byte("y")))
	assert.Equal(s, store.UploadGone, store.ClassOf(err), "part: %v", err)
	err = s.bucket.CompleteUpload(s.ctx, u, []store.Part{part})
	// Ceph answers this request with 500, which is Transient.
	assert.Contains(s, []store.Class{store.UploadGone, store.Transient}, store.ClassOf(err), "complete: %v", err)
	s.assertMissing("k")
}

func (s suite) cancelled() {
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	assert.Error(s, s.bucket.Put(ctx, "k", store.BytesBody([]byte("x"))))
	s.assertMissing("k")
}

func (s suite) deleteMany() {
	doomed := []string{"a/1", "a/2", "b/c/1", "d/a b+c&d<e>", "d/100%25=é"}
	for _, key := range append([]string{"a/10", "b/c/2"}, doomed...) {
		s.put(key, []byte(key))
	}
	doomed = append(doomed, "a/missing", "missing/1")

	for keys := range slices.Chunk(doomed, s.bucket.MaxDeleteMany()) {
		deleted, err := s.bucket.DeleteMany(s.ctx, keys)
		require.NoError(s, err)
		assert.ElementsMatch(s, keys, deleted)
	}
	assert.Equal(s, []string{"a/10", "b/c/2"}, s.list(""))

	// The limit is one that the store accepts.
	full := []string{"a/10"}
	for len(full) < s.bucket.MaxDeleteMany() {
		full = append(full, fmt.Sprint("missing/", len(full)))
	}
	deleted, err := s.bucket.DeleteMany(s.ctx, full)
	require.NoError(s, err)
	assert.Len(s, deleted, len(full))
	assert.Equal(s, []string{"b/c/2"}, s.list(""))
}
