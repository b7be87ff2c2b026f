package datafile

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/iceberg-go"
)

// Bounds say what a column may hold in a file or a row group. The zero value allows anything.
type Bounds struct {
	// Lower and Upper are in Iceberg's single-value serialization. They are nil if unknown.
	Lower, Upper []byte
	NoNulls      bool
	OnlyNulls    bool
}

// Sortable turns a bound into the form of Column.AppendSortable. It may have been written before the column was promoted to t.
func Sortable(t iceberg.Type, bound []byte) (sortable []byte, ok bool) {
	if bound == nil {
		return nil, false
	}
	switch t.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.DateType, iceberg.TimeType, iceberg.TimestampType, iceberg.TimestampTzType:
		switch len(bound) {
		case 4:
			return appendInteger(nil, int64(int32(binary.LittleEndian.Uint32(bound)))), true
		case 8:
			return appendInteger(nil, int64(binary.LittleEndian.Uint64(bound))), true
		}
	case iceberg.Float32Type, iceberg.Float64Type:
		switch len(bound) {
		case 4:
			return appendFloat(nil, float64(math.Float32frombits(binary.LittleEndian.Uint32(bound)))), true
		case 8:
			return appendFloat(nil, math.Float64frombits(binary.LittleEndian.Uint64(bound))), true
		}
	case iceberg.DecimalType:
		if len(bound) == 0 || len(bound) > 16 {
			return nil, false
		}
		sortable = append(bytes.Repeat([]byte{signByte(bound[0])}, 16-len(bound)), bound...)
		sortable[0] ^= 0x80
		return sortable, true
	case iceberg.BooleanType, iceberg.StringType, iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType:
		return bound, true
	}
	return nil, false
}

// signByte returns the byte that extends a number in two's complement whose first byte is given.
func signByte(first byte) byte { return byte(int8(first) >> 7) }

// chunkStatistics is what Parquet's footer says of a column in one row group.
type chunkStatistics struct {
	Bounds
	nulls int64 // -1 if unknown
}

func readChunkStatistics(chunk *metadata.ColumnChunkMetaData, t iceberg.Type) chunkStatistics {
	s := chunkStatistics{nulls: -1}
	statistics, err := chunk.Statistics()
	if err != nil || statistics == nil {
		return s
	}
	if statistics.HasNullCount() {
		s.nulls = statistics.NullCount()
		s.NoNulls = s.nulls == 0
		s.OnlyNulls = s.nulls == chunk.NumValues()
	}
	if !statistics.HasMinMax() || s.OnlyNulls {
		return s
	}

	lower := append([]byte{}, statistics.EncodeMin()...)
	upper := append([]byte{}, statistics.EncodeMax()...)
	if len(upper) == 0 {
		// A value that was too long for the footer is left out, and then reads as an empty one.
		return s
	}
	if _, isDecimal := t.(iceberg.DecimalType); isDecimal {
		lower = decimalBound(lower, chunk.Type())
		upper = decimalBound(upper, chunk.Type())
	}
	s.Lower = lower
	s.Upper = upper
	return s
}

// decimalBound turns Parquet's form of a decimal into Iceberg's, which is big-endian and as short as it can be.
func decimalBound(plain []byte, physical parquet.Type) []byte {
	if physical == parquet.Types.Int32 || physical == parquet.Types.Int64 {
		slices.Reverse(plain)
	}
	for len(plain) > 1 && plain[0] == signByte(plain[1]) {
		plain = plain[1:]
	}
	return plain
}

// maxBoundBytes is the length to which the bounds of strings and binaries are truncated.
const maxBoundBytes = 32

// truncate shortens the bounds of strings and binaries so that they still hold. One that cannot be shortened becomes nil.
func truncate(t iceberg.Type, lower, upper []byte) (shortLower, shortUpper []byte) {
	switch t.(type) {
	case iceberg.StringType:
		return truncateLowerString(lower), truncateUpperString(upper)
	case iceberg.BinaryType:
		return slices.Clone(lower[:min(len(lower), maxBoundBytes)]), truncateUpperBinary(upper)
	default:
		return lower, upper
	}
}

func truncateLowerString(bound []byte) []byte {
	end := min(len(bound), maxBoundBytes)
	for end > 0 && end < len(bound) && !utf8.RuneStart(bound[end]) {
		end--
	}
	if !utf8.Valid(bound[:end]) {
		return nil
	}
	return slices.Clone(bound[:end])
}

func truncateUpperString(bound []byte) []byte {
	prefix := truncateLowerString(bound)
	if len(prefix) == len(bound) {
		return prefix
	}
	for len(prefix) > 0 {
		last, size := utf8.DecodeLastRune(prefix)
		prefix = prefix[:len(prefix)-size]
		if utf8.ValidRune(last + 1) {
			return utf8.AppendRune(prefix, last+1)
		}
	}
	return nil
}

func truncateUpperBinary(bound []byte) []byte {
	if len(bound) <= maxBoundBytes {
		return bound
	}
	for end := maxBoundBytes; end > 0; end-- {
		if bound[end-1] != 0xff {
			return append(slices.Clone(bound[:end-1]), bound[end-1]+1)
		}
	}
	return nil
}
