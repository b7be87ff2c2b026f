package decode

import (
	"encoding/binary"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// A protoMessage reads the messages of one type.
type protoMessage struct {
	// of is the type that results. It differs from stored if the message is a logical type or is unwrapped.
	of      *tape.Type
	stored  *tape.Type
	logical *logical
	// unwrap is set if the message stands for the one field that it has a value for.
	unwrap   bool
	fields   []protoField
	byNumber map[protowire.Number]int
	oneofs   int
}

// A protoField reads one field of a message.
type protoField struct {
	name []byte
	kind protoreflect.Kind
	wire protowire.Type
	// of is the field's type, and single is that of one value of it. They differ if it is repeated.
	of          *tape.Type
	single      *tape.Type
	isRepeated  bool
	hasPresence bool
	// oneof is the index of the field's oneof, or -1.
	oneof   int
	message *protoMessage
	// logical stands in for the message's own.
	logical *logical
	symbols map[int32][]byte
}

// findMessage returns the message with a full name, the first message if the name is empty, or nil.
func findMessage(messages protoreflect.MessageDescriptors, name string) protoreflect.MessageDescriptor {
	for i := range messages.Len() {
		message := messages.Get(i)
		if name == "" || name == string(message.FullName()) {
			return message
		}
		if rest, ok := strings.CutPrefix(name, string(message.FullName())); ok && rest[0] == '.' {
			return findMessage(message.Messages(), name)
		}
	}
	return nil
}

type protoCompiler struct {
	*budget
	messages map[protoreflect.FullName]*protoMessage
	enums    map[protoreflect.FullName]map[int32][]byte
}

func compileProtobuf(message protoreflect.MessageDescriptor, b *budget) (plan, error) {
	c := protoCompiler{
		budget:   b,
		messages: map[protoreflect.FullName]*protoMessage{},
		enums:    map[protoreflect.FullName]map[int32][]byte{},
	}
	return c.compile(message)
}

func (c *protoCompiler) compile(descriptor protoreflect.MessageDescriptor) (*protoMessage, error) {
	if m := c.messages[descriptor.FullName()]; m != nil {
		return m, nil
	}
	m := &protoMessage{stored: &tape.Type{Kind: tape.Struct}, byNumber: map[protowire.Number]int{}, oneofs: descriptor.Oneofs().Len()}
	m.of = m.stored
	m.setWellKnown(descriptor)
	c.messages[descriptor.FullName()] = m

	for i := range descriptor.Fields().Len() {
		field := descriptor.Fields().Get(i)
		f, err := c.compileField(field)
		if err != nil {
			return nil, err
		}
		// A map's key is never null, nor is its value, whatever the syntax says of their presence.
		f.hasPresence = f.hasPresence && !descriptor.IsMapEntry()
		m.fields = append(m.fields, f)
		m.byNumber[field.Number()] = i
		m.stored.AddField(string(field.Name()), f.of)
	}
	return m, nil
}

func (c *protoCompiler) compileField(field protoreflect.FieldDescriptor) (f protoField, err error) {
	if err := c.spend(); err != nil {
		return f, err
	}
	f = protoField{
		name:        []byte(field.Name()),
		kind:        field.Kind(),
		isRepeated:  field.Cardinality() == protoreflect.Repeated,
		hasPresence: field.HasPresence(),
		oneof:       -1,
	}
	f.single, f.wire = protoType(field.Kind())
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		f.oneof = oneof.Index()
	}
	if enum := field.Enum(); enum != nil {
		f.symbols = c.symbols(enum)
	}
	if message := field.Message(); message != nil {
		if f.message, err = c.compile(message); err != nil {
			return f, err
		}
		f.single = f.message.of
		f.logical = f.message.logical
		if declared := declaredDecimal(field); declared != nil {
			f.logical = declared
			f.single = declared.of
		}
	}

	switch {
	case field.IsMap():
		f.of = &tape.Type{Kind: tape.Map, Key: f.message.fields[0].of, Element: f.message.fields[1].of}
	case f.isRepeated:
		f.of = &tape.Type{Kind: tape.List, Element: f.single}
	default:
		f.of = f.single
	}
	return f, nil
}

