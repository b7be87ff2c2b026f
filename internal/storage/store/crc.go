package store

import "hash/crc32"

// Castagnoli is the table for CRC32C.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// JoinCRC returns the CRC32C of two runs of bytes together, given that of each and the second's size.
func JoinCRC(first, second uint32, size int64) uint32 {
	// Each byte that follows multiplies the first by x^8. The highest bit stands for x^0.
	for factor := uint32(1) << (31 - 8); size > 0; size, factor = size>>1, times(factor, factor) {
		if size&1 == 1 {
			first = times(first, factor)
		}
	}
	return first ^ second
}

// times multiplies two polynomials modulo Castagnoli's.
func times(a, b uint32) (product uint32) {
	for ; a != 0; a, b = a<<1, b>>1^b&1*crc32.Castagnoli {
		product ^= a >> 31 * b
	}
	return product
}
