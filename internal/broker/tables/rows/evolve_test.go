package rows_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	icebergtable "github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// restart begins again from the schema as a catalog would store it.
func (tb *table) restart() {
	tb.t.Helper()
	stored, err := json.Marshal(tb.converter.Schema())
	if err != nil {
		tb.t.Fatalf("store the schema: %v", err)
	}
	var loaded iceberg.Schema
	if err := json.Unmarshal(stored, &loaded); err != nil {
		tb.t.Fatalf("load the schema: %v", err)
	}
	tb.open(&loaded, loaded.HighestFieldID())
}

func decimalOf(precision, scale int) string {
	return fmt.Sprintf(`{"type":"bytes","logicalType":"decimal","precision":%d,"scale":%d}`, precision, scale)
}

func TestOldAndNewWritersShareOneBatchOnceTheSchemaHasEvolved(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	listOf := func(fields ...string) string { return `{"type":"array","items":` + avroRecord("Item", fields...) + `}` }
	older := tb.avro("n", "int", "f", "float", "d", decimalOf(4, 1), "dropped", "string", "items", listOf("a", "int")).
		encode(map[string]any{"n": 1, "f": float32(0.5), "d": "1.5", "dropped": "x", "items": []any{map[string]any{"a": 1}}})
	newer := tb.avro("added", `["null","boolean"]`, "items", listOf("b", "string", "a", "long"),
		"d", decimalOf(9, 1), "f", "double", "n", "long").
		encode(map[string]any{"added": nil, "n": 1 << 40, "f": 0.1, "d": "12345678.9", "items": []any{}})

	tb.add(older)
	before, _ := iceberg.IndexByName(tb.converter.Schema())
	tb.add(newer, older, newer, older)
	tb.wantColumns("n long, f double, d decimal(9, 1), dropped string, items [{a long, b string}], added boolean")
	const oldRow, newRow = "n=1 f=0.5 d=15e-1 dropped='x' items=[{a=1}]\n", "n=1099511627776 f=0.1 d=123456789e-1 items=[]\n"
	batches := tb.wantRows(oldRow + newRow + oldRow + newRow + oldRow)
	if len(batches) != 2 {
		t.Fatalf("there are %d batches, want 2", len(batches))
	}
	for _, batch := range batches {
		want, err := icebergtable.SchemaToArrowSchema(batch.Schema, nil, true, false)
		if err != nil || !batch.Rows.Schema().Equal(want) {
			t.Errorf("the Arrow schema is %v, want %v: %v", batch.Rows.Schema(), want, err)
		}
	}
	after, _ := iceberg.IndexByName(tb.converter.Schema())
	for name, id := range before {
		if after[name] != id {
			t.Errorf("the id of %s went from %d to %d", name, id, after[name])
		}
	}

	tb.restart()
	current := tb.converter.Schema()
	tb.add(older, newer)
	if tb.converter.Schema() != current {
		t.Error("known writers changed the schema after a restart")
	}
}

func TestAChangeThatIcebergForbidsIsAMismatch(t *testing.T) {
	for _, c := range []struct{ from, to, words string }{
		{`"int"`, `"string"`, `column "v" is int, and the record has string`},
		{`"long"`, `"double"`, `column "v" is long, and the record has double`},
		{`"long"`, logicalType("long", "timestamp-millis"), "is long, and the record has timestamptz"},
		{decimalOf(4, 1), decimalOf(9, 2), "is decimal(4, 1), and the record has decimal(9, 2)"},
		{`{"type":"fixed","name":"F","size":1}`, `{"type":"fixed","name":"F","size":2}`, "is fixed[1], and the record has fixed[2]"},
		{`"string"`, avroRecord("R", "a", "int"), "is string, and the record has struct"},
		{`{"type":"map","values":"int"}`, `{"type":"map","values":"bytes"}`, `column "v.value" is int, and the record has binary`},
	} {
		tb := flattened(t, topic.FormatSchemaID)
		tb.add(tb.avro("v", `["null",`+c.from+`]`).frame(varints(0)))
		tb.wantMismatch(tb.avro("new", "int", "v", `["null",`+c.to+`]`).frame(varints(1, 0)), c.words)
		tb.wantRows("-")
	}
}

