package segment_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

var quiet = slog.New(slog.DiscardHandler)

var pairs = sync.OnceValue(func() map[string]*rsa.PrivateKey {
	pairs := map[string]*rsa.PrivateKey{}
	for _, id := range []string{"old", "new"} {
		key, err := rsa.GenerateKey(rand.Reader, 1536) // small, since every read unwraps a key
		if err != nil {
			panic(err)
		}
		pairs[id] = key
	}
	return pairs
})

func forms(chunkSize int64) map[string]segment.Format {
	ring := segment.KeyRing{Active: "old", Pairs: pairs()}
	return map[string]segment.Format{
		"plain":                    {ChunkSize: chunkSize},
		"compressed":               {ChunkSize: chunkSize, Compress: true},
		"encrypted":                {ChunkSize: chunkSize, Keys: ring},
		"compressed and encrypted": {ChunkSize: chunkSize, Compress: true, Keys: ring},
	}
}

var (
	meta = segment.Meta{
		Topic:        "orders",
		TopicID:      "AAAAAAAAAAAAAAAAAAAABw",
		ID:           "AAAAAAAAAAAAAAAAAAAACA",
		StartOffset:  5,
		EndOffset:    9,
		LeaderEpochs: map[int32]int64{0: 5},
	}
	name = meta.Name("p/")
)

// content is a segment's log and indexes. A nil transaction index is none.
type content struct {
	log     []byte
	indexes [segment.IndexCount][]byte
}

func sample(size int) content {
	c := content{log: storetest.Random(uint64(size), size)}
	for i := range c.log {
		c.log[i] &= 7 // so that it compresses
	}
	for i := range c.indexes {
		c.indexes[i] = storetest.Random(uint64(i), 4*i)
	}
	return c
}

func write(t require.TestingT, bucket store.Bucket, format segment.Format, c content) {
	writeAs(t, bucket, format, meta, c)
}

func writeAs(t require.TestingT, bucket store.Bucket, format segment.Format, meta segment.Meta, c content) {
	section := func(data []byte) *io.SectionReader {
		return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	}
	engine := upload.New(bucket, upload.Options{PartSize: 100_000})
	defer engine.Close()
	in := segment.Input{Name: meta.Name("p/"), Meta: meta, Log: section(c.log)}
	for i, index := range c.indexes {
		if index != nil || i != int(segment.TransactionIndex) {
			in.Indexes[i] = section(index)
		}
	}
	_, err := segment.NewWriter(engine, format, nil).Write(context.Background(), quiet, in)
	require.NoError(t, err)
}

func newReader(bucket store.Bucket) *segment.Reader {
	return segment.NewReader(bucket, segment.ReaderOptions{
		Keys:  segment.KeyRing{Pairs: pairs()},
		Retry: retry.Policy{MinBackoff: time.Nanosecond},
	})
}

// readRange returns what was read before any error, too.
func readRange(ctx context.Context, reader *segment.Reader, name segment.Name, start, end int64) ([]byte, error) {
	span, err := reader.Open(ctx, quiet, name, start, end)
	var all, next []byte
	for err == nil {
		next, err = span.Next(ctx)
		all = append(all, next...)
	}
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		err = nil
	}
	return all, err
}

// readAll reads everything with a new Reader.
func readAll(bucket store.Bucket, name segment.Name) (c content, err error) {
	reader := newReader(bucket)
	defer reader.Close()
	c.log, err = readRange(context.Background(), reader, name, 0, segment.MaxLogSize)
	for i := segment.OffsetIndex; i < segment.IndexCount && err == nil; i++ {
		c.indexes[i], err = reader.Index(context.Background(), quiet, name, i)
		if errors.Is(err, segment.ErrNoIndex) {
			return c, nil
		}
		c.indexes[i] = append([]byte{}, c.indexes[i]...)
	}
	return c, err
}

func (c content) equal(other content) bool {
	for i := range c.indexes {
		if !bytes.Equal(c.indexes[i], other.indexes[i]) {
			return false
		}
	}
	return bytes.Equal(c.log, other.log) && c.hasTransactionIndex() == other.hasTransactionIndex()
}

func (c content) hasTransactionIndex() bool { return c.indexes[segment.TransactionIndex] != nil }
