package wal

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A WAL file is a sequence of frames, as docs/format.md describes. A frame is a header and then its batches:
//
//	"YWAL" | version (1) | CRC32C of the rest of the header (4) | count (4) | count × (partition (8), size (4)) |
//	size of the description (4) | description | batches
//
// The header's CRC does not cover the batches, since each of them has its own. Version 1 has no description, and no size of one.
const (
	magic   = "YWAL"
	version = 2

	versionAt = len(magic)
	crcAt     = versionAt + 1
	countAt   = crcAt + 4
	entriesAt = countAt + 4

	entrySize   = 12
	batchSizeAt = 8 // within an entry
	maxEntries  = 1 << 22

	descriptionSizeSize = 4
)

var be = binary.BigEndian

// A Flush is the appends that are to be one frame.
type Flush struct {
	Appends     []*catalog.Append
	Description Description
}

// frameIn returns what is to be committed once the flush has been written to a file, where it ends at end.
func (f Flush) frameIn(file catalog.Object, end int64) catalog.Frame {
	return catalog.Frame{File: file, End: end, Appends: f.Appends, ID: f.Description.ID}
}

// encodeFrame returns the pieces of a frame that begins at position in its file, and where it ends.
// It sets each append's Position. The batches are not copied.
func encodeFrame(f Flush, position int64) (pieces [][]byte, end int64) {
	description := f.Description.encode()
	headerSize := entriesAt + entrySize*len(f.Appends) + descriptionSizeSize + len(description)
	header := make([]byte, entriesAt, headerSize)
	copy(header, magic)
	header[versionAt] = version
	be.PutUint32(header[countAt:], uint32(len(f.Appends)))

	pieces = make([][]byte, 1, 1+len(f.Appends))
	end = position + int64(headerSize)
	for _, a := range f.Appends {
		header = be.AppendUint64(header, uint64(a.Partition))
		header = be.AppendUint32(header, uint32(len(a.Batch)))
		pieces = append(pieces, a.Batch)
		a.Position = end
		end += int64(len(a.Batch))
	}
	header = be.AppendUint32(header, uint32(len(description)))
	header = append(header, description...)

	be.PutUint32(header[crcAt:], headerCRC(header))
	pieces[0] = header
	return pieces, end
}

func headerCRC(header []byte) uint32 { return crc32.Checksum(header[countAt:], store.Castagnoli) }
