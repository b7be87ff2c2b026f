package tables_test

import (
	"encoding/binary"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tables/readers"
)

// Each table gets a record of every type, then one of an evolved schema, and then the first again. So engines read files that were
// written before columns were added or widened, and files in which an old writer fills the new schema.
func TestEnginesReadEveryType(t *testing.T) {
	t.Parallel()
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(servers.FreePort()))
	store := rig.NewStore(t, rig.Fake)
	u := newUser(t, rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), promptJournal, "--schema-registry", address))
	client, err := sr.NewClient(sr.URLs("http://" + address))
	require.NoError(t, err)
	r := registrant{user: u, registry: client}

	evolutions := []evolution{avroTypes(r), protobufTypes(r), jsonSchemaTypes(r), plainJSONTypes()}
	var tables []string
	for _, e := range evolutions {
		u.createTopic(e.topic, jsonTable(map[string]string{topic.TableValueType: string(e.format), topic.TableTolerance: "none"}))
		u.produce(e.topic, "1", e.older)
		tables = append(tables, "default."+e.topic)
	}
	for _, e := range evolutions {
		u.awaitTable(e.topic)
		u.produce(e.topic, "2", e.newer)
		u.produce(e.topic, "2", e.older)
	}
	for _, e := range evolutions {
		u.awaitTable(e.topic)
	}

	readers.Each(t, func(t *testing.T, read readers.Reader) {
		rows := read(t, u.catalog, tables...)
		for _, e := range evolutions {
			t.Run(e.topic, func(t *testing.T) { e.check(t, valuesOf(rows["default."+e.topic])) })
		}
	})
}

// An evolution is two values of one topic, and their rows. A row leaves out the columns that are null.
type evolution struct {
	topic    string
	format   topic.Format
	older    string
	newer    string
	olderRow readers.Row
	newerRow readers.Row
}

func (e evolution) check(t *testing.T, rows []readers.Row) {
	for _, row := range rows {
		for column, value := range row {
			if value == nil {
				delete(row, column)
			}
		}
	}
	assert.ElementsMatch(t, []readers.Row{e.olderRow, e.newerRow, e.olderRow}, rows)
}

// A registrant registers schemas, and makes values in Confluent's wire format.
type registrant struct {
	*user
	registry *sr.Client
}

// frame gives each schema a subject of its own, since not every change that a table takes is a compatible one for the registry.
func (r registrant) frame(subject string, kind sr.SchemaType, text string, payload []byte) string {
	registered, err := r.registry.CreateSchema(rig.Patient(r), subject, sr.Schema{Type: kind, Schema: text})
	require.NoError(r, err)
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(registered.ID))) + string(payload)
}

func (r registrant) avro(subject, fields string, value map[string]any) string {
	text := `{"type": "record", "name": "Row", "fields": [` + fields + `]}`
	parsed, err := avro.Parse(text)
	require.NoError(r, err)
	payload, err := parsed.Encode(value)
	require.NoError(r, err)
	return r.frame(subject, sr.TypeAvro, text, payload)
}

// protobuf takes the schema's first message in Protobuf's JSON mapping.
func (r registrant) protobuf(subject, text, value string) string {
	parsed, err := schema.Parse(r.Context(), schema.Definition{Kind: schema.Protobuf, Text: text}, nil)
	require.NoError(r, err)
	message := dynamicpb.NewMessage(parsed.Protobuf.Messages().Get(0))
	require.NoError(r, protojson.Unmarshal([]byte(value), message))
	const firstMessage = 0
	payload, err := proto.MarshalOptions{}.MarshalAppend([]byte{firstMessage}, message)
	require.NoError(r, err)
	return r.frame(subject, sr.TypeProtobuf, text, payload)
}

type object = map[string]any

const someUUID = "123e4567-e89b-12d3-a456-426614174000"

func avroTypes(r registrant) evolution {
	moment := time.Date(2024, 2, 29, 23, 59, 59, 123456789, time.UTC)
	older := r.avro("avro-1", `
		{"name": "boolean", "type": "boolean"},
		{"name": "count", "type": "int"},
		{"name": "long", "type": "long"},
		{"name": "ratio", "type": "float"},
		{"name": "double", "type": "double"},
		{"name": "string", "type": "string"},
		{"name": "bytes", "type": "bytes"},
		{"name": "fixed", "type": {"type": "fixed", "name": "Two", "size": 2}},
		{"name": "enum", "type": {"type": "enum", "name": "Suit", "symbols": ["CLUBS", "HEARTS"]}},
		{"name": "absent", "type": ["null", "Two"]},
		{"name": "union", "type": ["null", "long", "string"]},
		{"name": "items", "type": {"type": "array", "items": ["null",
			{"type": "record", "name": "Item", "fields": [{"name": "n", "type": "int"}]}]}},
		{"name": "map", "type": {"type": "map", "values": {"type": "array", "items": "string"}}},
		{"name": "tree", "type": {"type": "record", "name": "Tree", "fields": [
			{"name": "branches", "type": {"type": "array", "items": "Tree"}}]}},
		{"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}},
		{"name": "widest", "type": {"type": "fixed", "name": "Widest", "size": 16, "logicalType": "decimal", "precision": 38, "scale": 10}},
		{"name": "big", "type": {"type": "bytes", "logicalType": "big-decimal"}},
		{"name": "uuid", "type": {"type": "string", "logicalType": "uuid"}},
		{"name": "date", "type": {"type": "int", "logicalType": "date"}},
		{"name": "time_ms", "type": {"type": "int", "logicalType": "time-millis"}},
		{"name": "time_us", "type": {"type": "long", "logicalType": "time-micros"}},
		{"name": "at_ms", "type": {"type": "long", "logicalType": "timestamp-millis"}},
		{"name": "at_ns", "type": {"type": "long", "logicalType": "timestamp-nanos"}},
		{"name": "local_us", "type": {"type": "long", "logicalType": "local-timestamp-micros"}},
		{"name": "duration", "type": {"type": "fixed", "name": "Duration", "size": 12, "logicalType": "duration"}}`,
		object{
			"boolean": true, "count": -1, "long": int64(-1 << 63), "ratio": float32(0.5), "double": 0.1, "string": "é😀",
			"bytes": []byte{0, 0xff}, "fixed": []byte("ab"), "enum": "HEARTS", "absent": nil, "union": "text",
			"items": []any{object{"n": 1}, nil},
			"map":   object{"some": []any{"a"}, "none": []any{}},
			"tree":  object{"branches": []any{object{"branches": []any{}}}},
			"price": "-999.99", "widest": "-9999999999999999999999999999.9999999999", "big": "0.125", "uuid": someUUID,
			"date": -1, "time_ms": 1, "time_us": int64(86399999999), "at_ms": int64(-1), "at_ns": moment, "local_us": moment.UnixMicro(),
			"duration": avro.Duration{Months: 1, Days: 2, Milliseconds: 3},
		})
	newer := r.avro("avro-2", `
		{"name": "added", "type": "string"},
		{"name": "count", "type": "long"},
		{"name": "ratio", "type": "double"},
		{"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}},
		{"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
			{"name": "note", "type": "string"}, {"name": "n", "type": "long"}]}}}`,
		object{
			"added": "new", "count": int64(1 << 40), "ratio": 0.1, "price": "123456789012345678.90",
			"items": []any{object{"note": "x", "n": int64(1 << 40)}},
		})
	return evolution{
		topic: "avro", format: topic.FormatSchemaID, older: older, newer: newer,
		olderRow: readers.Row{
			"boolean": true, "count": int64(-1), "long": int64(-1 << 63), "ratio": 0.5, "double": 0.1, "string": "é😀",
			"bytes": "00ff", "fixed": "6162", "enum": "HEARTS",
			"union": object{"long": nil, "string": "text"},
			"items": []any{object{"n": int64(1), "note": nil}, nil},
			"map":   object{"some": []any{"a"}, "none": []any{}},
			"tree":  object{"branches": []any{`{"branches":[]}`}},
			"price": "-999.99", "widest": "-9999999999999999999999999999.9999999999", "big": "0.125", "uuid": someUUID,
			"date": "1969-12-31", "time_ms": "00:00:00.001000", "time_us": "23:59:59.999999", "at_ms": "1969-12-31T23:59:59.999000Z",
			"at_ns": "2024-02-29T23:59:59.123456Z", "at_ns__nanos": int64(789), "local_us": "2024-02-29T23:59:59.123456",
			"duration": object{"months": int64(1), "days": int64(2), "milliseconds": int64(3)},
		},
		newerRow: readers.Row{
			"added": "new", "count": int64(1 << 40), "ratio": 0.1, "price": "123456789012345678.90",
			"items": []any{object{"n": int64(1 << 40), "note": "x"}},
		},
	}
}

