package decode

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// An avroEncoding is how Avro writes a value.
type avroEncoding uint8

const (
	avroNull avroEncoding = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroBytes
	avroString
	avroFixed
	avroEnum
	avroDuration
	avroRecord
	avroArray
	avroMap
	// avroOptional is a union with at most one branch besides null, and avroUnion is any other.
	avroOptional
	avroUnion
)

// An avroStep reads the values of one type.
type avroStep struct {
	encoding avroEncoding
	// of is the type that results. It differs from stored if there is a logical type.
	of      *tape.Type
	stored  *tape.Type
	logical *logical
	// name is what the step's member is called in a union's struct.
	name    string
	size    int
	symbols [][]byte
	// members are a record's fields or a union's branches, and element is an array's items or a map's values.
	members []avroMember
	element *avroStep
}

type avroMember struct {
	name []byte
	step *avroStep
}

type avroCompiler struct {
	*budget
	named map[string]*avroStep
}

func compileAvro(s *avro.Schema, b *budget) (plan, error) {
	c := avroCompiler{budget: b, named: map[string]*avroStep{}}
	return c.compile(s.Root(), "")
}

func newAvroStep(node *avro.SchemaNode) *avroStep {
	step := func(encoding avroEncoding, of *tape.Type) *avroStep {
		return &avroStep{encoding: encoding, of: of, stored: of, name: node.Type, size: node.Size}
	}
	switch node.Type {
	case atype.Null:
		return step(avroNull, tape.Of(tape.Null))
	case atype.Boolean:
		return step(avroBoolean, tape.Of(tape.Boolean))
	case atype.Int:
		return step(avroInt, tape.Of(tape.Int))
	case atype.Long:
		return step(avroLong, tape.Of(tape.Long))
	case atype.Float:
		return step(avroFloat, tape.Of(tape.Float))
	case atype.Double:
		return step(avroDouble, tape.Of(tape.Double))
	case atype.Bytes:
		return step(avroBytes, tape.Of(tape.Binary))
	case atype.String:
		return step(avroString, tape.Of(tape.String))
	case atype.Enum:
		return step(avroEnum, tape.Of(tape.String))
	case atype.Fixed:
		return step(avroFixed, fixedType(node.Size))
	case atype.Record, atype.Error:
		return step(avroRecord, &tape.Type{Kind: tape.Struct})
	case atype.Array:
		return step(avroArray, &tape.Type{Kind: tape.List})
	case atype.Map:
		return step(avroMap, &tape.Type{Kind: tape.Map, Key: tape.Of(tape.String)})
	case atype.Union:
		return step(avroUnion, &tape.Type{Kind: tape.Struct})
	default:
		return nil
	}
}

