package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro"
)

// An avroType is a node of an Avro schema, in which names have been resolved. A recursive type makes a cycle.
//
// The library checks a schema and encodes by it. This graph is for what must agree with Avro's Java library, which Confluent's
// registry uses and from which ours differs: the canonical text, and the rules of compatibility.
type avroType struct {
	kind    string   // a primitive's name, or record, enum, fixed, array, map or union
	name    string   // the full name of a record, an enum or a fixed
	aliases []string // full names
	// written is the JSON that defined the type, which holds its doc and its properties. It is empty for a bare primitive or a union.
	written *object
	// imported says that a reference defined the type.
	imported bool

	fields   []avroField
	symbols  []string
	size     int
	element  *avroType // of an array or a map
	branches []*avroType
}

type avroField struct {
	name    string
	aliases []string
	typ     *avroType
	written *object
}

func (s *Schema) parseAvro(dependencies []dependency, registered bool) error {
	reader := avroReader{named: map[string]*avroType{}, importing: true}
	for _, d := range dependencies {
		if _, err := reader.readText(d.text); err != nil {
			return fmt.Errorf("the reference %q: %w", d.name, err)
		}
	}
	reader.importing = false
	root, err := reader.readText(s.Text)
	if err != nil {
		return err
	}
	if err := reader.checkDefaultsSize(); err != nil {
		return err
	}

	s.Avro, err = avro.Parse(formatAvro(root, avroFormat{inlineImports: true}), avro.WithLaxNames(avro.JavaNaming))
	if err != nil && registered {
		// Confluent's registry long checked neither defaults nor names, and records are read without the help of either.
		anyName := avro.WithLaxNames(func(string) error { return nil })
		s.Avro, err = avro.Parse(formatAvro(root, avroFormat{inlineImports: true, omitDefaults: true}), anyName)
	}
	if err != nil {
		return err
	}
	s.avroRoot = root
	s.canonical = formatAvro(root, avroFormat{})
	s.normalized = formatAvro(root, avroFormat{sorted: true})
	return nil
}

// An avroReader builds types from texts, of which each may use the names that those before it defined.
type avroReader struct {
	named     map[string]*avroType
	importing bool
}

func (r *avroReader) readText(text string) (*avroType, error) {
	document, err := readJSON(text)
	if err != nil {
		return nil, err
	}
	return r.read(document, "")
}

func (r *avroReader) read(value any, namespace string) (*avroType, error) {
	switch value := value.(type) {
	case string:
		return r.lookUp(value, namespace)
	case *object:
		return r.readObject(value, namespace)
	case []any:
		union := &avroType{kind: "union", written: &object{}}
		for _, item := range value {
			branch, err := r.read(item, namespace)
			if err != nil {
				return nil, err
			}
			union.branches = append(union.branches, branch)
		}
		return union, nil
	default:
		return nil, fmt.Errorf("a type must be a name, an object or a union, and not %s", formatJSON(value))
	}
}

func (r *avroReader) lookUp(name, namespace string) (*avroType, error) {
	if isAvroPrimitive(name) {
		return &avroType{kind: name, written: &object{}}, nil
	}
	for _, candidate := range []string{qualify(name, namespace), name} {
		if t := r.named[candidate]; t != nil {
			return t, nil
		}
	}
	return nil, fmt.Errorf("the type %.200q is not defined before it is used, nor by a reference", name)
}

func (r *avroReader) readObject(o *object, namespace string) (*avroType, error) {
	kind := o.text("type")
	switch {
	case kind == "":
		return nil, fmt.Errorf(`"type" is missing or is not a name in %.200s`, formatJSON(o))
	case isAvroPrimitive(kind):
		return &avroType{kind: kind, written: o}, nil
	case kind == "record", kind == "error", kind == "enum", kind == "fixed":
		return r.readNamed(o, namespace)
	case kind == "array", kind == "map":
		if !o.has(elementKey(kind)) {
			return nil, fmt.Errorf("the type %s needs %q", kind, elementKey(kind))
		}
		element, err := r.read(o.values[elementKey(kind)], namespace)
		return &avroType{kind: kind, written: o, element: element}, err
	default:
		return r.lookUp(kind, namespace)
	}
}

func (r *avroReader) readNamed(o *object, namespace string) (*avroType, error) {
	t := &avroType{kind: o.text("type"), written: o, imported: r.importing}
	if o.text("name") == "" {
		return nil, fmt.Errorf(`the type %s needs a "name"`, t.kind)
	}
	if own, ok := o.values["namespace"].(string); ok {
		namespace = own
	}
	t.name = qualify(o.text("name"), namespace)
	if len(t.name) > maxNameBytes {
		return nil, fmt.Errorf("the name %.40q... has more than %d bytes", t.name, maxNameBytes)
	}
	if earlier := r.named[t.name]; earlier != nil {
		// Two references may each carry a copy of one type.
		if earlier.imported && formatJSON(earlier.written) == formatJSON(o) {
			return earlier, nil
		}
		return nil, fmt.Errorf("the type %s is defined twice", t.name)
	}
	r.named[t.name] = t
	if err := r.readBody(t); err != nil {
		return nil, fmt.Errorf("%s: %w", t.name, err)
	}
	return t, nil
}