func TestAColumnOfJSONTextTakesWhateverItsTypeBecomes(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	tb.add(tb.protobuf("message M {} repeated M v = 1;").message(`{"v":[{}]}`))
	tb.restart()
	grown := tb.protobuf("message M { bytes b = 1; map<int32, double> m = 2; } repeated M v = 1;")
	tb.add(grown.message(`{"v":[{"b":"/w==","m":{"1":"NaN"}}]}`))
	tb.wantRows(`v=['{"b":"/w==","m":{"1":"NaN"}}']`)
}

func TestNamesThatEnginesWouldConfuseGetASuffix(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	long := strings.Repeat("é", 200)
	record := `{"id":1,"ID":2,"_kafka_metadata":3,"_KAFKA_KEY":4,"_pos":5,"a":{"b":6},"a.b":7,"x.y":8,"x":9,"":10,"` + long + `":11}`
	const want = "id=1 ID_11d3633a=2 _kafka_metadata_10204157=3 _KAFKA_KEY_45aa0eca=4 _pos_cdb2ff56=5 " +
		"a={b=6} a_b_1eef715d=7 x.y=8 x_8cdc1683=9 _00000000=10 "
	for range 2 {
		tb.addJSON(record)
		tb.wantRows(want + strings.Repeat("é", 123) + "_1bb91e50=11")
		tb.restart()
	}
}

func TestATableMayHaveColumnsThatAnotherEngineMade(t *testing.T) {
	types := iceberg.PrimitiveTypes
	point := &iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 9, Name: "x", Type: types.Int32, Required: true}}}
	tb := flattened(t, topic.FormatJSON)
	const lastColumnID = 20
	tb.open(iceberg.NewSchema(3,
		iceberg.NestedField{ID: 5, Name: "id", Type: types.Int32, Required: true},
		iceberg.NestedField{ID: 6, Name: "note", Type: types.UUID, Doc: "theirs"},
		iceberg.NestedField{ID: 7, Name: "price", Type: iceberg.DecimalTypeOf(5, 2)},
		iceberg.NestedField{ID: 8, Name: "point", Type: point},
	), lastColumnID)

	tb.addJSON(`{"id":1,"price":1.5,"new":true}`, `{"id":2,"point":{"x":3}}`)
	tb.wantMismatch([]byte(`{"price":1}`), `column "id" is required`)
	tb.wantMismatch([]byte(`{"id":3,"point":{"x":null}}`), `column "point.x" is required`)
	tb.wantMismatch([]byte(`{"id":3,"price":1.005}`), `column "price" is decimal(5, 2)`)
	tb.wantMismatch([]byte(`{"id":2147483648}`), `column "id" is int`)
	tb.wantRows("id=1 price=150e-2 new=true\nid=2 point={x=3}")

	added, _ := tb.converter.Schema().FindFieldByName("new")
	note, _ := tb.converter.Schema().FindFieldByName("note")
	if added.ID != lastColumnID+1 || added.Required || note.Doc != "theirs" {
		t.Errorf("the new column is %v, and the old one %v", added, note)
	}
}

func TestBuildersInParallelAgreeOnFieldIDs(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	batches := make([][]rows.Batch, 4)
	var group sync.WaitGroup
	for i := range batches {
		group.Go(func() {
			builder := tb.converter.NewBuilder()
			for j := range 20 {
				value := fmt.Appendf(nil, `{"shared%d":1,"own%d":{"f%d":1}}`, j, i, j)
				if err := builder.Add(context.Background(), rows.Record{Value: value}); err != nil {
					t.Error(err)
				}
			}
			batches[i] = builder.Flush()
		})
	}
	group.Wait()

	final, _ := iceberg.IndexNameByID(tb.converter.Schema())
	for _, own := range batches {
		var count int64
		for _, batch := range own {
			count += batch.Rows.NumRows()
			names, _ := iceberg.IndexNameByID(batch.Schema)
			for id, name := range names {
				if final[id] != name {
					t.Fatalf("field %d is %s in a batch, and %s in the table", id, name, final[id])
				}
			}
		}
		if count != 20 {
			t.Errorf("a builder has %d rows", count)
		}
	}
}
