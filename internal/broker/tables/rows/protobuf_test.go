package rows_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// protoImports has the file that defines each type that the tests use.
var protoImports = map[string]string{
	"google.protobuf.Timestamp":   "google/protobuf/timestamp.proto",
	"google.protobuf.Duration":    "google/protobuf/duration.proto",
	"google.protobuf.Struct":      "google/protobuf/struct.proto",
	"google.protobuf.Value":       "google/protobuf/struct.proto",
	"google.protobuf.Empty":       "google/protobuf/empty.proto",
	"google.protobuf.StringValue": "google/protobuf/wrappers.proto",
	"google.protobuf.UInt64Value": "google/protobuf/wrappers.proto",
	"google.type.Date":            "google/type/date.proto",
	"google.type.TimeOfDay":       "google/type/timeofday.proto",
	"google.type.Decimal":         "google/type/decimal.proto",
	"google.type.Money":           "google/type/money.proto",
	"confluent.type.Decimal":      "confluent/type/decimal.proto",
	"confluent.field_meta":        "confluent/meta.proto",
}

func (tb *table) protobuf(fields string) writer {
	tb.t.Helper()
	text := `syntax = "proto3";`
	for name, file := range protoImports {
		if strings.Contains(fields, name) && !strings.Contains(text, file) {
			text += fmt.Sprintf("import %q;", file)
		}
	}
	return tb.register(schema.Protobuf, text+"message Row {"+fields+"}")
}

// marshal returns the schema's first message, given in Protobuf's JSON mapping, with no header.
func (w writer) marshal(text string) []byte {
	w.t.Helper()
	message := dynamicpb.NewMessage(w.Protobuf.Messages().Get(0))
	if err := protojson.Unmarshal([]byte(text), message); err != nil {
		w.t.Fatalf("parse %s: %v", text, err)
	}
	payload, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		w.t.Fatalf("marshal: %v", err)
	}
	return payload
}

func (w writer) frameFirst(payload []byte) []byte { return w.frame(append([]byte{0}, payload...)) }
func (w writer) message(text string) []byte       { return w.frameFirst(w.marshal(text)) }

const declaredDecimal = `confluent.type.Decimal v = 1 [(confluent.field_meta) = {
	params: [{key: "precision", value: "6"}, {key: "scale", value: "3"}]}];`

func TestEveryProtobufTypeHasAColumn(t *testing.T) {
	const maxUint64 = "18446744073709551615"
	runTypeCases(t, []typeCase{
		{"bool v = 1;", `true`, "boolean", "v=true"},
		{"int32 v = 1;", `-1`, "int", "v=-1"},
		{"sint32 v = 1;", `-2147483648`, "int", "v=-2147483648"},
		{"sfixed32 v = 1;", `-1`, "int", "v=-1"},
		{"uint32 v = 1;", `4294967295`, "long", "v=4294967295"},
		{"fixed32 v = 1;", `4294967295`, "long", "v=4294967295"},
		{"int64 v = 1;", `-1`, "long", "v=-1"},
		{"sint64 v = 1;", `-2`, "long", "v=-2"},
		{"sfixed64 v = 1;", `-3`, "long", "v=-3"},
		{"uint64 v = 1;", maxUint64, "decimal(20, 0)", "v=" + maxUint64 + "e-0"},
		{"fixed64 v = 1;", maxUint64, "decimal(20, 0)", "v=" + maxUint64 + "e-0"},
		{"float v = 1;", `-1.5`, "float", "v=-1.5"},
		{"double v = 1;", `"NaN"`, "double", "v=NaN"},
		{"string v = 1;", `"é"`, "string", "v='é'"},
		{"bytes v = 1;", `"/wA="`, "binary", "v=0xff00"},
		{"string v = 1;", `null`, "string", "v=''"},
		{"optional int32 v = 1;", `null`, "int", "-"},
		{"optional int32 v = 1;", `0`, "int", "v=0"},
		{"enum E {A = 0; B = 1;} E v = 1;", `null`, "string", "v='A'"},
		{"enum E {A = 0; B = 1;} repeated E v = 1;", `["B", -7]`, "[string]", "v=['B' '-7']"},
		{"oneof choice {int32 v = 1; string other = 2;}", `0`, "int, other string", "v=0"},
		{"repeated sint64 v = 1;", `null`, "[long]", "v=[]"},
		{"repeated double v = 1 [packed = false];", `[1, 2]`, "[double]", "v=[1 2]"},
		{"message M {int32 a = 1;} M v = 1;", `null`, "{a int}", "-"},
		{
			"message M {int32 a = 1;} map<uint64, M> v = 1;", `{"0":{},"2":{"a":3}}`,
			"<decimal(20, 0): {a int}>", "v=<0e-0:{a=0} 2e-0:{a=3}>",
		},
		{"map<bool, string> v = 1;", `{"true":"x"}`, "<boolean: string>", "v=<true:'x'>"},
		{"repeated Row v = 1;", `[{"v":[{}]}]`, "[string]", `v=['{"v":[{"v":[]}]}']`},
		{"google.protobuf.Timestamp v = 1;", `"1969-12-31T23:59:59.5Z"`, "timestamptz", "v=1969-12-31T23:59:59.5"},
		{
			"google.protobuf.Timestamp v = 1;", `"2024-01-02T03:04:05.123456789Z"`,
			"timestamptz, v__nanos int", "v=2024-01-02T03:04:05.123456 v__nanos=789",
		},
		{"google.protobuf.Duration v = 1;", `"-1.000000002s"`, "{seconds long, nanos int}", "v={seconds=-1 nanos=-2}"},
		{"google.protobuf.StringValue v = 1;", `""`, "string", "v=''"},
		{"google.protobuf.UInt64Value v = 1;", `null`, "decimal(20, 0)", "-"},
		{"google.protobuf.Struct v = 1;", `{"a":[1.5,null,"\"",{}],"b":false}`, "string", `v='{"a":[1.5,null,"\"",{}],"b":false}'`},
		{"repeated google.protobuf.Value v = 1;", `["x", null, [1]]`, "[string]", `v=['"x"' null '[1]']`},
		{"google.protobuf.Empty v = 1;", `{}`, "string", "v='{}'"},
		{"google.type.Date v = 1;", `{"year":1900,"month":2,"day":28}`, "date", "v=1900-02-28"},
		{"google.type.TimeOfDay v = 1;", `{"hours":1,"seconds":2,"nanos":3000}`, "time", "v=01:00:02.000003"},
		{"google.type.Decimal v = 1;", `{"value":"1.50"}`, "string", "v='1.50'"},
		{
			"google.type.Money v = 1;", `{"units":2}`,
			"{currency_code string, units long, nanos int}", "v={currency_code='' units=2 nanos=0}",
		},
		{"confluent.type.Decimal v = 1;", `{"value":"/w==","scale":-2}`, "string", "v='-100'"},
		{declaredDecimal, `{"value":"/w==","scale":2}`, "decimal(6, 3)", "v=-10e-3"},
	}, func(tb *table, c typeCase) {
		tb.add(tb.protobuf(c.declared).message(`{"v":` + c.value + `}`))
	})
}

