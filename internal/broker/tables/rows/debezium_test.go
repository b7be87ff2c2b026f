package rows_test

import (
	"fmt"
	"testing"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func envelope(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"db":"shop","table":"orders"},"op":%q,"ts_ms":7}`, before, after, op)
}

func cdc(op string, offset int) string {
	return fmt.Sprintf("_cdc={op='%s' ts=7 offset=%d source='shop.orders'}\n", op, offset)
}

// addHistory adds a snapshot's read, an update, a delete and its tombstone.
func addHistory(tb *table, key []byte, encode func(envelope string) []byte) {
	tb.t.Helper()
	for _, event := range []string{
		envelope("r", "null", `{"id":1,"name":"a"}`),
		envelope("u", `{"id":1,"name":"a"}`, `{"id":1,"name":"b"}`),
		envelope("d", `{"id":1,"name":"b"}`, "null"),
	} {
		tb.addRecord(rows.Record{Key: key, Value: encode(event)})
	}
	tb.addRecord(rows.Record{Key: key})
}

var history = "id=1 name='a' " + cdc("I", 0) + "id=1 name='b' " + cdc("U", 1) + "id=1 name='b' " + cdc("D", 2)

func asBytes(text string) []byte { return []byte(text) }

func followsCDC(s *topic.Table) { s.CDCField = "_cdc.op" }

func TestDebeziumsEnvelopeIsUnderstoodInEveryFormat(t *testing.T) {
	const connectRow = `"type":"struct","optional":true,"fields":[{"field":"id","type":"int32"},{"field":"name","type":"string"}]`
	const connectEnvelope = `{"type":"struct","optional":false,"fields":[{"field":"before",` + connectRow + `},
		{"field":"after",` + connectRow + `},
		{"field":"source","type":"struct","fields":[{"field":"db","type":"string"},{"field":"table","type":"string"}]},
		{"field":"op","type":"string"},{"field":"ts_ms","type":"int64"}]}`
	for name, c := range map[string]struct {
		format  topic.Format
		encoder func(*table) func(string) []byte
	}{
		"JSON": {topic.FormatJSON, func(*table) func(string) []byte { return asBytes }},
		"JSON with Connect's schema": {topic.FormatJSON, func(*table) func(string) []byte {
			return func(event string) []byte { return []byte(`{"schema":` + connectEnvelope + `,"payload":` + event + `}`) }
		}},
		"Avro": {topic.FormatSchemaID, func(tb *table) func(string) []byte {
			return tb.avro("before", `["null",`+avroRecord("Value", "id", "int", "name", "string")+`]`, "after", `["null","Value"]`,
				"source", avroRecord("Source", "db", "string", "table", "string"), "op", "string", "ts_ms", `["null","long"]`).fromJSON
		}},
		"Protobuf": {topic.FormatSchemaID, func(tb *table) func(string) []byte {
			return tb.protobuf(`message Value { int32 id = 1; string name = 2; } message Source { string db = 1; string table = 2; }
				Value before = 1; Value after = 2; Source source = 3; string op = 4; int64 ts_ms = 5;`).message
		}},
		"JSON Schema": {topic.FormatSchemaID, func(tb *table) func(string) []byte {
			const image = `{"oneOf":[{"type":"null"},{"type":"object","properties":{"id":{"type":"integer"},"name":{"type":"string"}}}]}`
			w := tb.register(schema.JSON, `{"properties":{"before":`+image+`,"after":`+image+`,
				"source":{},"op":{"type":"string"},"ts_ms":{}}}`)
			return func(event string) []byte { return w.frame([]byte(event)) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			tb := jsonTable(t, topic.TransformDebezium, func(s *topic.Table) {
				followsCDC(s)
				s.Value.Format = c.format
			}, topic.IDFromDebeziumKey)
			addHistory(tb, []byte(`{"id":1}`), c.encoder(tb))
			wantChanges(t, tb.wantRows(history), "[id] IUD")
		})
	}
}

func TestATableThatAppendsHasARowForEveryDebeziumEvent(t *testing.T) {
	tb := jsonTable(t, topic.TransformDebezium, appends)
	addHistory(tb, []byte(`{"id":1}`), asBytes)
	tb.addJSON(envelope("t", "null", "null"))
	tb.addJSON(`{"op":"c","after":{"id":2},"source":{"db":"shop","schema":"public","table":"orders"}}`)
	wantChanges(t, tb.wantRows(history+"-\n"+cdc("T", 4)+"id=2 _cdc={op='I' offset=5 source='public.orders'}"), "[] IIIIII")
}

func TestAnUpsertTableFollowsDebeziumsDeletesAndRefusesATruncate(t *testing.T) {
	tb := jsonTable(t, topic.TransformDebezium, upserts, "id")
	addHistory(tb, []byte(`{"id":1}`), asBytes)
	tb.addRecord(keyed(`{"id":2}`, envelope("d", "null", "null")))
	tb.wantMismatch([]byte(envelope("t", "null", "null")), "truncate")
	wantChanges(t, tb.wantRows(history+"id=2 "+cdc("D", 4)), "[id] UUDD")
}

func TestIDColumnsFollowDebeziumsKey(t *testing.T) {
	tb := jsonTable(t, topic.TransformDebezium, followsCDC, topic.IDFromDebeziumKey)
	event := envelope("u", "null", `{"a":1,"b":2}`)
	tb.addRecord(keyed(`{"a":1,"b":2,"__dbz__physicalTableIdentifier":"shard"}`, event))
	tb.addRecord(keyed(`{"b":2}`, event))
	tb.addRecord(keyed(`{"b":2}`, event))
	refuse[*rows.MismatchError](tb, keyed("", event), "no key with fields")
	refuse[*rows.MismatchError](tb, keyed(`{"c":1}`, event), `id column "c"`)
	wantChanges(t, tb.builder.Flush(), "[a b] U", "[b] UU")
}

func TestAValueThatIsNoChangeEventIsInvalid(t *testing.T) {
	tb := jsonTable(t, topic.TransformDebezium, appends)
	tb.wantInvalid([]byte(`{"id":1}`), "it has no op")
	tb.wantInvalid([]byte(envelope("m", "null", "null")), `the op "m"`)
	tb.wantInvalid([]byte(envelope("u", `{"id":1}`, "null")), `no fields in "after"`)
}

func TestEveryTypeOfConnectsJSONHasAColumn(t *testing.T) {
	const decimal = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"`
	for _, c := range []typeCase{
		{`"type":"int8"`, `-1`, "int", "v=-1"},
		{`"type":"int64"`, `null`, "long", "-"},
		{`"type":"float"`, `0.1`, "float", "v=0.1"},
		{`"type":"double"`, `"-Infinity"`, "double", "v=-Inf"},
		{`"type":"boolean"`, `true`, "boolean", "v=true"},
		{`"type":"bytes"`, `"/wA="`, "binary", "v=0xff00"},
		{`"type":"array","items":{"type":"string"}`, `["a"]`, "[string]", "v=['a']"},
		{`"type":"map","keys":{"type":"string"},"values":{"type":"int32"}`, `{"k":1}`, "<string: int>", "v=<'k':1>"},
		{`"type":"map","keys":{"type":"int32"},"values":{"type":"int32"}`, `[[1,2]]`, "<int: int>", "v=<1:2>"},
		{`"type":"map","keys":{"type":"array","items":{"type":"int32"}},"values":{"type":"int32"}`, `[[[1],2]]`, "string", "v='[[[1],2]]'"},
		{decimal + `}`, `"/w=="`, "decimal(38, 2)", "v=-1e-2"},
		{decimal + `,"connect.decimal.precision":"5"}`, `-1.5`, "decimal(5, 2)", "v=-150e-2"},
		{`"type":"int32","name":"org.apache.kafka.connect.data.Date"`, `1`, "date", "v=1970-01-02"},
		{`"type":"int32","name":"org.apache.kafka.connect.data.Time"`, `1`, "time", "v=00:00:00.001000"},
		{`"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"`, `1`, "timestamptz", "v=1970-01-01T00:00:00.001"},
		{
			`"type":"struct","name":"io.debezium.data.VariableScaleDecimal",
				"fields":[{"field":"scale","type":"int32"},{"field":"value","type":"bytes"}]`,
			`{"scale":1,"value":"Dw=="}`, "string", "v='1.5'",
		},
	} {
		tb := flattened(t, topic.FormatJSON)
		tb.addJSON(`{"schema":{"type":"struct","optional":false,"fields":[{"field":"v",` + c.declared + `}]},
			"payload":{"v":` + c.value + `}}`)
		tb.wantColumns("v " + c.column)
		tb.wantRows(c.row)
	}
}

func TestOnlyConnectsOwnWrapperIsTakenOff(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	tb.addJSON(`{"schema":null,"payload":{"a":1}}`, `{"schema":null,"payload":null}`)
	tb.addJSON(`{"schema":{"type":"order","optional":true},"payload":2}`)
	tb.wantRows("a=1\n-\nschema={type='order' optional=true} payload=2")
}
