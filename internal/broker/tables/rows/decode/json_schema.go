package decode

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// jsonTypes is a set of JSON Schema's types. Null is left out, since every column is optional.
type jsonTypes uint8

const (
	booleans jsonTypes = 1 << iota
	integers
	fractions
	texts
	arrays
	objects

	numbers = integers | fractions
	anyType = booleans | numbers | texts | arrays | objects
)

func typesNamed(name string) jsonTypes {
	switch name {
	case "boolean":
		return booleans
	case "integer":
		return integers
	case "number":
		return numbers
	case "string":
		return texts
	case "array":
		return arrays
	case "object":
		return objects
	default:
		return 0
	}
}

func typeOfValue(value any) jsonTypes {
	switch value := value.(type) {
	case bool:
		return booleans
	case string:
		return texts
	case json.Number:
		if tape.IsInteger([]byte(value)) {
			return integers
		}
		return numbers
	case []any:
		return arrays
	case map[string]any:
		return objects
	default:
		return 0
	}
}

type subschemas = []*jsonschema.Schema

// A summary is what a schema, with all that it combines, says of a value's type.
type summary struct {
	types jsonTypes
	// format is the format that every string has, if any.
	format string
}

func (s summary) and(other summary) summary {
	return summary{types: s.types & other.types, format: cmp.Or(s.format, other.format)}
}

func (s summary) or(other summary) summary {
	either := summary{types: s.types | other.types}
	switch {
	case s.types&texts == 0:
		either.format = other.format
	case other.types&texts == 0, s.format == other.format:
		either.format = s.format
	}
	return either
}

type jsonSchemaCompiler struct {
	*budget
	// document is the schema's own text, which has the keywords that the library leaves out. base is its URL.
	document  tape.Value
	base      string
	members   map[*tape.Node]map[string]tape.Value
	summaries map[*jsonschema.Schema]summary
	// steps is by the locations of the subschemas that describe a value.
	steps map[string]*jsonStep
}

func compileJSONSchema(s *schema.Schema, b *budget) (plan, error) {
	c := jsonSchemaCompiler{
		budget:    b,
		members:   map[*tape.Node]map[string]tape.Value{},
		summaries: map[*jsonschema.Schema]summary{},
		steps:     map[string]*jsonStep{},
	}
	c.base, _, _ = strings.Cut(s.JSON.Location, "#")
	var document tape.Tape
	document.Reset(len(s.Text))
	if err := parseJSON(&document, []byte(s.Text)); err == nil {
		c.document = document.Nodes
	}

	step, err := c.compile(subschemas{s.JSON})
	if err != nil {
		return nil, err
	}
	if step.of.Kind == tape.JSON && c.summarize(s.JSON).types == objects {
		// The schema says only that a record is an object, so its columns are inferred as they are for plain JSON.
		return &jsonStep{of: tape.Object, stored: tape.Object}, nil
	}
	return step, nil
}

// written returns a subschema as it is in the text, or nil if it is in another document.
func (c *jsonSchemaCompiler) written(s *jsonschema.Schema) tape.Value {
	base, pointer, _ := strings.Cut(s.Location, "#")
	pointer, err := url.PathUnescape(pointer)
	if base != c.base || err != nil {
		return nil
	}
	v := c.document
	for _, token := range strings.Split(pointer, "/")[1:] {
		if v.IsNull() {
			return nil
		}
		v = c.membersOf(v)[strings.ReplaceAll(strings.ReplaceAll(token, "~1", "/"), "~0", "~")]
	}
	return v
}

// membersOf returns an object's or an array's members by the tokens of a JSON pointer.
func (c *jsonSchemaCompiler) membersOf(v tape.Value) map[string]tape.Value {
	if known := c.members[&v[0]]; known != nil {
		return known
	}
	members := map[string]tape.Value{}
	for member := range v.Members() {
		token := string(member[0].Name)
		if v.Is(tape.List) {
			token = strconv.Itoa(len(members))
		}
		members[token] = member
	}
	c.members[&v[0]] = members
	return members
}

