package schema_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

const wholeJSON = `{ "type": "object", "$schema": "https://json-schema.org/draft/2020-12/schema", "required": ["b", "a"],
	"properties": { "b": {"$ref": "#"}, "a": {"pattern": "^(?!x)<\u00e9", "maximum": 1.50, "format": "date-time"} } }`

func TestAJSONSchemaLosesOnlyItsSpaces(t *testing.T) {
	s := parse(t, schema.JSON, wholeJSON)
	assert.Equal(t, `{"type":"object","$schema":"https://json-schema.org/draft/2020-12/schema","required":["b","a"],`+
		`"properties":{"b":{"$ref":"#"},"a":{"pattern":"^(?!x)<é","maximum":1.50,"format":"date-time"}}}`, s.Canonical())
	assert.Equal(t, `{"$schema":"https://json-schema.org/draft/2020-12/schema",`+
		`"properties":{"a":{"format":"date-time","maximum":1.50,"pattern":"^(?!x)<é"},"b":{"$ref":"#"}},`+
		`"required":["b","a"],"type":"object"}`, s.Normalized())
	assert.Equal(t, "date-time", s.JSON.Properties["a"].Format.Name)
	assertStable(t, newRegistry(), s)
}

func TestARefFindsItsReferenceHoweverItIsWritten(t *testing.T) {
	for _, c := range []struct{ id, ref, name string }{
		{"", "point.json", "point.json"},
		{"", "Point", "Point"},
		{"", "../geo/my point.json", "../geo/my point.json"},
		{"https://example.com/a/order.json", "./point.json", "point.json"},
		{"", "https://example.com/point.json", "https://example.com/point.json"},
		{"", "urn:geo:point", "urn:geo:point"},
		{"", "https://example.com/own-id", "another name"},
	} {
		r := newRegistry()
		r.add(c.name, schema.JSON, `{"$id":"https://example.com/own-id","definitions":{"x":{"$ref":"number.json"}}}`, "number.json")
		r.add("number.json", schema.JSON, `{"title":"found"}`)
		s := r.parse(t, schema.JSON, fmt.Sprintf(`{"$id":%q,"not":{"$ref":"%s#/definitions/x"}}`, c.id, c.ref), c.name)
		assert.Equal(t, "found", s.JSON.Not.Ref.Ref.Title, c.ref)
	}

	// Each time, this $ref leads one directory deeper and finds the same reference.
	r := newRegistry()
	r.add("directory/x.json", schema.JSON, `{"not":{"$ref":"directory/x.json"}}`)
	r.refuses(t, "URL of more than", schema.JSON, `{"$ref":"directory/x.json"}`, "directory/x.json")
}

func TestNothingIsFetchedOrReadForAJSONSchema(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, `{}`)
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))

	r := newRegistry()
	for _, address := range []string{server.URL + "/schema.json", "file://" + file, file} {
		ref := fmt.Sprintf(`{"$ref":%q}`, address)
		r.refuses(t, "never fetched", schema.JSON, ref)
		r.add("indirect", schema.JSON, ref)
		r.refuses(t, "never fetched", schema.JSON, `{"$ref":"indirect"}`, "indirect")
		r.refuses(t, "never fetched", schema.JSON, fmt.Sprintf(`{"$id":%q,"not":{"$ref":"./sibling.json"}}`, address))
		r.refuses(t, "never fetched", schema.JSON, fmt.Sprintf(`{"not":{"$id":"inner","$schema":%q}}`, address))
		assert.Equal(t, 7, parse(t, schema.JSON, fmt.Sprintf(`{"$schema":%q}`, address)).JSON.DraftVersion)
	}
	assert.Zero(t, requests.Load())
}