func (c *protoCompiler) symbols(enum protoreflect.EnumDescriptor) map[int32][]byte {
	if symbols := c.enums[enum.FullName()]; symbols != nil {
		return symbols
	}
	symbols := map[int32][]byte{}
	// It goes backwards so that the first of several aliases wins.
	for i := enum.Values().Len() - 1; i >= 0; i-- {
		value := enum.Values().Get(i)
		symbols[int32(value.Number())] = []byte(value.Name())
	}
	c.enums[enum.FullName()] = symbols
	return symbols
}

// unsignedLong holds every uint64.
var unsignedLong = &tape.Type{Kind: tape.Decimal, Precision: 20}

// protoType returns the type of a kind of field, which is nil for a message, and how it is written.
func protoType(kind protoreflect.Kind) (*tape.Type, protowire.Type) {
	switch kind {
	case protoreflect.BoolKind:
		return tape.Of(tape.Boolean), protowire.VarintType
	case protoreflect.EnumKind:
		return tape.Of(tape.String), protowire.VarintType
	case protoreflect.Int32Kind, protoreflect.Sint32Kind:
		return tape.Of(tape.Int), protowire.VarintType
	case protoreflect.Uint32Kind, protoreflect.Int64Kind, protoreflect.Sint64Kind:
		return tape.Of(tape.Long), protowire.VarintType
	case protoreflect.Uint64Kind:
		return unsignedLong, protowire.VarintType
	case protoreflect.Sfixed32Kind:
		return tape.Of(tape.Int), protowire.Fixed32Type
	case protoreflect.Fixed32Kind:
		return tape.Of(tape.Long), protowire.Fixed32Type
	case protoreflect.FloatKind:
		return tape.Of(tape.Float), protowire.Fixed32Type
	case protoreflect.Sfixed64Kind:
		return tape.Of(tape.Long), protowire.Fixed64Type
	case protoreflect.Fixed64Kind:
		return unsignedLong, protowire.Fixed64Type
	case protoreflect.DoubleKind:
		return tape.Of(tape.Double), protowire.Fixed64Type
	case protoreflect.StringKind:
		return tape.Of(tape.String), protowire.BytesType
	case protoreflect.BytesKind:
		return tape.Of(tape.Binary), protowire.BytesType
	case protoreflect.GroupKind:
		return nil, protowire.StartGroupType
	default:
		return nil, protowire.BytesType
	}
}

const confluentDecimal = "confluent.type.Decimal"

func (m *protoMessage) setWellKnown(descriptor protoreflect.MessageDescriptor) {
	switch descriptor.FullName() {
	case "google.protobuf.Timestamp":
		m.logical = &logical{of: tape.Of(tape.TimestampTZ), convert: convertTimestamp}
	case "google.type.Date":
		m.logical = &logical{of: tape.Of(tape.Date), convert: convertDate}
	case "google.type.TimeOfDay":
		m.logical = &logical{of: tape.Of(tape.Time), convert: convertTimeOfDay}
	case confluentDecimal:
		m.logical = variableDecimal()
	case "google.protobuf.Struct", "google.protobuf.ListValue", "google.protobuf.Value":
		const kindsOfValue = 6
		m.unwrap = descriptor.Fields().Len() <= kindsOfValue
		m.of = tape.Of(tape.JSON)
	case "google.protobuf.BoolValue", "google.protobuf.Int32Value", "google.protobuf.Int64Value", "google.protobuf.UInt32Value",
		"google.protobuf.UInt64Value", "google.protobuf.FloatValue", "google.protobuf.DoubleValue", "google.protobuf.StringValue",
		"google.protobuf.BytesValue", "google.type.Decimal":
		// A schema may define a message of its own under one of these names.
		fields := descriptor.Fields()
		if fields.Len() == 1 && fields.Get(0).Message() == nil && !fields.Get(0).IsList() {
			m.unwrap = true
			m.of, _ = protoType(fields.Get(0).Kind())
		}
	}
	if m.logical != nil {
		m.of = m.logical.of
	}
}

