package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// A protobufWriter prints a descriptor as a .proto file, in the layout of Confluent's registry: no comments, and within a message
// what is reserved, options, fields, oneofs, extensions, messages and enums, in that order. Messages always keep their order.
type protobufWriter struct {
	file protoreflect.FileDescriptor
	// normalized sorts imports, fields and values, qualifies every name in full, and never spells out a map's entry.
	normalized bool

	visible  *protoregistry.Files // the file and all that it imports
	packages map[protoreflect.FullName]bool
	types    *dynamicpb.Types
	implied  map[protoreflect.FullName]bool // the messages that are printed with their fields: groups and most entries

	out    strings.Builder
	indent int
	err    error
}

func formatProtobuf(file protoreflect.FileDescriptor, normalized bool) (string, error) {
	w := &protobufWriter{
		file:       file,
		normalized: normalized,
		visible:    new(protoregistry.Files),
		packages:   map[protoreflect.FullName]bool{},
		implied:    map[protoreflect.FullName]bool{},
	}
	if err := w.makeVisible(file); err != nil {
		return "", err
	}
	w.types = dynamicpb.NewTypes(w.visible)
	w.writeFile()
	return w.out.String(), w.err
}

func (w *protobufWriter) makeVisible(file protoreflect.FileDescriptor) error {
	if _, err := w.visible.FindFileByPath(file.Path()); err == nil {
		return nil
	}
	for name := file.Package(); name != ""; name = name.Parent() {
		w.packages[name] = true
	}
	if err := w.visible.RegisterFile(file); err != nil {
		return err
	}
	for _, imported := range all(file.Imports()) {
		if err := w.makeVisible(imported.FileDescriptor); err != nil {
			return err
		}
	}
	return nil
}

// line writes one statement, which may run over several lines.
func (w *protobufWriter) line(format string, args ...any) {
	if w.out.Len() > maxTotalBytes {
		w.err = fmt.Errorf("the schema has more than %d bytes once it is formatted", maxTotalBytes)
		return
	}
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		w.out.WriteString(strings.Repeat("  ", w.indent) + line + "\n")
	}
}

// block writes a statement with a body in braces.
func (w *protobufWriter) block(head string, body func()) {
	w.line("%s {", head)
	w.indent++
	body()
	w.indent--
	w.line("}")
}

// section writes items after a blank line, unless they are the first in their block or there are none.
func section[T any](w *protobufWriter, items []T, write func(T)) {
	if len(items) > 0 && w.out.Len() > 0 && !strings.HasSuffix(w.out.String(), "{\n") {
		w.out.WriteString("\n")
	}
	for _, item := range items {
		write(item)
	}
}

func (w *protobufWriter) statements(statements []string) {
	section(w, statements, func(statement string) { w.line("%s;", statement) })
}

func (w *protobufWriter) writeFile() {
	switch {
	case w.file.Syntax() == protoreflect.Editions:
		edition := protodesc.ToFileDescriptorProto(w.file).GetEdition()
		w.line("edition = %q;", strings.TrimPrefix(edition.String(), "EDITION_"))
	case w.file.Syntax() == protoreflect.Proto3 || !w.normalized || w.file.Messages().Len() == 0:
		w.line("syntax = %q;", w.file.Syntax())
	}
	if w.file.Package() != "" {
		w.line("package %s;", w.file.Package())
	}

	var plain, public []string
	for _, imported := range all(w.file.Imports()) {
		if imported.IsPublic {
			public = append(public, "import public "+quoteProtobuf(imported.Path()))
		} else {
			plain = append(plain, "import "+quoteProtobuf(imported.Path()))
		}
	}
	if w.normalized {
		slices.Sort(plain)
		slices.Sort(public)
	}
	w.statements(append(plain, public...))
	w.statements(w.optionStatements(w.file))
	w.findImplied(w.file.Messages(), all(w.file.Extensions()))
	w.writeTypes(w.file.Messages(), w.file.Enums())
	w.writeExtensions(w.file.Extensions())
	section(w, all(w.file.Services()), w.writeService)
}

