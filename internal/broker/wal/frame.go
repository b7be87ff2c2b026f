package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A WAL file is a sequence of frames, as docs/format.md describes. A frame is a header and then its batches:
//
//	"YWAL" | version (1) | CRC32C of the rest of the header (4) | count (4) | count × (partition (8), size (4)) | batches
//
// The header's CRC does not cover the batches, since each of them has its own.
const (
	magic     = "YWAL"
	version   = 1
	versionAt = len(magic)
	crcAt     = versionAt + 1
	countAt   = crcAt + 4
	entriesAt = countAt + 4

	entrySize   = 12
	batchSizeAt = 8 // within an entry
	maxEntries  = 1 << 22
)

var be = binary.BigEndian

// encodeFrame returns the pieces of a frame that begins at position in its file, and where it ends.
// It sets each append's Position. The batches are not copied.
func encodeFrame(appends []*catalog.Append, position int64) (pieces [][]byte, end int64) {
	headerSize := entriesAt + entrySize*len(appends)
	header := make([]byte, entriesAt, headerSize)
	copy(header, magic)
	header[versionAt] = version
	be.PutUint32(header[countAt:], uint32(len(appends)))

	pieces = make([][]byte, 1, 1+len(appends))
	end = position + int64(headerSize)
	for _, a := range appends {
		header = be.AppendUint64(header, uint64(a.Partition))
		header = be.AppendUint32(header, uint32(len(a.Batch)))
		pieces = append(pieces, a.Batch)
		a.Position = end
		end += int64(len(a.Batch))
	}

	be.PutUint32(header[crcAt:], headerCRC(header))
	pieces[0] = header
	return pieces, end
}

func headerCRC(header []byte) uint32 { return crc32.Checksum(header[countAt:], store.Castagnoli) }

// Verify reads a file of this size, and fails at its first damaged frame.
func Verify(file io.Reader, size int64) error {
	v := verifier{file: file, size: size}
	for v.position < size {
		start := v.position
		if err := v.verifyFrame(); err != nil {
			return fmt.Errorf("the frame at byte %d: %w", start, err)
		}
	}
	return nil
}

// A verifier reads through a file, and keeps its buffers from one frame to the next.
type verifier struct {
	file           io.Reader
	size, position int64
	header, batch  []byte
}

func (v *verifier) verifyFrame() error {
	if err := v.readHeader(); err != nil {
		return err
	}
	for entry := range slices.Chunk(v.header[entriesAt:], entrySize) {
		if err := v.verifyBatch(int64(be.Uint32(entry[batchSizeAt:]))); err != nil {
			return err
		}
	}
	return nil
}

// readHeader reads the next frame's header into v.header, and checks it.
func (v *verifier) readHeader() (err error) {
	v.header, err = v.appendNext(v.header[:0], int64(entriesAt))
	if err != nil {
		return err
	}
	count := be.Uint32(v.header[countAt:])
	if string(v.header[:versionAt]) != magic || v.header[versionAt] != version || count > maxEntries {
		return fmt.Errorf("it has no header of version %d", version)
	}

	v.header, err = v.appendNext(v.header, int64(count)*entrySize)
	if err != nil {
		return err
	}
	if be.Uint32(v.header[crcAt:]) != headerCRC(v.header) {
		return errors.New("its header does not match its checksum")
	}
	return nil
}

func (v *verifier) verifyBatch(size int64) (err error) {
	v.batch, err = v.appendNext(v.batch[:0], size)
	if err != nil {
		return err
	}
	b, rest, err := batch.Cut(v.batch)
	if err != nil || len(rest) > 0 {
		return errors.New("a record batch has the wrong length")
	}
	return b.Verify()
}

// appendNext appends the file's next n bytes to buffer.
func (v *verifier) appendNext(buffer []byte, n int64) ([]byte, error) {
	if n > v.size-v.position {
		return nil, errors.New("it runs past the file's end")
	}
	from := len(buffer)
	buffer = slices.Grow(buffer, int(n))[:from+int(n)]
	_, err := io.ReadFull(v.file, buffer[from:])
	v.position += n
	return buffer, err
}
