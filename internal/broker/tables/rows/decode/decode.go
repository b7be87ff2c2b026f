// Package decode reads a record's key or value onto a tape, and so decides which Iceberg type each type of each format has.
//
// A schema is compiled once into a plan. Whatever the bytes are, reading them takes time and memory in proportion to their length.
package decode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// maxNesting bounds how deeply a payload's values nest.
const maxNesting = 200

var (
	errTooDeep = fmt.Errorf("its values nest more than %d deep", maxNesting)
	errNotUTF8 = errors.New("a string is not UTF-8")
)

// A RegistryError is a passing fault in getting a schema. Every other error of this package says that the payload is wrong.
type RegistryError struct{ Err error }

func (e *RegistryError) Error() string { return e.Err.Error() }
func (e *RegistryError) Unwrap() error { return e.Err }

// A plan reads the payloads of one schema.
type plan interface {
	read(d *Decoder, payload []byte) error
}

// Plans compiles schemas, and keeps the results. It is safe for concurrent use.
type Plans struct {
	schemas *schema.Cache

	mu    sync.Mutex
	plans map[planKey]compiled
	bytes int
}

// A planKey names a registry's schema and one of its Protobuf messages, or has the text of a schema that came in a record.
type planKey struct {
	schema *schema.Schema
	text   string
}

type compiled struct {
	plan plan
	err  error
}

const (
	// maxPlanBytes bounds the plans of one table. They are all dropped when it is reached, since few are in use at a time.
	maxPlanBytes = 32 << 20
	// bytesPerStep is about what a plan takes for each type in its schema.
	bytesPerStep = 256
	// maxSteps bounds the types in one schema.
	maxSteps = 50_000
)

// NewPlans returns an empty cache of plans.
func NewPlans(schemas *schema.Cache) *Plans {
	return &Plans{schemas: schemas, plans: map[planKey]compiled{}}
}

// A budget counts the types that a compiler has met.
type budget struct{ steps int }

func (b *budget) spend() error {
	b.steps++
	if b.steps > maxSteps {
		return fmt.Errorf("the schema has more than %d types", maxSteps)
	}
	return nil
}

// get returns a plan, which it compiles if it must. A failure is kept too, so that each record does not pay for it again.
func (p *Plans) get(key planKey, compile func(*budget) (plan, error)) (plan, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	result, found := p.plans[key]
	if found {
		return result.plan, result.err
	}
	var spent budget
	result.err = panics.Catch(func() (err error) {
		result.plan, err = compile(&spent)
		return err
	})
	size := len(key.text) + bytesPerStep*(1+spent.steps)
	if key.schema != nil {
		size += len(key.schema.Text)
	}
	if p.bytes+size > maxPlanBytes {
		clear(p.plans)
		p.bytes = 0
	}
	p.plans[key] = result
	p.bytes += size
	return result.plan, result.err
}

// A Decoder reads the keys or the values of one topic. It is for one goroutine.
type Decoder struct {
	conversion topic.Conversion
	plans      *Plans
	out        tape.Tape
	// hasNanos is set once a time of this payload has nanoseconds.
	hasNanos bool
	// raw is a JSON payload before a schema gives it types.
	raw tape.Tape
	// occurrences is the fields of the Protobuf messages that are being read, outermost first.
	occurrences []occurrence
}

// NewDecoder returns a decoder that uses the plans.
func (p *Plans) NewDecoder(conversion topic.Conversion) *Decoder {
	return &Decoder{conversion: conversion, plans: p}
}

// Decode reads a key or a value, which is nil if it is null. The result points into data, and is valid until the next call.
func (d *Decoder) Decode(ctx context.Context, data []byte) (tape.Value, error) {
	d.out.Reset(len(data))
	d.hasNanos = false
	var err error
	switch format := d.conversion.Format; {
	case format == topic.FormatRaw:
		d.out.AddBytes(nil, tape.Of(tape.Binary), data)
	case format == topic.FormatString:
		d.out.AddBytes(nil, tape.Of(tape.String), data)
		if !utf8.Valid(data) {
			err = errors.New("it is not UTF-8")
		}
	case data == nil:
		d.out.AddNull(nil, tape.Of(tape.Null))
	default:
		err = panics.Catch(func() error { return d.readStructured(ctx, data) })
	}
	return d.out.Nodes, err
}

