package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// parseJSON puts a JSON text on a tape as it is. An object's or array's node has its text in Data.
func parseJSON(out *tape.Tape, text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("it is not JSON: it is not UTF-8")
	}
	if !json.Valid(text) {
		// Unmarshal checks the syntax before anything else, and says what is wrong with it.
		return fmt.Errorf("it is not JSON: %w", json.Unmarshal(text, new(json.RawMessage)))
	}
	p := jsonParser{out: out, text: text}
	return p.value(nil, 0)
}

// A jsonParser walks a text whose syntax has been checked.
type jsonParser struct {
	out  *tape.Tape
	text []byte
	at   int
}

// peek passes over spaces, commas and colons, and returns the byte after them.
func (p *jsonParser) peek() byte {
	for {
		c := p.text[p.at]
		if c > ' ' && c != ',' && c != ':' {
			return c
		}
		p.at++
	}
}

func (p *jsonParser) value(name []byte, depth int) error {
	switch p.peek() {
	case '{':
		return p.nested(name, tape.Object, depth)
	case '[':
		return p.nested(name, tape.Array, depth)
	case '"':
		text, err := p.string()
		p.out.Add(name, tape.Of(tape.String)).Data = text
		return err
	case 't':
		p.at += len("true")
		p.out.Add(name, tape.Of(tape.Boolean)).Number = 1
	case 'f':
		p.at += len("false")
		p.out.Add(name, tape.Of(tape.Boolean))
	case 'n':
		p.at += len("null")
		p.out.AddNull(name, tape.Of(tape.Null))
	default:
		p.number(name)
	}
	return nil
}

func (p *jsonParser) nested(name []byte, of *tape.Type, depth int) error {
	if depth >= maxNesting {
		return errTooDeep
	}
	first := p.at
	p.at++
	start := p.out.Open(name, of)
	for c := p.peek(); c != '}' && c != ']'; c = p.peek() {
		var memberName []byte
		var err error
		if of == tape.Object {
			if memberName, err = p.string(); err != nil {
				return err
			}
		}
		member := len(p.out.Nodes)
		if err := p.value(memberName, depth+1); err != nil {
			return err
		}
		if err := p.out.CheckSize(); err != nil {
			return err
		}
		if of == tape.Array {
			p.out.Nodes[start].Flags |= p.out.Nodes[member].Flags & tape.HasFraction
		}
	}
	p.at++
	p.out.Nodes[start].Data = p.text[first:p.at]
	p.out.Close(start)
	return nil
}

func (p *jsonParser) string() ([]byte, error) {
	first := p.at
	hasEscapes := false
	end := first + 1
	for ; p.text[end] != '"'; end++ {
		if p.text[end] == '\\' {
			hasEscapes = true
			end++
		}
	}
	p.at = end + 1
	if !hasEscapes {
		return p.text[first+1 : end], nil
	}
	quoted := p.text[first:p.at]
	var text string
	if err := json.Unmarshal(quoted, &text); err != nil {
		return nil, err
	}
	// Unmarshal replaces half of a surrogate pair without a word.
	if replaced := strings.Count(text, "\uFFFD"); replaced > 0 {
		written := bytes.Count(quoted, []byte("\uFFFD")) + bytes.Count(bytes.ToLower(quoted), []byte(`\ufffd`))
		if replaced > written {
			return nil, errors.New("a string has half of a surrogate pair")
		}
	}
	return tape.Keep(p.out, text), nil
}

func (p *jsonParser) number(name []byte) {
	first := p.at
	for p.at < len(p.text) && isInNumber(p.text[p.at]) {
		p.at++
	}
	node := p.out.Add(name, tape.Of(tape.Number))
	node.Data = p.text[first:p.at]
	if tape.HasFractionalPart(node.Data) {
		node.Flags = tape.HasFraction
	}
}

func isInNumber(c byte) bool {
	return c >= '0' && c <= '9' || c == '-' || c == '+' || c == '.' || c == 'e' || c == 'E'
}
