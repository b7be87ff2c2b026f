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
	// Extents of up to smallExtent are read through a cache of blocks. A block
	// holds the extents of many partitions, so one GET serves all their consumers.
	blockSize   = 1 << 20
	smallExtent = 128 << 10
	// A download reads through a gap between two extents that is smaller than maxGap, rather than make another request.
	maxGap = 4 << 20
)

// A Reader reads extents from WAL files, on the disk, in the catalog or in the bucket. The batches in a WAL file were
// written before they had offsets, so the Reader verifies them and gives them those of their extent.
type Reader struct {
	dir     string
	bucket  store.Bucket
	retrier *retry.Retrier
	blocks  *cache.Cache[blockKey, []byte]
	// inline is nil for a Reader that has no catalog to read from.
	inline *inlineCache
	log    *slog.Logger
}

type blockKey struct{ file, block int64 }

// NewReader returns a Reader of the files in dir and in the bucket.
func NewReader(dir string, bucket store.Bucket, policy retry.Policy, cacheBytes int64, log *slog.Logger) *Reader {
	return &Reader{
		dir:     dir,
		bucket:  bucket,
		retrier: retry.New(policy),
		blocks:  cache.New[blockKey](cacheBytes, func(block []byte) int64 { return int64(cap(block)) }),
		log:     log,
	}
}

// WithCatalog lets a new Reader find WAL files that are still in the catalog. read is catalog.Catalog's ReadInline.
func (r *Reader) WithCatalog(read func(ctx context.Context, id, position int64) ([]byte, error)) *Reader {
	r.inline = &inlineCache{read: read, files: map[int64]*cachedFile{}}
	return r
}

func damageError(e catalog.Extent, cause error) error {
	return store.Errorf(store.Corrupt, "WAL file %s is damaged in the %d bytes at %d: %w", e.Key, e.Size, e.Position, cause)
}

// errShort is the cause of a damageError for bytes that lie past the end of the file.
var errShort = errors.New("the file ends before them")

// VerifyAndSetOffsets checks the bytes that were read for an extent, and gives its batches their offsets.
func VerifyAndSetOffsets(e catalog.Extent, data []byte) error {
	if err := batch.AssignOffsets(data, e.Base, e.End); err != nil {
		return damageError(e, err)
	}
	return nil
}