// findImplied notes which of some sibling messages need no declaration, given the fields that are declared beside them.
func (w *protobufWriter) findImplied(messages protoreflect.MessageDescriptors, fields []protoreflect.FieldDescriptor) {
	entries := map[protoreflect.FullName]bool{}
	for _, field := range fields {
		if w.isGroup(field) {
			w.implied[field.Message().FullName()] = true
		}
		if field.IsMap() {
			entries[field.Message().FullName()] = true
		}
	}
	for _, message := range slices.Backward(all(messages)) {
		name := message.FullName()
		switch {
		case entries[name]:
			w.implied[name] = true
		case !w.implied[name] && !w.normalized:
			// The entries before this message count towards its position.
			return
		}
	}
}

func (w *protobufWriter) isGroup(field protoreflect.FieldDescriptor) bool {
	return field.Kind() == protoreflect.GroupKind && w.file.Syntax() == protoreflect.Proto2
}

func (w *protobufWriter) writeTypes(messages protoreflect.MessageDescriptors, enums protoreflect.EnumDescriptors) {
	var declared []protoreflect.Descriptor
	for _, message := range all(messages) {
		if !w.implied[message.FullName()] {
			declared = append(declared, message)
		}
	}
	for _, enum := range all(enums) {
		declared = append(declared, enum)
	}
	section(w, declared, func(d protoreflect.Descriptor) {
		switch d := d.(type) {
		case protoreflect.MessageDescriptor:
			w.writeMessage("message "+string(d.Name()), d)
		case protoreflect.EnumDescriptor:
			w.writeEnum(d)
		}
	})
}

func (w *protobufWriter) writeMessage(head string, message protoreflect.MessageDescriptor) {
	w.findImplied(message.Messages(), append(all(message.Fields()), all(message.Extensions())...))
	var fields []protoreflect.FieldDescriptor
	var oneofs []protoreflect.OneofDescriptor
	listed := map[protoreflect.OneofDescriptor]bool{}
	for _, field := range w.ordered(all(message.Fields())) {
		oneof := declaredOneof(field)
		if oneof == nil {
			fields = append(fields, field)
		} else if !listed[oneof] {
			listed[oneof] = true
			oneofs = append(oneofs, oneof)
		}
	}

	var reserved [][2]int64
	for _, r := range all(message.ReservedRanges()) {
		reserved = append(reserved, [2]int64{int64(r[0]), int64(r[1]) - 1})
	}
	var ranges []string
	for i, r := range all(message.ExtensionRanges()) {
		numbers := formatRange(int64(r[0]), int64(r[1])-1, int64(protowire.MaxValidNumber))
		ranges = append(ranges, "extensions "+numbers+bracketed(w.options(message.ExtensionRangeOptions(i), message.FullName().Parent())))
	}
	opening := w.reservedStatements(reserved, int64(protowire.MaxValidNumber), message.ReservedNames())
	options := w.optionStatements(message)
	contents := message.Fields().Len() + message.Messages().Len() + message.Enums().Len() + message.Extensions().Len()
	if contents+len(ranges)+len(opening)+len(options) == 0 {
		w.line("%s {}", head)
		return
	}

	w.block(head, func() {
		w.statements(opening)
		w.statements(options)
		section(w, fields, w.writeField)
		section(w, oneofs, w.writeOneof)
		w.statements(ranges)
		w.writeExtensions(message.Extensions())
		w.writeTypes(message.Messages(), message.Enums())
	})
}

func (w *protobufWriter) writeOneof(oneof protoreflect.OneofDescriptor) {
	w.block("oneof "+string(oneof.Name()), func() {
		w.statements(w.optionStatements(oneof))
		section(w, w.ordered(all(oneof.Fields())), w.writeField)
	})
}

