package schema

import (
	"slices"
	"strings"
)

// An avroFormat says how to write an Avro schema. The zero value gives what Schema.toString gives in Avro's Java library.
type avroFormat struct {
	sorted        bool // properties and aliases are sorted
	inlineImports bool // what references define is written out, so that the text stands alone
	omitDefaults  bool
}

type avroWriter struct {
	avroFormat
	defined map[*avroType]bool
}

func formatAvro(root *avroType, format avroFormat) string {
	w := avroWriter{avroFormat: format, defined: map[*avroType]bool{}}
	return formatJSON(w.document(root, ""))
}

// document returns the JSON of a type that is used within a namespace.
func (w *avroWriter) document(t *avroType, namespace string) any {
	if t.name != "" {
		return w.named(t, namespace)
	}
	if t.kind == "union" {
		branches := []any{}
		for _, branch := range t.branches {
			branches = append(branches, w.document(branch, namespace))
		}
		return branches
	}

	o := newObject()
	o.set("type", t.kind)
	if t.element != nil {
		o.set(elementKey(t.kind), w.document(t.element, namespace))
	}
	// Java reserves these on every type, and so drops them where they have no meaning.
	w.addProperties(o, t.written, "doc", "fields", "items", "name", "namespace", "size", "symbols", "values", "aliases")
	if len(o.keys) == 1 {
		return t.kind
	}
	return o
}

func (w *avroWriter) named(t *avroType, enclosing string) any {
	if w.defined[t] || (t.imported && !w.inlineImports) {
		return relativeName(t.name, enclosing)
	}
	w.defined[t] = true

	namespace, name := splitName(t.name)
	o := newObject()
	o.set("type", t.written.text("type"))
	o.set("name", name)
	if namespace != enclosing {
		o.set("namespace", namespace)
	}
	copyString(o, t.written, "doc")
	switch t.kind {
	case "record":
		fields := []any{}
		for _, field := range t.fields {
			fields = append(fields, w.field(field, namespace))
		}
		o.set("fields", fields)
	case "enum":
		o.set("symbols", t.written.values["symbols"])
		if t.written.has("default") && !w.omitDefaults {
			o.set("default", t.written.values["default"])
		}
	case "fixed":
		o.set("size", t.written.values["size"])
	}
	w.addProperties(o, t.written, "doc", "fields", "items", "namespace", "size", "symbols", "values", "aliases", "default")

	var aliases []string
	for _, alias := range t.aliases {
		if namespace != "" && !strings.Contains(alias, ".") {
			aliases = append(aliases, "."+alias)
		} else {
			aliases = append(aliases, relativeName(alias, namespace))
		}
	}
	w.addAliases(o, aliases)
	return o
}

func (w *avroWriter) field(field avroField, namespace string) any {
	o := newObject()
	o.set("name", field.name)
	o.set("type", w.document(field.typ, namespace))
	copyString(o, field.written, "doc")
	if field.written.has("default") && !w.omitDefaults {
		o.set("default", w.value(field.written.values["default"]))
	}
	if order := strings.ToLower(field.written.text("order")); order != "" && order != "ascending" {
		o.set("order", order)
	}
	w.addAliases(o, field.aliases)
	w.addProperties(o, field.written, "doc", "default", "order", "aliases")
	return o
}

// addProperties copies the keys of written that o lacks and that are not reserved.
func (w *avroWriter) addProperties(o, written *object, reserved ...string) {
	keys := written.keys
	if w.sorted {
		keys = slices.Concat([]string{"logicalType", "precision", "scale"}, slices.Sorted(slices.Values(keys)))
	}
	for _, key := range keys {
		if written.has(key) && !o.has(key) && !slices.Contains(reserved, key) {
			o.set(key, w.value(written.values[key]))
		}
	}
}

func (w *avroWriter) addAliases(o *object, aliases []string) {
	if w.sorted {
		aliases = slices.Compact(slices.Sorted(slices.Values(aliases)))
	}
	var list []any
	for _, alias := range aliases {
		list = append(list, alias)
	}
	if len(list) > 0 {
		o.set("aliases", list)
	}
}

func (w *avroWriter) value(value any) any {
	if w.sorted {
		return sortKeys(value)
	}
	return value
}

func copyString(to, from *object, key string) {
	if value, ok := from.values[key].(string); ok {
		to.set(key, value)
	}
}

// relativeName leaves out a name's namespace where it is the enclosing one, unless the rest would be taken for a primitive.
func relativeName(full, enclosing string) string {
	namespace, name := splitName(full)
	if namespace == enclosing && !isAvroPrimitive(name) {
		return name
	}
	return full
}