// readBody fills in a record, an enum or a fixed.
func (r *avroReader) readBody(t *avroType) error {
	namespace, _ := splitName(t.name)
	aliases, err := stringList(t.written, "aliases")
	if err != nil {
		return err
	}
	for _, alias := range aliases {
		t.aliases = append(t.aliases, qualify(alias, namespace))
	}

	switch t.kind {
	case "enum":
		if !t.written.has("symbols") {
			return errors.New(`an enum needs "symbols"`)
		}
		t.symbols, err = stringList(t.written, "symbols")
		return err
	case "fixed":
		size, _ := t.written.values["size"].(json.Number)
		t.size, err = strconv.Atoi(string(size))
		if err != nil || t.size < 0 {
			return errors.New(`a fixed needs a "size" that is a whole number, and not negative`)
		}
		return nil
	default:
		t.kind = "record"
		return r.readFields(t, namespace)
	}
}

func (r *avroReader) readFields(t *avroType, namespace string) error {
	fields, ok := t.written.values["fields"].([]any)
	if !ok {
		return errors.New(`a record needs a list of "fields"`)
	}
	for i, value := range fields {
		o, ok := value.(*object)
		if !ok || o.text("name") == "" || !o.has("type") {
			return fmt.Errorf(`field %d needs a "name" and a "type"`, i+1)
		}
		field := avroField{name: o.text("name"), written: o}
		var err error
		if field.aliases, err = stringList(o, "aliases"); err != nil {
			return fmt.Errorf("field %.200s: %w", field.name, err)
		}
		if field.typ, err = r.read(o.values["type"], namespace); err != nil {
			return fmt.Errorf("field %.200s: %w", field.name, err)
		}
		t.fields = append(t.fields, field)
	}
	return nil
}

// checkDefaultsSize refuses defaults on which the library would spend exponential time. That happens when it tries a value
// against each branch of nested unions, and when it fills each field that a record's default leaves out from the field's own.
func (r *avroReader) checkDefaultsSize() error {
	remaining := maxDefaultValues
	for _, t := range r.named {
		for _, field := range t.fields {
			if field.written.has("default") {
				countDefault(field.typ, field.written.values["default"], 0, &remaining)
			}
		}
	}
	if remaining < 0 {
		return fmt.Errorf("the defaults expand to more than %d values, or contain themselves", maxDefaultValues)
	}
	return nil
}

func countDefault(t *avroType, value any, depth int, remaining *int) {
	// Long strings count for more, because each use of a default copies it.
	text, _ := value.(string)
	*remaining -= 1 + len(text)/64
	if depth > 2*maxJSONDepth {
		*remaining = -1
	}
	if *remaining < 0 {
		return
	}
	for _, branch := range t.branches {
		countDefault(branch, value, depth+1, remaining)
	}
	if items, ok := value.([]any); ok && t.kind == "array" {
		for _, item := range items {
			countDefault(t.element, item, depth+1, remaining)
		}
	}
	o, ok := value.(*object)
	if !ok {
		return
	}
	if t.kind == "map" {
		for _, item := range o.values {
			countDefault(t.element, item, depth+1, remaining)
		}
	}
	for _, field := range t.fields {
		item, given := o.values[field.name]
		if !given {
			item = field.written.values["default"]
		}
		countDefault(field.typ, item, depth+1, remaining)
	}
}

func isAvroPrimitive(name string) bool {
	return slices.Contains([]string{"null", "boolean", "int", "long", "float", "double", "bytes", "string"}, name)
}

func elementKey(kind string) string {
	if kind == "array" {
		return "items"
	}
	return "values"
}

// qualify returns the full name that a name stands for within a namespace. A leading dot means no namespace.
func qualify(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func splitName(full string) (namespace, name string) {
	dot := strings.LastIndexByte(full, '.')
	if dot < 0 {
		return "", full
	}
	return full[:dot], full[dot+1:]
}

// stringList returns a key's list of strings, or nil if the key is absent.
func stringList(o *object, key string) ([]string, error) {
	if !o.has(key) {
		return nil, nil
	}
	items, ok := o.values[key].([]any)
	if !ok {
		return nil, fmt.Errorf("%q must be a list of strings", key)
	}
	list := make([]string, len(items))
	for i, item := range items {
		if list[i], ok = item.(string); !ok {
			return nil, fmt.Errorf("%q must be a list of strings", key)
		}
	}
	return list, nil
}
