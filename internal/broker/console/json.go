package console

import (
	"strings"

	"github.com/yarder-project/yarder/internal/monitor"
)

const (
	jsonSpace = " \t\r\n"
	// maxIndent keeps JSON that is nested thousands of levels deep from growing into megabytes of spaces.
	maxIndent = 12
)

// A span is a piece of text, and the class that gives it its colour, if it has one.
type span struct{ Class, Text string }

// formatJSON indents and colours JSON that is valid, or is the beginning of valid JSON.
// It decodes nothing, so that large numbers, the order of keys and repeated keys stay as they were written.
func formatJSON(text string) (spans []span) {
	depth := 0
	newLine := func() string { return "\n" + strings.Repeat("  ", min(max(depth, 0), maxIndent)) }

	for text = strings.TrimLeft(text, jsonSpace); text != ""; {
		token := text[:tokenLength(text)]
		text = strings.TrimLeft(text[len(token):], jsonSpace)
		isEmpty := strings.HasPrefix(text, "}") || strings.HasPrefix(text, "]")

		var next span
		switch token[0] {
		case '{', '[':
			if isEmpty {
				next.Text = token + text[:1]
				text = strings.TrimLeft(text[1:], jsonSpace)
				break
			}
			depth++
			next.Text = token + newLine()
		case '}', ']':
			depth--
			next.Text = newLine() + token
		case ',':
			next.Text = token + newLine()
		case ':':
			next.Text = ": "
		case '"':
			next = span{Class: "json-string", Text: monitor.Visible(token)}
			if strings.HasPrefix(text, ":") {
				next.Class = "json-key"
			}
		default:
			next = span{Class: "json-literal", Text: monitor.Visible(token)}
		}
		spans = append(spans, next)
	}
	return spans
}

// tokenLength returns the length of the string, the literal or the punctuation mark that text begins with.
func tokenLength(text string) int {
	if text[0] == '"' {
		for i := 1; i < len(text); i++ {
			switch text[i] {
			case '\\':
				i++
			case '"':
				return i + 1
			}
		}
		return len(text)
	}

	end := strings.IndexAny(text, "{}[],:"+jsonSpace)
	if end < 0 {
		return len(text)
	}
	return max(end, 1)
}
