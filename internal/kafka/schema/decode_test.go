package schema_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

func decode(t require.TestingT, s *schema.Schema, payload []byte) string {
	text, err := s.DecodeToJSON(payload)
	require.NoError(t, err)
	return string(text)
}

func TestTheIDIsSplitFromThePayload(t *testing.T) {
	id, payload, err := schema.SplitID([]byte{0, 0, 0, 1, 2, 9})
	require.NoError(t, err)
	assert.Equal(t, 258, id)
	assert.Equal(t, []byte{9}, payload)

	for cause, data := range map[string][]byte{"too few": {0, 0, 0, 1}, "0x7b": []byte(`{"a":1}`), "negative": {0, 255, 0, 0, 0}} {
		_, _, err := schema.SplitID(data)
		assertInvalid(t, err, cause)
	}
}

func TestEachAvroTypeIsDecoded(t *testing.T) {
	logical := func(kind, name string) string { return `{"type":"` + kind + `","logicalType":"` + name + `"}` }
	const decimal = `{"type":"bytes","logicalType":"decimal","precision":9,"scale":3}`
	for _, c := range []struct {
		text  string
		value any
		want  string
	}{
		{`"boolean"`, true, `true`},
		{`"long"`, int64(math.MinInt64), `-9223372036854775808`},
		{`"float"`, float32(0.1), `0.1`},
		{`"double"`, 1e300, `1e+300`},
		{`"double"`, math.Inf(-1), `"-Infinity"`},
		{`"string"`, "é\"\x00\xff", `"é\"\u0000�"`},
		{`["null","bytes"]`, []byte{0, 255}, `"AP8="`},
		{`["null","bytes"]`, nil, `null`},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, "B", `"B"`},
		{`{"type":"map","values":{"type":"array","items":"int"}}`, map[string][]int32{"k": {1, 2}}, `{"k":[1,2]}`},
		{record("R", `{"name":"z","type":"int"},{"name":"a","type":"null"}`), map[string]any{"z": 1, "a": nil}, `{"z":1,"a":null}`},
		{decimal, big.NewRat(-5, 100), `-0.050`},
		{decimal, big.NewRat(128, 1), `128.000`},
		{logical("int", "date"), int32(-1), `"1969-12-31"`},
		{logical("int", "time-millis"), int32(3_600_001), `"01:00:00.001"`},
		{logical("long", "timestamp-micros"), int64(1_500_000), `"1970-01-01T00:00:01.5Z"`},
		{logical("long", "local-timestamp-millis"), int64(1000), `"1970-01-01T00:00:01"`},
		{logical("long", "timestamp-millis"), int64(math.MaxInt64), `9223372036854775807`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, [16]byte{15: 1}, `"00000000-0000-0000-0000-000000000001"`},
	} {
		s := parse(t, schema.Avro, c.text)
		payload, err := s.Avro.Encode(c.value)
		require.NoError(t, err, c.text)
		assert.Equal(t, c.want, decode(t, s, payload), c.text)
	}
	assert.Equal(t, `"aGk="`, decode(t, parse(t, schema.Avro, `"bytes"`), []byte("hi")), "bytes by themselves have no length")
	assert.Equal(t, `[1,2]`, decode(t, parse(t, schema.Avro, `{"type":"array","items":"int"}`), []byte{1, 2, 2, 2, 4, 0}), "sized blocks")
}

func TestProtobufIsDecodedWithItsWellKnownTypes(t *testing.T) {
	s := parse(t, schema.Protobuf, proto3(`
		import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
		import "confluent/type/decimal.proto";
		message First {}
		message M {
			uint64 big_number = 1; optional int32 absent = 2; string zero = 3; repeated E states = 4; map<int32, bytes> parts = 5;
			google.protobuf.Timestamp at = 6; google.protobuf.Int64Value wrapped = 7; google.protobuf.Struct free = 8;
			confluent.type.Decimal price = 9;
			enum E { A = 0; }
		}`))
	message := dynamicpb.NewMessage(s.Protobuf.Messages().Get(1))
	require.NoError(t, protojson.Unmarshal([]byte(`{"big_number":"18446744073709551615","states":["A",7],"parts":{"2":"AA==","1":""},
		"at":"2026-01-02T03:04:05Z","wrapped":"4","free":{"a":[true]},"price":{"value":"/w==","scale":2}}`), message))
	payload, err := proto.Marshal(message)
	require.NoError(t, err)
	assert.Equal(t, `{"big_number":18446744073709551615,"zero":"","states":["A",7],"parts":{"1":"","2":"AA=="},`+
		`"at":"2026-01-02T03:04:05Z","wrapped":4,"free":{"a":[true]},"price":-0.01}`, decode(t, s, append([]byte{2, 2}, payload...)))
}

