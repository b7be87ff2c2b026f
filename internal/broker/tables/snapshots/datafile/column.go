package datafile

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// A Column is a column of a batch that has one value for each row: it may be inside structs, but not inside a list or a map.
type Column struct {
	values  arrow.Array // nil if the batch lacks the column
	parents []arrow.Array
}

// FindColumn returns the column that has a field id. If the batch lacks it, every value is null.
func FindColumn(batch arrow.RecordBatch, id int) Column {
	return findColumn(batch.Schema().Fields(), batch.Column, strconv.Itoa(id))
}

func findColumn(fields []arrow.Field, child func(int) arrow.Array, id string) Column {
	for i, field := range fields {
		if fieldID(field) == id {
			return Column{values: storage(child(i))}
		}
		parent, isStruct := child(i).(*array.Struct)
		if !isStruct {
			continue
		}
		found := findColumn(field.Type.(*arrow.StructType).Fields(), parent.Field, id)
		if found.values != nil {
			found.parents = append(found.parents, parent)
			return found
		}
	}
	return Column{}
}

func fieldID(field arrow.Field) string {
	id, _ := field.Metadata.GetValue(table.ArrowParquetFieldIDKey)
	return id
}

// storage returns the plain array under an extension, such as the 16 bytes of a UUID.
func storage(values arrow.Array) arrow.Array {
	if extension, ok := values.(array.ExtensionArray); ok {
		return extension.Storage()
	}
	return values
}

// IsNull reports whether a row's value, or a struct around it, is null.
func (c Column) IsNull(row int) bool {
	if c.values == nil || c.values.IsNull(row) {
		return true
	}
	for _, parent := range c.parents {
		if parent.IsNull(row) {
			return true
		}
	}
	return false
}

// Long returns a row's value, unless it is null or the column is not of 64-bit integers.
func (c Column) Long(row int) (value int64, ok bool) {
	values, ok := c.values.(*array.Int64)
	if !ok || c.IsNull(row) {
		return 0, false
	}
	return values.Value(row), true
}

// AppendSortable appends a value that is not null in its sortable form: bytes that compare as the values do,
// and that stay the same when the column's type is promoted.
func (c Column) AppendSortable(dst []byte, row int) ([]byte, error) {
	switch values := c.values.(type) {
	case *array.Boolean:
		if values.Value(row) {
			return append(dst, 1), nil
		}
		return append(dst, 0), nil
	case *array.Int32:
		return appendInteger(dst, int64(values.Value(row))), nil
	case *array.Int64:
		return appendInteger(dst, values.Value(row)), nil
	case *array.Date32:
		return appendInteger(dst, int64(values.Value(row))), nil
	case *array.Time64:
		return appendInteger(dst, int64(values.Value(row))), nil
	case *array.Timestamp:
		return appendInteger(dst, int64(values.Value(row))), nil
	case *array.Float32:
		return appendFloat(dst, float64(values.Value(row))), nil
	case *array.Float64:
		return appendFloat(dst, values.Value(row)), nil
	case *array.Decimal128:
		value := values.Value(row)
		return binary.BigEndian.AppendUint64(appendInteger(dst, value.HighBits()), value.LowBits()), nil
	case *array.FixedSizeBinary:
		return append(dst, values.Value(row)...), nil
	case *array.String, *array.Binary, *array.LargeString, *array.LargeBinary:
		return append(dst, textAt(values, row)...), nil
	default:
		return nil, fmt.Errorf("values of the type %s cannot be compared", values.DataType())
	}
}

func appendInteger(dst []byte, value int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(value)^(1<<63))
}

func appendFloat(dst []byte, value float64) []byte {
	bits := math.Float64bits(value)
	if math.Signbit(value) {
		return binary.BigEndian.AppendUint64(dst, ^bits)
	}
	return binary.BigEndian.AppendUint64(dst, bits|1<<63)
}

// Literal returns a value that is not null, given the column's type. A string or bytes share the batch's memory.
func (c Column) Literal(row int, t iceberg.Type) (iceberg.Literal, error) {
	switch values := c.values.(type) {
	case *array.Boolean:
		return iceberg.BoolLiteral(values.Value(row)), nil
	case *array.Int32:
		return iceberg.Int32Literal(values.Value(row)), nil
	case *array.Int64:
		return iceberg.Int64Literal(values.Value(row)), nil
	case *array.Date32:
		return iceberg.DateLiteral(values.Value(row)), nil
	case *array.Time64:
		return iceberg.TimeLiteral(values.Value(row)), nil
	case *array.Timestamp:
		return iceberg.TimestampLiteral(values.Value(row)), nil
	case *array.Float32:
		return iceberg.Float32Literal(values.Value(row)), nil
	case *array.Float64:
		return iceberg.Float64Literal(values.Value(row)), nil
	case *array.Decimal128:
		return iceberg.DecimalLiteral{Val: values.Value(row), Scale: int(values.DataType().(*arrow.Decimal128Type).Scale)}, nil
	case *array.FixedSizeBinary:
		return iceberg.LiteralFromBytes(t, values.Value(row))
	case *array.String:
		return iceberg.StringLiteral(values.Value(row)), nil
	case *array.Binary:
		return iceberg.BinaryLiteral(values.Value(row)), nil
	default:
		return nil, fmt.Errorf("values of the type %s are not supported", values.DataType())
	}
}
