package tape

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// maxDigits bounds the numbers that are worked on exactly, since an exponent can ask for any amount of memory.
const maxDigits = 1000

// Unscaled returns a JSON number times ten to the power of scale. It fails if that is not whole, or is absurdly long.
func Unscaled(text []byte, scale int) (*big.Int, bool) {
	if len(text) > maxDigits {
		return nil, false
	}
	mantissa, exponentText, hasExponent := strings.Cut(strings.ToLower(string(text)), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	shift := scale - len(fraction)
	if hasExponent {
		exponent, err := strconv.ParseInt(exponentText, 10, 16)
		if err != nil {
			return nil, false
		}
		shift += int(exponent)
	}
	n, ok := new(big.Int).SetString(whole+fraction, 10)
	if !ok || shift > maxDigits || shift < -maxDigits {
		return nil, false
	}
	if shift >= 0 {
		return n.Mul(n, powerOfTen(shift)), true
	}
	n, rest := n.QuoRem(n, powerOfTen(-shift), new(big.Int))
	return n, rest.Sign() == 0
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// IsInteger reports whether a JSON number is written with neither a point nor an exponent.
func IsInteger(text []byte) bool {
	for _, c := range text {
		if c == '.' || c == 'e' || c == 'E' {
			return false
		}
	}
	return true
}

// ParseLong returns a JSON number that is whole and fits in 64 bits, however it is written.
func ParseLong(text []byte) (int64, bool) {
	if IsInteger(text) {
		n, err := strconv.ParseInt(string(text), 10, 64)
		return n, err == nil
	}
	n, ok := Unscaled(text, 0)
	if !ok || !n.IsInt64() {
		return 0, false
	}
	return n.Int64(), true
}

// ParseDouble returns the double that is nearest to a JSON number. It fails if the number is out of range, or is an integer that
// would come back as another.
func ParseDouble(text []byte) (float64, bool) {
	const alwaysExact = 15
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return 0, false
	}
	if len(text) <= alwaysExact || !IsInteger(text) {
		return f, true
	}
	// JavaScript writes a large double as its shortest digits followed by zeros.
	return f, strconv.FormatFloat(f, 'f', 0, 64) == string(text) || strconv.FormatFloat(f, 'f', -1, 64) == string(text)
}

// TwosComplement returns n as a Decimal's Data.
func TwosComplement(n *big.Int) []byte {
	data := make([]byte, n.BitLen()/8+1)
	if n.Sign() >= 0 {
		return n.FillBytes(data)
	}
	modulus := new(big.Int).Lsh(big.NewInt(1), uint(8*len(data)))
	return modulus.Add(modulus, n).FillBytes(data)
}

// FromTwosComplement returns the number in a Decimal's Data.
func FromTwosComplement(data []byte) *big.Int {
	n := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	return n
}

// DecimalText writes a decimal with all its digits and no exponent. It fails if that would be absurdly long.
func DecimalText(data []byte, scale int) (string, bool) {
	if len(data) > maxDigits/2 || scale > maxDigits || scale < -maxDigits {
		return "", false
	}
	n := FromTwosComplement(data)
	if scale <= 0 {
		return n.Mul(n, powerOfTen(-scale)).String(), true
	}
	return new(big.Rat).SetFrac(n, powerOfTen(scale)).FloatString(scale), true
}

// Decimal128 returns the number in a Decimal's Data. It fails if that needs more than 128 bits.
func Decimal128(data []byte) (decimal128.Num, bool) {
	var sign byte
	if len(data) > 0 && data[0] >= 0x80 {
		sign = 0xff
	}
	var full [16]byte
	for len(data) > len(full) && data[0] == sign {
		data = data[1:]
	}
	if len(data) > len(full) {
		return decimal128.Num{}, false
	}
	padding := len(full) - len(data)
	for i := range padding {
		full[i] = sign
	}
	copy(full[padding:], data)
	n := decimal128.New(int64(binary.BigEndian.Uint64(full[:])), binary.BigEndian.Uint64(full[8:]))
	// The least 128-bit number has no absolute value, which FitsInPrecision would need.
	isLeast := n == decimal128.New(math.MinInt64, 0)
	return n, full[0]&0x80 == sign&0x80 && !isLeast
}

// HasFractionalPart reports whether a JSON number is written as a fraction, and is not one like 10.0 or 1e3 that a long holds.
func HasFractionalPart(text []byte) bool {
	if IsInteger(text) {
		return false
	}
	if !bytes.ContainsAny(text, "eE") && text[len(text)-1] != '0' {
		return true
	}
	_, isLong := ParseLong(text)
	return !isLong
}
