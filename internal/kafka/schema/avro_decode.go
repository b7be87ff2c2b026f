package schema

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

var errShortPayload = errors.New("the payload ends before its last value does")

// An avroDecoder turns Avro's binary encoding straight into JSON. The library would build the whole value first,
// with no bound on its size, and lose the order of the fields.
type avroDecoder struct {
	out  *jsonOutput
	rest []byte
}

func decodeAvro(out *jsonOutput, root *avroType, payload []byte) error {
	if root.kind == "bytes" && root.written.text("logicalType") == "" {
		// Confluent's serializers write a value that is only bytes as it is, with no length.
		out.bytes(payload)
		return nil
	}
	d := avroDecoder{out: out, rest: payload}
	if err := d.value(root); err != nil {
		return err
	}
	if len(d.rest) > 0 {
		return fmt.Errorf("%d bytes follow the payload's last value", len(d.rest))
	}
	return nil
}

func (d *avroDecoder) value(t *avroType) error {
	if err := d.out.check(); err != nil {
		return err
	}
	switch t.kind {
	case "null":
		d.out.raw("null")
		return nil
	case "record":
		return d.record(t)
	case "array":
		return d.blocks('[', t, ']')
	case "map":
		return d.blocks('{', t, '}')
	case "boolean":
		return d.sized(t, 1)
	case "float":
		return d.sized(t, 4)
	case "double":
		return d.sized(t, 8)
	case "fixed":
		return d.sized(t, int64(t.size))
	}

	// Every other type begins with a number.
	number, err := d.long()
	if err != nil {
		return err
	}
	switch t.kind {
	case "string", "bytes":
		return d.sized(t, number)
	case "enum":
		if number < 0 || number >= int64(len(t.symbols)) {
			return fmt.Errorf("the enum %s has no symbol %d", t.name, number)
		}
		d.out.string(t.symbols[number])
	case "union":
		if number < 0 || number >= int64(len(t.branches)) {
			return fmt.Errorf("a union of %d has no branch %d", len(t.branches), number)
		}
		return d.value(t.branches[number])
	default:
		d.integer(t, number)
	}
	return nil
}

func (d *avroDecoder) record(t *avroType) error {
	d.out.open('{')
	for _, field := range t.fields {
		d.out.key(field.name)
		if err := d.value(field.typ); err != nil {
			return err
		}
	}
	d.out.close('}')
	return nil
}

// blocks decodes an array or a map. Each block begins with its count of items, which is negative if its size in bytes follows.
func (d *avroDecoder) blocks(opening byte, t *avroType, closing byte) error {
	d.out.open(opening)
	for {
		count, err := d.long()
		if err == nil && count < 0 {
			count = -count
			_, err = d.long()
		}
		if err != nil {
			return err
		}
		if count == 0 {
			d.out.close(closing)
			return nil
		}
		for range count {
			if err := d.element(t); err != nil {
				return err
			}
		}
	}
}

func (d *avroDecoder) element(t *avroType) error {
	if t.kind == "array" {
		d.out.item()
		return d.value(t.element)
	}
	size, err := d.long()
	if err != nil {
		return err
	}
	key, err := d.take(size)
	if err != nil {
		return err
	}
	d.out.key(string(key))
	return d.value(t.element)
}

// sized decodes a value whose size is known.
func (d *avroDecoder) sized(t *avroType, size int64) error {
	data, err := d.take(size)
	if err != nil {
		return err
	}
	logical := t.written.text("logicalType")
	switch {
	case t.kind == "boolean":
		d.out.raw(strconv.FormatBool(data[0] == 1))
	case t.kind == "float":
		d.out.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), 32)
	case t.kind == "double":
		d.out.float(math.Float64frombits(binary.LittleEndian.Uint64(data)), 64)
	case t.kind == "string":
		d.out.string(string(data))
	case logical == "uuid" && t.size == 16:
		d.out.string(fmt.Sprintf("%x-%x-%x-%x-%x", data[:4], data[4:6], data[6:8], data[8:10], data[10:]))
	case logical == "decimal":
		// An absent scale is 0.
		written, _ := t.written.values["scale"].(json.Number)
		scale, _ := strconv.Atoi(string(written))
		if !d.out.decimal(data, scale) {
			d.out.bytes(data)
		}
	default:
		d.out.bytes(data)
	}
	return nil
}

// integer writes an int or a long, as a time if it is one that can be written so.
func (d *avroDecoder) integer(t *avroType, number int64) {
	logical := t.written.text("logicalType")
	var moment time.Time
	layout := time.RFC3339Nano
	switch strings.TrimPrefix(logical, "local-") {
	case "date":
		moment = time.Unix(int64(int32(number))*24*60*60, 0)
		layout = time.DateOnly
	case "timestamp-millis", "time-millis":
		moment = time.UnixMilli(number)
	case "timestamp-micros", "time-micros":
		moment = time.UnixMicro(number)
	case "timestamp-nanos":
		moment = time.Unix(0, number)
	default:
		d.out.raw(strconv.FormatInt(number, 10))
		return
	}

	moment = moment.UTC()
	inRange := moment.Year() >= 0 && moment.Year() <= 9999
	if strings.HasPrefix(logical, "local-") {
		layout = "2006-01-02T15:04:05.999999999"
	}
	if strings.HasPrefix(logical, "time-") {
		layout = "15:04:05.999999"
		inRange = moment.Year() == 1970 && moment.YearDay() == 1
	}
	if inRange {
		d.out.string(moment.Format(layout))
	} else {
		d.out.raw(strconv.FormatInt(number, 10))
	}
}

func (d *avroDecoder) long() (int64, error) {
	number, size := binary.Varint(d.rest)
	if size == 0 {
		return 0, errShortPayload
	}
	if size < 0 {
		return 0, errors.New("a number has more than 64 bits")
	}
	d.rest = d.rest[size:]
	return number, nil
}

func (d *avroDecoder) take(size int64) ([]byte, error) {
	if size < 0 {
		return nil, fmt.Errorf("a value has the length %d", size)
	}
	if size > int64(len(d.rest)) {
		return nil, errShortPayload
	}
	data := d.rest[:size]
	d.rest = d.rest[size:]
	return data, nil
}
