package decode

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// A logical type gives another meaning to what a format stores: a long that is a timestamp, or a struct that is a decimal.
type logical struct {
	of *tape.Type
	// convert turns a stored value that is not null into one of type of, in its first node. It is nil if nothing but the type changes.
	convert func(t *tape.Tape, stored tape.Value) error
}

// apply converts the last value of the tape, which begins at start.
func (l *logical) apply(d *Decoder, start int) error {
	stored := d.out.Nodes[start:]
	if l.convert != nil {
		if err := l.convert(&d.out, stored); err != nil {
			return err
		}
	}
	stored[0].Type = l.of
	stored[0].Descendants = 0
	d.hasNanos = d.hasNanos || stored[0].Nanos != 0
	d.out.Cut(start + 1)
	return nil
}

const (
	secondsPerDay = 24 * 60 * 60
	microsPerDay  = secondsPerDay * 1e6
)

// dateInDays is a count of days since 1970.
func dateInDays() *logical {
	return &logical{of: tape.Of(tape.Date), convert: func(_ *tape.Tape, v tape.Value) error {
		if v[0].Number != int64(int32(v[0].Number)) {
			return errors.New("the date is out of range")
		}
		return nil
	}}
}

// timeIn is a time of day or a timestamp, as a count of a unit.
func timeIn(kind tape.Kind, unit time.Duration) *logical {
	return &logical{of: tape.Of(kind), convert: func(_ *tape.Tape, v tape.Value) error {
		node := &v[0]
		switch unit {
		case time.Millisecond:
			if node.Number > math.MaxInt64/1000 || node.Number < math.MinInt64/1000 {
				return fmt.Errorf("the %s is out of range", kind)
			}
			node.Number *= 1000
		case time.Nanosecond:
			setTime(node, time.Unix(0, node.Number))
		}
		if kind == tape.Time && (node.Number < 0 || node.Number >= microsPerDay) {
			return errors.New("the time is not within a day")
		}
		return nil
	}}
}

func setTime(node *tape.Node, t time.Time) {
	node.Number = t.UnixMicro()
	node.Nanos = int16(t.Nanosecond() % 1000)
	node.Data = nil
}

// timeAsText is a date, a time of day or a timestamp in one of the layouts. One that has an offset is converted to UTC.
func timeAsText(kind tape.Kind, layouts ...string) *logical {
	return &logical{of: tape.Of(kind), convert: func(_ *tape.Tape, v tape.Value) error {
		node := &v[0]
		// RFC 3339 allows a small t and z, and Go does not.
		text := strings.ToUpper(string(node.Data))
		for _, layout := range layouts {
			t, err := time.Parse(layout, text)
			if err != nil {
				continue
			}
			setTime(node, t)
			switch kind {
			case tape.Date:
				node.Number /= microsPerDay
			case tape.Time:
				node.Number = (node.Number%microsPerDay + microsPerDay) % microsPerDay
			}
			return nil
		}
		return fmt.Errorf("the string is not a %s in the form of RFC 3339", kind)
	}}
}

func rfc3339Date() *logical      { return timeAsText(tape.Date, time.DateOnly, time.DateOnly+"Z") }
func rfc3339Time() *logical      { return timeAsText(tape.Time, "15:04:05Z07:00", time.TimeOnly) }
func rfc3339Timestamp() *logical { return timeAsText(tape.TimestampTZ, time.RFC3339) }

func uuidAsText() *logical {
	return &logical{of: tape.Of(tape.UUID), convert: func(t *tape.Tape, v tape.Value) error {
		text := v[0].Data
		if len(text) != 36 || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
			return errNotUUID
		}
		var buffer [16]byte
		id := buffer[:0]
		for _, group := range [...][]byte{text[:8], text[9:13], text[14:18], text[19:23], text[24:]} {
			var err error
			if id, err = hex.AppendDecode(id, group); err != nil {
				return errNotUUID
			}
		}
		v[0].Data = tape.Keep(t, id)
		return nil
	}}
}

var (
	errNotUUID        = errors.New("the string is not a UUID")
	errDecimalTooLong = errors.New("the decimal has too many digits")
)

// decimal is an unscaled value in two's complement. It becomes a string if Iceberg has no such decimal.
func decimal(precision, scale int) *logical {
	if precision < 1 || precision > tape.MaxPrecision || scale < 0 || scale > precision {
		return &logical{of: tape.Of(tape.String), convert: func(t *tape.Tape, v tape.Value) error {
			return setDecimalText(t, &v[0], v[0].Data, scale)
		}}
	}
	of := &tape.Type{Kind: tape.Decimal, Precision: precision, Scale: scale}
	return &logical{of: of, convert: func(_ *tape.Tape, v tape.Value) error {
		n, ok := tape.Decimal128(v[0].Data)
		if !ok || !n.FitsInPrecision(int32(precision)) {
			return fmt.Errorf("the number has more digits than %s", of)
		}
		// Only bytes that repeat the sign are cut off.
		v[0].Data = v[0].Data[max(0, len(v[0].Data)-16):]
		return nil
	}}
}

func setDecimalText(t *tape.Tape, node *tape.Node, unscaled []byte, scale int) error {
	text, ok := tape.DecimalText(unscaled, scale)
	if !ok {
		return errDecimalTooLong
	}
	node.Data = tape.Keep(t, text)
	return nil
}

// setUnscaled puts a number that is written out into a node, as a decimal of the scale stores it.
func setUnscaled(node *tape.Node, text []byte, scale int) error {
	unscaled, ok := tape.Unscaled(text, scale)
	if !ok {
		return fmt.Errorf("the number does not fit a decimal with a scale of %d", scale)
	}
	node.Data = tape.TwosComplement(unscaled)
	return nil
}

// variableDecimal is a struct with an unscaled value and its own scale. No one decimal type holds them all, so it becomes a string.
func variableDecimal() *logical {
	return &logical{of: tape.Of(tape.String), convert: func(t *tape.Tape, v tape.Value) error {
		unscaled := v.Member("value")
		if !unscaled.Is(tape.Binary) {
			return errors.New("the decimal has no value")
		}
		return setDecimalText(t, &v[0], unscaled[0].Data, int(numberIn(v, "scale")))
	}}
}

// numberIn returns a struct's integer member, or 0.
func numberIn(v tape.Value, name string) int64 {
	member := v.Member(name)
	if !member.Is(tape.Int) && !member.Is(tape.Long) {
		return 0
	}
	return member[0].Number
}
