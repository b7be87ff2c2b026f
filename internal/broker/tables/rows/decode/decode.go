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
}

// NewDecoder returns a decoder that uses the plans.
func (p *Plans) NewDecoder(conversion topic.Conversion) *Decoder {
	return &Decoder{conversion: conversion, plans: p}
}

// Decode reads a key or a value, which is nil if it is null. The result points into data, and is valid until the next call.
func (d *Decoder) Decode(ctx context.Context, data []byte) (tape.Value, error) {
	d.out.Reset(len(data))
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
		err = fmt.Errorf("the format %s is not supported yet", format)
	}
	return d.out.Nodes, err
}
