package wal

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// Small extents are read through a cache of blocks, which their neighbours in other partitions share.
	blockSize   = 1 << 20
	smallExtent = 128 << 10
	// maxGap is the most that a scan reads past rather than make another request.
	maxGap = 4 << 20
)

// A Reader reads extents from WAL files, wherever they are, and gives their batches their offsets.
type Reader struct {
	dir     string
	bucket  store.Bucket
	retrier *retry.Retrier
	blocks  *cache.Cache[blockKey, []byte]
	log     *slog.Logger
}

type blockKey struct{ file, block int64 }

// NewReader returns a Reader of the files in dir and in the bucket.
func NewReader(dir string, bucket store.Bucket, policy retry.Policy, cacheBytes int64, log *slog.Logger) *Reader {
	return &Reader{dir, bucket, retry.New(policy), cache.New[blockKey](cacheBytes, func(b []byte) int64 { return int64(cap(b)) }), log}
}

func damaged(e catalog.Extent, err error) error {
	return store.Errorf(store.Corrupt, "WAL file %s is damaged in the %d bytes at %d: %w", e.Key, e.Size, e.Position, err)
}

func place(e catalog.Extent, data []byte) error {
	if err := batch.AssignOffsets(data, e.Base, e.End); err != nil {
		return damaged(e, err)
	}
	return nil
}

var errShort = errors.New("the file ends before them")

// Read fills into with extents of one file, one after the other. It returns how
// many bytes of whole extents are good, beside any error.
func (r *Reader) Read(ctx context.Context, extents []catalog.Extent, into []byte) (good int64, err error) {
	path := localPath(r.dir, extents[0].Key)
	if local, err := os.Open(path); err == nil {
		defer local.Close()
		good, err = readEach(extents, into, func(e catalog.Extent, data []byte) error {
			if _, err := local.ReadAt(data, e.Position); errors.Is(err, io.EOF) {
				return damaged(e, errShort)
			} else if err != nil {
				return err
			}
			return place(e, data)
		})
		// A file loses its name before it is written over, and by then it is in the bucket.
		if _, gone := os.Stat(path); gone == nil {
			return good, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	return readEach(extents, into, func(e catalog.Extent, data []byte) error {
		if e.Size <= smallExtent && r.fromBlocks(ctx, e, data) == nil {
			return nil
		}
		return r.download(ctx, []catalog.Extent{e}, func(int) []byte { return data }, func(_ int, _ []byte, damage error) error { return damage })
	})
}

func readEach(extents []catalog.Extent, into []byte, read func(catalog.Extent, []byte) error) (good int64, err error) {
	for _, e := range extents {
		if err := read(e, into[good:good+e.Size]); err != nil {
			return good, err
		}
		good += e.Size
	}
	return good, nil
}

// fromBlocks makes one try. If that fails, the caller downloads the extent itself, with retries.
func (r *Reader) fromBlocks(ctx context.Context, e catalog.Extent, into []byte) (err error) {
	for done := int64(0); done < e.Size; {
		at := e.Position + done
		key := blockKey{e.Object, at / blockSize}
		defer func() {
			if store.ClassOf(err) == store.Corrupt {
				r.blocks.Forget(key)
			}
		}()
		entry, isNew := r.blocks.Claim(key)
		if isNew {
			entry.Fill(r.block(ctx, e.Key, key.block))
		}
		block, err := entry.Wait(ctx)
		if err != nil {
			return err
		} else if at%blockSize >= int64(len(block)) {
			return damaged(e, errShort)
		}
		done += int64(copy(into[done:], block[at%blockSize:]))
	}
	return place(e, into)
}

func (r *Reader) block(ctx context.Context, key string, block int64) (data []byte, err error) {
	err = panics.Catch(func() error {
		return r.retrier.Once(ctx, retry.Request{Send: func(ctx context.Context) error {
			object, err := r.bucket.Get(ctx, key, block*blockSize, blockSize)
			if err != nil {
				return err
			}
			defer object.Close()
			data = make([]byte, min(object.Length, blockSize))
			_, err = io.ReadFull(object, data)
			return err
		}})
	})
	return data, err
}

// A Visitor is given the ith extent's bytes, which it must not keep, or what is wrong with them.
type Visitor func(i int, data []byte, damage error) error

// Scan reads extents of one file in the bucket, which are in order, in one pass and past the cache.
func (r *Reader) Scan(ctx context.Context, extents []catalog.Extent, visit Visitor) error {
	var buffer []byte
	return r.download(ctx, extents, func(i int) []byte {
		buffer = slices.Grow(buffer[:0], int(extents[i].Size))[:extents[i].Size]
		return buffer
	}, visit)
}

func (r *Reader) download(ctx context.Context, extents []catalog.Extent, buffer func(int) []byte, visit Visitor) error {
	key, next := extents[0].Key, 0
	send := func(ctx context.Context) error {
		last := next
		for last+1 < len(extents) && extents[last+1].Position-extents[last].Position-extents[last].Size < maxGap {
			last++
		}
		at := extents[next].Position
		object, err := r.bucket.Get(ctx, key, at, extents[last].Position+extents[last].Size-at)
		if store.ClassOf(err) == store.OutOfRange {
			return damaged(extents[next], errShort)
		} else if err != nil {
			return err
		}
		defer object.Close()
		for ; next <= last; next++ {
			e, data := extents[next], buffer(next)
			if e.Position+e.Size > object.Size {
				return damaged(e, errShort)
			}
			if _, err = io.CopyN(io.Discard, object, e.Position-at); err == nil {
				_, err = io.ReadFull(object, data)
			}
			if at = e.Position + e.Size; err == nil {
				err = place(e, data)
			}
			if err == nil {
				err = visit(next, data, nil)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	for next < len(extents) {
		err := r.retrier.Do(ctx, retry.Request{What: "read " + key, Log: r.log, Send: send})
		if err == nil {
			continue
		}
		lost := next + 1
		switch store.ClassOf(err) {
		case store.Corrupt:
		case store.NotFound:
			lost = len(extents) // there is no use in asking again for each
		default:
			return err
		}
		for ; next < lost; next++ {
			if err := visit(next, nil, err); err != nil {
				return err
			}
		}
	}
	return nil
}
