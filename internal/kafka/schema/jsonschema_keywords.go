package schema

import (
	"cmp"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// This file compares the keywords of each of JSON Schema's types.

func hasStringKeywords(s *jsonschema.Schema) bool {
	return s.MinLength != nil || s.MaxLength != nil || s.Pattern != nil
}

func compareStrings(reader, writer *jsonschema.Schema) problems {
	var found problems
	found.add(upperBound("MAX_LENGTH", count(reader.MaxLength), count(writer.MaxLength)), "maxLength")
	found.add(lowerBound("MIN_LENGTH", count(reader.MinLength), count(writer.MinLength)), "minLength")
	switch {
	case reader.Pattern == nil:
	case writer.Pattern == nil:
		found.add(problemf("PATTERN_ADDED", "the reader has a pattern, and the writer has none"), "pattern")
	case reader.Pattern.String() != writer.Pattern.String():
		found.add(problemf("PATTERN_CHANGED", "the reader's pattern differs from the writer's"), "pattern")
	}
	return found
}

func hasNumberKeywords(s *jsonschema.Schema) bool {
	return cmp.Or(s.Maximum, s.Minimum, s.ExclusiveMaximum, s.ExclusiveMinimum, s.MultipleOf) != nil
}

func compareNumbers(reader, writer *jsonschema.Schema) problems {
	var found problems
	found.add(upperBound("MAXIMUM", reader.Maximum, writer.Maximum), "maximum")
	found.add(lowerBound("MINIMUM", reader.Minimum, writer.Minimum), "minimum")
	found.add(upperBound("EXCLUSIVE_MAXIMUM", reader.ExclusiveMaximum, writer.ExclusiveMaximum), "exclusiveMaximum")
	found.add(lowerBound("EXCLUSIVE_MINIMUM", reader.ExclusiveMinimum, writer.ExclusiveMinimum), "exclusiveMinimum")
	switch {
	case reader.MultipleOf == nil:
	case writer.MultipleOf == nil:
		found.add(problemf("MULTIPLE_OF_ADDED", "the reader takes only multiples of %s", formatRat(reader.MultipleOf)), "multipleOf")
	case !new(big.Rat).Quo(writer.MultipleOf, reader.MultipleOf).IsInt():
		code := "MULTIPLE_OF_CHANGED"
		if new(big.Rat).Quo(reader.MultipleOf, writer.MultipleOf).IsInt() {
			code = "MULTIPLE_OF_EXPANDED"
		}
		found.add(problemf(code, "the writer's %s is no multiple of the reader's %s",
			formatRat(writer.MultipleOf), formatRat(reader.MultipleOf)),
			"multipleOf")
	}
	return found
}

// upperBound compares two limits, of which either may be absent.
func upperBound(code string, reader, writer *big.Rat) problems {
	if reader != nil && writer != nil && reader.Cmp(writer) < 0 {
		return problemf(code+"_DECREASED", "the reader's limit of %s is below the writer's of %s", formatRat(reader), formatRat(writer))
	}
	return addedBound(code, reader, writer)
}

func lowerBound(code string, reader, writer *big.Rat) problems {
	if reader != nil && writer != nil && reader.Cmp(writer) > 0 {
		return problemf(code+"_INCREASED", "the reader's limit of %s is above the writer's of %s", formatRat(reader), formatRat(writer))
	}
	return addedBound(code, reader, writer)
}

func addedBound(code string, reader, writer *big.Rat) problems {
	if reader != nil && writer == nil {
		return problemf(code+"_ADDED", "the reader has a limit of %s, and the writer has none", formatRat(reader))
	}
	return nil
}

func count(n *int) *big.Rat {
	if n == nil {
		return nil
	}
	return big.NewRat(int64(*n), 1)
}

func formatRat(number *big.Rat) string {
	digits, _ := number.FloatPrec()
	return number.FloatString(digits)
}

// A remainder is what a schema says of the properties or the items that it does not list. This is its "content model":
// open if it allows any, closed if it allows none, and partly open if they must fit a schema.
type remainder struct {
	closed bool
	schema *jsonschema.Schema
}

// remainderOf reads a keyword such as additionalProperties, which is absent, a bool or a schema.
func remainderOf(keyword any) remainder {
	switch keyword := keyword.(type) {
	case bool:
		return remainder{closed: !keyword}
	case *jsonschema.Schema:
		switch {
		case keyword == nil:
		case keyword.Bool != nil:
			return remainder{closed: !*keyword.Bool}
		default:
			return remainder{schema: keyword}
		}
	}
	return remainder{}
}

func (r remainder) isOpen() bool { return r == remainder{} }

func (c *jsonComparison) remainders(code string, reader, writer remainder) problems {
	switch {
	case writer.closed, reader.isOpen():
		return nil
	case reader.closed:
		return problemf(code+"_REMOVED", "the reader allows only what it lists, and the writer allows more")
	case writer.isOpen():
		return problemf(code+"_NARROWED", "the reader has a schema for what it does not list, and the writer allows anything there")
	default:
		return c.schemas(reader.schema, writer.schema)
	}
}

// unlisted compares a property or an item that only the writer lists with what the reader says of the rest.
// noun is PROPERTY or ITEM.
func (c *jsonComparison) unlisted(noun string, reader remainder, written *jsonschema.Schema) problems {
	if reader.closed && c.facetOf(written).kind != nothing {
		return problemf(noun+"_REMOVED_FROM_CLOSED_CONTENT_MODEL",
			"the reader lacks this %s of the writer's, and has a closed content model", strings.ToLower(noun))
	}
	if reader.schema == nil {
		return nil
	}
	return explained(c.schemas(reader.schema, written), noun+"_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
		"the reader lacks this "+strings.ToLower(noun)+" of the writer's, and its schema for the rest does not accept it")
}

// newlyListed compares a property or an item that only the reader lists with what the writer says of the rest.
func (c *jsonComparison) newlyListed(noun string, listed *jsonschema.Schema, writer remainder) problems {
	if writer.isOpen() && c.facetOf(listed).kind != anything {
		return problemf(noun+"_ADDED_TO_OPEN_CONTENT_MODEL",
			"the reader has a schema for this %s, and the writer's open content model allows anything in it", strings.ToLower(noun))
	}
	if writer.schema == nil {
		return nil
	}
	return explained(c.schemas(listed, writer.schema), noun+"_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
		"the writer lacks this "+strings.ToLower(noun)+" of the reader's, and its schema for the rest allows more in it")
}

// explained puts a problem before those that are its reasons, if there are any.
func explained(reasons problems, code, cause string) problems {
	if len(reasons) == 0 {
		return nil
	}
	found := problemf(code, "%s", cause)
	found.add(reasons)
	return found
}

func hasObjectKeywords(s *jsonschema.Schema) bool {
	listed := s.Properties != nil || s.PatternProperties != nil || s.Required != nil
	dependent := s.Dependencies != nil || s.DependentRequired != nil || s.DependentSchemas != nil
	others := s.AdditionalProperties != nil || s.UnevaluatedProperties != nil || s.PropertyNames != nil
	return listed || dependent || others || s.MinProperties != nil || s.MaxProperties != nil
}

func (c *jsonComparison) objects(reader, writer *jsonschema.Schema) problems {
	c.spend(len(reader.Properties) + len(writer.Properties) + len(reader.Required) + len(writer.Required))
	var found problems
	for _, name := range slices.Sorted(maps.Keys(reader.Properties)) {
		if written := writer.Properties[name]; written != nil {
			found.add(c.schemas(reader.Properties[name], written), "properties", name)
		} else {
			found.add(c.newlyListed("PROPERTY", reader.Properties[name], c.otherProperty(writer, name)), "properties", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(writer.Properties)) {
		if reader.Properties[name] == nil {
			found.add(c.unlisted("PROPERTY", c.otherProperty(reader, name), writer.Properties[name]), "properties", name)
		}
	}
	found.add(c.required(reader, writer), "required")
	found.add(c.dependencies(reader, writer), "dependencies")
	found.add(c.remainders("ADDITIONAL_PROPERTIES", remainderOf(reader.AdditionalProperties), remainderOf(writer.AdditionalProperties)),
		"additionalProperties")
	found.add(c.remainders("UNEVALUATED_PROPERTIES", remainderOf(reader.UnevaluatedProperties), remainderOf(writer.UnevaluatedProperties)),
		"unevaluatedProperties")
	found.add(upperBound("MAX_PROPERTIES", count(reader.MaxProperties), count(writer.MaxProperties)), "maxProperties")
	found.add(lowerBound("MIN_PROPERTIES", count(reader.MinProperties), count(writer.MinProperties)), "minProperties")
	return found
}

// otherProperty returns what a schema says of a property that it does not list.
func (c *jsonComparison) otherProperty(s *jsonschema.Schema, name string) remainder {
	var first jsonschema.Regexp
	for pattern := range s.PatternProperties {
		if !c.spend(1 + len(name)*len(pattern.String())/64) {
			return remainder{}
		}
		// A map has no order, and the answer must be the same each time.
		if pattern.MatchString(name) && (first == nil || pattern.String() < first.String()) {
			first = pattern
		}
	}
	if first != nil {
		return remainder{schema: s.PatternProperties[first]}
	}
	rest := cmp.Or(remainderOf(s.AdditionalProperties), remainderOf(s.UnevaluatedProperties))
	if rest.isOpen() && len(s.PatternProperties) > 0 {
		// Confluent's registry takes a schema with patterns to allow no name that fits none of them.
		return remainder{closed: true}
	}
	return rest
}

// required finds the properties that the reader lists and needs, and the writer may leave out. A default makes up for that.
func (c *jsonComparison) required(reader, writer *jsonschema.Schema) problems {
	var found problems
	for _, name := range missingFrom(writer.Required, reader.Required) {
		property := reader.Properties[name]
		if property == nil || property.Default != nil {
			continue
		}
		code := "REQUIRED_ATTRIBUTE_ADDED"
		if writer.Properties[name] == nil {
			code = "REQUIRED_PROPERTY_ADDED_TO_UNOPEN_CONTENT_MODEL"
			if c.otherProperty(writer, name).isOpen() {
				code = "REQUIRED_PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL"
			}
		}
		found.add(problemf(code, "the reader requires this property and has no default for it, and the writer may leave it out"), name)
	}
	return found
}

func (c *jsonComparison) dependencies(reader, writer *jsonschema.Schema) problems {
	readerNames, readerSchemas := c.dependenciesOf(reader)
	writerNames, writerSchemas := c.dependenciesOf(writer)
	var found problems
	for _, name := range slices.Sorted(maps.Keys(readerNames)) {
		c.spend(len(readerNames[name]) + len(writerNames[name]))
		missing := missingFrom(writerNames[name], readerNames[name])
		if len(missing) == 0 {
			continue
		}
		code := "DEPENDENCY_ARRAY_CHANGED"
		if len(writerNames[name]) == 0 {
			code = "DEPENDENCY_ARRAY_ADDED"
		} else if len(missingFrom(readerNames[name], writerNames[name])) == 0 {
			code = "DEPENDENCY_ARRAY_EXTENDED"
		}
		found.add(problemf(code, "with this property the reader requires %.200s, and the writer does not",
			strings.Join(missing, ", ")), name)
	}
	for _, name := range slices.Sorted(maps.Keys(readerSchemas)) {
		if written := writerSchemas[name]; written != nil {
			found.add(c.schemas(readerSchemas[name], written), name)
		} else {
			found.add(problemf("DEPENDENCY_SCHEMA_ADDED", "with this property the reader applies a schema, and the writer does not"), name)
		}
	}
	return found
}

// dependenciesOf returns what each property brings with it, in any draft's keywords.
func (c *jsonComparison) dependenciesOf(s *jsonschema.Schema) (map[string][]string, map[string]*jsonschema.Schema) {
	c.spend(len(s.Dependencies) + len(s.DependentRequired) + len(s.DependentSchemas))
	names := map[string][]string{}
	schemas := map[string]*jsonschema.Schema{}
	maps.Copy(names, s.DependentRequired)
	maps.Copy(schemas, s.DependentSchemas)
	for name, dependency := range s.Dependencies {
		switch dependency := dependency.(type) {
		case []string:
			names[name] = dependency
		case *jsonschema.Schema:
			schemas[name] = dependency
		}
	}
	return names, schemas
}

func hasArrayKeywords(s *jsonschema.Schema) bool {
	items := s.Items != nil || s.Items2020 != nil || s.PrefixItems != nil || s.UnevaluatedItems != nil
	return items || s.Contains != nil || s.UniqueItems || s.MinItems != nil || s.MaxItems != nil
}

// itemsOf returns the schemas of an array's first items, and what is said of the others, in any draft's keywords.
func itemsOf(s *jsonschema.Schema) ([]*jsonschema.Schema, remainder) {
	if s.DraftVersion >= 2020 {
		return s.PrefixItems, remainderOf(s.Items2020)
	}
	if tuple, ok := s.Items.([]*jsonschema.Schema); ok {
		return tuple, remainderOf(s.AdditionalItems)
	}
	return nil, remainderOf(s.Items)
}

func (c *jsonComparison) arrays(reader, writer *jsonschema.Schema) problems {
	readerTuple, readerRest := itemsOf(reader)
	writerTuple, writerRest := itemsOf(writer)
	c.spend(len(readerTuple) + len(writerTuple))
	var found problems
	for i := range max(len(readerTuple), len(writerTuple)) {
		var item problems
		switch {
		case i >= len(readerTuple):
			item = c.unlisted("ITEM", cmp.Or(readerRest, remainderOf(reader.UnevaluatedItems)), writerTuple[i])
		case i >= len(writerTuple):
			item = c.newlyListed("ITEM", readerTuple[i], cmp.Or(writerRest, remainderOf(writer.UnevaluatedItems)))
		default:
			item = c.schemas(readerTuple[i], writerTuple[i])
		}
		found.add(item, "items", strconv.Itoa(i))
	}
	restKeyword := "items"
	if len(readerTuple) > 0 && reader.DraftVersion < 2020 {
		restKeyword = "additionalItems"
	}
	found.add(c.remainders("ADDITIONAL_ITEMS", readerRest, writerRest), restKeyword)
	found.add(c.remainders("UNEVALUATED_ITEMS", remainderOf(reader.UnevaluatedItems), remainderOf(writer.UnevaluatedItems)),
		"unevaluatedItems")

	found.add(upperBound("MAX_ITEMS", count(reader.MaxItems), count(writer.MaxItems)), "maxItems")
	found.add(lowerBound("MIN_ITEMS", count(reader.MinItems), count(writer.MinItems)), "minItems")
	found.add(upperBound("MAX_CONTAINS", count(reader.MaxContains), count(writer.MaxContains)), "maxContains")
	found.add(lowerBound("MIN_CONTAINS", minContains(reader), minContains(writer)), "minContains")
	if reader.UniqueItems && !writer.UniqueItems {
		found.add(problemf("UNIQUE_ITEMS_ADDED", "the reader requires unique items, and the writer does not"), "uniqueItems")
	}
	return found
}

// minContains is 1 where contains stands alone, in the drafts that have the keyword.
func minContains(s *jsonschema.Schema) *big.Rat {
	if s.MinContains == nil && s.Contains != nil && s.DraftVersion >= 2019 {
		return big.NewRat(1, 1)
	}
	return count(s.MinContains)
}
