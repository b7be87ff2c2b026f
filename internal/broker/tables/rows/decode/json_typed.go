package decode

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// additionalName names the member that holds, as JSON, the properties of an object that its schema does not name.
const additionalName = "__additional"

// A jsonStep gives a type to JSON values. It is compiled from a JSON Schema, or from a schema of Kafka Connect.
type jsonStep struct {
	// of is the type that results. It differs from stored if there is a logical type.
	of      *tape.Type
	stored  *tape.Type
	logical *logical
	// isDecimal is set for Connect's decimal, which is either base64 or a number of that scale.
	isDecimal bool
	scale     int

	byName  map[string]*jsonStep
	key     *jsonStep
	element *jsonStep
}

func newJSONStep(kind tape.Kind) *jsonStep {
	of := tape.Of(kind)
	if kind.IsNested() {
		of = &tape.Type{Kind: kind}
	}
	return &jsonStep{of: of, stored: of}
}

func (s *jsonStep) addField(name string, step *jsonStep) {
	if s.byName == nil {
		s.byName = map[string]*jsonStep{}
	}
	s.byName[name] = step
	s.stored.AddField(name, step.of)
}

// linkTypes completes the type of a list or a map from its steps.
func (s *jsonStep) linkTypes() {
	if s.key != nil {
		s.stored.Key = s.key.of
	}
	if s.element != nil {
		s.stored.Element = s.element.of
	}
}

func (s *jsonStep) setLogical(l *logical) {
	s.logical = l
	s.of = l.of
}

func (s *jsonStep) read(d *Decoder, payload []byte) error {
	d.raw.Reset(len(payload))
	if err := parseJSON(&d.raw, payload); err != nil {
		return err
	}
	if err := s.convert(d, nil, d.raw.Nodes); err != nil {
		return err
	}
	if s.of.Kind == tape.JSON {
		return d.collapseToJSON()
	}
	return nil
}

// convert appends a parsed JSON value with the step's type.
func (s *jsonStep) convert(d *Decoder, name []byte, raw tape.Value) error {
	switch {
	case s.of.Kind == tape.JSON, s.of.Inferred:
		d.out.AddValue(name, raw)
		return nil
	case raw.IsNull():
		d.out.AddNull(name, s.of)
		return nil
	}
	start := d.out.Open(name, s.stored)
	var err error
	switch kind := s.stored.Kind; {
	case kind == tape.Struct && raw.Is(tape.Struct):
		err = s.convertFields(d, raw)
	case kind == tape.List && raw.Is(tape.List):
		err = s.convertElements(d, raw)
	case kind == tape.Map && (raw.Is(tape.Struct) || raw.Is(tape.List)):
		err = s.convertEntries(d, raw)
	default:
		err = s.convertPrimitive(&d.out.Nodes[start], &raw[0])
	}
	if err != nil {
		return err
	}
	d.out.Close(start)
	if s.logical != nil {
		if err := s.logical.apply(d, start); err != nil {
			return err
		}
	}
	return d.out.CheckSize()
}

func (s *jsonStep) convertFields(d *Decoder, raw tape.Value) error {
	var additional tape.Tape
	for member := range raw.Members() {
		name := member[0].Name
		step := s.byName[string(name)]
		if step == nil {
			if len(additional.Nodes) == 0 {
				additional.Open(nil, tape.Object)
			}
			additional.AddValue(name, member)
			continue
		}
		start := len(d.out.Nodes)
		if err := step.convert(d, name, member); err != nil {
			return inField(name, err)
		}
		d.endMember(start)
	}
	if len(additional.Nodes) > 0 {
		additional.Close(0)
		d.out.AddBytes([]byte(additionalName), tape.Of(tape.JSON), tape.AppendJSON(nil, additional.Nodes, math.MaxInt))
	}
	return nil
}

func (s *jsonStep) convertElements(d *Decoder, raw tape.Value) error {
	for member := range raw.Members() {
		if err := s.element.convert(d, nil, member); err != nil {
			return err
		}
	}
	return nil
}

// convertEntries reads an object, or an array of pairs, which is how Connect writes a map whose keys are not strings.
func (s *jsonStep) convertEntries(d *Decoder, raw tape.Value) error {
	for member := range raw.Members() {
		key := tape.Value{{Type: tape.Of(tape.String), Data: member[0].Name}}
		value := member
		if raw.Is(tape.List) {
			pair := slices.Collect(member.Members())
			if !member.Is(tape.List) || len(pair) != 2 || pair[0].IsNull() {
				return errors.New("a map's entry is not a pair of a key and a value")
			}
			key, value = pair[0], pair[1]
		}
		if err := s.key.convert(d, nil, key); err != nil {
			return err
		}
		if err := s.element.convert(d, nil, value); err != nil {
			return err
		}
	}
	return nil
}

func (s *jsonStep) convertPrimitive(node, raw *tape.Node) (err error) {
	found := raw.Type.Kind
	switch kind := s.stored.Kind; {
	case kind == found:
		node.Number = raw.Number
		node.Data = raw.Data
	case found == tape.Number && (kind == tape.Int || kind == tape.Long):
		var ok bool
		node.Number, ok = tape.ParseLong(raw.Data)
		if !ok || kind == tape.Int && node.Number != int64(int32(node.Number)) {
			return fmt.Errorf("the number does not fit the type %s", kind)
		}
	case (kind == tape.Float || kind == tape.Double) && (found == tape.Number || isSpecialFloat(raw)):
		return setFloat(node, raw)
	case found == tape.Number && s.isDecimal:
		return setUnscaled(node, raw.Data, s.scale)
	case found == tape.String && kind == tape.Binary:
		node.Data, err = base64.StdEncoding.AppendDecode([]byte{}, raw.Data)
	default:
		return fmt.Errorf("the schema has %s, and the value is %s", s.of, found)
	}
	return err
}

// isSpecialFloat reports whether a value is one of the strings that Jackson writes for the floats that JSON lacks.
func isSpecialFloat(raw *tape.Node) bool {
	text := string(raw.Data)
	return raw.Type.Kind == tape.String && (text == "NaN" || text == "Infinity" || text == "-Infinity")
}

func setFloat(node, raw *tape.Node) error {
	if node.Type.Kind == tape.Float {
		f, err := strconv.ParseFloat(string(raw.Data), 32)
		if err != nil {
			return errors.New("the number does not fit the type float")
		}
		node.Number = int64(math.Float32bits(float32(f)))
		return nil
	}
	f, ok := tape.ParseDouble(raw.Data)
	if !ok {
		return errors.New("the number does not fit the type double")
	}
	node.Number = int64(math.Float64bits(f))
	return nil
}
