package schema

// JSON Schema has no rules of evolution. A reader is compatible if it accepts all that the writer does, which is too costly to decide
// in general, so Confluent's registry compares the two keyword by keyword. It refuses some changes that are safe, such as from a
// const to an enum, and passes over some keywords: format, if, contains, propertyNames, and patternProperties by themselves.
// These rules give its answers, so that a pipeline that moves between the two registries sees no difference.

import (
	"cmp"
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A facet is one kind of constraint in a schema. A schema with several kinds is the allOf of its facets,
// and one with several types is the anyOf of them.
type facet struct {
	kind   string // a type's name, a keyword such as enum or oneOf, or else anything or nothing
	schema *jsonschema.Schema
	parts  []*facet // of allOf, anyOf, oneOf, not and $ref
}

const (
	anything = "anything"
	nothing  = "nothing"
)

func (f *facet) isSum() bool { return f.kind == "anyOf" || f.kind == "oneOf" }

func (f *facet) isCombined() bool { return f.isSum() || f.kind == "allOf" }

type jsonComparison struct {
	comparison[*facet]
	facets map[*jsonschema.Schema]*facet
}

func jsonProblems(reader, writer *jsonschema.Schema) problems {
	c := jsonComparison{facets: map[*jsonschema.Schema]*facet{}}
	return c.conclude(c.schemas(reader, writer))
}

func (c *jsonComparison) schemas(reader, writer *jsonschema.Schema) problems {
	return c.check(c.facetOf(reader), c.facetOf(writer))
}

func (c *jsonComparison) check(reader, writer *facet) problems {
	return c.compare(reader, writer, c.rules)
}

func (c *jsonComparison) accepts(reader, writer *facet) bool {
	return len(c.check(reader, writer)) == 0
}

// facetOf returns the one facet that stands for a whole schema.
func (c *jsonComparison) facetOf(s *jsonschema.Schema) *facet {
	if known := c.facets[s]; known != nil {
		return known
	}
	// It is remembered before it is filled in, because a $ref may lead back here.
	whole := &facet{kind: anything, schema: s}
	c.facets[s] = whole
	switch parts := c.split(s); len(parts) {
	case 0:
	case 1:
		*whole = *parts[0]
	default:
		*whole = facet{kind: "allOf", schema: s, parts: parts}
	}
	return whole
}

func (c *jsonComparison) split(s *jsonschema.Schema) []*facet {
	var parts []*facet
	add := func(kind string, present bool, subschemas ...*jsonschema.Schema) {
		if !present {
			return
		}
		part := &facet{kind: kind, schema: s}
		for _, subschema := range subschemas {
			part.parts = append(part.parts, c.facetOf(subschema))
		}
		parts = append(parts, part)
	}
	target := cmp.Or(s.Ref, s.RecursiveRef)
	if s.DynamicRef != nil {
		target = s.DynamicRef.Ref
	}
	add("$ref", target != nil, target)
	if target != nil && s.DraftVersion < 2019 {
		// In these drafts, whatever is beside a $ref has no effect.
		return parts
	}
	add(nothing, s.Bool != nil && !*s.Bool)
	add("enum", s.Enum != nil)
	add("const", s.Const != nil)
	add("allOf", len(s.AllOf) > 0, s.AllOf...)
	add("anyOf", len(s.AnyOf) > 0, s.AnyOf...)
	add("oneOf", len(s.OneOf) > 0, s.OneOf...)
	add("not", s.Not != nil, s.Not)
	add("if", s.If != nil)

	var types []string
	if s.Types != nil {
		types = s.Types.ToStrings()
	}
	if len(types) > 1 {
		choice := &facet{kind: "anyOf", schema: s}
		for _, name := range types {
			choice.parts = append(choice.parts, &facet{kind: name, schema: s})
		}
		parts = append(parts, choice)
	} else if len(types) == 1 {
		add(types[0], true)
	}
	// The keywords of a type imply it.
	add("object", hasObjectKeywords(s) && !slices.Contains(types, "object"))
	add("array", hasArrayKeywords(s) && !slices.Contains(types, "array"))
	add("number", hasNumberKeywords(s) && !slices.Contains(types, "number") && !slices.Contains(types, "integer"))
	add("string", hasStringKeywords(s) && !slices.Contains(types, "string"))
	return parts
}

func (c *jsonComparison) rules(reader, writer *facet) problems {
	switch {
	case reader.kind == "$ref":
		return c.check(reader.parts[0], writer)
	case writer.kind == "$ref":
		return c.check(reader, writer.parts[0])
	case reader.kind == anything, writer.kind == nothing:
		return nil
	case reader.isCombined() && writer.isCombined():
		if len(c.combinations(reader, writer)) == 0 {
			return nil
		}
		return c.combinations(c.withoutRepeats(reader), c.withoutRepeats(writer))
	case reader.isCombined(), writer.isCombined():
		return c.combinationAndPlain(reader, writer)
	case reader.kind == "integer" && writer.kind == "number":
		return problemf("TYPE_NARROWED", "the reader takes only integers, and the writer any number")
	case reader.kind == "number" && writer.kind == "integer":
		return compareNumbers(reader.schema, writer.schema)
	case reader.kind != writer.kind:
		return typeChanged(reader, writer)
	}

	switch reader.kind {
	case "string":
		return compareStrings(reader.schema, writer.schema)
	case "number", "integer":
		return compareNumbers(reader.schema, writer.schema)
	case "object":
		return c.objects(reader.schema, writer.schema)
	case "array":
		return c.arrays(reader.schema, writer.schema)
	case "enum":
		return c.values("enum", reader.schema.Enum.Values, writer.schema.Enum.Values)
	case "const":
		return c.values("const", []any{*reader.schema.Const}, []any{*writer.schema.Const})
	case "not":
		if !c.accepts(writer.parts[0], reader.parts[0]) {
			return at("not", problemf("NOT_TYPE_EXTENDED", "the reader rules out more than the writer does"))
		}
	}
	return nil
}

func typeChanged(reader, writer *facet) problems {
	return problemf("TYPE_CHANGED", "the reader takes %s, and the writer %s", reader.describe(), writer.describe())
}

func (f *facet) describe() string {
	switch f.kind {
	case anything, nothing:
		return f.kind
	case "object", "array", "string", "number", "integer", "boolean", "null":
		return "the type " + f.kind
	default:
		return "what its " + f.kind + " allows"
	}
}

// combinationAndPlain compares a combination with what is none. One part is enough if the reader offers a choice,
// or if the writer promises all its parts.
func (c *jsonComparison) combinationAndPlain(reader, writer *facet) problems {
	var closest problems
	if reader.isCombined() && (reader.isSum() || len(reader.parts) == 1) {
		for _, part := range reader.parts {
			found := c.check(part, writer)
			if len(found) == 0 {
				return nil
			}
			if part.kind == writer.kind {
				closest = found
			}
		}
	}
	if writer.isCombined() && (!writer.isSum() || len(writer.parts) == 1) {
		if slices.ContainsFunc(writer.parts, func(part *facet) bool { return c.accepts(reader, part) }) {
			return nil
		}
	}
	found := typeChanged(reader, writer)
	found.add(closest)
	return found
}

// combinations compares two of allOf, anyOf and oneOf. Each part of the shorter needs a counterpart of its own in the other.
func (c *jsonComparison) combinations(reader, writer *facet) problems {
	readerParts := len(reader.parts)
	writerParts := len(writer.parts)
	switch {
	case !combinationWidens(reader, writer):
		return problemf("COMBINED_TYPE_CHANGED", "the reader has %s where the writer has %s", reader.kind, writer.kind)
	case readerParts > writerParts && !reader.isSum():
		return problemf("PRODUCT_TYPE_EXTENDED",
			"the reader has %d conditions that must all hold, and the writer %d", readerParts, writerParts)
	case readerParts < writerParts && writer.isSum():
		return problemf("SUM_TYPE_NARROWED", "the reader has %d alternatives, and the writer %d", readerParts, writerParts)
	}

	unmatched := c.unmatchedParts(reader.parts, writer.parts)
	if writerParts-len(unmatched) >= min(readerParts, writerParts) {
		return nil
	}
	first := unmatched[0]
	found := problemf("COMBINED_TYPE_SUBSCHEMAS_CHANGED", "no part of the reader's %s is left that accepts part %d of the writer's %s",
		reader.kind, first, writer.kind)
	if first < readerParts {
		// The part in the same place is most likely the one that was changed.
		found.add(c.check(reader.parts[first], writer.parts[first]), writer.kind, strconv.Itoa(first))
	}
	return found
}

// withoutRepeats returns a combination in which parts that accept each other count once. That takes quadratic time,
// so a long combination is left as it is.
func (c *jsonComparison) withoutRepeats(combination *facet) *facet {
	const maxParts = 16
	if len(combination.parts) > maxParts {
		return combination
	}
	distinct := &facet{kind: combination.kind, schema: combination.schema}
	for _, part := range combination.parts {
		isSame := func(other *facet) bool { return c.accepts(part, other) && c.accepts(other, part) }
		if !slices.ContainsFunc(distinct.parts, isSame) {
			distinct.parts = append(distinct.parts, part)
		}
	}
	return distinct
}

// combinationWidens reports whether the reader's way of combining parts is no stricter than the writer's.
func combinationWidens(reader, writer *facet) bool {
	switch {
	case reader.kind == writer.kind, reader.kind == "anyOf":
		return true
	case len(writer.parts) == 1:
		return reader.kind == "oneOf" || len(reader.parts) == 1
	default:
		return writer.kind == "allOf" && len(reader.parts) == 1
	}
}

// unmatchedParts pairs as many parts as it can, by augmenting paths, and returns the indexes of the writer's that are left over.
func (c *jsonComparison) unmatchedParts(reader, writer []*facet) []int {
	partner := map[int]int{} // the writer's part that each of the reader's is paired with
	var place func(w int, tried map[int]bool) bool
	place = func(w int, tried map[int]bool) bool {
		// The search begins at the same index, because most changes leave most parts in place.
		for i := 0; i < len(reader) && c.spend(1); i++ {
			r := (w + i) % len(reader)
			if tried[r] || !c.accepts(reader[r], writer[w]) {
				continue
			}
			tried[r] = true
			if other, taken := partner[r]; !taken || place(other, tried) {
				partner[r] = w
				return true
			}
		}
		return false
	}

	var unmatched []int
	for w := range writer {
		if !place(w, map[int]bool{}) {
			unmatched = append(unmatched, w)
		}
	}
	return unmatched
}

// values compares what two enums or two consts allow.
func (c *jsonComparison) values(keyword string, reader, writer []any) problems {
	readerValues := c.encodeValues(reader)
	writerValues := c.encodeValues(writer)
	missing := missingFrom(readerValues, writerValues)
	if len(missing) == 0 {
		return nil
	}
	code := "ENUM_ARRAY_CHANGED"
	if len(missingFrom(writerValues, readerValues)) == 0 {
		code = "ENUM_ARRAY_NARROWED"
	}
	return at(keyword, problemf(code, "the reader does not allow the writer's %.200s", strings.Join(missing, ", ")))
}

// encodeValues returns texts that are equal for equal values.
func (c *jsonComparison) encodeValues(values []any) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		// What was parsed from JSON can be written as JSON.
		encoded, _ := json.Marshal(value)
		texts[i] = string(encoded)
		if number, ok := new(big.Rat).SetString(texts[i]); ok && number.IsInt() {
			texts[i] = number.RatString()
		}
		c.spend(1 + len(encoded)/64)
	}
	return texts
}

// at returns problems as seen from one step above.
func at(step string, found problems) problems {
	var above problems
	above.add(found, step)
	return above
}
