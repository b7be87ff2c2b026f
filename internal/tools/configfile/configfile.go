// Package configfile reads the file that --config names: a YAML mapping from flags' names to a value or a list of values.
//
// Values stay the text that was written, so that a flag parses them as it would on the command line, and YAML's own
// types play no part. No error repeats a value, since any may be a secret.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxBytes is the size of the largest file that is read.
const MaxBytes = 1 << 20

// maxValues bounds the values of a whole file, which aliases could otherwise multiply.
const maxValues = 10_000

// A Setting is one key of the file.
type Setting struct {
	Key    string
	Line   int
	Values []string // It has exactly one unless IsList is set.
	IsList bool
}

// Load returns a file's settings in the order in which they were written.
func Load(path string) ([]Setting, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	data, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	settings, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// keyForm is loose enough for a misspelt name, and too strict for a URL or a name=password line that has strayed into a key.
var keyForm = regexp.MustCompile(`^[\pL\pN\p{Pd}_. ]{1,64}$`)

// Parse is Load for a file's content.
func Parse(data []byte) ([]Setting, error) {
	// A copy or a template that failed leaves an empty file, and a broker must not start on its defaults for that.
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("the file is empty; if it is meant to set nothing, put {} or a comment in it")
	}
	mapping, err := onlyDocument(data)
	if err != nil || mapping == nil {
		return nil, err
	}
	if mapping.Kind != yaml.MappingNode {
		return nil, fmt.Errorf(`line %d: each line must be "name: value", with a space after the colon`, mapping.Line)
	}

	var settings []Setting
	lines := map[string]int{}
	values := 0
	for i := 0; i < len(mapping.Content); i += 2 {
		setting, err := settingOf(mapping.Content[i], mapping.Content[i+1])
		if err != nil {
			return nil, err
		}
		if first, seen := lines[setting.Key]; seen {
			return nil, fmt.Errorf("line %d: %s is already set on line %d; a flag that repeats takes a list",
				setting.Line, setting.Key, first)
		}
		values += len(setting.Values)
		if values > maxValues {
			return nil, fmt.Errorf("line %d: the file has more than the limit of %d values", setting.Line, maxValues)
		}
		lines[setting.Key] = setting.Line
		settings = append(settings, setting)
	}
	return settings, nil
}

// onlyDocument returns the content of the one document that has any, or nil if none has.
func onlyDocument(data []byte) (content *yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return content, nil
		case err != nil:
			return nil, syntaxError(err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
			continue
		case content != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins; remove the --- before it", document.Content[0].Line)
		}
		content = document.Content[0]
	}
}

// syntaxError adds the usual cure to the library's words.
func syntaxError(err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case strings.Contains(text, "unknown anchor"):
		// The library would quote the rest of the value.
		return errors.New("a value begins with *, and is no alias of an anchor; put it in quotes")
	case strings.Contains(text, "cannot start any token"):
		return fmt.Errorf("%s, such as a tab, @, %% or `; indent with spaces, quote such a value, and remove any ``` around the file", text)
	case strings.Contains(text, "UTF-"), strings.Contains(text, "Unicode"), strings.Contains(text, "control characters"):
		return fmt.Errorf("%s; save the file as plain text in UTF-8", text)
	}
	return fmt.Errorf(`%s; write "name: value" with a space after the colon (not a no-break space), check the indentation, `+
		`and put a value in single quotes if it begins with a sign or holds ": "`, text)
}

func settingOf(key, value *yaml.Node) (Setting, error) {
	if key.Kind != yaml.ScalarNode || !keyForm.MatchString(key.Value) {
		return Setting{}, fmt.Errorf("line %d: what is before the colon is not a flag's name", key.Line)
	}
	setting := Setting{Key: key.Value, Line: key.Line}

	value = withoutAlias(value)
	items := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		setting.IsList = true
		items = value.Content
	}
	for _, item := range items {
		text, err := textOf(withoutAlias(item))
		if err != nil {
			return Setting{}, fmt.Errorf("line %d: %s %w", item.Line, setting.Key, err)
		}
		setting.Values = append(setting.Values, text)
	}
	return setting, nil
}

func textOf(node *yaml.Node) (string, error) {
	switch {
	case node.Kind == yaml.MappingNode:
		return "", errors.New(`has keys under it, but settings do not nest; if that is one value with ": " in it, put it in quotes`)
	case node.Kind == yaml.SequenceNode:
		return "", errors.New("has a list inside its list; if that is one value with brackets in it, put it in quotes")
	case isNull(node):
		return "", errors.New(`has no value; remove it, or write "" for an empty one`)
	case node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str":
		return "", errors.New("has a YAML tag; if its value begins with !, put it in quotes")
	}
	// A block that begins with | or > ends in a line break, which nobody means as part of a path or an address.
	return strings.TrimRight(node.Value, "\n"), nil
}

func withoutAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }
