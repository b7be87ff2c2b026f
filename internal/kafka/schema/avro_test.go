package schema_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

const wholeAvro = `{
	"z": {"b": 1, "a": 2}, "aliases": ["shop.Sale", "old.Order"], "name": "shop.Order", "a": "<é\n>", "doc": "An order.", "type": "record",
	"fields": [
		{"type": {"type": "long"}, "name": "id", "order": "ascending"},
		{"tag": 1, "default": null, "name": "next", "type": ["null", "shop.Order"], "aliases": ["y", "x"]},
		{"name": "price", "type": {"scale": 2, "type": "bytes", "precision": 9, "logicalType": "decimal"}},
		{"name": "state", "type": {"default": "NEW", "symbols": ["NEW", "PAID"], "type": "enum", "name": "State", "namespace": "shop"}},
		{"name": "hash", "type": {"type": "fixed", "size": 2, "name": "Hash", "namespace": ""}},
		{"name": "more", "type": {"values": {"type": "array", "items": "Hash"}, "type": "map"}}
	]}`

func TestAvroIsWrittenInTheOrderOfJavasLibrary(t *testing.T) {
	s := parse(t, schema.Avro, wholeAvro)
	const (
		head = `{"type":"record","name":"Order","namespace":"shop","doc":"An order.","fields":[{"name":"id","type":"long"},`
		tail = `{"name":"state","type":{"type":"enum","name":"State","symbols":["NEW","PAID"],"default":"NEW"}},` +
			`{"name":"hash","type":{"type":"fixed","name":"Hash","namespace":"","size":2}},` +
			`{"name":"more","type":{"type":"map","values":{"type":"array","items":"Hash"}}}],`
	)
	assert.Equal(t, head+
		`{"name":"next","type":["null","Order"],"default":null,"aliases":["y","x"],"tag":1},`+
		`{"name":"price","type":{"type":"bytes","scale":2,"precision":9,"logicalType":"decimal"}},`+
		tail+`"z":{"b":1,"a":2},"a":"<é\n>","aliases":["Sale","old.Order"]}`, s.Canonical())
	assert.Equal(t, head+
		`{"name":"next","type":["null","Order"],"default":null,"aliases":["x","y"],"tag":1},`+
		`{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},`+
		tail+`"a":"<é\n>","z":{"a":2,"b":1},"aliases":["Sale","old.Order"]}`, s.Normalized())
	assertStable(t, newRegistry(), s)
	assert.Equal(t, `"string"`, parse(t, "", `{"type": "string"}`).Canonical())
}

func TestAvroUsesTheTypesOfItsReferences(t *testing.T) {
	r := newRegistry()
	r.add("geo.Point", schema.Avro, record("geo.Point", `{"name":"x","type":"int"}`))
	r.add("geo.Line", schema.Avro, record("geo.Line", `{"name":"to","type":"Point"}`), "geo.Point")
	r.add("copy", schema.Avro, record("geo.Point", `{"name":"x","type":"int"}`))
	r.add("other", schema.Avro, record("geo.Point", `{"name":"x","type":"string"}`))

	s := r.parse(t, schema.Avro, `["geo.Line", "geo.Point"]`, "geo.Line", "copy")
	assert.Equal(t, `["geo.Line","geo.Point"]`, s.Canonical())
	assertStable(t, r, s)
	payload, err := s.Avro.Encode(map[string]any{"geo.Line": map[string]any{"to": map[string]any{"x": 3}}})
	require.NoError(t, err)
	assert.Equal(t, `{"to":{"x":3}}`, decode(t, s, payload))

	r.refuses(t, "geo.Point is defined twice", schema.Avro, `"geo.Line"`, "geo.Line", "other")
	before := r.parse(t, schema.Avro, `"geo.Point"`, "geo.Point")
	after := r.parse(t, schema.Avro, `"geo.Point"`, "other")
	assert.Equal(t, []string{"#/x: the reader's string cannot read the writer's int (TYPE_MISMATCH)"},
		schema.Incompatibilities(after, before))
}
