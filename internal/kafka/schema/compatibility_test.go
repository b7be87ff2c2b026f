package schema_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// A change has the paths and the codes of its problems in each direction. Backward, the schema after reads the one before.
type change struct {
	before, after     string
	backward, forward string
}

var causeOfProblem = regexp.MustCompile(`: .* \((\w+)\)$`)

func checkChanges(t *testing.T, kind schema.Kind, changes []change) {
	t.Helper()
	summary := func(reader, writer string) string {
		reasons := schema.Incompatibilities(parse(t, kind, reader), parse(t, kind, writer))
		for i, reason := range reasons {
			reasons[i] = causeOfProblem.ReplaceAllString(reason, " $1")
		}
		return strings.Join(reasons, ", ")
	}
	for _, c := range changes {
		assert.Equal(t, c.backward, summary(c.after, c.before), "%s reads %s", c.after, c.before)
		assert.Equal(t, c.forward, summary(c.before, c.after), "%s reads %s", c.before, c.after)
	}
}

func TestAvroFollowsTheRulesOfResolution(t *testing.T) {
	r := func(fields string) string { return record("R", fields) }
	enum := func(rest string) string { return `{"type":"enum","name":"E","symbols":` + rest + `}` }
	list := func(item string) string {
		return r(`{"name":"next","type":["null","R"]},{"name":"v","type":"` + item + `"}`)
	}
	checkChanges(t, schema.Avro, []change{
		{`"int"`, `"double"`, "", "#/ TYPE_MISMATCH"},
		{`"long"`, `"float"`, "", "#/ TYPE_MISMATCH"},
		{`"string"`, `"bytes"`, "", ""},
		{`"long"`, `{"type":"long","logicalType":"timestamp-millis"}`, "", ""},
		{`"int"`, `["null","long"]`, "", "#/ TYPE_MISMATCH, #/ TYPE_MISMATCH"},
		{`["int","string"]`, `["string","null","int"]`, "", "#/ MISSING_UNION_BRANCH"},
		{`{"type":"map","values":"int"}`, `{"type":"map","values":"long"}`, "", "#/values TYPE_MISMATCH"},
		{`{"type":"fixed","name":"F","size":1}`, `{"type":"fixed","name":"F","size":2}`,
			"#/ FIXED_SIZE_MISMATCH", "#/ FIXED_SIZE_MISMATCH"},
		{enum(`["A"]`), enum(`["B","A"]`), "", "#/ MISSING_ENUM_SYMBOLS"},
		{enum(`["A"],"default":"A"`), enum(`["B","A"]`), "", ""},
		{r(``), r(`{"name":"a","type":"int"}`), "#/a READER_FIELD_MISSING_DEFAULT_VALUE", ""},
		{r(``), r(`{"name":"a","type":["null","int"]}`), "#/a READER_FIELD_MISSING_DEFAULT_VALUE", ""},
		{r(``), r(`{"name":"a","type":"int","default":0}`), "", ""},
		{r(`{"name":"a","type":"int"}`), r(`{"name":"b","type":"int","aliases":["a"]}`), "", "#/a READER_FIELD_MISSING_DEFAULT_VALUE"},
		{record("a.R", ""), record("b.R", ""), "", ""},
		{record("a.R", ""), `{"type":"record","name":"a.S","aliases":["R"],"fields":[]}`, "", "#/ NAME_MISMATCH"},
		{list("int"), list("long"), "", "#/v TYPE_MISMATCH"},
	})
}

// drawAvro returns a type. Each record has a name of its own, which depends only on its place, so that two draws often match.
func drawAvro(t *rapid.T, place string) string {
	primitive := rapid.SampledFrom([]string{`"int"`, `"long"`, `"double"`, `"string"`})
	if len(place) > 2 {
		return primitive.Draw(t, "leaf")
	}
	switch rapid.IntRange(0, 4).Draw(t, "kind") {
	case 0, 1:
		var fields []string
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b"}), 0, 2, rapid.ID).Draw(t, "fields") {
			typ := drawAvro(t, place+name)
			if strings.HasPrefix(typ, `["null"`) {
				// Unlike Java's library, ours takes this default for granted.
				typ += `,"default":null`
			}
			fields = append(fields, fmt.Sprintf(`{"name":%q,"type":%s}`, name, typ))
		}
		return record("R"+place, strings.Join(fields, ","))
	case 2:
		return `{"type":"array","items":` + drawAvro(t, place+"i") + `}`
	case 3:
		return `["null",` + primitive.Draw(t, "branch") + `]`
	default:
		return primitive.Draw(t, "primitive")
	}
}

