package rows_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	_ "github.com/yarder-project/yarder/test/seeded"
)

// A registry is a schema.Source. A schema's id is its place plus one, and each subject has one version.
type registry struct {
	mu          sync.Mutex
	definitions []schema.Definition
	subjects    map[string]int
	fault       error
}

func (r *registry) ByID(_ context.Context, id int) (schema.Definition, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.fault != nil:
		return schema.Definition{}, r.fault
	case id < 1 || id > len(r.definitions):
		return schema.Definition{}, schema.ErrNotFound
	default:
		return r.definitions[id-1], nil
	}
}

func (r *registry) BySubject(ctx context.Context, subject string, _ int) (int, schema.Definition, error) {
	id := r.subjects[subject]
	d, err := r.ByID(ctx, id)
	return id, d, err
}

// reporter is what testing.T, testing.B and rapid.T share.
type reporter interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// A table is a converter with one builder, as a test drives it.
type table struct {
	t         reporter
	settings  topic.Table
	registry  *registry
	schemas   *schema.Cache
	converter *rows.Converter
	builder   *rows.Builder
	offset    int64
}

func settingsOf(format topic.Format, transform topic.Transform) topic.Table {
	return topic.Table{Key: topic.Conversion{Format: topic.FormatString}, Value: topic.Conversion{Format: format}, Transform: transform}
}

func newTable(t reporter, settings topic.Table) *table {
	tb := &table{t: t, settings: settings, registry: &registry{subjects: map[string]int{}}}
	tb.schemas = schema.NewCache(tb.registry)
	tb.open(rows.BaseSchema(), 0)
	return tb
}

func flattened(t reporter, format topic.Format) *table {
	return newTable(t, settingsOf(format, topic.TransformFlatten))
}

// open starts again from a schema, as a broker does that takes the table over.
func (tb *table) open(current *iceberg.Schema, lastColumnID int) {
	tb.converter = rows.NewConverter(tb.settings, tb.schemas, current, lastColumnID)
	tb.builder = tb.converter.NewBuilder()
}

// A writer makes the payloads of one registered schema.
type writer struct {
	*schema.Schema
	t  reporter
	id int
}

func (tb *table) register(kind schema.Kind, text string, references ...schema.Reference) writer {
	tb.t.Helper()
	tb.registry.definitions = append(tb.registry.definitions, schema.Definition{Kind: kind, Text: text, References: references})
	id := len(tb.registry.definitions)
	s, err := tb.schemas.ByID(context.Background(), id)
	if err != nil {
		tb.t.Fatalf("register: %v", err)
	}
	return writer{Schema: s, t: tb.t, id: id}
}

func (w writer) frame(payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(w.id)), payload...)
}

func (tb *table) try(record rows.Record) error {
	record.Offset = tb.offset
	tb.offset++
	return tb.builder.Add(context.Background(), record)
}

func (tb *table) addRecord(record rows.Record) {
	tb.t.Helper()
	if err := tb.try(record); err != nil {
		tb.t.Fatalf("add record %d: %v", tb.offset-1, err)
	}
}

func (tb *table) add(values ...[]byte) {
	tb.t.Helper()
	for _, value := range values {
		tb.addRecord(rows.Record{Value: value})
	}
}

func (tb *table) addJSON(values ...string) {
	tb.t.Helper()
	for _, value := range values {
		tb.add([]byte(value))
	}
}

// refuse checks that a record fails with an error of type E that has the words, and that the schema stays as it is.
func refuse[E error](tb *table, record rows.Record, words string) {
	tb.t.Helper()
	before := tb.converter.Schema()
	err := tb.try(record)
	if _, ok := errors.AsType[E](err); !ok || !strings.Contains(err.Error(), words) {
		tb.t.Errorf("the error is %T: %v\nwant %T with: %s", err, err, *new(E), words)
	}
	if tb.converter.Schema() != before {
		tb.t.Errorf("a refused record changed the schema")
	}
}

func (tb *table) wantInvalid(value []byte, words string) {
	tb.t.Helper()
	refuse[*rows.InvalidError](tb, rows.Record{Value: value}, words)
}

func (tb *table) wantMismatch(value []byte, words string) {
	tb.t.Helper()
	refuse[*rows.MismatchError](tb, rows.Record{Value: value}, words)
}

// isShown leaves out the columns that most tests have no interest in.
func isShown(name string, also []string) bool {
	for _, wanted := range also {
		if name == wanted {
			return true
		}
	}
	return name == "_kafka_value" || !strings.HasPrefix(name, "_kafka_") || strings.Count(name, "_") > 2
}

func (tb *table) wantColumns(want string, also ...string) {
	tb.t.Helper()
	var columns []string
	for _, f := range tb.converter.Schema().Fields() {
		if isShown(f.Name, also) {
			columns = append(columns, f.Name+" "+typeText(f.Type))
		}
	}
	if got := strings.Join(columns, ", "); got != want {
		tb.t.Errorf("the columns are\n%s\nwant\n%s", got, want)
	}
}

