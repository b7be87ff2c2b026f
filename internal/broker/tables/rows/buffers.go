package rows

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// A meter counts the bytes of all the columns of a batch.
type meter struct {
	// held is what the buffers have grown by, and used is what has been written to them.
	held int
	used int
	// limit is what used may reach with the row that is being appended.
	limit int
}

// A column holds one field's values, nearly in Arrow's layout. Unlike Arrow's builders, it can be cut back after a bad record.
type column struct {
	*field
	meter    *meter
	dataType arrow.DataType
	columns  []*column

	// valid has a byte for each value, and so has values for a boolean. Arrow's bitmaps are made from them at the end.
	valid []byte
	// values has width bytes for each value. For a string, a list or a map, they are the offset at which it ends, after a first 0.
	values []byte
	width  int
	data   []byte
}

// columnOverhead is about what a column and its Arrow array take when they are empty.
const columnOverhead = 512

func newColumn(f *field, dataType arrow.DataType, m *meter) *column {
	c := &column{field: f, meter: m, dataType: dataType}
	m.held += columnOverhead
	if extension, ok := dataType.(arrow.ExtensionType); ok {
		dataType = extension.StorageType()
	}
	var members []arrow.Field
	switch dataType := dataType.(type) {
	case *arrow.StructType:
		members = dataType.Fields()
	case *arrow.MapType:
		members = []arrow.Field{dataType.KeyField(), dataType.ItemField()}
	case *arrow.ListType:
		members = []arrow.Field{dataType.ElemField()}
	case arrow.FixedWidthDataType:
		c.width = (dataType.BitWidth() + 7) / 8
	}
	for i, child := range f.children {
		c.columns = append(c.columns, newColumn(child, members[i].Type, m))
	}
	if c.hasOffsets() {
		c.width = arrow.Int32SizeBytes
		c.values = make([]byte, c.width)
	}
	return c
}

func (c *column) hasOffsets() bool {
	return c.kind == tape.String || c.kind == tape.JSON || c.kind == tape.Binary || c.kind == tape.List || c.kind == tape.Map
}

func (c *column) rows() int { return len(c.valid) }

// eachBuffer visits the buffers of a column and of those inside it, always in the same order.
func (c *column) eachBuffer(visit func(*[]byte)) {
	visit(&c.valid)
	visit(&c.values)
	visit(&c.data)
	for _, child := range c.columns {
		child.eachBuffer(visit)
	}
}

// extend lengthens a buffer by n bytes, and returns them. They may hold what a refused record left.
func (m *meter) extend(buffer *[]byte, n int) []byte {
	start := len(*buffer)
	if start+n > cap(*buffer) {
		m.grow(buffer, n)
	}
	*buffer = (*buffer)[:start+n]
	m.used += n
	return (*buffer)[start:]
}

// grow doubles a buffer. Go's append would grow a large one by a quarter, and so copy it several times as often.
func (m *meter) grow(buffer *[]byte, n int) {
	const smallest = 64
	grown := make([]byte, len(*buffer), max(smallest, len(*buffer)+n, 2*cap(*buffer)))
	copy(grown, *buffer)
	m.held += cap(grown) - cap(*buffer)
	*buffer = grown
}

// next begins a value that is not null, and returns the place for its width bytes.
func (c *column) next() []byte {
	c.meter.extend(&c.valid, 1)[0] = 1
	return c.meter.extend(&c.values, c.width)
}

func (c *column) putNumber(n int64) {
	place := c.next()
	switch c.width {
	case 8:
		binary.NativeEndian.PutUint64(place, uint64(n))
	case 4:
		binary.NativeEndian.PutUint32(place, uint32(n))
	default:
		place[0] = byte(n)
	}
}

func (c *column) putBytes(data []byte) {
	copy(c.meter.extend(&c.data, len(data)), data)
	c.putNumber(int64(len(c.data)))
}

// putNull appends a null. A required field gets a zero instead, which only happens under a struct that is null.
func (c *column) putNull() {
	if c.hasOffsets() {
		c.putNumber(int64(c.offset(c.rows())))
	} else {
		clear(c.next())
	}
	if !c.Required {
		c.valid[len(c.valid)-1] = 0
	}
	if c.kind == tape.Struct {
		for _, child := range c.columns {
			child.putNull()
		}
	}
}

// offset returns where a row's bytes or elements begin.
func (c *column) offset(row int) int {
	return int(binary.NativeEndian.Uint32(c.values[row*c.width:]))
}

// truncate keeps the first rows, and drops the rest and any value that was only begun.
func (c *column) truncate(rows int) {
	c.valid = c.valid[:rows]
	inner := rows
	if c.hasOffsets() {
		inner = c.offset(rows)
		c.values = c.values[:(rows+1)*c.width]
		c.data = c.data[:min(inner, len(c.data))]
	} else {
		c.values = c.values[:rows*c.width]
	}
	for _, child := range c.columns {
		child.truncate(inner)
	}
}

// finish hands the buffers over to Arrow. They are Go's memory, so releasing the result is not required.
func (c *column) finish() arrow.ArrayData {
	validity, set := bitmap(c.valid)
	buffers := []*memory.Buffer{validity}
	children := make([]arrow.ArrayData, len(c.columns))
	for i, child := range c.columns {
		children[i] = child.finish()
	}
	switch c.kind {
	case tape.Struct:
	case tape.Boolean:
		values, _ := bitmap(c.values)
		buffers = append(buffers, values)
	case tape.String, tape.JSON, tape.Binary:
		buffers = append(buffers, memory.NewBufferBytes(c.values), memory.NewBufferBytes(c.data))
	default:
		buffers = append(buffers, memory.NewBufferBytes(c.values))
	}
	if mapType, ok := c.dataType.(*arrow.MapType); ok {
		entries := array.NewData(mapType.Elem(), children[0].Len(), []*memory.Buffer{nil}, children, 0, 0)
		children = []arrow.ArrayData{entries}
	}
	return array.NewData(c.dataType, c.rows(), buffers, children, c.rows()-set, 0)
}

// bitmap packs bytes that are 0 or 1, and counts the ones.
func bitmap(flags []byte) (*memory.Buffer, int) {
	bits := make([]byte, (len(flags)+7)/8)
	set := 0
	for i, flag := range flags {
		bits[i/8] |= flag << (i % 8)
		set += int(flag)
	}
	return memory.NewBufferBytes(bits), set
}
