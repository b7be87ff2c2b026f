package tape

import (
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"time"
)

// AppendJSON appends a value as JSON. It stops early, with a result that is longer than limit, if the whole would be.
func AppendJSON(dst []byte, v Value, limit int) []byte {
	if v.IsNull() {
		return append(dst, "null"...)
	}
	kind := v[0].Type.Kind
	if !kind.IsNested() {
		return appendPrimitive(dst, &v[0])
	}
	brackets := "{}"
	if kind == List {
		brackets = "[]"
	}
	dst = append(dst, brackets[0])
	count := 0
	for member := range v.Members() {
		if len(dst) > limit {
			return dst
		}
		isKey := kind == Map && count%2 == 0
		if count > 0 && (kind != Map || isKey) {
			dst = append(dst, ',')
		}
		count++
		switch {
		case isKey:
			dst = appendKey(dst, &member[0])
		case kind == Struct:
			dst = append(appendQuoted(dst, member[0].Name), ':')
			dst = AppendJSON(dst, member, limit)
		default:
			dst = AppendJSON(dst, member, limit)
		}
	}
	return append(dst, brackets[1])
}

func appendKey(dst []byte, key *Node) []byte {
	text := appendPrimitive(nil, key)
	if text[0] == '"' {
		dst = append(dst, text...)
	} else {
		dst = appendQuoted(dst, text)
	}
	return append(dst, ':')
}

func appendPrimitive(dst []byte, n *Node) []byte {
	const secondsPerDay = 24 * 60 * 60
	switch n.Type.Kind {
	case Boolean:
		return strconv.AppendBool(dst, n.Number != 0)
	case Int, Long:
		return strconv.AppendInt(dst, n.Number, 10)
	case Float:
		return appendFloat(dst, float64(math.Float32frombits(uint32(n.Number))), 32)
	case Double:
		return appendFloat(dst, math.Float64frombits(uint64(n.Number)), 64)
	case Date:
		return time.Unix(n.Number*secondsPerDay, 0).UTC().AppendFormat(dst, `"2006-01-02"`)
	case Time:
		return n.time().AppendFormat(dst, `"15:04:05.999999999"`)
	case Timestamp:
		return n.time().AppendFormat(dst, `"2006-01-02T15:04:05.999999999"`)
	case TimestampTZ:
		return n.time().AppendFormat(dst, `"2006-01-02T15:04:05.999999999Z07:00"`)
	case Decimal:
		// A decoder has checked the number against its precision, so it is short.
		text, _ := DecimalText(n.Data, n.Type.Scale)
		return append(dst, text...)
	case String:
		return appendQuoted(dst, n.Data)
	case Binary, Fixed:
		dst = base64.StdEncoding.AppendEncode(append(dst, '"'), n.Data)
		return append(dst, '"')
	case UUID:
		return fmt.Appendf(dst, `"%x-%x-%x-%x-%x"`, n.Data[:4], n.Data[4:6], n.Data[6:8], n.Data[8:10], n.Data[10:])
	default:
		return append(dst, n.Data...)
	}
}

func (n *Node) time() time.Time { return time.UnixMicro(n.Number).Add(time.Duration(n.Nanos)).UTC() }

// appendFloat writes the values that JSON lacks as Protobuf's JSON mapping does.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	default:
		return strconv.AppendFloat(dst, f, 'g', -1, bits)
	}
}

func appendQuoted(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