// conjuncts returns the subschemas that a value must also match.
func conjuncts(s *jsonschema.Schema) subschemas {
	all := append(subschemas{s.Ref, s.RecursiveRef}, s.AllOf...)
	if s.DynamicRef != nil {
		all = append(all, s.DynamicRef.Ref)
	}
	return slices.DeleteFunc(all, func(s *jsonschema.Schema) bool { return s == nil })
}

func (c *jsonSchemaCompiler) summarize(s *jsonschema.Schema) summary {
	if known, ok := c.summaries[s]; ok {
		return known
	}
	// This is the answer for a schema that combines itself.
	c.summaries[s] = summary{types: anyType}

	result := summary{types: ownTypes(s)}
	if s.Format != nil {
		result.format = s.Format.Name
	} else if result.types == texts {
		result.format = c.written(s).Member("format").Text()
	}
	for _, conjunct := range conjuncts(s) {
		result = result.and(c.summarize(conjunct))
	}
	for _, alternatives := range []subschemas{s.AnyOf, s.OneOf} {
		if len(alternatives) > 0 {
			result = result.and(c.summarizeAny(alternatives))
		}
	}
	c.summaries[s] = result
	return result
}

func (c *jsonSchemaCompiler) summarizeAny(alternatives subschemas) summary {
	var result summary
	for _, alternative := range alternatives {
		result = result.or(c.summarize(alternative))
	}
	return result
}

func ownTypes(s *jsonschema.Schema) jsonTypes {
	var types jsonTypes
	switch {
	case s.Bool != nil && !*s.Bool:
	case s.Types != nil && !s.Types.IsEmpty():
		for _, name := range s.Types.ToStrings() {
			types |= typesNamed(name)
		}
	case s.Const != nil:
		types = typeOfValue(*s.Const)
	case s.Enum != nil:
		for _, value := range s.Enum.Values {
			types |= typeOfValue(value)
		}
	case len(s.Properties) > 0:
		// Strictly this allows any type, but an object is what its author means.
		types = objects
	default:
		types = anyType
	}
	return types
}

// closure returns the schemas and all that they combine, each once.
func (c *jsonSchemaCompiler) closure(schemas subschemas) (subschemas, error) {
	var all subschemas
	seen := map[*jsonschema.Schema]bool{nil: true}
	queue := slices.Clone(schemas)
	for i := 0; i < len(queue); i++ {
		s := queue[i]
		if seen[s] {
			continue
		}
		if err := c.spend(); err != nil {
			return nil, err
		}
		seen[s] = true
		all = append(all, s)
		queue = append(queue, slices.Concat(conjuncts(s), s.AnyOf, s.OneOf, subschemas{s.Then, s.Else})...)
	}
	return all, nil
}

// compile returns the step for a value that the schemas describe. There are several where the parts of an allOf, anyOf or oneOf have a
// property of the same name. Those that say nothing of its type are left out, and the value may be what any of the others allows.
func (c *jsonSchemaCompiler) compile(schemas subschemas) (*jsonStep, error) {
	schemas = slices.DeleteFunc(slices.Clone(schemas), func(s *jsonschema.Schema) bool { return c.summarize(s).types == anyType })
	var locations []string
	for i, s := range schemas {
		schemas[i] = c.resolve(s)
		locations = append(locations, schemas[i].Location)
	}
	slices.Sort(locations)
	key := strings.Join(slices.Compact(locations), " ")
	if step := c.steps[key]; step != nil {
		return step, nil
	}
	all, err := c.closure(schemas)
	if err != nil {
		return nil, err
	}

	step := c.newStep(c.summarizeAny(schemas), all)
	c.steps[key] = step
	switch step.stored.Kind {
	case tape.Struct:
		err = c.addProperties(step, all)
	case tape.List:
		step.element, err = c.compile(itemsOf(all))
	case tape.Map:
		step.key = newJSONStep(tape.String)
		step.element, err = c.compile(mapValuesOf(all))
	}
	step.linkTypes()
	return step, err
}

// resolve follows references that add nothing to a value's structure, so that a recursive type is known when it is met again.
func (c *jsonSchemaCompiler) resolve(s *jsonschema.Schema) *jsonschema.Schema {
	isOnlyNull := func(s *jsonschema.Schema) bool { return c.summarize(s).types == 0 }
	for range maxNesting {
		alternatives := slices.DeleteFunc(slices.Concat(s.AnyOf, s.OneOf), isOnlyNull)
		parts := append(conjuncts(s), alternatives...)
		if len(parts) != 1 || ownTypes(s) != anyType || s.Then != nil || s.Else != nil || c.summarize(s) != c.summarize(parts[0]) {
			break
		}
		s = parts[0]
	}
	return s
}

