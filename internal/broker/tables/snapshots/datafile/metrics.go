package datafile

import (
	"bytes"

	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/iceberg-go"
)

// maxMetricsColumns is how many columns, from the first, have metrics. It keeps the manifests of a very wide table small.
const maxMetricsColumns = 200

// Metrics describe a file for its entry in a manifest. The maps are by field id.
type Metrics struct {
	Rows, Size   int64
	SplitOffsets []int64

	ColumnSizes, ValueCounts, NullCounts map[int]int64
	LowerBounds, UpperBounds             map[int][]byte
}

// collectMetrics sums up a file's footer. iceberg-go can do so too, but it passes over a row group whose values were too long
// for statistics, and then gives bounds that do not hold.
func collectMetrics(footer *metadata.FileMetaData, schema *iceberg.Schema, size int64) (Metrics, error) {
	m := Metrics{
		Rows:        footer.NumRows,
		Size:        size,
		ColumnSizes: map[int]int64{},
		ValueCounts: map[int]int64{},
		NullCounts:  map[int]int64{},
		LowerBounds: map[int][]byte{},
		UpperBounds: map[int][]byte{},
	}
	for group := range footer.NumRowGroups() {
		start, _, err := rowGroupRange(footer.RowGroup(group))
		if err != nil {
			return Metrics{}, err
		}
		m.SplitOffsets = append(m.SplitOffsets, start)
	}
	for column := range footer.Schema.NumColumns() {
		if len(m.ColumnSizes) == maxMetricsColumns {
			break
		}
		descriptor := footer.Schema.Column(column)
		id := int(descriptor.SchemaNode().FieldID())
		t, known := schema.FindTypeByID(id)
		// No engine prunes by what is inside a list or a map.
		if !known || descriptor.MaxRepetitionLevel() > 0 {
			continue
		}
		if err := m.addColumn(footer, column, id, t); err != nil {
			return Metrics{}, err
		}
	}
	return m, nil
}

func (m *Metrics) addColumn(footer *metadata.FileMetaData, column, id int, t iceberg.Type) error {
	var lower, upper []byte
	var nulls int64
	bounded := true
	counted := true
	for group := range footer.NumRowGroups() {
		chunk, err := footer.RowGroup(group).ColumnChunk(column)
		if err != nil {
			return err
		}
		m.ColumnSizes[id] += chunk.TotalCompressedSize()
		m.ValueCounts[id] += chunk.NumValues()

		s := readChunkStatistics(chunk, t)
		nulls += s.nulls
		counted = counted && s.nulls >= 0
		if s.OnlyNulls {
			continue
		}
		bounded = bounded && s.Lower != nil
		if lower == nil || compareBounds(t, s.Lower, lower) < 0 {
			lower = s.Lower
		}
		if upper == nil || compareBounds(t, s.Upper, upper) > 0 {
			upper = s.Upper
		}
	}

	if counted {
		m.NullCounts[id] = nulls
	}
	if !bounded || lower == nil {
		return nil
	}
	lower, upper = truncate(t, lower, upper)
	if lower != nil {
		m.LowerBounds[id] = lower
	}
	if upper != nil {
		m.UpperBounds[id] = upper
	}
	return nil
}

func compareBounds(t iceberg.Type, a, b []byte) int {
	a, _ = Sortable(t, a)
	b, _ = Sortable(t, b)
	return bytes.Compare(a, b)
}
