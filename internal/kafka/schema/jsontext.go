package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An object is a JSON object that remembers the order of its keys, which a canonical text keeps.
// The other values of a document are []any, string, json.Number, bool and nil.
type object struct {
	keys   []string
	values map[string]any
}

func newObject() *object {
	return &object{values: map[string]any{}}
}

// set adds a key, or replaces its value and leaves it where it is.
func (o *object) set(key string, value any) {
	if !o.has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

func (o *object) has(key string) bool {
	_, ok := o.values[key]
	return ok
}

// text returns a key's value if it is a string.
func (o *object) text(key string) string {
	value, _ := o.values[key].(string)
	return value
}

// readJSON parses a document, within the limits on nesting and on numbers.
func readJSON(text string) (any, error) {
	// This finds every fault of syntax, with no recursion, and gives its offset.
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("not JSON at byte %d: %w", syntax.Offset, err)
		}
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return readValue(decoder, 0)
}

func readValue(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case json.Number:
		return token, checkNumber(token)
	case json.Delim:
		if depth >= maxJSONDepth {
			return nil, fmt.Errorf("the JSON is nested more than %d deep", maxJSONDepth)
		}
		if token == '[' {
			return readArray(decoder, depth+1)
		}
		return readObject(decoder, depth+1)
	default:
		return token, nil
	}
}

func readArray(decoder *json.Decoder, depth int) (any, error) {
	items := []any{}
	for decoder.More() {
		item, err := readValue(decoder, depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := decoder.Token()
	return items, err
}

func readObject(decoder *json.Decoder, depth int) (any, error) {
	o := newObject()
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		value, err := readValue(decoder, depth)
		if err != nil {
			return nil, err
		}
		o.set(key.(string), value)
	}
	_, err := decoder.Token()
	return o, err
}

func checkNumber(number json.Number) error {
	if len(number) > maxNumberBytes {
		return fmt.Errorf("a number has more than %d digits", maxNumberBytes)
	}
	_, digits, found := strings.Cut(strings.ToLower(string(number)), "e")
	if !found {
		return nil
	}
	exponent, err := strconv.Atoi(digits)
	if err != nil || exponent > maxExponent || exponent < -maxExponent {
		return fmt.Errorf("the exponent of %s is beyond %d", number, maxExponent)
	}
	return nil
}

// formatJSON returns a document with no spaces.
func formatJSON(value any) string {
	return string(appendJSON(nil, value))
}

func appendJSON(out []byte, value any) []byte {
	switch value := value.(type) {
	case *object:
		out = append(out, '{')
		for i, key := range value.keys {
			if i > 0 {
				out = append(out, ',')
			}
			out = append(appendString(out, key), ':')
			out = appendJSON(out, value.values[key])
		}
		return append(out, '}')
	case []any:
		out = append(out, '[')
		for i, item := range value {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendJSON(out, item)
		}
		return append(out, ']')
	case string:
		return appendString(out, value)
	case json.Number:
		return append(out, value...)
	case bool:
		return strconv.AppendBool(out, value)
	default:
		return append(out, "null"...)
	}
}

// appendString escapes only what JSON requires, as Confluent's registry does. Bytes that are not UTF-8 become U+FFFD.
func appendString(out []byte, text string) []byte {
	const (
		special = "\"\\\b\f\n\r\t"
		escapes = `"\bfnrt`
	)
	out = append(out, '"')
	for _, r := range text {
		switch {
		case r >= ' ' && r != '"' && r != '\\':
			out = append(out, string(r)...)
		case strings.ContainsRune(special, r):
			out = append(out, '\\', escapes[strings.IndexRune(special, r)])
		default:
			out = fmt.Appendf(out, `\u%04X`, r)
		}
	}
	return append(out, '"')
}

// sortKeys returns a copy of a document in which every object's keys are in order.
func sortKeys(value any) any {
	switch value := value.(type) {
	case *object:
		sorted := newObject()
		for _, key := range slices.Sorted(slices.Values(value.keys)) {
			sorted.set(key, sortKeys(value.values[key]))
		}
		return sorted
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = sortKeys(item)
		}
		return items
	default:
		return value
	}
}