func TestProto2HasPresenceAndGroups(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.register(schema.Protobuf, `syntax = "proto2";
		message Row { required int32 a = 1; optional int32 b = 2 [default = 5]; repeated group G = 3 { optional string s = 4; } }`)
	tb.add(w.message(`{"a":0,"g":[{"s":"x"},{}]}`))
	tb.wantRows("a=0 g=[{s='x'} {}]")
}

func TestMessageIndexesChooseTheMessage(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.register(schema.Protobuf, `syntax = "proto3"; message A { int32 a = 1; } message B { message C { int32 c = 1; } }`)
	tb.add(w.frameFirst([]byte{8, 1}), w.frame(append(varints(2, 1, 0), 8, 2)))
	tb.wantRows("a=1\nc=2")
}

func TestABadProtobufRecordIsInvalid(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.protobuf("string s = 1; Row next = 2; google.type.Date day = 3;" +
		"repeated fixed32 packed = 4; google.protobuf.Timestamp at = 5;")
	var deep []byte
	for range 300 {
		deep = protowire.AppendBytes([]byte{0x12}, deep)
	}
	tb.wantInvalid(w.frameFirst([]byte{0x0a, 5, 'x'}), "cut off")
	tb.wantInvalid(w.frameFirst([]byte{0x0a, 1, 0xff}), `field "s": a string is not UTF-8`)
	tb.wantInvalid(w.frameFirst([]byte{0x08, 1}), "wire type 0")
	tb.wantInvalid(w.frameFirst([]byte{0x22, 3, 1, 2, 3}), "cut off")
	tb.wantInvalid(w.frameFirst([]byte{0x2a, 7, 0x08, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f}), "out of range")
	tb.wantInvalid(w.frameFirst(deep), "nest more than 200")
	tb.wantInvalid(w.message(`{"next":{"day":{"month":2,"day":1}}}`), `field "next.day": the date lacks`)
	tb.wantInvalid(w.frame(varints(1, 9)), "no such message")
	tb.wantInvalid(tb.protobuf(declaredDecimal).message(`{"v":{"value":"AQ==","scale":4}}`), "scale of 3")

	var fields string
	for i := 1; i <= 1000; i++ {
		fields += fmt.Sprintf("int64 f%d = %d;", i, i)
	}
	wide := tb.protobuf("message Wide {" + fields + "} repeated Wide v = 1;")
	tb.wantInvalid(wide.frameFirst(bytes.Repeat([]byte{0x0a, 0}, 1000)), "values, which is the limit")
	tb.wantRows("")
}

// Messages that are written one after another merge. That puts fields in any order, repeats them, and changes a oneof's choice.
func TestProtobufFieldsMergeAsTheLibraryMergesThem(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.protobuf(`message M { int32 a = 1; optional int32 b = 2; repeated int32 c = 3; }
		int32 n = 9; M m = 2; repeated int32 list = 3; map<string, int32> map = 4; oneof choice { M x = 5; string y = 6; }`)
	var pieces [][]byte
	for _, text := range []string{
		`{"n":1}`, `{"n":2}`, `{"m":{"a":1,"c":[1]}}`, `{"m":{"b":2}}`, `{"list":[1,2]}`, `{"map":{"k":1}}`, `{"map":{"k":0}}`,
		`{"x":{"a":1}}`, `{"x":{"b":2,"c":[3]}}`, `{"y":"y"}`,
	} {
		pieces = append(pieces, w.marshal(text))
	}
	unpacked := []byte{0x18, 7}
	unknown := []byte{0x78, 1}
	pieces = append(pieces, unpacked, unknown)

	rapid.Check(t, func(t *rapid.T) {
		tb.t = t
		payload := slices.Concat(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces")...)
		message := dynamicpb.NewMessage(w.Protobuf.Messages().Get(0))
		if err := proto.Unmarshal(payload, message); err != nil {
			t.Fatal(err)
		}
		merged, err := proto.Marshal(message)
		if err != nil {
			t.Fatal(err)
		}
		tb.add(w.frameFirst(payload), w.frameFirst(merged))
		if got := rowsText(tb.builder.Flush()[0].Rows, nil); got[0] != got[1] {
			t.Fatalf("the row is\n%s\nwant\n%s", got[0], got[1])
		}
	})
}
