package segment_test

import (
	"bytes"
	"context"
	"crypto/rsa"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/dir"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	_ "github.com/yarder-project/yarder/test/seeded"
)

func TestEveryRangeOfEveryFormReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		chunkSize := rapid.SampledFrom([]int64{1000, 4096, 100_000, 1 << 18, 300_000, 4 << 20}).Draw(t, "chunk size")
		size := rapid.OneOf(rapid.IntRange(0, 5000), rapid.IntRange(1<<18-2, 1<<18+2), rapid.IntRange(0, 700_000)).Draw(t, "size")
		all := forms(chunkSize)
		c := sample(size)
		bucket := storetest.NewMemory()
		switch rapid.IntRange(0, 2).Draw(t, "transaction index") {
		case 0:
			c.indexes[segment.TransactionIndex] = nil
		case 1:
			c.indexes[segment.TransactionIndex] = []byte{}
		}
		write(t, bucket, all[rapid.SampledFrom(slices.Sorted(maps.Keys(all))).Draw(t, "form")], c)

		got, err := readAll(bucket, name)
		require.NoError(t, err)
		require.True(t, c.equal(got))
		reader := newReader(bucket)
		defer reader.Close()
		for range 3 {
			start := rapid.IntRange(0, size).Draw(t, "start")
			end := rapid.IntRange(start, size+10).Draw(t, "end")
			got, err := readRange(t.Context(), reader, name, int64(start), int64(end))
			require.NoError(t, err)
			require.True(t, bytes.Equal(c.log[start:min(end, size)], got))
		}
	})
}

func TestWhatAivensPluginWroteReadsBack(t *testing.T) {
	for _, form := range []string{"plain", "compressed"} {
		root := filepath.Join("testdata", "aiven-1.1.1", form)
		bucket, err := dir.Open(filepath.Join(root, "bucket"))
		require.NoError(t, err)
		manifests, err := filepath.Glob(filepath.Join(root, "bucket", "tiered", "*", "0", "*.rsm-manifest"))
		require.NoError(t, err)
		require.Len(t, manifests, 7)
		bases := []string{}
		for _, path := range manifests {
			bases = append(bases, filepath.Base(path)[:20])
		}
		bases = append(bases, fmt.Sprintf("%020d", 117))
		local := func(file string) []byte {
			data, err := os.ReadFile(filepath.Join(root, "local", file))
			if !strings.HasSuffix(file, ".txnindex") {
				require.NoError(t, err)
			}
			return data
		}
		for i, path := range manifests {
			_, key, _ := strings.Cut(strings.TrimSuffix(path, ".rsm-manifest"), "tiered/")
			got, err := readAll(bucket, segment.Name{Prefix: "tiered/", Key: key})
			require.NoError(t, err)
			assert.Regexp(t, `^0\n\d\n(\d+ \d+\n)+$`, string(got.indexes[segment.LeaderEpochIndex]))
			assert.True(t, got.equal(content{log: local(bases[i] + ".log"), indexes: [...][]byte{
				local(bases[i] + ".index"), local(bases[i] + ".timeindex"), local(bases[i+1] + ".snapshot"),
				got.indexes[segment.LeaderEpochIndex], local(bases[i] + ".txnindex"),
			}}), path)
		}
	}
}

func TestTheHeuristicSparesALogThatIsCompressedAlready(t *testing.T) {
	paths, err := filepath.Glob("testdata/aiven-1.1.1/plain/local/*.log")
	require.NoError(t, err)
	var log []byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		log = append(log, data...)
	}
	const (
		attributesLowByte = 22
		codecMask         = 7
	)
	seen := map[bool]bool{}
	for len(log) > 0 { // Each batch in turn is the log's first.
		c := sample(0)
		bucket := storetest.NewMemory()
		c.log = log
		write(t, bucket, segment.Format{Compress: true, Heuristic: true}, c)
		hasCodec := log[attributesLowByte]&codecMask != 0
		assert.Equal(t, hasCodec, bytes.Equal(log, bucket.Objects()[name.Log()]))
		seen[hasCodec] = true
		log = log[batch.Batch(log).Size():]
	}
	assert.Len(t, seen, 2, "the batches are all of one kind")
}

