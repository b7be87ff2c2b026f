package schema_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/schema"
	_ "github.com/yarder-project/yarder/test/seeded"
)

// A registry is a Source in memory, in which each subject has one version.
type registry struct {
	mu       sync.Mutex
	ids      map[string]int
	schemas  map[int]schema.Definition
	fault    error
	requests int
	// gate, if set, holds up every request until it is closed.
	gate chan struct{}
}

func newRegistry() *registry {
	return &registry{ids: map[string]int{}, schemas: map[int]schema.Definition{}}
}

// add registers a schema, and returns its id. Its references have the names of their subjects.
func (r *registry) add(subject string, kind schema.Kind, text string, references ...string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := len(r.schemas) + 1
	r.ids[subject] = id
	r.schemas[id] = define(kind, text, references...)
	return id
}

func (r *registry) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = err
}

func (r *registry) ByID(_ context.Context, id int) (schema.Definition, error) {
	if r.gate != nil {
		<-r.gate
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests++
	d, ok := r.schemas[id]
	if r.fault == nil && !ok {
		return d, schema.ErrNotFound
	}
	return d, r.fault
}

func (r *registry) BySubject(ctx context.Context, subject string, _ int) (int, schema.Definition, error) {
	r.mu.Lock()
	id := r.ids[subject]
	r.mu.Unlock()
	d, err := r.ByID(ctx, id)
	return id, d, err
}

func define(kind schema.Kind, text string, references ...string) schema.Definition {
	d := schema.Definition{Kind: kind, Text: text}
	for _, name := range references {
		d.References = append(d.References, schema.Reference{Name: name, Subject: name, Version: 1})
	}
	return d
}

func (r *registry) parse(t require.TestingT, kind schema.Kind, text string, references ...string) *schema.Schema {
	s, err := schema.Parse(context.Background(), define(kind, text, references...), r)
	require.NoError(t, err, "%.2000s", text)
	return s
}

func (r *registry) refuses(t *testing.T, cause string, kind schema.Kind, text string, references ...string) {
	t.Helper()
	_, err := schema.Parse(t.Context(), define(kind, text, references...), r)
	assertInvalid(t, err, cause)
}

func parse(t require.TestingT, kind schema.Kind, text string) *schema.Schema {
	return newRegistry().parse(t, kind, text)
}

func assertInvalid(t *testing.T, err error, cause string) {
	t.Helper()
	if assert.ErrorContains(t, err, cause) {
		assert.ErrorAs(t, err, new(*schema.InvalidError))
		assert.NotErrorIs(t, err, schema.ErrNotFound)
		assert.Less(t, len(err.Error()), 5000)
	}
}

func proto3(body string) string { return `syntax = "proto3"; ` + body }

func proto2(body string) string { return `syntax = "proto2"; ` + body }

func record(name, fields string) string {
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, fields)
}

// repeat joins n texts with a separator. In the format, {i} stands for each one's index, and {next} for the one after.
func repeat(n int, format, separator string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.NewReplacer("{i}", fmt.Sprint(i), "{next}", fmt.Sprint(i+1)).Replace(format)
	}
	return strings.Join(items, separator)
}

func nest(n int, opening, middle, closing string) string {
	return strings.Repeat(opening, n) + middle + strings.Repeat(closing, n)
}

func TestAWrongSchemaIsRefusedWithItsCause(t *testing.T) {
	for _, c := range []struct {
		kind        schema.Kind
		text, cause string
	}{
		{"XML", `<a/>`, `"XML" is not AVRO`},
		{schema.Avro, ``, "not JSON"},
		{schema.Avro, `{"type":"int"} x`, "not JSON at byte 16"},
		{schema.Avro, `7`, "must be a name"},
		{schema.Avro, `{"type":"array"}`, `needs "items"`},
		{schema.Avro, `["int","int"]`, "duplicate"},
		{schema.Avro, `{"type":"fixed","name":"F","size":-1}`, `needs a "size"`},
		{schema.Avro, record("R", `{"name":"a","type":"Missing"}`), `R: field a: the type "Missing" is not defined`},
		{schema.Avro, record("R", `{"name":"a"}`), `field 1 needs`},
		{schema.Avro, record("R", `{"name":"a","type":"int","default":"x"}`), "default"},
		{schema.Avro, record("R", `{"name":"a-b","type":"int"}`), "a-b"},
		{schema.Avro, record("R", `{"name":"a","type":`+record("R", "")+`}`), "R is defined twice"},
		{schema.Protobuf, ``, "empty"},
		{schema.Protobuf, `message {`, "1:9: syntax error"},
		{schema.Protobuf, `////`, "nor a FileDescriptorProto"},
		{schema.Protobuf, proto3(`message M { Missing a = 1; }`), "unknown type Missing"},
		{schema.Protobuf, proto3(`message M { int32 a = 1; int32 b = 1; }`), "same tag 1"},
		{schema.Protobuf, proto3(`import "/etc/passwd";`), `import "/etc/passwd": no reference has that name`},
		{schema.Protobuf, proto3(`message M { repeated E e = 1; message E { option map_entry = true; } }`), "invalid map"},
		{schema.JSON, `[]`, "want boolean or object"},
		{schema.JSON, `{"type":"text"}`, "/type"},
		{schema.JSON, `{"$ref":"#/definitions/missing"}`, "not found"},
		{schema.JSON, `{"pattern":"("}`, "missing closing )"},
	} {
		newRegistry().refuses(t, c.cause, c.kind, c.text)
	}
}

