package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxOptionDepth bounds the nesting of an option's value, so that with the messages around it, it is within maxProtobufDepth.
const maxOptionDepth = 12

func (w *protobufWriter) optionStatements(d protoreflect.Descriptor) []string {
	var statements []string
	for _, option := range w.options(d.Options(), d.FullName()) {
		statements = append(statements, "option "+option)
	}
	return statements
}

// fieldOptions includes the two things that a text writes as options and a descriptor does not.
func (w *protobufWriter) fieldOptions(field protoreflect.FieldDescriptor) []string {
	options := w.options(field.Options(), field.FullName().Parent())
	if field.HasDefault() {
		options = append(options, "default = "+w.optionValue(field, field.Default()))
	}
	// Some descriptors give every field its JSON name, and some only those that have a name of their own.
	if !field.IsExtension() && field.JSONName() != defaultJSONName(field.Name()) {
		options = append(options, "json_name = "+quoteProtobuf(field.JSONName()))
	}
	return options
}

// options returns each option as NAME = VALUE, in the order of their names. An option that no import defines is left out.
func (w *protobufWriter) options(options proto.Message, scope protoreflect.FullName) []string {
	encoded, err := proto.MarshalOptions{AllowPartial: true}.Marshal(options)
	if err != nil || len(encoded) == 0 {
		w.err = cmp.Or(w.err, err)
		return nil
	}
	// Custom options are unknown fields until they are decoded with the file's own types.
	resolved := options.ProtoReflect().New()
	decoder := proto.UnmarshalOptions{Resolver: w.types, AllowPartial: true, RecursionLimit: maxOptionDepth}
	if err := decoder.Unmarshal(encoded, resolved.Interface()); err != nil {
		w.err = fmt.Errorf("an option in %q is malformed, or is nested more than %d deep: %w", scope, maxOptionDepth, err)
		return nil
	}

	fields := populatedFields(resolved)
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.TextName(), b.TextName()) })
	var list []string
	for _, field := range fields {
		name := string(field.Name())
		if full := string(field.FullName()); isMetaOption(full) {
			// Confluent's clients look for these by their exact names.
			name = "(" + full + ")"
		} else if field.IsExtension() {
			name = "(" + w.fullName(full, scope) + ")"
		}
		for _, value := range w.optionValues(field, resolved.Get(field)) {
			list = append(list, name+" = "+value)
		}
	}
	return list
}

// optionValues returns a field's value, or each value if it is repeated.
func (w *protobufWriter) optionValues(field protoreflect.FieldDescriptor, value protoreflect.Value) []string {
	var values []string
	switch {
	case field.IsMap():
		value.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
			entry := []string{"key: " + w.optionValue(field.MapKey(), key.Value()), "value: " + w.optionValue(field.MapValue(), value)}
			values = append(values, enclose("{", entry, "}"))
			return true
		})
		slices.Sort(values)
	case field.IsList():
		for _, item := range all(value.List()) {
			values = append(values, w.optionValue(field, item))
		}
	default:
		values = append(values, w.optionValue(field, value))
	}
	return values
}

func (w *protobufWriter) optionValue(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch field.Kind() {
	case protoreflect.StringKind:
		return quoteProtobuf(value.String())
	case protoreflect.BytesKind:
		return quoteProtobuf(string(value.Bytes()))
	case protoreflect.FloatKind:
		return formatProtobufFloat(value.Float(), 32)
	case protoreflect.DoubleKind:
		return formatProtobufFloat(value.Float(), 64)
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return string(known.Name())
		}
		return value.String()
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return w.optionMessage(value.Message())
	default:
		return value.String()
	}
}

func (w *protobufWriter) optionMessage(message protoreflect.Message) string {
	var entries []string
	for _, field := range populatedFields(message) {
		values := w.optionValues(field, message.Get(field))
		if len(values) == 1 {
			entries = append(entries, field.TextName()+": "+values[0])
		} else {
			entries = append(entries, field.TextName()+": "+enclose("[", values, "]"))
		}
	}
	return enclose("{", entries, "}")
}

func populatedFields(message protoreflect.Message) []protoreflect.FieldDescriptor {
	var fields []protoreflect.FieldDescriptor
	message.Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		fields = append(fields, field)
		return true
	})
	slices.SortFunc(fields, byNumber)
	return fields
}

// bracketed returns options as they follow a field or an enum's value.
func bracketed(options []string) string {
	switch len(options) {
	case 0:
		return ""
	case 1:
		return " [" + options[0] + "]"
	default:
		return " " + enclose("[", options, "]")
	}
}

// enclose puts items between brackets, indented and each on a line of its own.
func enclose(opening string, items []string, closing string) string {
	if len(items) == 0 {
		return opening + closing
	}
	return opening + strings.ReplaceAll("\n"+strings.Join(items, ",\n"), "\n", "\n  ") + "\n" + closing
}

func formatProtobufFloat(number float64, bits int) string {
	switch {
	case math.IsNaN(number):
		return "nan"
	case math.IsInf(number, 1):
		return "inf"
	case math.IsInf(number, -1):
		return "-inf"
	default:
		return strconv.FormatFloat(number, 'g', -1, bits)
	}
}

// quoteProtobuf returns a string literal. It uses only the escapes that every parser of .proto files knows.
func quoteProtobuf(text string) string {
	out := []byte{'"'}
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == '"', r == '\\':
			out = append(out, '\\', text[0])
		case r == '\n':
			out = append(out, `\n`...)
		case r < ' ', r == 0x7f, r == utf8.RuneError:
			size = 1
			out = fmt.Appendf(out, `\%03o`, text[0])
		default:
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return string(append(out, '"'))
}

// defaultJSONName drops a name's underscores, and capitalizes the letter after each.
func defaultJSONName(name protoreflect.Name) string {
	words := strings.Split(string(name), "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
