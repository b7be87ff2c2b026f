package rows_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func TestPlainJSONHasItsColumnsInferred(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	tb.addJSON(` { "b" : true, "n": -1, "f": 1.0, "huge": 18446744073709551616, "s": "a\"\u00e9\ud83d\ude00",
		"o": {"l": [[1], [], null, [2.5]]}, "objects": [{"a": 1}, {"a": 0.5, "b": ""}] } `)
	tb.wantColumns("b boolean, n long, f double, huge decimal(38, 0), s string, o {l [[double]]}, objects [{a double, b string}]")
	tb.wantRows(`b=true n=-1 f=1 huge=18446744073709551616e-0 s='a"é😀' o={l=[[1] [] null [2.5]]} objects=[{a=1} {a=0.5 b=''}]`)
}

func TestAJSONFieldGetsItsColumnOnceAValueTellsItsType(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	const untyped = `{"a": null, "l": [], "o": {"x": [null]}}`
	tb.addJSON(untyped)
	tb.wantColumns("")
	tb.addJSON(`{"a": 1, "l": ["x"], "o": {"y": true}}`, untyped)
	tb.wantColumns("a long, l [string], o {y boolean}")
	tb.wantRows("-\na=1 l=['x'] o={y=true}\nl=[] o={}")
}

func TestFractionsAfterIntegersGoToASecondColumn(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	tb.addJSON(`{"price": 10, "l": [1]}`, `{"price": 10.5, "l": [2, 0.5]}`, `{"price": 11.0, "l": [3e2]}`)
	tb.wantColumns("price long, l [long], price__double double, l__double [double]")
	tb.wantRows("price=10 l=[1]\nprice__double=10.5 l__double=[2 0.5]\nprice=11 l=[300]")
}

func TestAJSONNumberIsNotRoundedToFitItsColumn(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	tb.addJSON(`{"f": 0.5, "n": 1}`, `{"f": 9007199254740992}`, `{"f": 123456789012345680000}`)
	tb.wantMismatch([]byte(`{"f": 9007199254740993}`), `column "f" is double`)
	tb.wantMismatch([]byte(`{"f": 1e999}`), `column "f" is double`)
	tb.wantMismatch([]byte(`{"n": 9223372036854775808}`), `column "n" is long`)
	tb.wantMismatch([]byte(`{"n": "1"}`), `column "n" is long, and the record has string`)
	tb.wantMismatch([]byte(`{"mixed": [1, "a"]}`), `column "mixed.element" is long, and the record has string`)
	tb.wantRows("f=0.5 n=1\nf=9.007199254740992e+15\nf=1.2345678901234568e+20")
}

func TestBadJSONIsInvalid(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	for text, words := range map[string]string{
		``:                 "not JSON",
		`{"a": 1} x`:       "not JSON",
		"{\"a\":\"\xff\"}": "not UTF-8",
		`{"a": "\ud800"}`:  "surrogate",
		`[1]`:              "the value is list, and automq.table.topic.transform.value.type=flatten needs one with fields",
	} {
		tb.wantInvalid([]byte(text), words)
	}
	tb.wantInvalid([]byte(strings.Repeat("[", 201)+strings.Repeat("]", 201)), "nest more than 200")
}

func TestDeepJSONBecomesTextAndTheNumberOfColumnsIsLimited(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	tb.addJSON(strings.Repeat(`{"a":`, 18) + "1" + strings.Repeat("}", 18))
	tb.wantRows("a=" + strings.Repeat("{a=", 15) + `'{"a":{"a":1}}'` + strings.Repeat("}", 15))

	var members []string
	for i := range 2000 {
		members = append(members, fmt.Sprintf(`"k%d":1`, i))
	}
	tb.wantMismatch([]byte("{"+strings.Join(members, ",")+"}"), "at most 2000 columns")
}

