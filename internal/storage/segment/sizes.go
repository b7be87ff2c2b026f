package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// encodeSizes packs the stored sizes of compressed chunks for a manifest.
func encodeSizes(sizes []int32) []byte {
	data := binary.BigEndian.AppendUint32(nil, uint32(len(sizes)))
	if len(sizes) >= 2 {
		most := sizes[:len(sizes)-1]
		base := slices.Min(most)
		width := max(1, (bits.Len32(uint32(slices.Max(most)-base))+7)/8)
		data = append(binary.BigEndian.AppendUint32(data, uint32(base)), byte(width))
		for _, size := range most {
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
	if !ok || size < 4 || size > uint64(13+4*count) {
		return nil, fmt.Errorf("they are not a zstd frame of a size that fits %d chunks", count)
	}
	data := make([]byte, size)
	if err := decompress(data, frame); err != nil {
		return nil, err
	}
	if stated := binary.BigEndian.Uint32(data); int(stated) != count {
		return nil, fmt.Errorf("there are %d of them for %d chunks", stated, count)
	}
	data = data[4:]
	sizes := make([]int32, 0, count)
	malformed := errors.New("they are malformed")
	if count >= 2 {
		if len(data) < 5 {
			return nil, malformed
		}
		base, width := binary.BigEndian.Uint32(data), int(data[4])
		if data = data[5:]; width < 1 || width > 4 || len(data) < (count-1)*width {
			return nil, malformed
		}
		for range count - 1 {
			var delta uint32
			for _, b := range data[:width] {
				delta = delta<<8 | uint32(b)
			}
			sizes, data = append(sizes, int32(base+delta)), data[width:]
		}
	}
	if len(data) != 4*min(count, 1) {
		return nil, malformed
	}
	if count >= 1 {
		sizes = append(sizes, int32(binary.BigEndian.Uint32(data)))
	}
	return sizes, nil
}