func (w *protobufWriter) writeField(field protoreflect.FieldDescriptor) {
	scope := field.FullName().Parent()
	label := ""
	if word := writtenLabel(field); word != "" {
		label = word + " "
	}
	options := bracketed(w.fieldOptions(field))
	switch {
	case w.isGroup(field):
		w.writeMessage(fmt.Sprintf("%sgroup %s = %d%s", label, field.Message().Name(), field.Number(), options), field.Message())
	case field.IsMap() && w.implied[field.Message().FullName()]:
		value := w.fieldType(field.MapValue(), field.Message().FullName())
		w.line("map<%s, %s> %s = %d%s;", field.MapKey().Kind(), value, field.Name(), field.Number(), options)
	default:
		w.line("%s%s %s = %d%s;", label, w.fieldType(field, scope), field.Name(), field.Number(), options)
	}
}

func (w *protobufWriter) fieldType(field protoreflect.FieldDescriptor, scope protoreflect.FullName) string {
	switch {
	case field.Message() != nil:
		return w.typeName(field.Message(), scope)
	case field.Enum() != nil:
		return w.typeName(field.Enum(), scope)
	default:
		return field.Kind().String()
	}
}

// writeExtensions writes a block for each run of fields that extend one message.
func (w *protobufWriter) writeExtensions(extensions protoreflect.ExtensionDescriptors) {
	var runs [][]protoreflect.FieldDescriptor
	for i, field := range all(extensions) {
		if i == 0 || field.ContainingMessage().FullName() != extensions.Get(i-1).ContainingMessage().FullName() {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], field)
	}
	section(w, runs, func(run []protoreflect.FieldDescriptor) {
		w.block("extend "+w.typeName(run[0].ContainingMessage(), run[0].FullName().Parent()), func() {
			section(w, w.ordered(run), w.writeField)
		})
	})
}

func (w *protobufWriter) writeEnum(enum protoreflect.EnumDescriptor) {
	var reserved [][2]int64
	for _, r := range all(enum.ReservedRanges()) {
		reserved = append(reserved, [2]int64{int64(r[0]), int64(r[1])})
	}
	values := all(enum.Values())
	if w.normalized {
		// Negative numbers go last, because an open enum must begin with zero.
		slices.SortFunc(values, func(a, b protoreflect.EnumValueDescriptor) int {
			return cmp.Or(cmp.Compare(uint32(a.Number()), uint32(b.Number())), cmp.Compare(a.Name(), b.Name()))
		})
	}
	w.block("enum "+string(enum.Name()), func() {
		w.statements(append(w.reservedStatements(reserved, math.MaxInt32, enum.ReservedNames()), w.optionStatements(enum)...))
		for _, value := range values {
			w.line("%s = %d%s;", value.Name(), value.Number(), bracketed(w.options(value.Options(), enum.FullName().Parent())))
		}
	})
}

func (w *protobufWriter) writeService(service protoreflect.ServiceDescriptor) {
	argument := func(message protoreflect.MessageDescriptor, streams bool) string {
		if streams {
			return "stream " + w.typeName(message, service.FullName())
		}
		return w.typeName(message, service.FullName())
	}
	w.block("service "+string(service.Name()), func() {
		w.statements(w.optionStatements(service))
		section(w, all(service.Methods()), func(method protoreflect.MethodDescriptor) {
			head := fmt.Sprintf("rpc %s (%s) returns (%s)", method.Name(),
				argument(method.Input(), method.IsStreamingClient()), argument(method.Output(), method.IsStreamingServer()))
			options := w.optionStatements(method)
			if len(options) == 0 {
				w.line("%s;", head)
				return
			}
			w.block(head, func() { w.statements(options) })
		})
	})
}

