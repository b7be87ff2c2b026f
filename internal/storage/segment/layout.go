package segment

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// preferredBlockSize is the unit in which a log is checked and cached, so that
// a short read need not wait for a whole chunk.
// It is part of the format, and must be a multiple of upload.ScanSize.
const preferredBlockSize = 256 << 10

// checksumSize is the size of one CRC32C in a manifest's lists of them.
const checksumSize = crc32.Size

// blockSizeFor returns the size of a block, which holds whole chunks if they are transformed.
func blockSizeFor(chunkSize int64, transformed bool) int64 {
	if !transformed {
		return preferredBlockSize
	}
	return chunkSize * max(1, preferredBlockSize/chunkSize)
}

// A layout is a manifest that has been checked: every span in it lies inside
// its object, and no block or index is larger than its limit.
type layout struct {
	name        Name
	fingerprint [16]byte // of the name and the manifest's bytes

	startOffset, endOffset     int64
	size, chunkSize, blockSize int64
	compressed                 bool
	sealer                     *sealer // nil unless encrypted
	starts                     []int64 // where each compressed chunk is stored, and the end of the last

	indexes [IndexCount]*span

	blockSums, indexSums []byte // empty if the manifest has none
}

func parseLayout(name Name, data []byte, keys KeyRing) (*layout, error) {
	m, err := parseManifest(data)
	if err != nil {
		return nil, err
	}
	l := &layout{
		name:        name,
		startOffset: m.Metadata.StartOffset,
		endOffset:   m.Metadata.EndOffset,
		size:        m.Chunks.FileSize,
		chunkSize:   m.Chunks.ChunkSize,
		compressed:  m.Compression,
	}
	digest := sha256.Sum256(append([]byte(name.String()), data...))
	copy(l.fingerprint[:], digest[:])
	if m.Encryption != nil {
		key, err := keys.unwrap(m.Encryption.DataKey)
		if err != nil {
			return nil, err
		}
		l.sealer, err = newSealer(key, m.Encryption.AAD)
		if err != nil {
			return nil, err
		}
	}
	err = l.setChunks(m.Chunks)
	if err == nil {
		err = errors.Join(l.setIndexes(m.Indexes), l.setChecksums(m.Metadata.Checksums))
	}
	if err != nil {
		return nil, damaged("%w", err)
	}
	return l, nil
}

func damaged(format string, args ...any) error {
	return store.Errorf(store.Corrupt, "damaged: "+format, args...)
}

func (l *layout) transformed() bool { return l.compressed || l.sealer != nil }

// overhead returns what encryption adds to a chunk.
func (l *layout) overhead() int64 {
	if l.sealer == nil {
		return 0
	}
	return sealOverhead
}

func (l *layout) setChunks(c chunkIndex) error {
	if l.size < 0 || l.size > MaxLogSize || l.chunkSize < 1 || l.chunkSize > MaxLogSize {
		return fmt.Errorf("a log of %d bytes in chunks of %d is impossible", l.size, l.chunkSize)
	}
	if l.transformed() && min(l.chunkSize, l.size) > MaxChunkSize {
		return fmt.Errorf("its chunks of %d bytes are over the limit of %d", l.chunkSize, MaxChunkSize)
	}
	l.blockSize = blockSizeFor(l.chunkSize, l.transformed())
	count := ceilDiv(l.size, l.chunkSize)
	switch {
	case c.Type == fixedChunks && !l.compressed:
		if !l.fixedSizesAgree(c, count) {
			return errors.New("its stored chunk sizes do not fit its original ones")
		}
		return nil
	case c.Type == variableChunks && l.compressed:
		return l.setChunkStarts(c, count)
	}
	return fmt.Errorf("chunks of type %.20q do not go with compression %t", c.Type, l.compressed)
}

// fixedSizesAgree reports whether the stored sizes of count uncompressed chunks are what their original sizes imply.
func (l *layout) fixedSizesAgree(c chunkIndex, count int64) bool {
	if c.StoredSize == nil || c.FinalStoredSize == nil {
		return false
	}
	if count > 1 && *c.StoredSize != l.chunkSize+l.overhead() {
		return false
	}
	finalSize := l.size - (count-1)*l.chunkSize
	return count == 0 || *c.FinalStoredSize == finalSize+l.overhead()
}

// setChunkStarts works out where each of count compressed chunks is stored.
func (l *layout) setChunkStarts(c chunkIndex, count int64) error {
	if count > maxCompressedChunks {
		return fmt.Errorf("its %d chunks are over the limit of %d", count, maxCompressedChunks)
	}
	sizes, err := decodeSizes(c.StoredSizes, int(count))
	if err != nil {
		return fmt.Errorf("its chunk sizes: %w", err)
	}
	largest := compressedBound(min(l.chunkSize, l.size)) + l.overhead()
	l.starts = make([]int64, count+1)
	for i, size := range sizes {
		if int64(size) <= l.overhead() || int64(size) > largest {
			return fmt.Errorf("chunk %d has the impossible size %d", i, size)
		}
		l.starts[i+1] = l.starts[i] + int64(size)
	}
	return nil
}

