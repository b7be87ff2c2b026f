package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// DecodeToJSON returns a payload, which is what follows the schema's id, as JSON on one line. The error is an *InvalidError.
//
// The JSON is for people to read, and is not Avro's or Protobuf's own. Fields have the schema's names and order, a union's value
// stands by itself, bytes are base64, times are RFC 3339, and decimals are numbers. JSON is not checked against its schema.
func (s *Schema) DecodeToJSON(payload []byte) ([]byte, error) {
	if len(payload) > maxPayloadBytes {
		return nil, invalidf("the payload has %d bytes, and the limit for decoding is %d", len(payload), maxPayloadBytes)
	}
	out := &jsonOutput{limit: min(baseDecodedBytes+decodedBytesPerByte*len(payload), maxDecodedBytes)}
	err := catchInvalid(func() error {
		switch s.Kind {
		case Avro:
			return decodeAvro(out, s.avroRoot, payload)
		case Protobuf:
			return s.decodeProtobuf(out, payload)
		default:
			return out.compact(payload)
		}
	})
	if err != nil {
		return nil, err
	}
	return out.text, nil
}

// A jsonOutput is the JSON that a payload is being decoded to.
type jsonOutput struct {
	text  []byte
	limit int
	depth int
}

// check is called before each value, so that no payload takes more time or memory than its limit allows.
func (o *jsonOutput) check() error {
	if len(o.text) > o.limit {
		return fmt.Errorf("the payload decodes to more than %d bytes", o.limit)
	}
	if o.depth > maxPayloadDepth {
		return fmt.Errorf("the payload is nested more than %d deep", maxPayloadDepth)
	}
	return nil
}

func (o *jsonOutput) open(bracket byte) {
	o.depth++
	o.text = append(o.text, bracket)
}

func (o *jsonOutput) close(bracket byte) {
	o.depth--
	o.text = append(o.text, bracket)
}

// item begins an item of an array or an object.
func (o *jsonOutput) item() {
	if last := o.text[len(o.text)-1]; last != '[' && last != '{' {
		o.text = append(o.text, ',')
	}
}

func (o *jsonOutput) key(name string) {
	o.item()
	o.text = append(appendString(o.text, name), ':')
}

func (o *jsonOutput) raw(text string) {
	o.text = append(o.text, text...)
}

func (o *jsonOutput) string(text string) {
	o.text = appendString(o.text, text)
}

func (o *jsonOutput) bytes(data []byte) {
	o.string(base64.StdEncoding.EncodeToString(data))
}

func (o *jsonOutput) float(number float64, bits int) {
	switch size := math.Abs(number); {
	case math.IsNaN(number):
		o.string("NaN")
	case math.IsInf(number, 1):
		o.string("Infinity")
	case math.IsInf(number, -1):
		o.string("-Infinity")
	case size != 0 && (size < 1e-6 || size >= 1e21):
		o.raw(strconv.FormatFloat(number, 'e', -1, bits))
	default:
		o.raw(strconv.FormatFloat(number, 'f', -1, bits))
	}
}

// maxDecimalDigits bounds a decimal's scale, and its size in bytes. Printing a longer one would take quadratic time.
const maxDecimalDigits = 1000

// decimal writes a number from its digits, in big-endian two's complement. It reports false if the number is too long.
func (o *jsonOutput) decimal(unscaled []byte, scale int) bool {
	if len(unscaled) > maxDecimalDigits || scale < 0 || scale > maxDecimalDigits {
		return false
	}
	number := new(big.Int).SetBytes(unscaled)
	if len(unscaled) > 0 && unscaled[0] >= 0x80 {
		number.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))), number)
		o.raw("-")
	}
	digits := number.String()
	if scale > 0 {
		digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
		digits = digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
	}
	o.raw(digits)
	return true
}

// compact copies JSON without its spaces.
func (o *jsonOutput) compact(text []byte) error {
	var compacted bytes.Buffer
	if err := json.Compact(&compacted, text); err != nil {
		return fmt.Errorf("the payload is not JSON: %w", err)
	}
	o.raw(strings.ToValidUTF8(compacted.String(), "\uFFFD"))
	return nil
}
