package datafile

import (
	"bytes"
	"io"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/test/seeded"
)

var types = iceberg.PrimitiveTypes

func oneColumn(t require.TestingT, columnType iceberg.Type) (*iceberg.Schema, *arrow.Schema) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "value", Type: columnType})
	layout, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(t, err)
	return schema, layout
}

func drawValue(t *rapid.T, builder array.Builder) {
	if rapid.IntRange(0, 4).Draw(t, "null") == 0 {
		builder.AppendNull()
		return
	}
	length := rapid.SampledFrom([]int{0, 1, 40, 5000}).Draw(t, "length")
	switch b := builder.(type) {
	case *array.BooleanBuilder:
		b.Append(rapid.Bool().Draw(t, "value"))
	case *array.Int32Builder:
		b.Append(rapid.Int32().Draw(t, "value"))
	case *array.Int64Builder:
		b.Append(rapid.Int64().Draw(t, "value"))
	case *array.Float64Builder:
		b.Append(rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1)})).Draw(t, "value"))
	case *array.Decimal128Builder:
		value := decimal128.FromI64(rapid.Int64Range(-999, 999).Draw(t, "value"))
		b.Append(value.IncreaseScaleBy(rapid.Int32Range(0, b.Type().(*arrow.Decimal128Type).Precision-3).Draw(t, "scale")))
	case *array.StringBuilder:
		b.Append(strings.Repeat(rapid.SampledFrom([]string{"a", "b", "é", "€", "\ud7ff", "\U0010ffff"}).Draw(t, "value"), length))
	case *array.BinaryBuilder:
		b.Append(bytes.Repeat([]byte{rapid.SampledFrom([]byte{0, 1, 0x80, 0xff}).Draw(t, "value")}, length))
	case *array.FixedSizeBinaryBuilder:
		b.Append(rapid.SliceOfN(rapid.Byte(), 2, 2).Draw(t, "value"))
	}
}

func requireWithin(t *rapid.T, columnType iceberg.Type, bounds Bounds, batch arrow.RecordBatch) {
	column := FindColumn(batch, 1)
	for row := range int(batch.NumRows()) {
		if column.IsNull(row) {
			require.False(t, bounds.NoNulls)
			continue
		}
		require.False(t, bounds.OnlyNulls)
		if doubles, ok := batch.Column(0).(*array.Float64); ok && math.IsNaN(doubles.Value(row)) {
			continue
		}
		value, err := column.AppendSortable(nil, row)
		require.NoError(t, err)
		if lower, known := Sortable(columnType, bounds.Lower); known {
			require.LessOrEqual(t, bytes.Compare(lower, value), 0, "the lower bound is %.40x and a value %.40x", lower, value)
		}
		if upper, known := Sortable(columnType, bounds.Upper); known {
			require.GreaterOrEqual(t, bytes.Compare(upper, value), 0, "the upper bound is %.40x and a value %.40x", upper, value)
		}
	}
}

func TestBoundsHoldForEveryRow(t *testing.T) {
	seeded.Cases(t, 60)
	scratch := t.TempDir()
	for _, columnType := range []iceberg.Type{
		types.Bool, types.Int32, types.Int64, types.Float64, types.String, types.Binary, iceberg.FixedTypeOf(2),
		iceberg.DecimalTypeOf(9, 2), iceberg.DecimalTypeOf(18, 2), iceberg.DecimalTypeOf(22, 2), iceberg.DecimalTypeOf(38, 2),
	} {
		t.Run(columnType.String(), rapid.MakeCheck(func(t *rapid.T) {
			schema, layout := oneColumn(t, columnType)
			// Statistics are merged from pages to row groups and from those to the file, so there are several of each.
			writer, err := NewWriter(scratch, schema, layout, parquet.WithMaxRowGroupLength(5), parquet.WithDataPageSize(1),
				parquet.WithDictionaryDefault(rapid.Bool().Draw(t, "dictionary")))
			require.NoError(t, err)
			defer writer.Close()
			nulls := 0
			builder := array.NewRecordBuilder(memory.DefaultAllocator, layout)
			for range rapid.IntRange(1, 6).Draw(t, "batches") {
				for range rapid.IntRange(1, 3).Draw(t, "rows") {
					drawValue(t, builder.Field(0))
				}
				nulls += builder.Field(0).NullN()
				require.NoError(t, writer.Write(builder.NewRecordBatch()))
			}
			contents, metrics, err := writer.Finish()
			require.NoError(t, err)
			require.EqualValues(t, map[int]int64{1: int64(nulls)}, metrics.NullCounts)
			ofFile := Bounds{Lower: metrics.LowerBounds[1], Upper: metrics.UpperBounds[1]}
			require.LessOrEqual(t, max(len(ofFile.Lower), len(ofFile.Upper)), maxBoundBytes+1)
			if columnType.Equals(types.String) {
				require.True(t, utf8.Valid(ofFile.Lower) && utf8.Valid(ofFile.Upper))
			}

			reader, err := Open(contents, metrics.Size)
			require.NoError(t, err)
			var ofGroup Bounds
			wanted := func(bounds func(int, iceberg.Type) Bounds) bool {
				ofGroup = bounds(1, columnType)
				return true
			}
			read := int64(0)
			require.NoError(t, reader.Scan(t.Context(), Scan{Wanted: wanted}, func(batch arrow.RecordBatch, position int64) error {
				require.Equal(t, read, position)
				read += batch.NumRows()
				requireWithin(t, columnType, ofFile, batch)
				requireWithin(t, columnType, ofGroup, batch)
				return nil
			}))
			require.Equal(t, metrics.Rows, read)
		}))
	}
}

