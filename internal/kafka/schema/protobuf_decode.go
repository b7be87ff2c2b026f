package schema

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// valuesPerMessage is how many scalars take as much memory as an empty message does.
const valuesPerMessage = 8

func (s *Schema) decodeProtobuf(out *jsonOutput, payload []byte) error {
	descriptor, payload, err := s.SplitMessage(payload)
	if err != nil {
		return err
	}
	remaining := maxProtobufValues
	if err := countValues(descriptor, payload, 0, &remaining); err != nil {
		return err
	}
	message := dynamicpb.NewMessage(descriptor)
	decoder := proto.UnmarshalOptions{AllowPartial: true, DiscardUnknown: true, Resolver: new(protoregistry.Types)}
	if err := decoder.Unmarshal(payload, message); err != nil {
		return fmt.Errorf("the payload does not fit the message %s: %w", descriptor.FullName(), err)
	}
	return writeMessage(out, message)
}

// countValues measures a payload before any memory is spent on it.
func countValues(message protoreflect.MessageDescriptor, payload []byte, depth int, remaining *int) error {
	if depth > maxPayloadDepth {
		return fmt.Errorf("the payload is nested more than %d deep", maxPayloadDepth)
	}
	*remaining -= valuesPerMessage
	for len(payload) > 0 && *remaining >= 0 {
		number, wireType, size := protowire.ConsumeField(payload)
		if size < 0 {
			return fmt.Errorf("the payload does not fit the message %s: %w", message.FullName(), protowire.ParseError(size))
		}
		_, _, tagSize := protowire.ConsumeTag(payload)
		contents := payload[tagSize:size]
		payload = payload[size:]
		*remaining--

		field := message.Fields().ByNumber(number)
		switch {
		case field == nil:
			continue
		case wireType == protowire.BytesType:
			contents, _ = protowire.ConsumeBytes(contents)
		case wireType == protowire.StartGroupType:
			contents, _ = protowire.ConsumeGroup(number, contents)
		default:
			continue
		}
		if field.Message() != nil {
			if err := countValues(field.Message(), contents, depth+1, remaining); err != nil {
				return err
			}
		} else if field.IsList() && encodingOf(field.Kind()) != protoreflect.BytesKind {
			// Packed numbers take a byte each at the least.
			*remaining -= len(contents)
		}
	}
	if *remaining < 0 {
		return fmt.Errorf("the payload has more than %d values", maxProtobufValues)
	}
	return nil
}

// writeMessage writes the fields that are set, and those for which being unset means zero.
func writeMessage(out *jsonOutput, message protoreflect.Message) error {
	if writeWellKnown(out, message) {
		return nil
	}
	out.open('{')
	for _, field := range all(message.Descriptor().Fields()) {
		if field.HasPresence() && !message.Has(field) {
			// An absent field adds nothing to the output, so it is counted here, or a wide message would cost time without limit.
			out.limit--
			continue
		}
		out.key(string(field.Name()))
		if err := writeField(out, field, message.Get(field)); err != nil {
			return err
		}
	}
	out.close('}')
	return nil
}

// writeWellKnown writes a message that stands for a time, a number or JSON as that, and reports whether it was one.
func writeWellKnown(out *jsonOutput, message protoreflect.Message) bool {
	descriptor := message.Descriptor()
	switch file := descriptor.ParentFile(); file.Path() {
	case "google/protobuf/timestamp.proto", "google/protobuf/duration.proto", "google/protobuf/struct.proto":
		text, err := protojson.Marshal(message.Interface())
		return err == nil && out.compact(text) == nil
	case "google/protobuf/wrappers.proto":
		field := descriptor.Fields().Get(0)
		return writeValue(out, field, message.Get(field)) == nil
	case "confluent/type/decimal.proto":
		// A reference may have taken the built-in file's place.
		value := descriptor.Fields().ByName("value")
		scale := descriptor.Fields().ByName("scale")
		if value == nil || scale == nil {
			return false
		}
		unscaled, isBytes := message.Get(value).Interface().([]byte)
		digits, isInt := message.Get(scale).Interface().(int32)
		return isBytes && isInt && out.decimal(unscaled, int(digits))
	default:
		return false
	}
}

func writeField(out *jsonOutput, field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch {
	case field.IsList():
		out.open('[')
		for i := range value.List().Len() {
			out.item()
			if err := writeValue(out, field, value.List().Get(i)); err != nil {
				return err
			}
		}
		out.close(']')
	case field.IsMap():
		var keys []protoreflect.MapKey
		value.Map().Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
			keys = append(keys, key)
			return true
		})
		slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return cmp.Compare(a.String(), b.String()) })
		out.open('{')
		for _, key := range keys {
			out.key(key.String())
			if err := writeValue(out, field.MapValue(), value.Map().Get(key)); err != nil {
				return err
			}
		}
		out.close('}')
	default:
		return writeValue(out, field, value)
	}
	return nil
}

func writeValue(out *jsonOutput, field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	if err := out.check(); err != nil {
		return err
	}
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return writeMessage(out, value.Message())
	case protoreflect.StringKind:
		out.string(value.String())
	case protoreflect.BytesKind:
		out.bytes(value.Bytes())
	case protoreflect.FloatKind:
		out.float(value.Float(), 32)
	case protoreflect.DoubleKind:
		out.float(value.Float(), 64)
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			out.string(string(known.Name()))
		} else {
			out.raw(value.String())
		}
	default:
		out.raw(value.String())
	}
	return nil
}