func (d *Decoder) readStructured(ctx context.Context, data []byte) error {
	switch d.conversion.Format {
	case topic.FormatSchemaID:
		return d.readByID(ctx, data)
	case topic.FormatLatestSchema:
		return d.readByLatest(ctx, data)
	default:
		return d.readJSON(data)
	}
}

func (d *Decoder) readByID(ctx context.Context, data []byte) error {
	id, payload, err := schema.SplitID(data)
	if err != nil {
		return err
	}
	s, err := d.plans.schemas.ByID(ctx, id)
	if _, isInvalid := errors.AsType[*schema.InvalidError](err); isInvalid || errors.Is(err, schema.ErrNotFound) {
		return err
	}
	if err != nil {
		return &RegistryError{Err: err}
	}
	var message protoreflect.MessageDescriptor
	if s.Protobuf != nil {
		if message, payload, err = s.SplitMessage(payload); err != nil {
			return err
		}
	}
	return d.read(id, s, message, payload)
}

// readByLatest reads a payload that has no header. If the subject or its message is missing, the record is not to blame, so that is a
// passing fault: the table waits until someone registers the schema or corrects the setting.
func (d *Decoder) readByLatest(ctx context.Context, payload []byte) error {
	id, s, err := d.plans.schemas.Latest(ctx, d.conversion.Subject)
	if err != nil {
		return &RegistryError{Err: err}
	}
	var message protoreflect.MessageDescriptor
	if s.Protobuf != nil {
		message = findMessage(s.Protobuf.Messages(), d.conversion.Message)
		if message == nil {
			err := fmt.Errorf("the latest schema of subject %q has no message %q", d.conversion.Subject, d.conversion.Message)
			return &RegistryError{Err: err}
		}
	}
	return d.read(id, s, message, payload)
}

func (d *Decoder) read(id int, s *schema.Schema, message protoreflect.MessageDescriptor, payload []byte) error {
	key := planKey{schema: s}
	if message != nil {
		key.text = string(message.FullName())
	}
	p, err := d.plans.get(key, func(b *budget) (plan, error) {
		switch {
		case s.Avro != nil:
			return compileAvro(s.Avro, b)
		case message != nil:
			return compileProtobuf(message, b)
		default:
			return compileJSONSchema(s, b)
		}
	})
	if err == nil {
		err = p.read(d, payload)
	}
	if err != nil {
		return fmt.Errorf("with schema %d: %w", id, err)
	}
	return nil
}

// endMember follows each member of a struct, which begins at start.
func (d *Decoder) endMember(start int) {
	if d.hasNanos && start < len(d.out.Nodes) {
		d.out.AddNanos(start)
	}
}

// collapseToJSON replaces the whole payload's value by its text.
func (d *Decoder) collapseToJSON() error {
	const maxText = 64 << 20
	if d.out.Nodes.IsNull() {
		d.out.Nodes[0].Type = tape.Of(tape.JSON)
		return nil
	}
	text := tape.AppendJSON(nil, d.out.Nodes, maxText)
	if len(text) > maxText {
		return fmt.Errorf("its JSON is longer than %d bytes", maxText)
	}
	d.out.Cut(0)
	d.out.AddBytes(nil, tape.Of(tape.JSON), text)
	return nil
}

// A fieldError says in which field a payload is wrong.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return fmt.Sprintf("field %q: %v", e.path, e.err) }
func (e *fieldError) Unwrap() error { return e.err }

func inField(name []byte, err error) error {
	const maxPath = 200
	inner, ok := errors.AsType[*fieldError](err)
	if !ok {
		return &fieldError{path: string(name), err: err}
	}
	if len(inner.path) < maxPath {
		inner.path = string(name) + "." + inner.path
	}
	return inner
}