func TestAvroAgreesWithTheLibraryWhereJavasDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var schemas []*schema.Schema
		for range 6 {
			schemas = append(schemas, parse(t, schema.Avro, drawAvro(t, "")))
		}
		assertStable(t, newRegistry(), schemas[0])
		for _, reader := range schemas {
			for _, writer := range schemas {
				want := avro.CheckCompatibility(writer.Avro, reader.Avro) == nil
				require.Equal(t, want, len(schema.Incompatibilities(reader, writer)) == 0, "%s reads %s", reader.Text, writer.Text)
			}
		}
	})
}

func TestProtobufFollowsConfluentsRules(t *testing.T) {
	m := func(body string) string { return proto3("message M { " + body + " }") }
	both := func(before, after, problem string) change { return change{before, after, problem, problem} }
	checkChanges(t, schema.Protobuf, []change{
		both(m(`int32 a = 1;`), m(`bool renamed = 1; string b = 2;`), ""),
		both(m(`uint64 a = 1;`), m(`E a = 1; enum E { Z = 0; }`), ""),
		both(m(`string a = 1;`), m(`repeated bytes a = 1;`), ""),
		both(m(`fixed32 a = 1;`), m(`sfixed32 a = 1;`), ""),
		both(m(`int32 a = 1;`), m(`sint32 a = 1;`), "#/M/a FIELD_SCALAR_KIND_CHANGED"),
		both(m(`float a = 1;`), m(`double a = 1;`), "#/M/a FIELD_SCALAR_KIND_CHANGED"),
		both(m(`optional int32 a = 1;`), m(`repeated int32 a = 1;`), "#/M/a FIELD_NUMERIC_LABEL_CHANGED"),
		both(m(`bytes a = 1;`), m(`M a = 1;`), "#/M/a FIELD_KIND_CHANGED"),
		both(m(`map<string, int32> a = 1;`), m(`map<string, string> a = 1;`), "#/M/a/value FIELD_SCALAR_KIND_CHANGED"),
		both(m(`map<string, M> a = 1;`), m(`map<string, M> renamed = 1;`), ""),
		both(m(`M a = 1; message N {}`), m(`N a = 1; message N {}`), "#/M/a FIELD_NAMED_TYPE_CHANGED"),
		both(m(`message N { bool b = 1; }`), m(`message N { float b = 1; }`), "#/M/N/b FIELD_SCALAR_KIND_CHANGED"),
		both(proto3(`package a;`), proto3(`package b;`), "#/ PACKAGE_CHANGED"),
		both(proto3(`message A {} message B {}`), proto3(`message B {} message A {}`), ""),
		both(m(`int32 a = 1;`), m(`oneof o { int32 a = 1; }`), ""),
		both(m(`optional int32 a = 1;`), m(`oneof o { int32 b = 2; }`), ""),
		{m(``), m(`message N {}`), "", "#/M/N MESSAGE_REMOVED"},
		{m(`oneof o { int32 a = 1; }`), m(`oneof o { int32 a = 1; int32 b = 2; }`), "", "#/M/o/b ONEOF_FIELD_REMOVED"},
		{m(`int32 a = 1; int32 b = 2;`), m(`oneof o { int32 a = 1; int32 b = 2; }`), "#/M/o MULTIPLE_FIELDS_MOVED_TO_ONEOF", ""},
		{m(`int32 a = 1; oneof o { int32 b = 2; }`), m(`oneof o { int32 a = 1; int32 b = 2; }`), "#/M/o FIELD_MOVED_TO_EXISTING_ONEOF", ""},
		{proto2(`message M {}`), proto2(`message M { required int32 a = 1; }`),
			"#/M/a REQUIRED_FIELD_ADDED", "#/M/a REQUIRED_FIELD_REMOVED"},
	})
}