func protobufTypes(r registrant) evolution {
	older := r.protobuf("protobuf-1", `
		syntax = "proto3";
		import "google/protobuf/duration.proto";
		import "google/protobuf/struct.proto";
		import "google/protobuf/timestamp.proto";
		import "google/protobuf/wrappers.proto";
		import "google/type/date.proto";
		import "google/type/timeofday.proto";
		import "confluent/meta.proto";
		import "confluent/type/decimal.proto";
		message Row {
			enum Suit { CLUBS = 0; HEARTS = 1; }
			message Item { sint32 n = 1; }
			bool flag = 1;
			int32 count = 2;
			uint32 unsigned = 3;
			sfixed64 signed = 4;
			uint64 largest = 5;
			float ratio = 6;
			double exact = 7;
			string text = 8;
			bytes data = 9;
			Suit suit = 10;
			optional string absent = 11;
			oneof choice { int32 chosen = 12; string other = 13; }
			repeated int64 list = 14;
			map<int32, Item> items = 15;
			Row next = 16;
			google.protobuf.Timestamp at = 17;
			google.protobuf.Duration lasts = 18;
			google.protobuf.Int64Value wrapped = 19;
			google.protobuf.Struct free = 20;
			google.type.Date day = 21;
			google.type.TimeOfDay time = 22;
			confluent.type.Decimal price = 23 [(confluent.field_meta) = {
				params: [{key: "precision", value: "12"}, {key: "scale", value: "2"}]}];
		}`, `{
			"count": -1, "unsigned": 4294967295, "signed": "-2", "largest": "18446744073709551615", "ratio": 0.5, "exact": "-Infinity",
			"text": "é", "data": "AP8=", "suit": "HEARTS", "chosen": 0, "list": [1, 2], "items": {"7": {"n": -1}},
			"at": "2024-02-29T23:59:59.123456789Z", "lasts": "1.5s", "wrapped": "0", "free": {"a": [1, null]},
			"day": {"year": 2024, "month": 2, "day": 29}, "time": {"hours": 12}, "price": {"value": "/w==", "scale": 1}}`)
	newer := r.protobuf("protobuf-2", `
		syntax = "proto3";
		message Row {
			message Item { sint64 n = 1; string note = 2; }
			int64 count = 2;
			map<int32, Item> items = 15;
			Row next = 16;
			repeated string added = 24;
		}`, `{"count": "1099511627776", "items": {"8": {"note": "x"}}, "next": {"count": 1}}`)
	return evolution{
		topic: "protobuf", format: topic.FormatSchemaID, older: older, newer: newer,
		olderRow: readers.Row{
			"flag": false, "count": int64(-1), "unsigned": int64(4294967295), "signed": int64(-2), "largest": "18446744073709551615",
			"ratio": 0.5, "exact": "-Infinity", "text": "é", "data": "00ff", "suit": "HEARTS", "chosen": int64(0),
			"list":  []any{int64(1), int64(2)},
			"items": object{"7": object{"n": int64(-1), "note": nil}},
			"lasts": object{"seconds": int64(1), "nanos": int64(500000000)},
			"at":    "2024-02-29T23:59:59.123456Z", "at__nanos": int64(789), "wrapped": int64(0), "free": `{"a":[1,null]}`,
			"day": "2024-02-29", "time": "12:00:00.000000", "price": "-0.10",
		},
		newerRow: readers.Row{
			"count": int64(1 << 40),
			"items": object{"8": object{"n": int64(0), "note": "x"}},
			"next":  `{"count":1,"items":{},"next":null,"added":[]}`,
			"added": []any{},
		},
	}
}

