package store

import "hash/crc32"

// Castagnoli is the table for CRC32C.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// JoinCRC returns the CRC32C of two runs of bytes together, given that of each and the second's size.
func JoinCRC(first, second uint32, size int64) uint32 {
	// A CRC is a polynomial over GF(2), stored with x^0 in the highest bit. Each byte that follows the first run
	// multiplies its CRC by x^8. So multiply it by (x^8)^size, using exponentiation by squaring.
	const xToThe8 = uint32(1) << (31 - 8)
	factor := xToThe8
	for ; size > 0; size >>= 1 {
		if size&1 == 1 {
			first = multiplyPolynomials(first, factor)
		}
		factor = multiplyPolynomials(factor, factor)
	}
	return first ^ second
}

// multiplyPolynomials returns a times b, modulo Castagnoli's polynomial.
// It multiplies by single bits where an if would be plainer, because such branches cannot be predicted.
func multiplyPolynomials(a, b uint32) uint32 {
	var product uint32
	for ; a != 0; a <<= 1 {
		// Add b if a has the current power of x.
		hasTerm := a >> 31
		product ^= hasTerm * b

		// Multiply b by x, and reduce it if that overflows.
		overflow := b & 1
		b = (b >> 1) ^ (overflow * crc32.Castagnoli)
	}
	return product
}
