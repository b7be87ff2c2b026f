package schema

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// rootURL is where the compiler takes a schema to be, and so what a relative $ref is relative to if there is no $id.
const rootURL = "registry:///"

func (s *Schema) parseJSON(dependencies []dependency) error {
	document, err := readJSON(s.Text)
	if err != nil {
		return err
	}
	loader := &jsonLoader{targets: map[jsonTarget]bool{}, patterns: map[string]jsonschema.Regexp{}}
	for _, d := range dependencies {
		referenced, err := readJSON(d.text)
		if err != nil {
			return fmt.Errorf("the reference %q: %w", d.name, err)
		}
		loader.references = append(loader.references, jsonReference{name: strings.TrimSuffix(d.name, "#"), document: referenced})
	}
	root, err := loader.prepare(document, 0)
	if err != nil {
		return err
	}

	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	// Without this, the newer drafts would leave out format, from which a table takes a column's type.
	compiler.AssertFormat()
	compiler.UseLoader(loader)
	compiler.UseRegexpEngine(loader.compilePattern)
	if err := compiler.AddResource(rootURL, root); err != nil {
		return err
	}
	if s.JSON, err = compiler.Compile(rootURL); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), rootURL, ""))
	}
	s.canonical = formatJSON(document)
	s.normalized = formatJSON(sortKeys(document))
	return nil
}

// A jsonLoader is the compiler's only way to other documents. It gives it the schema's references, and counts what it gives.
type jsonLoader struct {
	references []jsonReference

	subschemas   int
	pointerBytes int
	targets      map[jsonTarget]bool
	base         *object // the document, or the object with an $id, that is being prepared
	patterns     map[string]jsonschema.Regexp
	patternSize  int
}

// A jsonTarget is a value of $ref or its like. It means something else under each base.
type jsonTarget struct {
	base *object
	text string
}

type jsonReference struct {
	name     string
	document any
}

// Load returns the reference that a URL stands for. A reference is named as the $ref is written, and the compiler has since resolved
// that against some $id, so the longest name with which the URL ends is taken. A reference is also found by its own $id.
func (l *jsonLoader) Load(address string) (any, error) {
	// A relative $ref may find the reference that it is in, one directory deeper each time.
	if len(address) > maxPointerBytes {
		return nil, fmt.Errorf("a $ref leads to a URL of more than %d bytes", maxPointerBytes)
	}
	l.targets[jsonTarget{text: address}] = true
	if unescaped, err := url.PathUnescape(address); err == nil {
		address = unescaped
	}
	var best *jsonReference
	for i, r := range l.references {
		if r.isAt(address) && (best == nil || len(r.name) > len(best.name)) {
			best = &l.references[i]
		}
	}
	if best == nil {
		return nil, errors.New("no reference has that name, and a $ref is never fetched")
	}
	return l.prepare(best.document, 0)
}

func (r jsonReference) isAt(address string) bool {
	if o, ok := r.document.(*object); ok && strings.TrimSuffix(o.text("$id"), "#") == address {
		return true
	}
	name := r.name
	if unescaped, err := url.PathUnescape(name); err == nil {
		name = unescaped
	}
	// What a name begins with of ./ and ../ is gone from the URL.
	return name == address || strings.HasSuffix(address, "/"+strings.TrimLeft(name, "./")) || strings.HasSuffix(address, "/"+name)
}

// prepare returns a document as the compiler wants it, if it is within the limits. pointerBytes is the length of the path to it.
func (l *jsonLoader) prepare(value any, pointerBytes int) (any, error) {
	if pointerBytes > maxPointerBytes {
		return nil, fmt.Errorf("the path to a part of the schema has more than %d bytes", maxPointerBytes)
	}
	switch value := value.(type) {
	case *object:
		return l.prepareObject(value, pointerBytes)
	case bool:
		return value, l.countSubschema(pointerBytes)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			var err error
			if items[i], err = l.prepare(item, pointerBytes+len("/0")); err != nil {
				return nil, err
			}
		}
		return items, nil
	default:
		return value, nil
	}
}

