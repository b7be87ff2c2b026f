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

// A file is a run of frames, as docs/format.md describes:
//
//	"YWAL" | version (1) | CRC32C of the rest of the header (4) | count (4) | count × (partition (8), size (4)) | batches
//
// Each batch has its own CRC, so no byte is summed twice.
const (
	magic      = "YWAL"
	version    = 1
	sumAt      = len(magic) + 1
	countAt    = sumAt + 4
	entriesAt  = countAt + 4
	entrySize  = 12
	maxEntries = 1 << 22
)

var be = binary.BigEndian

// encode returns the pieces of a frame that begins at position, and where it ends.
func encode(appends []*catalog.Append, position int64) (pieces [][]byte, end int64) {
	header := append(make([]byte, 0, entriesAt+entrySize*len(appends)), magic...)
	header = be.AppendUint32(append(header, version, 0, 0, 0, 0), uint32(len(appends)))
	pieces, end = make([][]byte, 1, 1+len(appends)), position+int64(cap(header))
	for _, a := range appends {
		header = be.AppendUint32(be.AppendUint64(header, uint64(a.Partition)), uint32(len(a.Batch)))
		pieces, a.Position, end = append(pieces, a.Batch), end, end+int64(len(a.Batch))
	}
	be.PutUint32(header[sumAt:], crc32.Checksum(header[countAt:], store.Castagnoli))
	pieces[0] = header
	return pieces, end
}

// Verify reads a file of this size, and fails at its first damaged frame.
func Verify(file io.Reader, size int64) error {
	var header, data []byte
	position := int64(0)
	read := func(into []byte, n int64) ([]byte, error) {
		if n > size-position {
			return nil, errors.New("it runs past the file's end")
		}
		from := len(into)
		into = slices.Grow(into, int(n))[:from+int(n)]
		_, err := io.ReadFull(file, into[from:])
		position += n
		return into, err
	}
	frame := func() (err error) {
		if header, err = read(header[:0], int64(entriesAt)); err != nil {
			return err
		}
		count := be.Uint32(header[countAt:])
		if string(header[:len(magic)]) != magic || header[len(magic)] != version || count > maxEntries {
			return fmt.Errorf("it has no header of version %d", version)
		}
		if header, err = read(header, int64(count)*entrySize); err != nil {
			return err
		}
		if be.Uint32(header[sumAt:]) != crc32.Checksum(header[countAt:], store.Castagnoli) {
			return errors.New("its header does not match its checksum")
		}
		for entry := range slices.Chunk(header[entriesAt:], entrySize) {
			if data, err = read(data[:0], int64(be.Uint32(entry[8:]))); err != nil {
				return err
			}
			b, rest, err := batch.Cut(data)
			if err != nil || len(rest) > 0 {
				return errors.New("a record batch has the wrong length")
			}
			if err := b.Verify(); err != nil {
				return err
			}
		}
		return nil
	}
	for position < size {
		start := position
		if err := frame(); err != nil {
			return fmt.Errorf("the frame at byte %d: %w", start, err)
		}
	}
	return nil
}