func TestASchemaPastALimitIsRefused(t *testing.T) {
	// The default of each record has two of the one before, so the last has 2^40 values.
	doubling := `[` + record("R0", "") + "," + repeat(40, record("R{next}",
		`{"name":"a","type":"R{i}","default":{}},{"name":"b","type":"R{i}","default":{}}`), ",") + `]`
	long := strings.Repeat("n", 300)

	for name, c := range map[string]struct {
		kind        schema.Kind
		text, cause string
	}{
		"size":           {schema.Avro, `"int"` + strings.Repeat(" ", schema.MaxTextBytes), "the limit is 1048576"},
		"Avro nesting":   {schema.Avro, nest(5000, `{"type":"array","items":`, `"int"`, `}`), "nested more than 200"},
		"Avro name":      {schema.Avro, record(long+"."+long, ""), "more than 512 bytes"},
		"Avro defaults":  {schema.Avro, doubling, "defaults expand"},
		"own default":    {schema.Avro, record("R", `{"name":"a","type":"R","default":{}}`), "contain themselves"},
		"messages":       {schema.Protobuf, nest(50_000, "message M {", "", "}"), "nested more than 64"},
		"option":         {schema.Protobuf, `option (a) = {` + nest(100_000, "a<", "", ">") + "};", "nested more than 64"},
		"hidden bracket": {schema.Protobuf, nest(100, `message M { /* } */ option a = "\"}"; // }`+"\n", "", "}"), "nested more than 64"},
		"word":           {schema.Protobuf, "message " + long + long + " {}", "more than 512 bytes"},
		"full name":      {schema.Protobuf, nest(2, "message "+long+" {", "", "}"), "full name has more than 512"},
		"formatted size": {schema.Protobuf, nest(30, "message M {", repeat(15_000, "message N{i}{}", ""), "}"), "once it is formatted"},
		"JSON nesting":   {schema.JSON, nest(100_000, `[`, ``, `]`), "exceeded max depth"},
		"subschemas":     {schema.JSON, `{"anyOf":[` + repeat(10_000, `{}`, ",") + `]}`, "more than 10000 objects"},
		"targets":        {schema.JSON, `{"anyOf":[` + repeat(2001, `{"$id":"a{i}"}`, ",") + `]}`, "different values of $ref"},
		"paths":          {schema.JSON, `{"` + long + `":[` + repeat(4000, `{}`, ",") + `]}`, "bytes together"},
		"path":           {schema.JSON, nest(10, `{"properties":{"`+long+`":`, `{}`, `}}`), "path to a part"},
		"exponent":       {schema.JSON, `{"maximum":1e999999}`, "exponent"},
		"digits":         {schema.JSON, `{"maximum":` + strings.Repeat("9", 401) + `}`, "digits"},
		"patterns":       {schema.JSON, `{"pattern":"` + strings.Repeat("a{1000}", 200) + `"}`, "patterns expand"},
	} {
		t.Run(name, func(t *testing.T) { newRegistry().refuses(t, c.cause, c.kind, c.text) })
	}
}