func (c *jsonSchemaCompiler) newStep(said summary, all subschemas) *jsonStep {
	kind := kindOf(said.types, all)
	if len(all) == 1 {
		if step := c.connectStep(all[0], kind); step != nil {
			return step
		}
	}
	step := newJSONStep(kind)
	if kind != tape.String {
		return step
	}
	switch said.format {
	case "date-time":
		step.setLogical(rfc3339Timestamp())
	case "date":
		step.setLogical(rfc3339Date())
	case "time":
		step.setLogical(rfc3339Time())
	case "uuid":
		step.setLogical(uuidAsText())
	}
	return step
}

// connectStep returns the step for a schema that Confluent's JsonSchemaConverter made from one of Connect's, or nil if that adds nothing.
func (c *jsonSchemaCompiler) connectStep(s *jsonschema.Schema, kind tape.Kind) *jsonStep {
	written := c.written(s)
	exact := connectKind(written.Member("connect.type").Text())
	hasExactKind := exact != tape.Null && !exact.IsNested() && !kind.IsNested()
	if hasExactKind {
		kind = exact
	}
	step := newJSONStep(kind)
	step.setConnectName(s.Title, written.Member("connect.parameters"))
	if !hasExactKind && step.logical == nil {
		return nil
	}
	return step
}

func kindOf(types jsonTypes, all subschemas) tape.Kind {
	hasProperties := slices.ContainsFunc(all, func(s *jsonschema.Schema) bool { return len(s.Properties) > 0 })
	switch {
	case types == booleans:
		return tape.Boolean
	case types == integers:
		return tape.Long
	case types == numbers:
		return tape.Double
	case types == texts:
		return tape.String
	case types == arrays:
		return tape.List
	case types == objects && hasProperties:
		return tape.Struct
	case types == objects && len(mapValuesOf(all)) > 0:
		return tape.Map
	default:
		return tape.JSON
	}
}

func (c *jsonSchemaCompiler) addProperties(step *jsonStep, all subschemas) error {
	properties := map[string]subschemas{}
	// The library has lost the order of the properties, and the text has it.
	place := map[string]int{}
	for _, s := range all {
		for name, property := range s.Properties {
			properties[name] = append(properties[name], property)
		}
		for member := range c.written(s).Member("properties").Members() {
			if name := string(member[0].Name); place[name] == 0 {
				place[name] = len(place) + 1
			}
		}
	}
	names := slices.Sorted(maps.Keys(properties))
	slices.SortStableFunc(names, func(a, b string) int { return place[a] - place[b] })
	for _, name := range names {
		property, err := c.compile(properties[name])
		if err != nil {
			return err
		}
		step.addField(name, property)
	}
	return nil
}

// itemsOf returns the schemas of an array's items. It returns none for a tuple, whose items then become JSON.
func itemsOf(all subschemas) subschemas {
	var items subschemas
	for _, s := range all {
		if _, isTuple := s.Items.(subschemas); isTuple || len(s.PrefixItems) > 0 {
			return nil
		}
		if item, ok := s.Items.(*jsonschema.Schema); ok {
			items = append(items, item)
		}
		if s.Items2020 != nil {
			items = append(items, s.Items2020)
		}
	}
	return items
}

// mapValuesOf returns the schemas of the values of an object that names no properties, or none if a value may be anything.
func mapValuesOf(all subschemas) subschemas {
	var values subschemas
	for _, s := range all {
		additional, isTyped := s.AdditionalProperties.(*jsonschema.Schema)
		if isTyped {
			values = append(values, additional)
		}
		if len(s.PatternProperties) > 0 && !isTyped && s.AdditionalProperties != false {
			return nil
		}
		values = slices.AppendSeq(values, maps.Values(s.PatternProperties))
	}
	// The patterns come in no order, and the columns must.
	slices.SortFunc(values, func(a, b *jsonschema.Schema) int { return strings.Compare(a.Location, b.Location) })
	return values
}
