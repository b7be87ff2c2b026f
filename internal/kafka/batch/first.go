package batch

import (
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
)

// Formats 0 and 1 have their CRC before the magic byte, and the attributes right after it.
const (
	oldCRCAt        = 12
	oldAttributesAt = 17
)

// prefixSize is how much of a batch of any format holds its length, CRC and attributes.
const prefixSize = 23

// FirstIsCompressed reports whether the first record batch of a log is
// compressed. It fails if the log does not begin with a whole, valid batch.
func FirstIsCompressed(log io.ReaderAt, size int64) (bool, error) {
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(io.NewSectionReader(log, 0, size), prefix[:]); err != nil {
		return false, fmt.Errorf("read the first record batch: %w", err)
	}
	end := lengthEnd + int64(int32(be.Uint32(prefix[lengthAt:])))
	if end < prefixSize || end > size {
		return false, fmt.Errorf("the first record batch claims %d bytes in a log of %d", end, size)
	}

	var (
		digest     hash.Hash32
		crcFrom    int64
		statedCRC  uint32
		attributes byte
	)
	switch magic := prefix[magicAt]; magic {
	case 0, 1:
		digest = crc32.NewIEEE()
		crcFrom = magicAt
		statedCRC = be.Uint32(prefix[oldCRCAt:])
		attributes = prefix[oldAttributesAt]
	case currentMagic:
		digest = crc32.New(castagnoli)
		crcFrom = attributesAt
		statedCRC = be.Uint32(prefix[crcAt:])
		attributes = prefix[flagsAt]
	default:
		return false, fmt.Errorf("the first record batch has the unknown format %d", magic)
	}

	if _, err := io.Copy(digest, io.NewSectionReader(log, crcFrom, end-crcFrom)); err != nil {
		return false, fmt.Errorf("read the first record batch: %w", err)
	}
	if digest.Sum32() != statedCRC {
		return false, errors.New("the first record batch does not match its CRC")
	}
	return attributes&codecMask != 0, nil
}