func jsonSchemaTypes(r registrant) evolution {
	older := r.frame("json-1", sr.TypeJSON, `{
		"type": "object",
		"definitions": {"place": {"type": "object", "properties": {"city": {"type": "string"}}}},
		"properties": {
			"flag": {"type": "boolean"},
			"count": {"type": "integer"},
			"ratio": {"type": "number"},
			"absent": {"type": ["string", "null"]},
			"suit": {"enum": ["clubs", "hearts"]},
			"at": {"type": "string", "format": "date-time"},
			"day": {"type": "string", "format": "date"},
			"time": {"type": "string", "format": "time"},
			"ids": {"type": "array", "items": {"type": "string", "format": "uuid"}},
			"home": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/place"}]},
			"work": {"allOf": [{"$ref": "#/definitions/place"}, {"properties": {"floor": {"type": "integer"}}}]},
			"counts": {"type": "object", "additionalProperties": {"type": "integer"}},
			"either": {"anyOf": [{"type": "integer"}, {"type": "string"}]}
		}}`, []byte(`{
		"flag": true, "count": 9007199254740993, "ratio": 2, "absent": null, "suit": "hearts",
		"at": "2024-03-01T00:59:59.5+01:00", "day": "1900-01-01", "time": "12:00:00Z", "ids": ["`+someUUID+`"],
		"home": {"city": "Oslo"}, "work": {"floor": 3}, "counts": {"a": 1}, "either": "7", "undeclared": [1]}`))
	newer := r.frame("json-2", sr.TypeJSON, `{"properties": {
		"added": {"type": "string"},
		"home": {"properties": {"city": {"type": "string"}, "zip": {"type": "integer"}}}}}`,
		[]byte(`{"added": "new", "home": {"zip": 150}}`))
	return evolution{
		topic: "json-schema", format: topic.FormatSchemaID, older: older, newer: newer,
		olderRow: readers.Row{
			"flag": true, "count": int64(9007199254740993), "ratio": 2.0, "suit": "hearts",
			"at": "2024-02-29T23:59:59.500000Z", "day": "1900-01-01", "time": "12:00:00.000000",
			"ids":    []any{someUUID},
			"home":   object{"city": "Oslo", "zip": nil},
			"work":   object{"city": nil, "floor": int64(3)},
			"counts": object{"a": int64(1)},
			"either": `"7"`, "__additional": `{"undeclared":[1]}`,
		},
		newerRow: readers.Row{"added": "new", "home": object{"city": nil, "zip": int64(150)}},
	}
}

func plainJSONTypes() evolution {
	return evolution{
		topic:  "json",
		format: topic.FormatJSON,
		older: `{"id": 1, "price": 10, "ratio": 0.5, "huge": 18446744073709551616, "flag": false, "late": null,
			"http.method": "GET", "a b": "é", "grid": [[1], [], null], "items": [{"n": 1}], "place": {"city": "Oslo"}}`,
		newer: `{"ID": 2, "price": 10.5, "late": "now", "grid": [], "items": [{"note": "x"}], "place": {}}`,
		olderRow: readers.Row{
			"id": int64(1), "price": int64(10), "ratio": 0.5, "huge": "18446744073709551616", "flag": false,
			"http.method": "GET", "a b": "é",
			"grid":  []any{[]any{int64(1)}, []any{}, nil},
			"items": []any{object{"n": int64(1), "note": nil}},
			"place": object{"city": "Oslo"},
		},
		newerRow: readers.Row{
			"ID_11d3633a": int64(2), "price__double": 10.5, "late": "now",
			"grid":  []any{},
			"items": []any{object{"n": nil, "note": "x"}},
			"place": object{"city": nil},
		},
	}
}