func fromJSON(t *testing.T, layout *arrow.Schema, text string) arrow.RecordBatch {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, layout, strings.NewReader(text))
	require.NoError(t, err)
	return batch
}

func TestBoundsAreInIcebergsForm(t *testing.T) {
	for _, c := range []struct {
		columnType   iceberg.Type
		values       [2]string
		lower, upper string
	}{
		{types.Int32, [2]string{"-1", "2"}, "\xff\xff\xff\xff", "\x02\x00\x00\x00"},
		{iceberg.DecimalTypeOf(9, 2), [2]string{`"-0.01"`, `"1.28"`}, "\xff", "\x00\x80"},
		{iceberg.DecimalTypeOf(30, 2), [2]string{`"-1.29"`, `"0"`}, "\xff\x7f", "\x00"},
		{types.String, [2]string{`""`, `"` + strings.Repeat("€", 20) + `"`}, "", strings.Repeat("€", 9) + "₭"},
	} {
		schema, layout := oneColumn(t, c.columnType)
		writer, err := NewWriter(t.TempDir(), schema, layout)
		require.NoError(t, err)
		require.NoError(t, writer.Write(fromJSON(t, layout, `[{"value":`+c.values[0]+`},{"value":`+c.values[1]+`}]`)))
		_, metrics, err := writer.Finish()
		writer.Close()
		require.NoError(t, err)
		require.Equal(t, map[int][]byte{1: []byte(c.lower)}, metrics.LowerBounds)
		require.Equal(t, map[int][]byte{1: []byte(c.upper)}, metrics.UpperBounds)
	}
}

func TestGatherMatchesByFieldIDAndPromotes(t *testing.T) {
	listOf := func(fields ...iceberg.NestedField) *arrow.Schema {
		_, layout := oneColumn(t, &iceberg.ListType{ElementID: 2, Element: &iceberg.StructType{FieldList: fields}})
		return layout
	}
	old := listOf(iceberg.NestedField{ID: 3, Name: "a", Type: types.Int32}, iceberg.NestedField{ID: 4, Name: "dropped", Type: types.Bool})
	evolved := listOf(iceberg.NestedField{ID: 5, Name: "a", Type: types.String}, iceberg.NestedField{ID: 3, Name: "b", Type: types.Int64})
	sliced := fromJSON(t, old, `[{"value":[{"a":9}]}, {"value":[{"a":-1,"dropped":true},null]}, {}, {"value":[]}]`).NewSlice(1, 4)
	current := fromJSON(t, evolved, `[{"value":[{"a":"x","b":2}]}]`)

	gathered, err := Gather(evolved, Selection{sliced, []int32{2, 0, 1}}, Selection{current, []int32{0}})
	require.NoError(t, err)
	want := fromJSON(t, evolved, `[{"value":[]}, {"value":[{"b":-1},null]}, {}, {"value":[{"a":"x","b":2}]}]`)
	require.True(t, array.RecordEqual(want, gathered), "%v", gathered)

	_, err = Gather(old, Selection{current, []int32{0}})
	require.ErrorContains(t, err, "column value: column a: int64 cannot be read as int32")
}

type countingReader struct {
	io.ReaderAt
	reads, bytes int
}

func (r *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.reads++
	r.bytes += len(p)
	return r.ReaderAt.ReadAt(p, offset)
}

func TestAScanReadsOnlyTheColumnsAndRowGroupsThatItWants(t *testing.T) {
	const groups, groupRows = 4, 100
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "id", Type: types.Int64}, iceberg.NestedField{ID: 2, Name: "padding", Type: types.Binary})
	layout, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(t, err)
	writer, err := NewWriter(t.TempDir(), schema, layout,
		parquet.WithMaxRowGroupLength(groupRows), parquet.WithCompression(0), parquet.WithDictionaryDefault(false))
	require.NoError(t, err)
	defer writer.Close()
	builder := array.NewRecordBuilder(memory.DefaultAllocator, layout)
	for id := range int64(groups * groupRows) {
		builder.Field(0).(*array.Int64Builder).Append(id)
		builder.Field(1).(*array.BinaryBuilder).Append(make([]byte, 5000))
	}
	require.NoError(t, writer.Write(builder.NewRecordBatch()))
	contents, metrics, err := writer.Finish()
	require.NoError(t, err)
	require.Len(t, metrics.SplitOffsets, groups)

	source := &countingReader{ReaderAt: contents}
	reader, err := Open(source, metrics.Size)
	require.NoError(t, err)
	third := func(bounds func(int, iceberg.Type) Bounds) bool {
		return bounds(1, types.Int64).Lower[0] == 2*groupRows
	}
	var positions []int64
	visit := func(_ arrow.RecordBatch, position int64) error {
		positions = append(positions, position)
		return nil
	}
	require.NoError(t, reader.Scan(t.Context(), Scan{Columns: []int{1}, Wanted: third}, visit))
	require.Equal(t, []int64{2 * groupRows}, positions)
	require.Equal(t, 2, source.reads)
	require.Less(t, source.bytes, tailBytes+2000)

	require.NoError(t, reader.Scan(t.Context(), Scan{}, visit))
	require.Equal(t, 2+groups, source.reads, "a whole row group takes one request")
}