func TestReferencesAreCheckedAndBounded(t *testing.T) {
	r := newRegistry()
	r.add("a", schema.Avro, `"int"`, "b")
	r.add("b", schema.Avro, `"int"`, "a")
	r.refuses(t, "cycle", schema.Avro, `"int"`, "a")
	r.refuses(t, `no schema was found for the reference "c"`, schema.Avro, `"int"`, "c")
	r.refuses(t, "needs a name", schema.Avro, `"int"`, "")
	r.refuses(t, "of type AVRO, not JSON", schema.JSON, `{}`, "a")

	var wide []string
	for i := range 1001 {
		r.add(fmt.Sprint("chain", i), schema.Avro, `"int"`, fmt.Sprint("chain", i+1))
		wide = append(wide, fmt.Sprint("wide", i))
		r.add(wide[i], schema.Avro, `"int"`)
	}
	r.refuses(t, "longer than 32", schema.Avro, `"int"`, "chain0")
	r.refuses(t, "more than 1000 others", schema.Avro, `"int"`, wide...)
	r.parse(t, schema.Avro, `"int"`, wide[:1000]...)
	for _, name := range wide[:4] {
		r.add(name, schema.Avro, `"int"`+strings.Repeat(" ", schema.MaxTextBytes-5))
	}
	r.refuses(t, "more than 4194304 bytes", schema.Avro, `"int"`, wide[:4]...)

	down := errors.New("the registry is down")
	r.fail(down)
	_, err := schema.Parse(t.Context(), define(schema.Avro, `"int"`, "a"), r)
	require.ErrorIs(t, err, down)
	assert.NotErrorAs(t, err, new(*schema.InvalidError))

	_, err = schema.Parse(t.Context(), define(schema.Avro, `"int"`, "a"), nil)
	assertInvalid(t, err, "no registry")
}

func TestASharedReferenceIsReadOnce(t *testing.T) {
	r := newRegistry()
	r.add("a20", schema.Avro, `"int"`)
	r.add("b20", schema.Avro, `"int"`)
	for i := range 20 {
		r.add(fmt.Sprint("a", i), schema.Avro, `"int"`, fmt.Sprint("a", i+1), fmt.Sprint("b", i+1))
		r.add(fmt.Sprint("b", i), schema.Avro, `"int"`, fmt.Sprint("a", i+1), fmt.Sprint("b", i+1))
	}
	r.parse(t, schema.Avro, `"int"`, "a0", "b0")
	assert.Equal(t, 42, r.requests)
}

// assertStable checks what a registry relies on: that each form of a schema parses again, to the same schema.
func assertStable(t require.TestingT, r *registry, s *schema.Schema) {
	again := func(text string) *schema.Schema {
		d := s.Definition
		d.Text = text
		parsed, err := schema.Parse(context.Background(), d, r)
		require.NoError(t, err, text)
		assert.Equal(t, s.Normalized(), parsed.Normalized())
		assert.Empty(t, schema.Incompatibilities(parsed, s))
		assert.Empty(t, schema.Incompatibilities(s, parsed))
		return parsed
	}
	assert.Equal(t, s.Canonical(), again(s.Canonical()).Canonical())
	assert.Equal(t, s.Canonical(), again(s.Serialized()).Canonical())
	again(s.Normalized())
}

func assertRefusedOrStable(t require.TestingT, kind schema.Kind, text string) {
	s, err := schema.Parse(context.Background(), define(kind, text), nil)
	if err != nil {
		require.ErrorAs(t, err, new(*schema.InvalidError))
		return
	}
	assertStable(t, newRegistry(), s)
}

func TestASchemaWithAWordChangedIsRefusedOrStable(t *testing.T) {
	words := regexp.MustCompile(`[\w.]+`)
	originals := []schema.Definition{
		define(schema.Avro, wholeAvro), define(schema.JSON, wholeJSON),
		define(schema.Protobuf, wholeProto2), define(schema.Protobuf, wholeProto3),
	}
	rapid.Check(t, func(t *rapid.T) {
		for _, d := range originals {
			word := rapid.SampledFrom(words.FindAllString(d.Text, -1))
			times := rapid.SampledFrom([]int{1, -1}).Draw(t, "times")
			assertRefusedOrStable(t, d.Kind, strings.Replace(d.Text, word.Draw(t, "old"), word.Draw(t, "new"), times))
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{wholeAvro, wholeProto2, wholeProto3, wholeJSON, parse(f, schema.Protobuf, wholeProto3).Serialized()} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []schema.Kind{schema.Avro, schema.Protobuf, schema.JSON} {
			assertRefusedOrStable(t, kind, text)
		}
	})
}