func TestJSONSchemaFollowsConfluentsRules(t *testing.T) {
	const (
		a      = `"a":{"type":"string"}`
		closed = `,"additionalProperties":false`
		modern = `"$schema":"https://json-schema.org/draft/2020-12/schema",`
	)
	o := func(properties, rest string) string {
		return `{"type":"object","properties":{` + properties + `}` + rest + `}`
	}
	array := func(rest string) string { return `{"type":"array",` + rest + `}` }
	tree := func(leaf string) string { return o(`"left":{"$ref":"#"},"v":{"type":"`+leaf+`"}`, "") }

	checkChanges(t, schema.JSON, []change{
		{`{"type":"string"}`, `{}`, "", "#/ TYPE_CHANGED"},
		{`false`, `{"type":"null"}`, "", "#/ TYPE_CHANGED"},
		{`{"type":"integer"}`, `{"type":"number","title":"x"}`, "", "#/ TYPE_NARROWED"},
		{`{"maxLength":3,"minLength":2}`, `{"maxLength":4}`, "", "#/maxLength MAX_LENGTH_DECREASED, #/minLength MIN_LENGTH_ADDED"},
		{`{"pattern":"a"}`, `{"pattern":"b"}`, "#/pattern PATTERN_CHANGED", "#/pattern PATTERN_CHANGED"},
		{`{"minimum":0.5,"exclusiveMaximum":9}`, `{"minimum":0}`, "",
			"#/minimum MINIMUM_INCREASED, #/exclusiveMaximum EXCLUSIVE_MAXIMUM_ADDED"},
		{`{"multipleOf":0.3}`, `{"multipleOf":0.1}`, "", "#/multipleOf MULTIPLE_OF_EXPANDED"},
		{`{"enum":[1.0]}`, `{"enum":["1",1]}`, "", "#/enum ENUM_ARRAY_NARROWED"},
		{`{"const":1}`, `{"const":2}`, "#/const ENUM_ARRAY_CHANGED", "#/const ENUM_ARRAY_CHANGED"},
		{`{"not":{"type":"number"}}`, `{"not":{"type":"integer"}}`, "", "#/not NOT_TYPE_EXTENDED"},

		{o(``, ``), o(a, ``), "#/properties/a PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL", ""},
		{o(``, ``), o(`"a":{}`, ``), "", ""},
		{o(``, closed), o(a, closed), "", "#/properties/a PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL"},
		{o(a, closed), o(a, ``), "", "#/additionalProperties ADDITIONAL_PROPERTIES_REMOVED"},
		{o(a, ``), o(a, `,"required":["a"]`), "#/required/a REQUIRED_ATTRIBUTE_ADDED", ""},
		{o(`"a":{"default":1}`, ``), o(`"a":{"default":1}`, `,"required":["a"]`), "", ""},
		{o(``, `,"patternProperties":{"^a":{"type":"string"}}`), o(a, `,"patternProperties":{"^a":{"type":"string"}}`), "", ""},
		{
			o(``, `,"additionalProperties":{"type":"number"}`), o(`"a":{"type":"integer"}`, `,"additionalProperties":{"type":"number"}`),
			"#/properties/a PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL, #/properties/a TYPE_NARROWED", "",
		},
		{
			`{` + modern + `"unevaluatedProperties":false}`, `{` + modern + `"unevaluatedProperties":false,"properties":{` + a + `}}`,
			"", "#/properties/a PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL",
		},
		{
			`{"dependencies":{"a":["b","c"],"d":{}}}`, `{` + modern + `"dependentRequired":{"a":["b"]}}`,
			"", "#/dependencies/a DEPENDENCY_ARRAY_EXTENDED, #/dependencies/d DEPENDENCY_SCHEMA_ADDED",
		},
		{tree("integer"), tree("number"), "", "#/properties/v TYPE_NARROWED"},

		{array(`"items":{"type":"integer"}`), array(modern + `"items":{"type":"number"}`), "", "#/items TYPE_NARROWED"},
		{array(`"uniqueItems":true,"maxItems":1`), array(`"maxItems":2`), "",
			"#/maxItems MAX_ITEMS_DECREASED, #/uniqueItems UNIQUE_ITEMS_ADDED"},
		{array(`"items":[{}]`), array(`"items":[{},{"type":"null"}]`), "#/items/1 ITEM_ADDED_TO_OPEN_CONTENT_MODEL", ""},
		{
			array(`"items":[{}],"additionalItems":false`), array(modern + `"prefixItems":[{},{"type":"null"}],"items":false`),
			"", "#/items/1 ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL",
		},

		{`{"type":"string"}`, `{"type":["null","string"]}`, "", "#/ TYPE_CHANGED"},
		{`{"type":["null","string"]}`, `{"anyOf":[{"type":"string"},{"type":"array"},{"type":"null"}]}`, "", "#/ SUM_TYPE_NARROWED"},
		{`{"oneOf":[{"type":"null"},{"type":"string"}]}`, `{"type":["null","string"]}`, "", "#/ COMBINED_TYPE_CHANGED"},
		{`{"allOf":[{"maxLength":3},{"pattern":"a"}]}`, `{"allOf":[{"pattern":"a"},{"pattern":"a"}]}`, "", "#/ PRODUCT_TYPE_EXTENDED"},
		{
			`{"type":"string","enum":["a"]}`, `{"type":"string","enum":["a","b"]}`,
			"", "#/ COMBINED_TYPE_SUBSCHEMAS_CHANGED, #/allOf/0/enum ENUM_ARRAY_NARROWED",
		},
		// The writer's first part fits both of the reader's, and must leave the first for the second.
		{`{"anyOf":[{"maximum":1},{"maximum":5}]}`, `{"anyOf":[{"maximum":5},{"maximum":1}]}`, "", ""},
	})
}