func convertTimestamp(_ *tape.Tape, v tape.Value) error {
	// These are the years 1 and 9999, which timestamp.proto sets as the limits.
	const earliest, latest = -62135596800, 253402300799
	seconds := numberIn(v, "seconds")
	nanos := numberIn(v, "nanos")
	if seconds < earliest || seconds > latest || nanos < 0 || nanos >= 1e9 {
		return errors.New("the timestamp is out of range")
	}
	setTime(&v[0], time.Unix(seconds, nanos))
	return nil
}

func convertDate(_ *tape.Tape, v tape.Value) error {
	year := int(numberIn(v, "year"))
	month := time.Month(numberIn(v, "month"))
	day := int(numberIn(v, "day"))
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	if year < 1 || year > 9999 || date.Year() != year || date.Month() != month || date.Day() != day {
		return errors.New("the date lacks its year, month or day, or there is no such day")
	}
	v[0].Number = date.Unix() / secondsPerDay
	return nil
}

func convertTimeOfDay(_ *tape.Tape, v tape.Value) error {
	hours := numberIn(v, "hours")
	minutes := numberIn(v, "minutes")
	seconds := numberIn(v, "seconds")
	nanos := numberIn(v, "nanos")
	if min(hours, minutes, seconds, nanos) < 0 || hours > 23 || minutes > 59 || seconds > 59 || nanos >= 1e9 {
		return errors.New("the time is not within a day")
	}
	setTime(&v[0], time.Unix(hours*3600+minutes*60+seconds, nanos))
	return nil
}

// declaredDecimal returns the decimal that a field of Confluent's type declares with the option confluent.field_meta, or nil.
func declaredDecimal(field protoreflect.FieldDescriptor) *logical {
	if field.Message().FullName() != confluentDecimal {
		return nil
	}
	parameters := confluentParameters(field)
	scale, err := strconv.Atoi(parameters["scale"])
	if err != nil {
		return nil
	}
	precision, err := strconv.Atoi(parameters["precision"])
	if err != nil {
		precision = tape.MaxPrecision
	}
	declared := decimal(precision, scale)
	if declared.of.Kind != tape.Decimal {
		return nil
	}
	// Each value has a scale of its own, which may differ from the field's.
	asText := variableDecimal()
	return &logical{of: declared.of, convert: func(t *tape.Tape, v tape.Value) error {
		if err := asText.convert(t, v); err != nil {
			return err
		}
		if err := setUnscaled(&v[0], v[0].Data, scale); err != nil {
			return err
		}
		return declared.convert(t, v)
	}}
}

// confluentParameters returns the params of a field's confluent.field_meta. It reads the options as bytes, since they hold an
// extension either as a message or as unknown fields, depending on how the schema was written.
func confluentParameters(field protoreflect.FieldDescriptor) map[string]string {
	const fieldMeta, params, key, value = 1088, 2, 1, 2
	options, err := proto.Marshal(field.Options())
	if err != nil {
		return nil
	}
	parameters := map[string]string{}
	for _, meta := range bytesFields(options, fieldMeta) {
		for _, entry := range bytesFields(meta, params) {
			keys := bytesFields(entry, key)
			values := bytesFields(entry, value)
			if len(keys) == 1 && len(values) == 1 {
				parameters[string(keys[0])] = string(values[0])
			}
		}
	}
	return parameters
}

// bytesFields returns the values of a message's length-delimited field.
func bytesFields(message []byte, wanted protowire.Number) [][]byte {
	var values [][]byte
	for len(message) > 0 {
		number, o, size := readOccurrence(message)
		if size < 0 {
			return nil
		}
		if number == wanted && o.wire == protowire.BytesType {
			values = append(values, o.data)
		}
		message = message[size:]
	}
	return values
}

// keepUnsigned returns a uint64 as a Decimal's Data.
func keepUnsigned(t *tape.Tape, n uint64) []byte {
	var data [9]byte
	binary.BigEndian.PutUint64(data[1:], n)
	return tape.Keep(t, data[:])
}
