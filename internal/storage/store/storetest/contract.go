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

const partSize = 5 << 20

// Random returns size bytes that depend on the seed alone.
func Random(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // it never fails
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
	for name, test := range map[string]func(suite){
		"an object reads back, whole and in ranges": suite.ranges,
		"a missing object is not found":             suite.missing,
		"a put replaces and a delete removes":       suite.replace,
		"keys stay text":                            suite.oddKeys,
		"a listing is complete":                     suite.listing,
		"bytes that fail their checksum are lost":   suite.corrupt,
		"parts join in order":                       suite.multipart,
		"an aborted upload is gone":                 suite.abort,
		"a cancelled call does nothing":             suite.cancelled,
	} {
		t.Run(name, func(t *testing.T) { test(suite{t, t.Context(), open(t)}) })
	}
}

type suite struct {
	*testing.T
	ctx    context.Context
	bucket store.Bucket
}

func (s suite) put(key string, data []byte) {
	require.NoError(s, s.bucket.Put(s.ctx, key, store.BytesBody(data)), key)
}

func (s suite) holds(key string, want []byte) {
	got, err := Read(s.ctx, s.bucket, key, 0, store.ToEnd)
	require.NoError(s, err, key)
	require.True(s, slices.Equal(want, got), "the content of %s", key)
}

func (s suite) lacks(key string) {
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
	// Each case is an offset, a length, and where the bytes that come back should end.
	cases := [][3]int64{
		{0, store.ToEnd, 1000}, {0, 1, 1}, {10, 90, 100}, {999, 1, 1000}, {500, store.ToEnd, 1000}, {990, 100, 1000},
	}
	for _, r := range cases {
		object, err := s.bucket.Get(s.ctx, "a/b", r[0], r[1])
		require.NoError(s, err, r)
		got, err := io.ReadAll(object)
		require.NoError(s, err)
		require.NoError(s, object.Close())
		assert.Equal(s, data[r[0]:r[2]], got, r)
		assert.Equal(s, []int64{r[2] - r[0], 1000}, []int64{object.Length, object.Size}, r)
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
	s.holds("empty", nil)
}

func (s suite) missing() {
	s.put("a/b/c", []byte("x"))
	s.lacks("a/b/d")
	s.lacks("z/y")
	assert.NoError(s, s.bucket.Delete(s.ctx, "a/b/d"))
}

func (s suite) replace() {
	s.put("k", []byte("the first and longer"))
	s.put("k", []byte("second"))
	s.holds("k", []byte("second"))
	require.NoError(s, s.bucket.Delete(s.ctx, "k"))
	s.lacks("k")
	assert.Empty(s, s.list(""))
}

func (s suite) oddKeys() {
	keys := []string{"a b+c", "p%20q%", "q?x=1&y#z", "semi;colon,=$@", "x<y>&\"'", "ünï/çode/日本"}
	for _, key := range keys {
		s.put(key, []byte(key))
	}
	for _, key := range keys {
		s.holds(key, []byte(key))
	}
	assert.Equal(s, keys, s.list(""))
}

func (s suite) listing() {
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
	s.lacks("k")
	_, err = s.bucket.PutPart(s.ctx, s.create("k"), 1, 0, body)
	assert.Equal(s, store.Corrupt, store.ClassOf(err), "%v", err)
}

func (s suite) create(key string) store.Upload {
	u, err := s.bucket.CreateUpload(s.ctx, key, "token")
	require.NoError(s, err)
	return u
}

func (s suite) part(u store.Upload, number int, data []byte) store.Part {
	part, err := s.bucket.PutPart(s.ctx, u, number, int64(number-1)*partSize, store.BytesBody(data))
	require.NoError(s, err)
	return part
}

func (s suite) uploads(key string) (ids []string) {
	uploads, err := s.bucket.ListUploads(s.ctx, key)
	require.NoError(s, err)
	for _, u := range uploads {
		ids = append(ids, u.ID)
	}
	return ids
}

func (s suite) multipart() {
	assert.Empty(s, s.uploads("dir/k"))
	data, u := Random(3, partSize+100), s.create("dir/k")
	s.create("dir/k2")
	require.NoError(s, s.bucket.ProbeUpload(s.ctx, u, false))
	if !u.InOrder { // parts may come in any order, and replace each other
		s.part(u, 2, data[partSize:])
		s.part(u, 1, Random(4, partSize))
	}
	first, second := s.part(u, 1, data[:partSize]), s.part(u, 2, data[partSize:])
	require.NoError(s, s.bucket.ProbeUpload(s.ctx, u, true))
	assert.Equal(s, []string{u.ID}, s.uploads("dir/k"))
	s.lacks("dir/k")
	assert.Empty(s, s.list(""))

	require.NoError(s, s.bucket.CompleteUpload(s.ctx, u, []store.Part{first, second}))
	s.holds("dir/k", data)
	assert.Empty(s, s.uploads("dir/k"))
	require.NoError(s, s.bucket.AbortUpload(s.ctx, u))
	s.holds("dir/k", data)
}

func (s suite) abort() {
	u := s.create("k")
	part := s.part(u, 1, []byte("x"))
	for range 2 {
		require.NoError(s, s.bucket.AbortUpload(s.ctx, u))
	}
	assert.Empty(s, s.uploads("k"))
	err := s.bucket.ProbeUpload(s.ctx, u, true)
	assert.Equal(s, store.UploadGone, store.ClassOf(err), "probe: %v", err)
	_, err = s.bucket.PutPart(s.ctx, u, 2, partSize, store.BytesBody([]byte("y")))
	assert.Equal(s, store.UploadGone, store.ClassOf(err), "part: %v", err)
	err = s.bucket.CompleteUpload(s.ctx, u, []store.Part{part})
	assert.Contains(s, []store.Class{store.UploadGone, store.Transient}, store.ClassOf(err), "complete: %v", err) // Ceph answers 500
	s.lacks("k")
}

func (s suite) cancelled() {
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	assert.Error(s, s.bucket.Put(ctx, "k", store.BytesBody([]byte("x"))))
	s.lacks("k")
}
