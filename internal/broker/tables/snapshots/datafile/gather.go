package datafile

import (
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// A Selection is some rows of a record batch.
type Selection struct {
	Batch arrow.RecordBatch
	Rows  []int32
}

// Gather copies the selected rows, in order, into one batch of the given schema. A column that a selection lacks is null,
// and a narrower type is promoted as Iceberg allows.
func Gather(schema *arrow.Schema, selections ...Selection) (arrow.RecordBatch, error) {
	sources := make([]source, len(selections))
	for i, s := range selections {
		sources[i] = source{values: array.RecordToStructArray(s.Batch), rows: s.Rows}
	}
	children, err := gatherFields(schema.Fields(), sources)
	for _, s := range sources {
		s.values.Release()
	}
	if err != nil {
		return nil, err
	}

	columns := make([]arrow.Array, len(children))
	for i, child := range children {
		columns[i] = array.MakeFromData(child)
	}
	return array.NewRecordBatch(schema, columns, int64(countRows(sources))), nil
}

// A source is some rows of an array. If values is nil, they are all null.
type source struct {
	values arrow.Array
	rows   []int32
}

func countRows(sources []source) (n int) {
	for _, s := range sources {
		n += len(s.rows)
	}
	return n
}

func gather(target arrow.DataType, sources []source) (arrow.ArrayData, error) {
	layout := target
	if extension, ok := target.(arrow.ExtensionType); ok {
		layout = extension.StorageType()
	}
	for i, s := range sources {
		if s.values == nil {
			continue
		}
		sources[i].values = storage(s.values)
		if from := sources[i].values.DataType(); !canRead(from, layout) {
			return nil, fmt.Errorf("%s cannot be read as %s", from, layout)
		}
	}

	n := countRows(sources)
	validity, nulls := gatherValidity(sources, n)
	buffers := []*memory.Buffer{validity}
	var children []arrow.ArrayData
	var err error
	switch layout := layout.(type) {
	case *arrow.StructType:
		children, err = gatherFields(layout.Fields(), sources)
	case *arrow.ListType:
		offsets, elements := gatherOffsets(sources, n)
		buffers = append(buffers, offsets)
		children = make([]arrow.ArrayData, 1)
		children[0], err = gather(layout.Elem(), elements)
	case *arrow.MapType:
		offsets, entries := gatherOffsets(sources, n)
		buffers = append(buffers, offsets)
		children = make([]arrow.ArrayData, 1)
		children[0], err = gatherEntries(layout, entries)
	case *arrow.StringType, *arrow.BinaryType:
		var offsets, data *memory.Buffer
		offsets, data, err = gatherBytes(sources, n)
		buffers = append(buffers, offsets, data)
	case *arrow.BooleanType:
		buffers = append(buffers, gatherBooleans(sources, n))
	case arrow.FixedWidthDataType:
		buffers = append(buffers, gatherFixed(layout.Bytes(), sources, n))
	default:
		err = fmt.Errorf("the type %s is not supported", layout)
	}
	if err != nil {
		return nil, err
	}
	return array.NewData(target, n, buffers, children, nulls, 0), nil
}

// canRead reports whether values of one type keep their meaning in another.
func canRead(from, to arrow.DataType) bool {
	switch to := to.(type) {
	case *arrow.StructType, *arrow.MapType:
		return from.ID() == to.ID()
	case *arrow.ListType:
		return from.ID() == arrow.LIST || from.ID() == arrow.LARGE_LIST
	case *arrow.StringType, *arrow.BinaryType:
		return arrow.IsBaseBinary(from.ID())
	case *arrow.Int64Type:
		return from.ID() == arrow.INT32 || from.ID() == arrow.INT64
	case *arrow.Float64Type:
		return from.ID() == arrow.FLOAT32 || from.ID() == arrow.FLOAT64
	case *arrow.Decimal128Type:
		from, ok := from.(*arrow.Decimal128Type)
		return ok && from.Scale == to.Scale && from.Precision <= to.Precision
	case *arrow.TimestampType:
		from, ok := from.(*arrow.TimestampType)
		return ok && from.Unit == to.Unit
	default:
		return arrow.TypeEqual(from, to)
	}
}

func gatherValidity(sources []source, n int) (bitmap *memory.Buffer, nulls int) {
	bits := make([]byte, bitutil.BytesForBits(int64(n)))
	at := 0
	for _, s := range sources {
		switch {
		case s.values == nil:
			nulls += len(s.rows)
		case s.values.NullN() == 0:
			bitutil.SetBitsTo(bits, int64(at), int64(len(s.rows)), true)
		default:
			for i, row := range s.rows {
				if s.values.IsNull(int(row)) {
					nulls++
				} else {
					bitutil.SetBit(bits, at+i)
				}
			}
		}
		at += len(s.rows)
	}
	return memory.NewBufferBytes(bits), nulls
}

// gatherFields gathers the children of structs.
func gatherFields(fields []arrow.Field, structs []source) ([]arrow.ArrayData, error) {
	children := make([]arrow.ArrayData, len(fields))
	sources := make([]source, len(structs))
	for i, field := range fields {
		for j, s := range structs {
			sources[j] = source{values: childByID(s.values, fieldID(field), i), rows: s.rows}
		}
		child, err := gather(field.Type, sources)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", field.Name, err)
		}
		children[i] = child
	}
	return children, nil
}