func TestJSONIsPutOnOneLine(t *testing.T) {
	assert.Equal(t, `{"a":[1e999,"b c"]}`, decode(t, parse(t, schema.JSON, `{}`), []byte("{\n \"a\": [1e999, \"b c\"]}")))
}

func TestAHostilePayloadIsRefused(t *testing.T) {
	huge := binary.AppendVarint(nil, math.MaxInt64)
	doubling := `[` + record("R0", "") + "," +
		repeat(60, record("R{next}", `{"name":"a","type":"R{i}"},{"name":"b","type":"R{i}"}`), ",") + `]`
	tree := proto3(`message M { repeated M m = 1; repeated int32 n = 2; string s = 3; }`)
	var deep []byte
	for range 1000 {
		deep = protowire.AppendBytes([]byte{10}, deep)
	}

	for _, c := range []struct {
		kind    schema.Kind
		text    string
		payload []byte
		cause   string
	}{
		{schema.Avro, `"string"`, huge, "ends before"},
		{schema.Avro, `"string"`, []byte{1}, "length -1"},
		{schema.Avro, `"long"`, bytes.Repeat([]byte{255}, 11), "64 bits"},
		{schema.Avro, `"int"`, []byte{2, 2}, "1 bytes follow"},
		{schema.Avro, `["null"]`, []byte{2}, "no branch 1"},
		{schema.Avro, `{"type":"enum","name":"E","symbols":["A"]}`, []byte{1}, "no symbol -1"},
		{schema.Avro, `{"type":"array","items":"null"}`, huge, "decodes to more than"},
		{schema.Avro, doubling, []byte{120}, "decodes to more than"},
		{schema.Avro, record("R", `{"name":"r","type":["null","R"]}`), bytes.Repeat([]byte{2}, 1<<20), "nested more than 200"},
		{schema.Protobuf, tree, nil, "count of message indexes"},
		{schema.Protobuf, tree, huge, "ends within"},
		{schema.Protobuf, tree, []byte{2, 2}, "no such message"},
		{schema.Protobuf, proto3(``), []byte{0}, "defines no message"},
		{schema.Protobuf, tree, []byte{0, 10, 100}, "does not fit the message M"},
		{schema.Protobuf, tree, []byte{0, 26, 1, 255}, "UTF-8"},
		{schema.Protobuf, tree, slices.Concat([]byte{0}, deep), "nested more than 200"},
		{schema.Protobuf, tree, slices.Concat([]byte{0}, bytes.Repeat([]byte{10, 0}, 1<<20)), "more than 1000000 values"},
		{schema.Protobuf, tree, protowire.AppendBytes([]byte{0, 18}, make([]byte, 1<<20)), "more than 1000000 values"},
		{schema.JSON, `{}`, []byte(`{"a":`), "not JSON"},
		{schema.JSON, `{}`, []byte(nest(100_000, "[", "", "]")), "depth"},
		{schema.JSON, `{}`, make([]byte, 16<<20+1), "the limit for decoding"},
	} {
		_, err := parse(t, c.kind, c.text).DecodeToJSON(c.payload)
		assertInvalid(t, err, c.cause)
	}
}

// payloadChecker returns a check that any bytes give either JSON or an error that is no panic.
func payloadChecker(t require.TestingT) func(t require.TestingT, payload []byte) {
	schemas := []*schema.Schema{
		parse(t, schema.Avro, wholeAvro), parse(t, schema.Protobuf, wholeProto2),
		parse(t, schema.Protobuf, wholeProto3), parse(t, schema.JSON, `{}`),
	}
	return func(t require.TestingT, payload []byte) {
		for _, s := range schemas {
			if text, err := s.DecodeToJSON(payload); err != nil {
				require.NotContains(t, err.Error(), "panic")
			} else {
				require.True(t, json.Valid(text), "%s", text)
			}
		}
	}
}

func TestAnyPayloadGivesJSONOrAnError(t *testing.T) {
	check := payloadChecker(t)
	rapid.Check(t, func(t *rapid.T) {
		payload := append([]byte{0}, rapid.SliceOfN(rapid.ByteRange(0, 40), 0, 30).Draw(t, "payload")...)
		for end := range payload {
			check(t, payload[:end+1])
		}
	})
}

func FuzzDecodeToJSON(f *testing.F) {
	check := payloadChecker(f)
	f.Add([]byte{0, 0, 2, 5, 2, 1, 1, 0})
	f.Add([]byte{0, 8, 1, 34, 2, 8, 1})
	f.Fuzz(func(t *testing.T, payload []byte) { check(t, payload) })
}