func (l *jsonLoader) prepareObject(o *object, pointerBytes int) (any, error) {
	if pointerBytes == 0 || o.text("$id") != "" || o.text("id") != "" {
		outer := l.base
		l.base = o
		defer func() { l.base = outer }()
	}
	for _, key := range []string{"$ref", "$dynamicRef", "$id", "id", "$anchor", "$dynamicAnchor"} {
		if target := o.text(key); target != "" {
			if len(target) > maxPointerBytes {
				return nil, fmt.Errorf("a value of %s has more than %d bytes", key, maxPointerBytes)
			}
			l.targets[jsonTarget{l.base, target}] = true
		}
	}
	if err := l.countSubschema(pointerBytes); err != nil {
		return nil, err
	}

	prepared := make(map[string]any, len(o.keys))
	for _, key := range o.keys {
		var err error
		if prepared[key], err = l.prepare(o.values[key], pointerBytes+1+len(key)); err != nil {
			return nil, err
		}
	}
	if dialect := o.text("$schema"); pointerBytes == 0 && dialect != "" && !isKnownDraft(dialect) {
		// Confluent's registry reads any other dialect as draft 7.
		delete(prepared, "$schema")
	}
	return prepared, nil
}

func (l *jsonLoader) countSubschema(pointerBytes int) error {
	l.subschemas++
	l.pointerBytes += pointerBytes
	switch {
	case l.subschemas > maxSubschemas:
		return fmt.Errorf("the schema and those that it refers to have more than %d objects and booleans", maxSubschemas)
	case l.pointerBytes > maxTotalPointerBytes:
		return fmt.Errorf("the paths to the schema's parts have more than %d bytes together", maxTotalPointerBytes)
	case l.subschemas*len(l.targets) > maxTargetsTimesSubschemas:
		return fmt.Errorf("the schema's objects and booleans, times its different values of $ref and $id, are more than %d",
			maxTargetsTimesSubschemas)
	default:
		return nil
	}
}

func isKnownDraft(dialect string) bool {
	_, path, _ := strings.Cut(strings.TrimSuffix(dialect, "#"), "://json-schema.org/")
	draft := strings.TrimSuffix(path, "/schema")
	return slices.Contains([]string{"draft-04", "draft-06", "draft-07", "draft/2019-09", "draft/2020-12"}, draft)
}

// compilePattern accepts the look-arounds and back-references of JSON Schema's regular expressions too, which Go's lack.
func (l *jsonLoader) compilePattern(pattern string) (jsonschema.Regexp, error) {
	if known := l.patterns[pattern]; known != nil {
		return known, nil
	}
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("a pattern has more than %d bytes", maxPatternBytes)
	}
	tooLarge := fmt.Errorf("the patterns expand to more than %d characters", maxPatternSize)
	if l.patternSize > maxPatternSize {
		return nil, tooLarge
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if fault, ok := errors.AsType[*syntax.Error](err); ok && isBeyondGo(fault.Code) {
		l.patternSize += len(pattern)
		return uncheckedPattern(pattern), nil
	}
	if err != nil {
		return nil, err
	}
	l.patternSize += expandedSize(parsed)
	if l.patternSize > maxPatternSize {
		return nil, tooLarge
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	l.patterns[pattern] = compiled
	return compiled, nil
}

// isBeyondGo reports whether Go gives this error for some expression that is valid in JavaScript or Java.
func isBeyondGo(code syntax.ErrorCode) bool {
	switch code {
	case syntax.ErrInvalidPerlOp, syntax.ErrInvalidNamedCapture, syntax.ErrInvalidEscape, syntax.ErrInvalidRepeatSize,
		syntax.ErrInvalidRepeatOp, syntax.ErrInvalidCharRange:
		return true
	default:
		return false
	}
}

// expandedSize is about how many instructions an expression compiles to.
func expandedSize(expression *syntax.Regexp) int {
	size := 1
	if expression.Op == syntax.OpLiteral {
		size = len(expression.Rune)
	}
	for _, part := range expression.Sub {
		size += expandedSize(part)
	}
	return size * max(1, expression.Min, expression.Max)
}

// An uncheckedPattern is a regular expression that Go cannot run. It matches everything.
type uncheckedPattern string

func (p uncheckedPattern) String() string { return string(p) }

func (uncheckedPattern) MatchString(string) bool { return true }
