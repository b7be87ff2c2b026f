package rows

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// append adds a value. It returns a MismatchError if the column, as it is, cannot hold it. After an error the caller must truncate.
func (c *column) append(v tape.Value) error {
	node := &v[0]
	switch {
	case node.Flags&tape.IsNull != 0:
		return c.appendNull()
	case c.kind == tape.JSON:
		c.putBytes(tape.AppendJSON(nil, v, c.meter.limit-c.meter.used))
		return nil
	case node.Type.Kind == tape.Number:
		return c.appendNumber(node.Data)
	case !c.holds(node.Type):
		return c.mismatch(node.Type)
	}

	switch c.kind {
	case tape.Struct:
		return c.appendStruct(v)
	case tape.List:
		return c.appendList(v)
	case tape.Map:
		return c.appendMap(v)
	case tape.String, tape.Binary:
		c.putBytes(node.Data)
	case tape.Fixed, tape.UUID:
		copy(c.next(), node.Data)
	case tape.Decimal:
		// The decoder has checked that it fits.
		n, _ := tape.Decimal128(node.Data)
		c.putDecimal(n)
	case tape.Double:
		bits := node.Number
		if node.Type.Kind == tape.Float {
			bits = int64(math.Float64bits(float64(math.Float32frombits(uint32(bits)))))
		}
		c.putNumber(bits)
	default:
		c.putNumber(node.Number)
	}
	return nil
}

func (c *column) appendNull() error {
	if c.Required {
		return mismatch("column %q is required, and the record has no value for it", c.path())
	}
	c.putNull()
	return nil
}

func (c *column) putDecimal(n decimal128.Num) {
	place := c.next()
	binary.NativeEndian.PutUint64(place, n.LowBits())
	binary.NativeEndian.PutUint64(place[8:], uint64(n.HighBits()))
}

// appendNumber adds a JSON number to any numeric column that holds it.
func (c *column) appendNumber(text []byte) error {
	switch c.kind {
	case tape.Int, tape.Long:
		n, ok := tape.ParseLong(text)
		if ok && (c.kind == tape.Long || n == int64(int32(n))) {
			c.putNumber(n)
			return nil
		}
	case tape.Double:
		if f, ok := tape.ParseDouble(text); ok {
			c.putNumber(int64(math.Float64bits(f)))
			return nil
		}
	case tape.Decimal:
		if unscaled, ok := tape.Unscaled(text, c.scale); ok {
			n, ok := tape.Decimal128(tape.TwosComplement(unscaled))
			if ok && n.FitsInPrecision(int32(c.precision)) {
				c.putDecimal(n)
				return nil
			}
		}
	}
	return c.mismatch(fmt.Sprintf("a number that this cannot hold (%d characters)", len(text)))
}

func (c *column) appendStruct(v tape.Value) error {
	row := c.rows()
	filled := 0
	expected := 0
	for i := 1; i < len(v); i += 1 + int(v[i].Descendants) {
		child := c.columnOf(&v[i], expected)
		if child == nil {
			if v.At(i).IsNull() || !hasType(v.At(i)) {
				continue
			}
			return mismatch("the table has no column for %q in %q", v[i].Name, c.path())
		}
		if child.rows() > row {
			return invalid("it has two values for column %q", child.path())
		}
		if err := child.append(v.At(i)); err != nil {
			return err
		}
		filled++
		expected = child.index + 1
	}
	if filled < len(c.columns) {
		if err := c.fillWithNulls(row); err != nil {
			return err
		}
	}
	c.next()
	return nil
}

// columnOf returns the column of a struct's member, or nil. Members mostly come in the columns' order, which spares a look-up.
func (c *column) columnOf(member *tape.Node, expected int) *column {
	system := member.Flags&tape.IsSystem != 0
	var f *field
	if expected < len(c.children) {
		f = c.children[expected]
	}
	if f == nil || f.Name != string(member.Name) || f.system != system {
		f = c.child(member.Name, system)
	}
	if f != nil && f.needsDouble(member) {
		f = c.child(doubleName(member.Name), false)
	}
	if f == nil {
		return nil
	}
	return c.columns[f.index]
}

func (c *column) fillWithNulls(row int) error {
	for _, child := range c.columns {
		if child.rows() > row {
			continue
		}
		if err := child.appendNull(); err != nil {
			return err
		}
	}
	return nil
}

func (c *column) appendList(v tape.Value) error {
	elements := c.columns[0]
	for i := 1; i < len(v); i += 1 + int(v[i].Descendants) {
		if err := elements.append(v.At(i)); err != nil {
			return err
		}
		if err := c.meter.check(); err != nil {
			return err
		}
	}
	c.putNumber(int64(elements.rows()))
	return nil
}

// appendMap keeps the last of the entries that share a key, as Avro, Protobuf and Kafka's lastHeader do. Engines refuse a map with both.
func (c *column) appendMap(v tape.Value) error {
	keys, values := c.columns[0], c.columns[1]
	last := lastEntries(v)
	for i := 1; i < len(v); i = nextEntry(v, i) {
		if isReplaced(v, i, last) {
			continue
		}
		if err := keys.append(v.At(i)); err != nil {
			return err
		}
		if err := values.append(v.At(i + 1)); err != nil {
			return err
		}
		if err := c.meter.check(); err != nil {
			return err
		}
	}
	c.putNumber(int64(keys.rows()))
	return nil
}

// nextEntry returns where the entry after that at i begins. A key is always one node.
func nextEntry(v tape.Value, i int) int { return i + 2 + int(v[i+1].Descendants) }

type mapKey struct {
	number int64
	data   string
}

// lastEntries returns where each key of a map occurs last, or nil for a map that is quicker to search.
func lastEntries(v tape.Value) map[mapKey]int {
	const searched = 64
	if len(v) <= searched {
		return nil
	}
	last := map[mapKey]int{}
	for i := 1; i < len(v); i = nextEntry(v, i) {
		last[mapKey{v[i].Number, string(v[i].Data)}] = i
	}
	return last
}

func isReplaced(v tape.Value, i int, last map[mapKey]int) bool {
	if last != nil {
		return last[mapKey{v[i].Number, string(v[i].Data)}] != i
	}
	for later := nextEntry(v, i); later < len(v); later = nextEntry(v, later) {
		if v[later].Equal(&v[i]) {
			return true
		}
	}
	return false
}

// A null struct takes one byte in a record and a place in each of its columns, so a row can be far larger than its record.
const (
	baseRowBytes    = 1 << 20
	maxExpansion    = 1024
	maxRowExpansion = 64 << 20
)

// allow sets the limit for the row of a record of the given size.
func (m *meter) allow(size int) {
	m.limit = m.used + 2*size + min(baseRowBytes+maxExpansion*size, maxRowExpansion)
}

func (m *meter) check() error {
	if m.used > m.limit {
		return errRowTooLarge
	}
	return nil
}

var errRowTooLarge = invalid("its row would be larger than the limit for a record of its size")