// childByID returns a struct's child, or nil. It looks first at the position where the child is likely to be.
func childByID(parent arrow.Array, id string, likely int) arrow.Array {
	if parent == nil {
		return nil
	}
	structType := parent.DataType().(*arrow.StructType)
	count := structType.NumFields()
	for i := range count {
		position := (likely + i) % count
		if fieldID(structType.Field(position)) == id {
			return parent.(*array.Struct).Field(position)
		}
	}
	return nil
}

// gatherOffsets gathers the offsets of lists or maps, and returns the elements that belong to them.
func gatherOffsets(lists []source, n int) (*memory.Buffer, []source) {
	offsets := make([]int32, 1, n+1)
	var elements []source
	total := int32(0)
	for _, s := range lists {
		list, exists := s.values.(array.ListLike)
		var rows []int32
		for _, row := range s.rows {
			if exists && list.IsValid(int(row)) {
				start, end := list.ValueOffsets(int(row))
				for element := start; element < end; element++ {
					rows = append(rows, int32(element))
				}
				total += int32(end - start)
			}
			offsets = append(offsets, total)
		}
		if len(rows) > 0 {
			elements = append(elements, source{values: list.ListValues(), rows: rows})
		}
	}
	return memory.NewBufferBytes(arrow.GetBytes(offsets)), elements
}

// gatherEntries gathers the keys and values of maps. They are matched by position, since not every format keeps their field ids.
func gatherEntries(target *arrow.MapType, entries []source) (arrow.ArrayData, error) {
	var children []arrow.ArrayData
	for position, childType := range []arrow.DataType{target.KeyType(), target.ItemType()} {
		sources := make([]source, len(entries))
		for i, s := range entries {
			sources[i] = source{values: s.values.(*array.Struct).Field(position), rows: s.rows}
		}
		child, err := gather(childType, sources)
		if err != nil {
			return nil, err
		}
		children = append(children, child)
	}
	return array.NewData(target.Elem(), countRows(entries), []*memory.Buffer{nil}, children, 0, 0), nil
}

func gatherBytes(sources []source, n int) (offsets, data *memory.Buffer, err error) {
	ends := make([]int32, 1, n+1)
	total := 0
	for _, s := range sources {
		for _, row := range s.rows {
			total += len(textAt(s.values, int(row)))
			ends = append(ends, int32(total))
		}
	}
	if total > math.MaxInt32 {
		return nil, nil, fmt.Errorf("%d bytes are too many for one batch", total)
	}

	joined := make([]byte, 0, total)
	for _, s := range sources {
		for _, row := range s.rows {
			joined = append(joined, textAt(s.values, int(row))...)
		}
	}
	return memory.NewBufferBytes(arrow.GetBytes(ends)), memory.NewBufferBytes(joined), nil
}

// textAt returns a string or binary value without copying it. It is empty for any other array.
func textAt(values arrow.Array, row int) string {
	switch values := values.(type) {
	case *array.String:
		return values.Value(row)
	case *array.Binary:
		return values.ValueString(row)
	case *array.LargeString:
		return values.Value(row)
	case *array.LargeBinary:
		return values.ValueString(row)
	default:
		return ""
	}
}

func gatherBooleans(sources []source, n int) *memory.Buffer {
	bits := make([]byte, bitutil.BytesForBits(int64(n)))
	at := 0
	for _, s := range sources {
		if values, exists := s.values.(*array.Boolean); exists {
			for i, row := range s.rows {
				bitutil.SetBitTo(bits, at+i, values.Value(int(row)))
			}
		}
		at += len(s.rows)
	}
	return memory.NewBufferBytes(bits)
}

func gatherFixed(width int, sources []source, n int) *memory.Buffer {
	// Allocating words keeps the values aligned.
	data := arrow.GetBytes(make([]uint64, (n*width+7)/8))[:n*width]
	rest := data
	for _, s := range sources {
		if s.values != nil && len(s.rows) > 0 {
			copyFixed(rest, width, s)
		}
		rest = rest[len(s.rows)*width:]
	}
	return memory.NewBufferBytes(data)
}

func copyFixed(dst []byte, width int, s source) {
	promoted := s.values.DataType().(arrow.FixedWidthDataType).Bytes() < width
	switch {
	case promoted && s.values.DataType().ID() == arrow.INT32:
		longs := arrow.GetData[int64](dst)
		for i, row := range s.rows {
			longs[i] = int64(s.values.(*array.Int32).Value(int(row)))
		}
	case promoted:
		doubles := arrow.GetData[float64](dst)
		for i, row := range s.rows {
			doubles[i] = float64(s.values.(*array.Float32).Value(int(row)))
		}
	default:
		data := s.values.Data()
		src := data.Buffers()[1].Bytes()[data.Offset()*width:]
		for i, row := range s.rows {
			copy(dst[i*width:(i+1)*width], src[int(row)*width:])
		}
	}
}

// Size returns the bytes of a batch's buffers.
func Size(batch arrow.RecordBatch) (bytes int64) {
	for _, column := range batch.Columns() {
		bytes += dataSize(column.Data())
	}
	return bytes
}

func dataSize(data arrow.ArrayData) (bytes int64) {
	for _, buffer := range data.Buffers() {
		if buffer != nil {
			bytes += int64(buffer.Len())
		}
	}
	for _, child := range data.Children() {
		bytes += dataSize(child)
	}
	return bytes
}
