package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Formats 0 and 1 have a CRC before the magic byte, and the attributes right after it.
const (
	oldAttributesAt = 17
	prefixSize      = 23
)

// FirstIsCompressed reports whether the first record batch of a log is
// compressed. It fails if the log does not begin with a whole, valid batch.
func FirstIsCompressed(log io.ReaderAt, size int64) (bool, error) {
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(io.NewSectionReader(log, 0, size), prefix[:]); err != nil {
		return false, fmt.Errorf("read the first record batch: %w", err)
	}
	end := lengthEnd + int64(int32(binary.BigEndian.Uint32(prefix[lengthAt:])))
	if end < prefixSize || end > size {
		return false, fmt.Errorf("the first record batch claims %d bytes in a log of %d", end, size)
	}
	digest, from, stated, attributes := crc32.New(store.Castagnoli), int64(attributesAt), prefix[crcAt:], prefix[attributesAt+1]
	switch magic := prefix[magicAt]; magic {
	case 0, 1:
		digest, from, stated, attributes = crc32.NewIEEE(), magicAt, prefix[lengthEnd:], prefix[oldAttributesAt]
	case 2:
	default:
		return false, fmt.Errorf("the first record batch has the unknown format %d", magic)
	}
	if _, err := io.Copy(digest, io.NewSectionReader(log, from, end-from)); err != nil {
		return false, fmt.Errorf("read the first record batch: %w", err)
	}
	if digest.Sum32() != binary.BigEndian.Uint32(stated) {
		return false, errors.New("the first record batch does not match its CRC")
	}
	return attributes&codecMask != 0, nil
}