func TestAnAssumptionThatProvesWrongIsNotReliedOn(t *testing.T) {
	// While A is compared, B is found compatible on the assumption that A is. The reader has another way to take A, but none for B.
	text := func(leaf, others string) string {
		return `{"properties":{"first":{"anyOf":[{"$ref":"#/definitions/A"},` + others + `]},"second":{"$ref":"#/definitions/B"}},
			"definitions":{
				"A":{"properties":{"b":{"$ref":"#/definitions/B"},"v":{"type":"` + leaf + `"}}},
				"B":{"properties":{"a":{"$ref":"#/definitions/A"}}}}}`
	}
	reader := parse(t, schema.JSON, text("integer", `{"type":"null"},{}`))
	writer := parse(t, schema.JSON, text("number", `{"type":"null"}`))
	assert.Equal(t,
		[]string{"#/properties/second/properties/a/properties/v: " +
			"the reader takes only integers, and the writer any number (TYPE_NARROWED)"},
		schema.Incompatibilities(reader, writer))
}

func TestComparingIsBounded(t *testing.T) {
	// There are 2^60 paths to the last definition.
	doubling := func(leaf string) *schema.Schema {
		level := `"d{i}":{"properties":{"a":{"$ref":"#/definitions/d{next}"},"b":{"$ref":"#/definitions/d{next}"}}}`
		return parse(t, schema.JSON, `{"$ref":"#/definitions/d0","definitions":{`+repeat(60, level, ",")+`,"d60":{"type":"`+leaf+`"}}}`)
	}
	assert.Empty(t, schema.Incompatibilities(doubling("number"), doubling("integer")))
	assert.Len(t, schema.Incompatibilities(doubling("integer"), doubling("number")), 20)

	many := func(keyword string) *schema.Schema {
		return parse(t, schema.JSON, `{"oneOf":[`+repeat(600, `{"`+keyword+`":{i}}`, ",")+`]}`)
	}
	assert.Empty(t, schema.Incompatibilities(many("const"), many("const")))
	reasons := schema.Incompatibilities(many("const"), many("maximum"))
	require.Len(t, reasons, 1)
	assert.Contains(t, reasons[0], "too complex")
}

func TestSchemasOfDifferentTypesAreIncompatible(t *testing.T) {
	assert.Equal(t, []string{"the reader's schema is of type JSON, and the writer's is of type AVRO"},
		schema.Incompatibilities(parse(t, schema.JSON, `{"type":"string"}`), parse(t, schema.Avro, `{"type":"string"}`)))
}
