// Package schema is what Confluent's schema registry defines: schemas in Avro, Protobuf and JSON Schema, when two are the same,
// when one can read what another wrote, and how a record names its schema.
//
// Schemas and payloads come from clients, so each is measured against the limits in limits.go before a library sees it.
// Nothing that a schema names is ever read from a file or the network. It comes from the Source, or it is built in.
package schema

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/twmb/avro"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/yarder-project/yarder/internal/panics"
)

// Kind is a schema's language, by the name that the registry's API gives it.
type Kind string

// The kinds of schema.
const (
	Avro     Kind = "AVRO"
	Protobuf Kind = "PROTOBUF"
	JSON     Kind = "JSON"
)

// Latest stands for a subject's newest version.
const Latest = -1

// A Reference says where to find what a schema names but does not define: an Avro type, a Protobuf import or a JSON Schema's $ref.
type Reference struct {
	Name    string
	Subject string
	Version int
}

// A Definition is a schema as a registry stores it. An empty Kind means Avro, as in the registry's API.
type Definition struct {
	Kind       Kind
	Text       string
	References []Reference
}

// ErrNotFound is a Source's definite answer that there is no such schema.
var ErrNotFound = errors.New("the registry has no such schema")

// A Source is a registry. An error from it that is not ErrNotFound is a passing fault.
type Source interface {
	ByID(ctx context.Context, id int) (Definition, error)
	BySubject(ctx context.Context, subject string, version int) (id int, d Definition, err error)
}

// An InvalidError says that a schema or a payload is wrong, so that trying again cannot help.
type InvalidError struct {
	Err error
}

func (e *InvalidError) Error() string { return e.Err.Error() }

func (e *InvalidError) Unwrap() error { return e.Err }

func invalidf(format string, args ...any) error {
	return &InvalidError{Err: fmt.Errorf(format, args...)}
}

// catchInvalid runs fn, which does no I/O, and reports its error or its panic as an *InvalidError.
func catchInvalid(fn func() error) error {
	err := panics.Catch(fn)
	if err == nil {
		return nil
	}
	if caught, ok := errors.AsType[*panics.PanicError](err); ok {
		// The message goes to a client, who has no use for the stack.
		return invalidf("internal error (please report it): panic: %v", caught.Value)
	}
	// A library's message may quote any amount of its input, and has the cause at one end or the other.
	const kept = 500
	text := err.Error()
	if len(text) > 2*kept {
		text = strings.ToValidUTF8(text[:kept]+"..."+text[len(text)-kept:], "")
	}
	return invalidf("%s", text)
}

// A Schema is a parsed Definition. It never changes. Exactly one of Avro, Protobuf and JSON is set.
type Schema struct {
	Definition
	Avro     *avro.Schema
	Protobuf protoreflect.FileDescriptor
	JSON     *jsonschema.Schema

	canonical  string
	normalized string
	avroRoot   *avroType
	textBytes  int // with all that it refers to
}

// Canonical returns the text that a registry stores and returns, in the layout of Confluent's.
// Texts that differ only in spacing, in comments or in how a name is qualified have the same canonical text.
// So have a .proto file and its descriptor, unless they number their messages differently (see protobuf.go).
func (s *Schema) Canonical() string { return s.canonical }

// Normalized returns the text for normalize=true, in which whatever has no order is sorted too.
func (s *Schema) Normalized() string { return s.normalized }

// Serialized returns the text for format=serialized: Protobuf's FileDescriptorProto in base64, or else the canonical text.
func (s *Schema) Serialized() string {
	if s.Protobuf == nil {
		return s.canonical
	}
	return serializeProtobuf(s.Protobuf)
}

// Parse checks a definition, and resolves its references from a source, which may be nil if there are none.
// Protobuf's text is a .proto file or a FileDescriptorProto in base64.
// The error is an *InvalidError, unless the source failed or ctx ended.
func Parse(ctx context.Context, d Definition, references Source) (*Schema, error) {
	s, err := parse(ctx, d, references, false)
	if err != nil {
		return nil, err
	}
	// A registry stores one of these in the text's place, and must be able to parse it again.
	if size := max(len(s.canonical), len(s.normalized)); size > MaxTextBytes {
		return nil, invalidf("the schema has %d bytes once it is formatted, and the limit is %d", size, MaxTextBytes)
	}
	return s, nil
}

// parse parses a definition. If it is registered already, the faults that older registries let through are forgiven.
func parse(ctx context.Context, d Definition, references Source, registered bool) (*Schema, error) {
	if d.Kind == "" {
		d.Kind = Avro
	}
	dependencies, textBytes, err := resolveReferences(ctx, d, references)
	if err != nil {
		return nil, err
	}
	s := &Schema{Definition: d, textBytes: textBytes}
	err = catchInvalid(func() error {
		switch d.Kind {
		case Avro:
			return s.parseAvro(dependencies, registered)
		case Protobuf:
			return s.parseProtobuf(ctx, dependencies)
		case JSON:
			return s.parseJSON(dependencies)
		default:
			return fmt.Errorf("the schema type %.40q is not AVRO, PROTOBUF or JSON", d.Kind)
		}
	})
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}