func TestEveryJSONSchemaTypeHasAColumn(t *testing.T) {
	const definitions = `"definitions": {
		"day": {"type": "string", "format": "date"},
		"node": {"type": "object", "properties": {"n": {"type": "integer"},
			"next": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/node"}]}}},
		"a": {"type": "object", "properties": {"kind": {"const": "a"}, "x": {"type": "integer"}}},
		"b": {"type": "object", "properties": {"kind": {"const": "b"}, "x": {"minimum": 0}, "y": {"type": "boolean"}}},
		"lists": {"type": "array", "items": {"$ref": "#/definitions/lists"}}}`
	const both = `[{"$ref": "#/definitions/a"}, {"$ref": "#/definitions/b"}]`
	runTypeCases(t, []typeCase{
		{`{"type":"boolean"}`, `false`, "boolean", "v=false"},
		{`{"type":"integer"}`, `1.0`, "long", "v=1"},
		{`{"type":"number"}`, `1`, "double", "v=1"},
		{`{"type":["integer","number"]}`, `1.5`, "double", "v=1.5"},
		{`{"type":["string","null"]}`, `null`, "string", "-"},
		{`{"enum":["a",null]}`, `"a"`, "string", "v='a'"},
		{`{"type":"string","format":"email"}`, `"a@b"`, "string", "v='a@b'"},
		{`{"type":"string","format":"date-time"}`, `"2024-01-02t03:04:05.25-01:00"`, "timestamptz", "v=2024-01-02T04:04:05.25"},
		{
			`{"type":"string","format":"date-time"}`, `"2024-01-02T03:04:05.0000001Z"`,
			"timestamptz, v__nanos int", "v=2024-01-02T03:04:05 v__nanos=100",
		},
		{`{"type":"string","format":"time"}`, `"00:30:00+01:00"`, "time", "v=23:30:00.000000"},
		{`{"type":"string","format":"uuid"}`, `"` + strings.ToUpper(someUUID) + `"`, "uuid", "v=" + someUUID},
		{`{"anyOf":[{"$ref":"#/definitions/day"},{"type":"null"}]}`, `"1960-02-29"`, "date", "v=1960-02-29"},
		{`{"anyOf":[{"$ref":"#/definitions/day"},{"type":"string"}]}`, `"soon"`, "string", "v='soon'"},
		{`{"type":"array","items":{"type":["integer","null"]}}`, `[1,null]`, "[long]", "v=[1 null]"},
		{`{"type":"array"}`, `[1,"a"]`, "[string]", `v=['1' '"a"']`},
		{`{"type":"array","items":[{"type":"integer"},{"type":"string"}]}`, `[1,"a"]`, "[string]", `v=['1' '"a"']`},
		{`{"properties":{"z":{"type":"integer"},"a":{"type":"string"}}}`, `{"a":"x"}`, "{z long, a string}", "v={a='x'}"},
		{
			`{"properties":{"a":{"type":"string"}}}`, `{"b":[1],"c":null}`,
			"{a string, __additional string}", `v={__additional='{"b":[1],"c":null}'}`,
		},
		{`{"type":"object","additionalProperties":{"type":"integer"}}`, `{"k":1}`, "<string: long>", "v=<'k':1>"},
		{
			`{"type":"object","patternProperties":{"^k":{"type":"integer"}},"additionalProperties":false}`, `{"k":1}`,
			"<string: long>", "v=<'k':1>",
		},
		{`{"type":"object"}`, `{"k": 1.50}`, "string", `v='{"k":1.50}'`},
		{`true`, `"x"`, "string", `v='"x"'`},
		{`{"oneOf":[{"type":"integer"},{"type":"string"}]}`, `7`, "string", "v='7'"},
		{`{"oneOf":` + both + `}`, `{"kind":"b","y":true}`, "{kind string, x long, y boolean}", "v={kind='b' y=true}"},
		{`{"allOf":` + both + `}`, `{"x":1,"y":true}`, "{kind string, x long, y boolean}", "v={x=1 y=true}"},
		{
			`{"$ref":"#/definitions/node"}`, `{"n":1,"next":{"n":2,"next":null}}`,
			"{n long, next string}", `v={n=1 next='{"n":2,"next":null}'}`,
		},
		{`{"$ref":"#"}`, `{"v":{}}`, "string", `v='{"v":{}}'`},
		{`{"$ref":"#/definitions/lists"}`, `[[[]]]`, "[string]", `v=['[[]]']`},
		{`{"type":"integer","connect.type":"int16"}`, `1`, "int", "v=1"},
		{
			`{"type":"integer","title":"io.debezium.time.MicroTimestamp","connect.type":"int64"}`, `1`,
			"timestamp", "v=1970-01-01T00:00:00.000001",
		},
		{
			`{"oneOf":[{"type":"null"},{"type":"number","title":"org.apache.kafka.connect.data.Decimal","connect.type":"bytes",
				"connect.parameters":{"scale":"2","connect.decimal.precision":"9"}}]}`, `1.5`, "decimal(9, 2)", "v=150e-2",
		},
	}, func(tb *table, c typeCase) {
		w := tb.register(schema.JSON, `{"type":"object","properties":{"v":`+c.declared+`},`+definitions+`}`)
		tb.add(w.frame([]byte(`{"v":` + c.value + `}`)))
	})
}