// fixedType returns binary for a size that Parquet does not allow, or that would make each null take much memory.
func fixedType(size int) *tape.Type {
	const maxFixed = 1024
	if size < 1 || size > maxFixed {
		return tape.Of(tape.Binary)
	}
	return &tape.Type{Kind: tape.Fixed, Length: size}
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (c *avroCompiler) compile(node *avro.SchemaNode, namespace string) (*avroStep, error) {
	if err := c.spend(); err != nil {
		return nil, err
	}
	s := newAvroStep(node)
	if s == nil {
		named := cmp.Or(c.named[fullName(node.Type, namespace)], c.named[node.Type])
		if named == nil {
			return nil, fmt.Errorf("the schema does not define %q", node.Type)
		}
		return named, nil
	}
	if s.encoding == avroRecord || s.encoding == avroEnum || s.encoding == avroFixed {
		s.name = fullName(node.Name, node.Namespace)
		c.named[s.name] = s
		namespace = s.name[:max(0, strings.LastIndex(s.name, "."))]
	}
	s.setLogical(node)

	var err error
	switch s.encoding {
	case avroEnum:
		for _, symbol := range node.Symbols {
			s.symbols = append(s.symbols, []byte(symbol))
		}
	case avroRecord:
		err = c.addFields(s, node.Fields, namespace)
	case avroArray, avroMap:
		if s.element, err = c.compile(cmp.Or(node.Items, node.Values), namespace); err == nil {
			s.stored.Element = s.element.of
		}
	case avroUnion:
		err = c.addBranches(s, node.Branches, namespace)
	}
	return s, err
}

func (c *avroCompiler) addFields(s *avroStep, fields []avro.SchemaField, namespace string) error {
	for i := range fields {
		step, err := c.compile(&fields[i].Type, namespace)
		if err != nil {
			return err
		}
		s.members = append(s.members, avroMember{name: []byte(fields[i].Name), step: step})
		s.stored.AddField(fields[i].Name, step.of)
	}
	return nil
}

// addBranches makes a union a struct with a field for each branch, unless it has only one besides null.
func (c *avroCompiler) addBranches(s *avroStep, branches []avro.SchemaNode, namespace string) error {
	shortName := func(step *avroStep) string { return step.name[strings.LastIndex(step.name, ".")+1:] }
	uses := map[string]int{}
	for i := range branches {
		step, err := c.compile(&branches[i], namespace)
		if err != nil {
			return err
		}
		s.members = append(s.members, avroMember{step: step})
		uses[shortName(step)]++
	}
	for i, branch := range s.members {
		name := shortName(branch.step)
		if uses[name] > 1 {
			name = strings.ReplaceAll(branch.step.name, ".", "_")
		}
		s.members[i].name = []byte(name)
		if branch.step.encoding != avroNull {
			s.stored.AddField(name, branch.step.of)
		}
	}
	switch len(s.stored.Fields) {
	case 0:
		s.encoding = avroOptional
		s.of = tape.Of(tape.Null)
	case 1:
		s.encoding = avroOptional
		s.of = s.stored.Fields[0].Type
	}
	return nil
}

func (s *avroStep) setLogical(node *avro.SchemaNode) {
	if node.OkLogicalType() && node.LogicalType == atype.Duration {
		s.encoding = avroDuration
		s.stored = &tape.Type{Kind: tape.Struct}
		for _, name := range []string{"months", "days", "milliseconds"} {
			s.stored.AddField(name, tape.Of(tape.Long))
		}
		s.of = s.stored
		return
	}
	// Connect's name comes first, because Confluent's converter gives a decimal a precision of 64 where Connect's has none.
	connectName, _ := node.Props["connect.name"].(string)
	parameters, _ := node.Props["connect.parameters"].(map[string]any)
	s.logical = connectLogical(cmp.Or(connectName, s.name), s.stored.Kind, func(name string) string {
		value, _ := parameters[name].(string)
		return value
	})
	if s.logical == nil && node.OkLogicalType() {
		s.logical = avroLogical(node)
	}
	if s.logical != nil {
		s.of = s.logical.of
	}
}

func avroLogical(node *avro.SchemaNode) *logical {
	switch node.LogicalType {
	case atype.Date:
		return dateInDays()
	case atype.TimeMillis:
		return timeIn(tape.Time, time.Millisecond)
	case atype.TimeMicros:
		return timeIn(tape.Time, time.Microsecond)
	case atype.TimestampMillis:
		return timeIn(tape.TimestampTZ, time.Millisecond)
	case atype.TimestampMicros:
		return timeIn(tape.TimestampTZ, time.Microsecond)
	case atype.TimestampNanos:
		return timeIn(tape.TimestampTZ, time.Nanosecond)
	case atype.LocalTimestampMillis:
		return timeIn(tape.Timestamp, time.Millisecond)
	case atype.LocalTimestampMicros:
		return timeIn(tape.Timestamp, time.Microsecond)
	case atype.LocalTimestampNanos:
		return timeIn(tape.Timestamp, time.Nanosecond)
	case atype.Decimal:
		return decimal(node.Precision, node.Scale)
	case atype.BigDecimal:
		return &logical{of: tape.Of(tape.String), convert: convertBigDecimal}
	case atype.UUID:
		if node.Type == atype.Fixed {
			return &logical{of: tape.Of(tape.UUID)}
		}
		return uuidAsText()
	default:
		return nil
	}
}

// convertBigDecimal reads bytes that hold, in Avro's encoding, the bytes of an unscaled value and then its scale.
func convertBigDecimal(t *tape.Tape, v tape.Value) error {
	r := avroReader{data: v[0].Data}
	unscaled, err := r.bytes()
	if err != nil {
		return err
	}
	scale, size := binary.Varint(r.data[r.at:])
	if size <= 0 || r.at+size != len(r.data) {
		return errAvroNumber
	}
	return setDecimalText(t, &v[0], unscaled, int(scale))
}