func typeText(of iceberg.Type) string {
	switch of := of.(type) {
	case *iceberg.StructType:
		var fields []string
		for _, f := range of.FieldList {
			fields = append(fields, f.Name+" "+typeText(f.Type))
		}
		return "{" + strings.Join(fields, ", ") + "}"
	case *iceberg.ListType:
		return "[" + typeText(of.Element) + "]"
	case *iceberg.MapType:
		return "<" + typeText(of.KeyType) + ": " + typeText(of.ValueType) + ">"
	default:
		return of.String()
	}
}

// wantRows flushes, and compares the rows as they come back from Parquet. Each line is a row, without its null columns and fields.
func (tb *table) wantRows(want string, also ...string) []rows.Batch {
	tb.t.Helper()
	batches := tb.builder.Flush()
	var lines []string
	for _, batch := range batches {
		lines = append(lines, rowsText(throughParquet(tb.t, batch.Rows), also)...)
	}
	var wanted []string
	for line := range strings.Lines(strings.TrimSpace(want)) {
		wanted = append(wanted, strings.TrimSpace(line))
	}
	if got, want := strings.Join(lines, "\n"), strings.Join(wanted, "\n"); got != want {
		tb.t.Errorf("the rows are\n%s\nwant\n%s", got, want)
	}
	return batches
}

func validate(t reporter, batch arrow.RecordBatch) {
	t.Helper()
	if err := array.ValidateRecordFull(batch); err != nil {
		t.Fatalf("the batch is malformed: %v", err)
	}
}

func throughParquet(t reporter, batch arrow.RecordBatch) arrow.RecordBatch {
	t.Helper()
	validate(t, batch)
	var file bytes.Buffer
	written := array.NewTableFromRecords(batch.Schema(), []arrow.RecordBatch{batch})
	if err := pqarrow.WriteTable(written, &file, batch.NumRows(), nil, pqarrow.DefaultWriterProps()); err != nil {
		t.Fatalf("write Parquet: %v", err)
	}
	properties := pqarrow.ArrowReadProperties{}
	read, err := pqarrow.ReadTable(context.Background(), bytes.NewReader(file.Bytes()), nil, properties, memory.DefaultAllocator)
	if err != nil {
		t.Fatalf("read Parquet: %v", err)
	}
	reader := array.NewTableReader(read, batch.NumRows())
	reader.Next()
	return reader.RecordBatch()
}

func rowsText(batch arrow.RecordBatch, also []string) []string {
	lines := make([]string, batch.NumRows())
	for row := range lines {
		var columns []string
		for i, column := range batch.Columns() {
			if name := batch.ColumnName(i); isShown(name, also) && column.IsValid(row) {
				columns = append(columns, name+"="+valueText(column, row))
			}
		}
		lines[row] = strings.Join(columns, " ")
		if len(columns) == 0 {
			lines[row] = "-"
		}
	}
	return lines
}

func valueText(a arrow.Array, i int) string {
	if a.IsNull(i) {
		return "null"
	}
	var parts []string
	switch a := a.(type) {
	case *array.Struct:
		for j, f := range a.DataType().(*arrow.StructType).Fields() {
			if a.Field(j).IsValid(i) {
				parts = append(parts, f.Name+"="+valueText(a.Field(j), i))
			}
		}
		return "{" + strings.Join(parts, " ") + "}"
	case *array.Map:
		for j, end := a.ValueOffsets(i); j < end; j++ {
			parts = append(parts, valueText(a.Keys(), int(j))+":"+valueText(a.Items(), int(j)))
		}
		return "<" + strings.Join(parts, " ") + ">"
	case *array.List:
		for j, end := a.ValueOffsets(i); j < end; j++ {
			parts = append(parts, valueText(a.ListValues(), int(j)))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case *array.String:
		return "'" + a.Value(i) + "'"
	case *array.Binary:
		return fmt.Sprintf("0x%x", a.Value(i))
	case *array.FixedSizeBinary:
		return fmt.Sprintf("0x%x", a.Value(i))
	case *array.Decimal128:
		return a.Value(i).BigInt().String() + "e-" + strconv.Itoa(int(a.DataType().(*arrow.Decimal128Type).Scale))
	case *array.Timestamp:
		return time.UnixMicro(int64(a.Value(i))).UTC().Format("2006-01-02T15:04:05.999999")
	default:
		return a.ValueStr(i)
	}
}

// A typeCase is a field v of some type, with one value.
type typeCase struct {
	declared string
	value    string
	column   string
	row      string
}

func runTypeCases(t *testing.T, cases []typeCase, add func(tb *table, c typeCase)) {
	for _, c := range cases {
		t.Run(c.declared[:min(len(c.declared), 60)], func(t *testing.T) {
			tb := flattened(t, topic.FormatSchemaID)
			add(tb, c)
			tb.wantColumns("v " + c.column)
			tb.wantRows(c.row)
		})
	}
}