// reservedStatements returns a statement for each range, whose ends are inclusive, and for each name.
func (w *protobufWriter) reservedStatements(ranges [][2]int64, highest int64, names protoreflect.Names) []string {
	sortedNames := all(names)
	if w.normalized {
		slices.SortFunc(ranges, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
		slices.Sort(sortedNames)
	}
	var statements []string
	for _, r := range ranges {
		statements = append(statements, "reserved "+formatRange(r[0], r[1], highest))
	}
	for _, name := range sortedNames {
		if w.file.Syntax() == protoreflect.Editions && name.IsValid() {
			statements = append(statements, "reserved "+string(name))
		} else {
			statements = append(statements, "reserved "+quoteProtobuf(string(name)))
		}
	}
	return statements
}

func formatRange(first, last, highest int64) string {
	switch last {
	case first:
		return strconv.FormatInt(first, 10)
	case highest:
		return fmt.Sprintf("%d to max", first)
	default:
		return fmt.Sprintf("%d to %d", first, last)
	}
}

func (w *protobufWriter) ordered(fields []protoreflect.FieldDescriptor) []protoreflect.FieldDescriptor {
	if w.normalized {
		slices.SortFunc(fields, byNumber)
	}
	return fields
}

func byNumber(a, b protoreflect.FieldDescriptor) int {
	return cmp.Compare(a.Number(), b.Number())
}

// typeName returns how a scope names a type. A descriptor does not say how its text did, so this chooses as a person would:
// the shortest name for a type of the same package, and otherwise the full name.
func (w *protobufWriter) typeName(target protoreflect.Descriptor, scope protoreflect.FullName) string {
	full := string(target.FullName())
	if w.normalized {
		return "." + full
	}
	if target.ParentFile().Package() == w.file.Package() {
		for d := target; d.Parent() != nil; d = d.Parent() {
			name := strings.TrimPrefix(full, string(d.FullName().Parent())+".")
			if w.resolves(name, scope, full) {
				return name
			}
		}
	}
	return w.fullName(full, scope)
}

// fullName returns a full name, with a leading dot if something nearer to the scope would hide it.
func (w *protobufWriter) fullName(full string, scope protoreflect.FullName) string {
	if w.resolves(full, scope, full) {
		return full
	}
	return "." + full
}

// resolves reports whether a name, written in a scope, is sure to mean what has a full name.
// Protobuf looks for the name's first part in the scope, and then in each scope around it.
func (w *protobufWriter) resolves(name string, scope protoreflect.FullName, full string) bool {
	first, _, _ := strings.Cut(name, ".")
	if isProtobufKeyword(first) {
		return false
	}
	for {
		candidate := scope.Append(protoreflect.Name(first))
		if _, err := w.visible.FindDescriptorByName(candidate); err == nil || w.packages[candidate] {
			return string(scope.Append(protoreflect.Name(name))) == full
		}
		if scope == "" {
			return false
		}
		scope = scope.Parent()
	}
}

// isProtobufKeyword reports whether a word would not be taken for a type's name where one is expected.
func isProtobufKeyword(word string) bool {
	switch word {
	case "double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64",
		"bool", "string", "bytes", "group", "map", "stream", "optional", "required", "repeated",
		"message", "enum", "oneof", "option", "reserved", "extend", "extensions":
		return true
	default:
		return false
	}
}

// writtenLabel returns the label that a field has in a text, or "".
func writtenLabel(field protoreflect.FieldDescriptor) string {
	syntax := field.ParentFile().Syntax()
	switch {
	case field.Cardinality() == protoreflect.Repeated:
		return "repeated"
	case syntax == protoreflect.Editions, declaredOneof(field) != nil:
		return ""
	case field.Cardinality() == protoreflect.Required:
		return "required"
	case syntax == protoreflect.Proto2, field.HasOptionalKeyword():
		return "optional"
	default:
		return ""
	}
}

// declaredOneof returns a field's oneof, unless that is only how a descriptor says `optional`.
func declaredOneof(field protoreflect.FieldDescriptor) protoreflect.OneofDescriptor {
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		return oneof
	}
	return nil
}

// all returns one of protoreflect's lists as a slice.
func all[T any](list interface {
	Len() int
	Get(i int) T
}) []T {
	items := make([]T, list.Len())
	for i := range items {
		items[i] = list.Get(i)
	}
	return items
}
