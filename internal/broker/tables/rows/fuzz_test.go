package rows_test

import (
	"errors"
	"testing"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// survive checks that a value becomes one sound row or is refused, and that the rows before and after it are not harmed.
func survive(t *testing.T, tb *table, good, value []byte) {
	tb.t = t
	tb.open(rows.BaseSchema(), 0)
	tb.offset = 0
	tb.add(good)
	want := 3
	if err := tb.try(rows.Record{Value: value}); err != nil {
		_, isInvalid := errors.AsType[*rows.InvalidError](err)
		_, isMismatch := errors.AsType[*rows.MismatchError](err)
		_, panicked := errors.AsType[*panics.PanicError](err)
		if panicked || !isInvalid && !isMismatch {
			t.Fatal(err)
		}
		want--
	}
	tb.offset = 0
	tb.add(good)

	var lines []string
	for _, batch := range tb.builder.Flush() {
		validate(t, batch.Rows)
		lines = append(lines, rowsText(batch.Rows, nil)...)
	}
	if len(lines) != want || lines[0] != lines[want-1] {
		t.Fatalf("the rows are %q", lines)
	}
}

func fuzzPayloads(f *testing.F, tb *table, w writer, good []byte) {
	const header = 5
	f.Add(good[header:])
	f.Add(good[header : len(good)/2])
	f.Fuzz(func(t *testing.T, payload []byte) { survive(t, tb, good, w.frame(payload)) })
}

func FuzzAvro(f *testing.F) {
	tb := flattened(f, topic.FormatSchemaID)
	w := tb.avro("s", "string", "d", decimalOf(9, 2), "big", logicalType("bytes", "big-decimal"), "next", `["null","Row"]`,
		"m", `{"type":"map","values":{"type":"array","items":["null","boolean","float",`+logicalType("long", "timestamp-nanos")+`]}}`,
		"e", `{"type":"enum","name":"E","symbols":["A"]}`, "id", logicalType("string", "uuid"))
	fuzzPayloads(f, tb, w, w.encode(map[string]any{
		"s": "a", "d": "1.5", "big": "2.5", "next": nil, "m": map[string]any{"k": []any{true, nil}}, "e": "A", "id": someUUID,
	}))
}

func FuzzProtobuf(f *testing.F) {
	tb := flattened(f, topic.FormatSchemaID)
	w := tb.protobuf(declaredDecimal + `Row next = 2; repeated uint64 list = 3; map<int32, google.protobuf.Timestamp> times = 4;
		oneof choice { string s = 5; google.type.Date day = 6; } google.protobuf.Struct free = 7; google.protobuf.StringValue text = 8;`)
	fuzzPayloads(f, tb, w, w.message(`{"v":{"value":"AQ=="},"next":{"s":"a"},"list":[1],"times":{"1":"2024-01-02T03:04:05Z"},
		"free":{"a":[1,null]},"text":"b"}`))
}

func FuzzJSONSchema(f *testing.F) {
	tb := flattened(f, topic.FormatSchemaID)
	w := tb.register(schema.JSON, `{"properties":{"n":{"type":"integer"},"next":{"$ref":"#"},"free":{},
		"times":{"type":"array","items":{"type":"string","format":"date-time"}},
		"m":{"type":"object","additionalProperties":{"type":"number"}}}}`)
	fuzzPayloads(f, tb, w, w.frame([]byte(`{"n":1,"next":{"x":1},"free":[1],"times":["2024-01-02T03:04:05.000000001Z"],"m":{"k":1e3}}`)))
}

func FuzzJSON(f *testing.F) {
	const good = `{"op":"c","after":{"n":1,"s":"\u00e9","l":[{"f":0.5}]}}`
	f.Add([]byte(`{"op":"d","before":{"n":1.5,"N":[[null],[1e2]],"n.x":{}},"ts_ms":1,"source":{"db":"a","table":"b"}}`))
	f.Add([]byte(`{"schema":{"type":"struct","optional":false,"fields":[{"field":"op","type":"string"},{"field":"after","type":"struct",
		"fields":[{"field":"m","type":"map","keys":{"type":"int32"},"values":{"type":"int64","name":"io.debezium.time.NanoTime"}}]}]},
		"payload":{"op":"u","after":{"m":[[1,2]]}}}`))
	tables := []*table{flattened(f, topic.FormatJSON), newTable(f, settingsOf(topic.FormatJSON, topic.TransformDebezium))}
	f.Fuzz(func(t *testing.T, value []byte) {
		for _, tb := range tables {
			survive(t, tb, []byte(good), value)
		}
	})
}
