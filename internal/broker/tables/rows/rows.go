// Package rows turns Kafka records into Arrow rows with an evolving Iceberg schema. docs/table-columns.md has the mapping.
//
// A record passes through three steps. Package decode reads its key and value onto tapes, by a plan that is compiled once for each
// schema. A Builder lays them out as one row (row.go), and appends that to buffers in Arrow's layout (column.go). If the row does not
// fit, the Builder evolves a copy of the schema (evolve.go) and tries again.
//
// The invariant is that a record is taken whole or leaves nothing behind: a failed append is cut off the buffers, and an evolved
// schema is published only once the row that asked for it has been appended.
package rows

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
)

// A Record is a committed Kafka record. Its bytes need to be valid only during the call that takes it.
type Record struct {
	Partition int32
	Offset    int64
	// Timestamp is in milliseconds.
	Timestamp int64
	// Key and Value are nil if they are null.
	Key     []byte
	Value   []byte
	Headers []Header
}

// A Header is one of a record's headers.
type Header struct {
	Key   string
	Value []byte
}

func (r *Record) size() int {
	size := len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += len(header.Key) + len(header.Value) + 1
	}
	return size
}

// An Operation says what a row does to the table.
type Operation int8

const (
	// Insert adds the row.
	Insert Operation = iota
	// Upsert removes the rows that have the same id, and adds the row.
	Upsert
	// Delete removes the rows that have the same id.
	Delete
)

// A Batch is consecutive rows of one schema.
type Batch struct {
	// Schema is what the rows were built with. Its ID and IdentifierFieldIDs mean nothing.
	Schema *iceberg.Schema
	// Rows has the Arrow types that iceberg-go maps Schema to, and every field carries PARQUET:field_id.
	Rows arrow.RecordBatch
	// IDFields are the field ids of the id columns, which are primitive and never null. It is nil for a table that only appends.
	IDFields []int
	// Operations has one for each row, or is nil if all are Insert. A Delete's row has at least its id columns.
	Operations []Operation
}

// An InvalidError says that a record's bytes or its schema id are wrong.
type InvalidError struct{ Err error }

func (e *InvalidError) Error() string { return e.Err.Error() }
func (e *InvalidError) Unwrap() error { return e.Err }

func invalid(format string, args ...any) error {
	return &InvalidError{Err: fmt.Errorf(format, args...)}
}

// A MismatchError says that a record is sound, but that the table cannot take it.
type MismatchError struct{ Err error }

func (e *MismatchError) Error() string { return e.Err.Error() }
func (e *MismatchError) Unwrap() error { return e.Err }

func mismatch(format string, args ...any) error {
	return &MismatchError{Err: fmt.Errorf(format, args...)}
}
