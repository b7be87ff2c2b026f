package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// The stored sizes of compressed chunks are one zstd frame of these big-endian fields:
//
//	count   4 bytes
//	base    4 bytes      the least size, leaving out the last chunk's   (if count >= 2)
//	width   1 byte       from 1 to 4                                    (if count >= 2)
//	deltas  width bytes  each size but the last, less base              (count - 1 of them)
//	last    4 bytes      the last chunk's size                          (if count >= 1)
const (
	intSize = 4
	// fixedFieldsSize is that of count, base, width and last.
	fixedFieldsSize = 3*intSize + 1
)

// encodeSizes packs the stored sizes of compressed chunks for a manifest.
func encodeSizes(sizes []int32) []byte {
	data := binary.BigEndian.AppendUint32(nil, uint32(len(sizes)))
	if len(sizes) >= 2 {
		allButLast := sizes[:len(sizes)-1]
		base := slices.Min(allButLast)
		deltaBits := bits.Len32(uint32(slices.Max(allButLast) - base))
		width := max(1, (deltaBits+7)/8)
		data = binary.BigEndian.AppendUint32(data, uint32(base))
		data = append(data, byte(width))
		for _, size := range allButLast {
			for shift := 8 * (width - 1); shift >= 0; shift -= 8 {
				data = append(data, byte((size-base)>>shift))
			}
		}
	}
	if len(sizes) >= 1 {
		data = binary.BigEndian.AppendUint32(data, uint32(sizes[len(sizes)-1]))
	}
	return encoder().EncodeAll(data, nil)
}

// decodeSizes reverses encodeSizes. The caller knows how many sizes there must be.
func decodeSizes(frame []byte, count int) ([]int32, error) {
	size, ok := statedSize(frame)
	if !ok || size < intSize || size > uint64(fixedFieldsSize+intSize*count) {
		return nil, fmt.Errorf("they are not a zstd frame of a size that fits %d chunks", count)
	}
	data := make([]byte, size)
	if err := decompress(data, frame); err != nil {
		return nil, err
	}
	if stated := binary.BigEndian.Uint32(data); int(stated) != count {
		return nil, fmt.Errorf("there are %d of them for %d chunks", stated, count)
	}
	data = data[intSize:]
	sizes := make([]int32, 0, count)
	malformed := errors.New("they are malformed")
	if count >= 2 {
		if len(data) < intSize+1 {
			return nil, malformed
		}
		base := binary.BigEndian.Uint32(data)
		width := int(data[intSize])
		data = data[intSize+1:]
		if width < 1 || width > intSize || len(data) < (count-1)*width {
			return nil, malformed
		}
		for range count - 1 {
			var delta uint32
			for _, b := range data[:width] {
				delta = delta<<8 | uint32(b)
			}
			sizes = append(sizes, int32(base+delta))
			data = data[width:]
		}
	}
	if len(data) != intSize*min(count, 1) {
		return nil, malformed
	}
	if count >= 1 {
		sizes = append(sizes, int32(binary.BigEndian.Uint32(data)))
	}
	return sizes, nil
}