func TestAJSONSchemaOfANewerDraftMayReferToAnother(t *testing.T) {
	const draft = `"$schema":"https://json-schema.org/draft/2020-12/schema",`
	tb := flattened(t, topic.FormatSchemaID)
	tb.registry.subjects["stay"] = tb.register(schema.JSON, `{`+draft+`"properties":{"from":{"type":"string","format":"date"}}}`).id
	w := tb.register(schema.JSON, `{`+draft+`"properties":{"stays":{"type":"array","items":{"$ref":"stay.json"}}}}`,
		schema.Reference{Name: "stay.json", Subject: "stay", Version: 1})
	tb.add(w.frame([]byte(`{"stays":[{"from":"2024-01-02"}]}`)))
	tb.wantRows("stays=[{from=2024-01-02}]")
}

func TestAJSONSchemaThatNamesNoPropertiesHasItsColumnsInferred(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	tb.add(tb.register(schema.JSON, `{"type":"object"}`).frame([]byte(`{"a":1}`)))
	tb.wantRows("a=1")
}

func TestAValueThatLacksItsJSONSchemasTypeIsInvalid(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.register(schema.JSON, `{"properties":{"n":{"type":"integer"},
		"o":{"properties":{"at":{"type":"string","format":"date-time"}}}}}`)
	tb.wantInvalid(w.frame([]byte(`{"n":"1"}`)), `field "n": the schema has long, and the value is string`)
	tb.wantInvalid(w.frame([]byte(`{"n":1.5}`)), "does not fit the type long")
	tb.wantInvalid(w.frame([]byte(`{"o":{"at":"2024-01-02T03:04:05"}}`)), `field "o.at": the string is not a timestamptz`)
}

func drawJSON(t *rapid.T, depth int) any {
	const classes = 6
	switch rapid.IntRange(0, classes-1).Draw(t, "class") {
	case 0:
		return rapid.String().Draw(t, "string")
	case 1:
		return rapid.Float64().Draw(t, "number")
	case 2:
		return rapid.Bool().Draw(t, "boolean")
	case 3:
		list := []any{}
		for range rapid.IntRange(0, depth).Draw(t, "length") {
			list = append(list, drawJSON(t, depth-1))
		}
		return list
	case 4:
		object := map[string]any{}
		for range rapid.IntRange(0, depth).Draw(t, "length") {
			object[rapid.String().Draw(t, "name")] = drawJSON(t, depth-1)
		}
		return object
	default:
		return nil
	}
}

func TestAnyJSONComesBackFromAColumnOfJSONText(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.register(schema.JSON, `{"properties":{"v":{}}}`)
	rapid.Check(t, func(t *rapid.T) {
		tb.t = t
		want := []any{drawJSON(t, 4), drawJSON(t, 4)}
		text, err := json.MarshalIndent(map[string]any{"v": want}, "", rapid.SampledFrom([]string{"", "\t \r"}).Draw(t, "indent"))
		if err != nil {
			t.Fatal(err)
		}
		tb.add(w.frame(text))
		var got any
		stored := tb.builder.Flush()[0].Rows.Column(0).(*array.String).Value(0)
		if err := json.Unmarshal([]byte(stored), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s came back as %s: %v", text, stored, err)
		}
	})
}

func TestAWholeValueOfSeveralTypesIsJSONText(t *testing.T) {
	tb := newTable(t, settingsOf(topic.FormatSchemaID, topic.TransformNone))
	w := tb.register(schema.JSON, `{"enum":[1, 0.5, true, [], {}, null]}`)
	tb.add(w.frame([]byte(`null`)), w.frame([]byte(`1`)), w.frame([]byte(`[ ]`)))
	tb.wantRows("-\n_kafka_value='1'\n_kafka_value='[]'")
}