func (l *layout) setIndexes(spans map[string]*span) error {
	for i := range IndexCount {
		// A transaction index that is null has no aborts; one that is missing is a mistake.
		s, named := spans[i.String()]
		switch {
		case !named, s == nil && i != TransactionIndex:
			return fmt.Errorf("it lacks the %s index", i)
		case s == nil:
		case s.Position < 0 || s.Position > MaxLogSize || s.Size < 0 || s.Size > MaxIndexSize+sealOverhead:
			return fmt.Errorf("the %s index of %d bytes at %d is impossible or over the limit of %d",
				i, s.Size, s.Position, MaxIndexSize)
		}
		l.indexes[i] = s
	}
	return nil
}

func (l *layout) setChecksums(sums *checksums) error {
	if sums == nil || l.sealer != nil {
		return nil
	}
	coversLog := sums.BlockSize == l.blockSize && int64(len(sums.Log)) == checksumSize*l.blocks()
	coversIndexes := len(sums.Indexes) == checksumSize*int(IndexCount)
	if !coversLog || !coversIndexes {
		return errors.New("its checksums do not cover the segment")
	}
	l.blockSums = sums.Log
	l.indexSums = sums.Indexes
	return nil
}

// footprint estimates the memory that l holds.
func (l *layout) footprint() int64 {
	const fixedSize = 2048
	return int64(fixedSize + len(l.name.String()) + 8*len(l.starts) + len(l.blockSums))
}

func (l *layout) blocks() int64 { return ceilDiv(l.size, l.blockSize) }

// storedAt returns where the byte at position is stored. Unless the log is
// plain, position must be the start of a chunk or the end of the log.
func (l *layout) storedAt(position int64) int64 {
	chunks := ceilDiv(position, l.chunkSize)
	if l.compressed {
		return l.starts[chunks]
	}
	return position + chunks*l.overhead()
}

// blockBounds returns a block's first position in the log, and the one after its last.
func (l *layout) blockBounds(block int64) (from, to int64) {
	return block * l.blockSize, min(l.size, (block+1)*l.blockSize)
}

// logObject describes the .log object, whose units are blocks.
func (l *layout) logObject() object {
	return object{
		layout: l,
		key:    l.name.Log(),
		size:   l.storedAt(l.size),
		units:  l.blocks(),
		locate: l.locateBlock,
		decode: l.decodeBlock,
	}
}

func (l *layout) locateBlock(block int64) (stored span, plainSize int64) {
	from, to := l.blockBounds(block)
	position := l.storedAt(from)
	return span{Position: position, Size: l.storedAt(to) - position}, to - from
}

func (l *layout) decodeBlock(block int64, stored []byte) ([]byte, error) {
	from, to := l.blockBounds(block)

	// Unless it is compressed, a block is decoded in place: each chunk moves toward the front, over bytes already used.
	plain := stored
	if l.compressed {
		plain = make([]byte, to-from)
	}
	if l.transformed() {
		base := l.storedAt(from)
		for at := from; at < to; at += l.chunkSize {
			end := min(to, at+l.chunkSize)
			chunk := stored[l.storedAt(at)-base : l.storedAt(end)-base]
			if err := l.decodeChunk(plain[at-from:end-from], chunk); err != nil {
				return nil, damaged("chunk %d: %w", at/l.chunkSize, err)
			}
		}
	}

	plain = plain[:to-from]
	if !matchesChecksum(l.blockSums, block, plain) {
		return nil, damaged("bytes %d to %d of the segment do not match their checksum", from, to-1)
	}
	return plain, nil
}

// decodeChunk decrypts and decompresses a stored chunk into plain.
func (l *layout) decodeChunk(plain, chunk []byte) error {
	if l.sealer != nil {
		var err error
		chunk, err = l.sealer.open(chunk)
		if err != nil {
			return err
		}
	}
	if l.compressed {
		return decompress(plain, chunk)
	}
	copy(plain, chunk)
	return nil
}

// indexObject describes the .indexes object, whose units are the indexes.
func (l *layout) indexObject() object {
	o := object{
		layout:    l,
		key:       l.name.Indexes(),
		isIndexes: true,
		locate:    func(i int64) (span, int64) { return *l.indexes[i], l.indexes[i].Size },
		decode:    l.decodeIndex,
	}
	for _, s := range l.indexes {
		if s != nil {
			o.units++
			o.size = max(o.size, s.end())
		}
	}
	return o
}

func (l *layout) decodeIndex(i int64, stored []byte) ([]byte, error) {
	// An empty index is stored as no bytes, even in an encrypted segment.
	if l.sealer != nil && len(stored) > 0 {
		plain, err := l.sealer.open(stored)
		if err != nil {
			return nil, damaged("the %s index: %w", Index(i), err)
		}
		return plain, nil
	}
	if !matchesChecksum(l.indexSums, i, stored) {
		return nil, damaged("the %s index: it does not match its checksum", Index(i))
	}
	return stored, nil
}

// matchesChecksum compares data with the i-th of sums. Anything matches if there are none.
func matchesChecksum(sums []byte, i int64, data []byte) bool {
	return len(sums) == 0 || binary.BigEndian.Uint32(sums[checksumSize*i:]) == crc32.Checksum(data, store.Castagnoli)
}
