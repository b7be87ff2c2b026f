package schema

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// protobufComparison applies the rules of Confluent's registry, which follow "Updating A Message Type" in Protobuf's guide.
// Fields are matched by number and messages by name. Enums, services and the names of fields may change freely.
// A path is made of the names of messages and fields.
type protobufComparison struct {
	comparison[protoreflect.MessageDescriptor]
}

func protobufProblems(reader, writer protoreflect.FileDescriptor) problems {
	var c protobufComparison
	var found problems
	if reader.Package() != writer.Package() {
		found = problemf("PACKAGE_CHANGED", "the reader's package is %q, and the writer's is %q", reader.Package(), writer.Package())
	}
	found.add(c.declared(reader.Messages(), writer.Messages()))
	return c.conclude(found)
}

// declared compares the messages that a file or a message declares.
func (c *protobufComparison) declared(reader, writer protoreflect.MessageDescriptors) problems {
	c.spend(writer.Len())
	var found problems
	for _, written := range all(writer) {
		if written.IsMapEntry() {
			continue
		}
		name := string(written.Name())
		if counterpart := reader.ByName(written.Name()); counterpart != nil {
			found.add(c.compare(counterpart, written, c.messages), name)
		} else {
			found.add(problemf("MESSAGE_REMOVED", "the reader lacks the writer's message %s", name), name)
		}
	}
	return found
}

func (c *protobufComparison) messages(reader, writer protoreflect.MessageDescriptor) problems {
	c.spend(reader.Fields().Len() + writer.Fields().Len())
	var found problems
	for _, field := range all(reader.Fields()) {
		written := writer.Fields().ByNumber(field.Number())
		if written != nil {
			found.add(c.fields(field, written), string(field.Name()))
		} else if field.Cardinality() == protoreflect.Required {
			found.add(problemf("REQUIRED_FIELD_ADDED", "the reader requires field %d, which the writer lacks", field.Number()),
				string(field.Name()))
		}
	}
	for _, written := range all(writer.Fields()) {
		if written.Cardinality() == protoreflect.Required && reader.Fields().ByNumber(written.Number()) == nil {
			found.add(problemf("REQUIRED_FIELD_REMOVED", "the reader lacks the writer's required field %d", written.Number()),
				string(written.Name()))
		}
	}
	for _, oneof := range all(reader.Oneofs()) {
		found.add(newlyExclusive(oneof, writer), string(oneof.Name()))
	}
	for _, oneof := range all(writer.Oneofs()) {
		found.add(lostAlternatives(reader, oneof), string(oneof.Name()))
	}
	found.add(c.declared(reader.Messages(), writer.Messages()))
	return found
}

// newlyExclusive finds whether the writer may set two fields of the reader's oneof at once, of which the reader would keep one.
func newlyExclusive(oneof protoreflect.OneofDescriptor, writer protoreflect.MessageDescriptor) problems {
	plainFields := 0
	oneofs := map[protoreflect.Name]bool{}
	for _, field := range all(oneof.Fields()) {
		written := writer.Fields().ByNumber(field.Number())
		switch {
		case written == nil:
		case declaredOneof(written) == nil:
			plainFields++
		default:
			oneofs[written.ContainingOneof().Name()] = true
		}
	}
	const cause = "the reader's oneof has fields that the writer may set together"
	switch {
	case plainFields > 1:
		return problemf("MULTIPLE_FIELDS_MOVED_TO_ONEOF", cause)
	case plainFields+len(oneofs) > 1:
		return problemf("FIELD_MOVED_TO_EXISTING_ONEOF", cause)
	default:
		return nil
	}
}

// lostAlternatives finds the fields of the writer's oneof that the reader lacks. A oneof may be dropped, but only as a whole.
func lostAlternatives(reader protoreflect.MessageDescriptor, oneof protoreflect.OneofDescriptor) problems {
	lost := slices.DeleteFunc(all(oneof.Fields()), func(written protoreflect.FieldDescriptor) bool {
		return reader.Fields().ByNumber(written.Number()) != nil
	})
	if oneof.IsSynthetic() || (len(lost) == oneof.Fields().Len() && reader.Oneofs().ByName(oneof.Name()) == nil) {
		return nil
	}
	var found problems
	for _, written := range lost {
		found.add(problemf("ONEOF_FIELD_REMOVED", "the reader lacks field %d of the writer's oneof", written.Number()),
			string(written.Name()))
	}
	return found
}

func (c *protobufComparison) fields(reader, writer protoreflect.FieldDescriptor) problems {
	mismatch := func(code string) problems {
		return problemf(code, "the reader's %s cannot read the writer's %s", describeField(reader), describeField(writer))
	}
	switch {
	case reader.IsMap() != writer.IsMap(), (reader.Message() == nil) != (writer.Message() == nil):
		return mismatch("FIELD_KIND_CHANGED")
	case reader.IsMap():
		var found problems
		found.add(c.fields(reader.MapKey(), writer.MapKey()), "key")
		found.add(c.fields(reader.MapValue(), writer.MapValue()), "value")
		return found
	case reader.Message() == nil && encodingOf(reader.Kind()) != encodingOf(writer.Kind()):
		return mismatch("FIELD_SCALAR_KIND_CHANGED")
	case reader.Message() == nil && numericLabelChanged(reader, writer):
		return mismatch("FIELD_NUMERIC_LABEL_CHANGED")
	case reader.Message() == nil:
		return nil
	case nameInPackage(reader.Message()) != nameInPackage(writer.Message()):
		return mismatch("FIELD_NAMED_TYPE_CHANGED")
	case reader.Message().ParentFile().Path() == rootFileName && writer.Message().ParentFile().Path() == rootFileName:
		// These two are compared where they are declared.
		return nil
	default:
		return c.compare(reader.Message(), writer.Message(), c.messages)
	}
}

// encodingOf returns one kind for all the scalars that can be read as each other.
func encodingOf(kind protoreflect.Kind) protoreflect.Kind {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind:
		return protoreflect.BytesKind
	default:
		return kind
	}
}

// numericLabelChanged matters because repeated numbers may be packed. Confluent's registry objects only if both fields have a label.
func numericLabelChanged(reader, writer protoreflect.FieldDescriptor) bool {
	if encodingOf(reader.Kind()) == protoreflect.BytesKind || writtenLabel(reader) == "" || writtenLabel(writer) == "" {
		return false
	}
	return writtenLabel(reader) != writtenLabel(writer)
}

func nameInPackage(message protoreflect.MessageDescriptor) string {
	return strings.TrimPrefix(string(message.FullName()), string(message.ParentFile().Package())+".")
}

func describeField(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "map"
	case field.Message() != nil:
		return "message " + string(field.Message().FullName())
	default:
		return strings.TrimSpace(writtenLabel(field) + " " + field.Kind().String())
	}
}
