package segment_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

const mib = 1 << 20

// A partition is segments in a row, in a store that takes a second over each request.
type partition struct {
	*testing.T
	bucket  *storetest.Memory
	content content
	names   []segment.Name
}

func newPartition(t *testing.T, format segment.Format, segments, size int) partition {
	p := partition{T: t, bucket: storetest.NewMemory(), content: sample(0)}
	p.content.log = storetest.Random(1, size)
	for i := range int64(segments) {
		m := meta
		m.StartOffset = 10 * i
		m.EndOffset = 10*i + 9
		writeAs(t, p.bucket, format, m, p.content)
		p.names = append(p.names, m.Name("p/"))
	}
	p.bucket.SetFault(slow)
	return p
}

func slow(ctx context.Context, _ storetest.Call, do func() error) error {
	if err := deadline.Sleep(ctx, time.Second); err != nil {
		return err
	}
	return do()
}

// fetch reads as Kafka does: it opens the segment with no end, and takes about 1 MiB.
func (p partition) fetch(reader *segment.Reader, name segment.Name, from int) int {
	span, err := reader.Open(p.Context(), quiet, name, int64(from), segment.MaxLogSize)
	require.NoError(p, err)
	at := from
	for at < from+mib && span.Len() > 0 {
		data, err := span.Next(p.Context())
		require.NoError(p, err)
		require.True(p, bytes.Equal(p.content.log[at:at+len(data)], data))
		at += len(data)
	}
	return min(at, from+mib)
}

func (p partition) replay(reader *segment.Reader) {
	for _, name := range p.names {
		_, err := reader.Index(p.Context(), quiet, name, segment.TimeIndex)
		require.NoError(p, err)
		for at := 0; at < len(p.content.log); {
			at = p.fetch(reader, name, max(0, at-5000))
		}
	}
}

func (p partition) downloaded() (bytes int64) {
	for _, c := range p.bucket.Calls("Get") {
		if strings.HasSuffix(c.Key, ".log") {
			bytes += c.Length
		}
	}
	return bytes
}

func (p partition) stored() int64 {
	return int64(len(p.names) * len(p.bucket.Objects()[p.names[0].Log()]))
}

func TestAReplayIsReadAheadAcrossSegmentsAndNothingComesTwice(t *testing.T) {
	for _, form := range []string{"plain", "encrypted"} {
		synctest.Test(t, func(t *testing.T) {
			p := newPartition(t, forms(4 * mib)[form], 4, 20*mib+1000)
			reader := segment.NewReader(p.bucket, segment.ReaderOptions{Keys: segment.KeyRing{Pairs: pairs()}, LogCache: 64 * mib})
			start := time.Now()
			defer reader.Close()
			p.replay(reader)
			assert.Less(t, time.Since(start), 20*time.Second, "%s: one request at a time takes over 30", form)
			assert.Equal(t, p.stored(), p.downloaded(), form)
			assert.LessOrEqual(t, len(p.bucket.Calls("List")), 6, form)
		})
	}
}

func TestARandomReaderDownloadsLittleMoreThanItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPartition(t, segment.Format{}, 1, 40*mib)
		reader := newReader(p.bucket)
		defer reader.Close()
		for _, at := range []int{30, 3, 20, 12} {
			p.fetch(reader, p.names[0], at*mib+1000)
		}
		assert.LessOrEqual(t, p.downloaded(), int64(6*mib))
		assert.Empty(t, p.bucket.Calls("List"))
	})
}

func TestFiftyReadersCauseOneDownload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPartition(t, segment.Format{}, 1, 12*mib)
		reader := newReader(p.bucket)
		defer reader.Close()
		var readers sync.WaitGroup
		for i := range 50 {
			readers.Go(func() {
				time.Sleep(time.Duration(i) * 200 * time.Millisecond)
				p.replay(reader)
			})
		}
		readers.Wait()
		assert.Equal(t, p.stored(), p.downloaded())
	})
}

func TestAReplayDoesWithoutAListingThatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPartition(t, segment.Format{}, 4, 5*mib)
		p.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
			if c.Op == "List" {
				return store.Errorf(store.Denied, "403")
			}
			return slow(ctx, c, do)
		})
		reader := newReader(p.bucket)
		defer reader.Close()
		p.replay(reader)
		assert.Len(t, p.bucket.Calls("List"), 1)
	})
}

func TestADownloadThatFailedAheadOfItsReaderIsNotRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPartition(t, segment.Format{}, 2, 10*mib)
		p.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
			if c.Offset > 5*mib {
				return store.Errorf(store.Permanent, "not now")
			}
			return slow(ctx, c, do)
		})
		reader := newReader(p.bucket)
		defer reader.Close()
		for at := 0; at < 4*mib; at += mib {
			p.fetch(reader, p.names[0], at)
		}
		time.Sleep(5 * time.Second)
		p.bucket.SetFault(slow)
		p.replay(reader)
	})
}

func TestTheDiskCacheOutlastsItsReaderAndIsNeverTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPartition(t, forms(mib)["encrypted"], 1, 4*mib)
		dir := t.TempDir()
		// replay returns what a new reader had to download.
		replay := func(limit int64, meanwhile func()) int64 {
			disk, err := cache.OpenDisk(dir, limit, quiet)
			require.NoError(t, err)
			meanwhile()
			before := p.downloaded()
			reader := segment.NewReader(p.bucket, segment.ReaderOptions{Keys: segment.KeyRing{Pairs: pairs()}, Disk: disk})
			defer reader.Close()
			p.replay(reader)
			return p.downloaded() - before
		}
		files := func() []string {
			paths, err := filepath.Glob(filepath.Join(dir, "*", "*.log-*"))
			require.NoError(t, err)
			return paths
		}
		assert.Equal(t, p.stored(), replay(100*mib, func() {}))
		assert.Zero(t, replay(100*mib, func() {}))

		data, err := os.ReadFile(files()[3])
		require.NoError(t, err)
		assert.False(t, bytes.Contains(data, p.content.log[3*mib:][:50]), "it holds plaintext")
		data[1000]++
		require.NoError(t, os.WriteFile(files()[3], data, 0o600))
		assert.Equal(t, p.stored()/4, replay(100*mib, func() {}))

		assert.Positive(t, replay(5*mib/2, func() {}))
		assert.Len(t, files(), 2)
		folder := filepath.Dir(files()[0])
		assert.Equal(t, p.stored(), replay(100*mib, func() { require.NoError(t, os.RemoveAll(folder)) }), "a disk that takes nothing")
	})
}

func TestASlowGetIsHedgedWithinAShareOfAllRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		bucket.Set("k", []byte("value"))
		hedged := store.Hedged(bucket)
		gets := func(n int, stalls func(call int) bool) (requests int, took time.Duration) {
			before := len(bucket.Calls("Get"))
			start := time.Now()
			bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
				if stalls(len(bucket.Calls("Get"))-before) && deadline.Sleep(ctx, time.Hour) != nil {
					return ctx.Err()
				}
				return slow(ctx, c, do)
			})
			for range n {
				got, err := storetest.Read(t.Context(), hedged, "k", 0, store.ToEnd)
				require.NoError(t, err)
				require.Equal(t, "value", string(got))
			}
			return len(bucket.Calls("Get")) - before, time.Since(start)
		}
		requests, took := gets(100, func(call int) bool { return call == 50 })
		assert.Equal(t, 101, requests)
		assert.Equal(t, 103*time.Second, took)
		requests, _ = gets(400, func(call int) bool { return call%3 == 0 })
		assert.LessOrEqual(t, requests, 400+400/20+5)
	})
}