// Read fills into with extents of one file, one after the other. Even beside
// an error, it returns the size of the extents that it has read whole.
func (r *Reader) Read(ctx context.Context, extents []catalog.Extent, into []byte) (good int64, err error) {
	if state := extents[0].State; r.inline != nil && (state == catalog.Inline || state == catalog.Sealed) {
		return readEach(extents, into, func(e catalog.Extent, data []byte) error { return r.readFromCatalog(ctx, e, data) })
	}

	path := localPath(r.dir, extents[0].Key)
	local, err := os.Open(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if err == nil {
		defer local.Close()
		good, err = readEach(extents, into, func(e catalog.Extent, data []byte) error { return readLocal(local, e, data) })
		// The file may have been recycled and overwritten during the read. It is renamed before that, so if it still
		// has its name, the bytes were its own. If it does not, it has been uploaded, and is read from the bucket.
		if _, statErr := os.Stat(path); statErr == nil {
			return good, err
		}
	}
	return readEach(extents, into, func(e catalog.Extent, data []byte) error { return r.readFromBucket(ctx, e, data) })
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

func readLocal(file *os.File, e catalog.Extent, into []byte) error {
	_, err := file.ReadAt(into, e.Position)
	if errors.Is(err, io.EOF) {
		return damageError(e, errShort)
	}
	if err != nil {
		return err
	}
	return VerifyAndSetOffsets(e, into)
}

func (r *Reader) readFromCatalog(ctx context.Context, e catalog.Extent, into []byte) error {
	found, err := r.inline.copyExtent(ctx, e, into)
	switch {
	case err != nil:
		return err
	case found:
		return VerifyAndSetOffsets(e, into)
	default:
		return r.readFromBucket(ctx, e, into)
	}
}

// readFromBucket tries the block cache once for a small extent. Otherwise it downloads the extent itself, with retries.
func (r *Reader) readFromBucket(ctx context.Context, e catalog.Extent, into []byte) error {
	if e.Size <= smallExtent {
		if err := r.readFromBlocks(ctx, e, into); err == nil {
			return nil
		}
	}
	buffer := func(int) []byte { return into }
	failOnDamage := func(_ int, _ []byte, damage error) error { return damage }
	return r.download(ctx, []catalog.Extent{e}, buffer, failOnDamage)
}

func (r *Reader) readFromBlocks(ctx context.Context, e catalog.Extent, into []byte) (err error) {
	var copied int64
	for copied < e.Size {
		position := e.Position + copied
		key := blockKey{file: e.Object, block: position / blockSize}
		// If the extent turns out to be damaged, none of the blocks that it came from stays in the cache.
		defer func() {
			if store.ClassOf(err) == store.Corrupt {
				r.blocks.Forget(key)
			}
		}()

		entry, isNew := r.blocks.Claim(key)
		if isNew {
			entry.Fill(r.downloadBlock(ctx, e.Key, key.block))
		}
		block, err := entry.Wait(ctx)
		if err != nil {
			return err
		}

		inBlock := position % blockSize
		if inBlock >= int64(len(block)) {
			return damageError(e, errShort)
		}
		copied += int64(copy(into[copied:], block[inBlock:]))
	}
	return VerifyAndSetOffsets(e, into)
}

func (r *Reader) downloadBlock(ctx context.Context, key string, block int64) (data []byte, err error) {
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

// Scan reads extents of one file in the bucket in one pass, without using the cache. They must be in order of position.
func (r *Reader) Scan(ctx context.Context, extents []catalog.Extent, visit Visitor) error {
	var buffer []byte
	return r.download(ctx, extents, func(i int) []byte {
		buffer = slices.Grow(buffer[:0], int(extents[i].Size))[:extents[i].Size]
		return buffer
	}, visit)
}

// download visits each extent, which it reads into buffer(i). A retry goes on from the
// first extent that has not been visited, and so does the download after a damaged extent.
func (r *Reader) download(ctx context.Context, extents []catalog.Extent, buffer func(i int) []byte, visit Visitor) error {
	key := extents[0].Key
	next := 0 // the first extent that has not been visited

	// send makes one GET, for as many extents as lie close together.
	send := func(ctx context.Context) error {
		last := lastWithinGap(extents, next)
		position := extents[next].Position
		object, err := r.bucket.Get(ctx, key, position, endPosition(extents[last])-position)
		if store.ClassOf(err) == store.OutOfRange {
			return damageError(extents[next], errShort)
		}
		if err != nil {
			return err
		}
		defer object.Close()

		for ; next <= last; next++ {
			e := extents[next]
			data := buffer(next)
			if endPosition(e) > object.Size {
				return damageError(e, errShort)
			}
			if err := readAfterGap(object, e.Position-position, e, data); err != nil {
				return err
			}
			position = endPosition(e)
			if err := visit(next, data, nil); err != nil {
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

		var unreadableEnd int
		switch store.ClassOf(err) {
		case store.Corrupt:
			unreadableEnd = next + 1
		case store.NotFound:
			// The whole file is missing, so there is no use in asking again for each extent.
			unreadableEnd = len(extents)
		default:
			return err
		}
		for ; next < unreadableEnd; next++ {
			if err := visit(next, nil, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// endPosition returns where an extent ends in its file.
func endPosition(e catalog.Extent) int64 { return e.Position + e.Size }

// lastWithinGap returns the index of the last extent that one GET should read together with extents[first].
func lastWithinGap(extents []catalog.Extent, first int) int {
	last := first
	for last+1 < len(extents) && extents[last+1].Position-endPosition(extents[last]) < maxGap {
		last++
	}
	return last
}

// readAfterGap skips gap bytes of a download, and reads the extent that follows them.
func readAfterGap(body io.Reader, gap int64, e catalog.Extent, into []byte) error {
	if _, err := io.CopyN(io.Discard, body, gap); err != nil {
		return err
	}
	if _, err := io.ReadFull(body, into); err != nil {
		return err
	}
	return VerifyAndSetOffsets(e, into)
}