func TestASegmentNeedsTheKeyPairThatItWasWrittenUnder(t *testing.T) {
	bucket := storetest.NewMemory()
	write(t, bucket, forms(100)["encrypted"], sample(1000))
	for want, ring := range map[string]segment.KeyRing{
		"":    {Active: "new", Pairs: pairs()},
		"old": {Active: "new", Pairs: map[string]*rsa.PrivateKey{"new": pairs()["new"]}},
		"key": {Pairs: map[string]*rsa.PrivateKey{"old": pairs()["new"]}},
	} {
		reader := segment.NewReader(bucket, segment.ReaderOptions{Keys: ring})
		_, err := readRange(t.Context(), reader, name, 0, 10)
		if want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
			assert.ErrorContains(t, err, name.Manifest())
		}
		reader.Close()
	}
}

func TestEqualChunksNeverEncryptAlike(t *testing.T) {
	c := sample(0)
	seen := map[string]bool{}
	c.log = make([]byte, 1000)
	for range 2 {
		bucket := storetest.NewMemory()
		write(t, bucket, forms(100)["encrypted"], c)
		for chunk := range slices.Chunk(bucket.Objects()[name.Log()], 128) {
			seen[string(chunk[:12])] = true
		}
	}
	assert.Len(t, seen, 20, "a nonce was used twice")
}

func TestReadersShareOneDownloadThatOutlivesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		c := sample(100_000)
		write(t, bucket, segment.Format{}, c)
		bucket.SetFault(func(_ context.Context, _ storetest.Call, do func() error) error {
			time.Sleep(time.Second)
			return do()
		})
		reader := newReader(bucket)
		defer reader.Close()
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
				defer cancel()
				_, err := readRange(ctx, reader, name, 0, 100_000)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
		}
		readers.Wait()
		got, err := readRange(t.Context(), reader, name, 0, 100_000)
		require.NoError(t, err)
		assert.Equal(t, c.log, got)
		assert.Len(t, bucket.Calls("Get"), 2)
	})
}

func TestAPanicInADownloadFailsOnlyItsReads(t *testing.T) {
	bucket := storetest.NewMemory()
	write(t, bucket, segment.Format{}, sample(1000))
	reader := newReader(bucket)
	defer reader.Close()
	for _, key := range []string{name.Manifest(), name.Log()} {
		bucket.SetFault(func(_ context.Context, c storetest.Call, do func() error) error {
			if c.Key == key {
				panic("boom")
			}
			return do()
		})
		_, err := readRange(t.Context(), reader, name, 0, 10)
		assert.ErrorContains(t, err, "boom")
	}
	bucket.SetFault(nil)
	_, err := readRange(t.Context(), reader, name, 0, 10)
	assert.NoError(t, err)
}

func TestTheManifestIsWrittenLast(t *testing.T) {
	bucket := storetest.NewMemory()
	_, err := readAll(bucket, name)
	assert.Equal(t, store.NotFound, store.ClassOf(err))
	write(t, bucket, segment.Format{}, sample(10))
	var keys []string
	for _, c := range bucket.Calls("Put") {
		keys = append(keys, c.Key)
	}
	const stem = "p/orders-AAAAAAAAAAAAAAAAAAAABw/0/00000000000000000005-AAAAAAAAAAAAAAAAAAAACA"
	assert.Equal(t, []string{stem + ".log", stem + ".indexes", stem + ".rsm-manifest"}, keys)
}

func TestCustomMetadataFitsItsLimitAndNamesTheSegment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		written := segment.Name{Prefix: rapid.String().Draw(t, "prefix"), Key: rapid.StringN(1, 300, -1).Draw(t, "key")}
		limit := rapid.IntRange(0, 400).Draw(t, "limit")
		fields := []segment.CustomField{segment.ObjectKey, segment.RemoteSize, segment.ObjectPrefix}
		data, leftOut := segment.EncodeCustom(fields, written, 12345, limit)
		require.LessOrEqual(t, len(data), limit)
		want := written
		if slices.Contains(leftOut, segment.ObjectKey) {
			want.Key = name.Key
		}
		if slices.Contains(leftOut, segment.ObjectPrefix) {
			want.Prefix = name.Prefix
		}
		got, err := name.WithCustom(data)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzCustomMetadata(f *testing.F) {
	data, _ := segment.EncodeCustom([]segment.CustomField{0, 1, 2}, name, 1, 1000)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := (segment.Name{}).WithCustom(data); err == nil {
			assert.True(t, bytes.Contains(data, []byte(got.Prefix)) && bytes.Contains(data, []byte(got.Key)))
		}
	})
}
