package snapshots

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
)

// These estimate what a changed key takes besides its bytes: a map's entry, and at the commit a string for each id column.
const (
	bytesPerKey       = 56
	bytesPerKeyColumn = 16
)

// changedKeys are the keys that a change has upserted or deleted. Every row of the change has an ordinal, which is its place
// among them all. A row is replaced if its key has an upsert or a delete with a higher one, or if it is from an earlier snapshot.
type changedKeys struct {
	mu          sync.Mutex
	nextOrdinal int64
	// sets has one element, unless the id columns changed during the change, as those from Debezium's key can.
	sets  []*keySet
	bytes int64
}

type keySet struct {
	fields []int
	// last has the ordinal of each key's last upsert or delete.
	last map[string]int64
}

// add notes a batch's upserts and deletes, and returns the ordinal of its first row.
func (k *changedKeys) add(b rows.Batch) (firstOrdinal int64, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	firstOrdinal = k.nextOrdinal
	k.nextOrdinal += b.Rows.NumRows()
	if !slices.ContainsFunc(b.Operations, func(o rows.Operation) bool { return o != rows.Insert }) {
		return firstOrdinal, nil
	}
	if len(b.IDFields) == 0 {
		return 0, errors.New("a batch has upserts or deletes, and no id columns")
	}

	set := k.setFor(b.IDFields)
	encoder := newKeyEncoder(b.Rows, set.fields)
	for row, operation := range b.Operations {
		if operation == rows.Insert {
			continue
		}
		key, err := encoder.keyOf(row)
		if err != nil {
			return 0, err
		}
		known := len(set.last)
		set.last[string(key)] = firstOrdinal + int64(row)
		if len(set.last) > known {
			k.bytes += int64(len(key) + bytesPerKey + bytesPerKeyColumn*len(set.fields))
		}
	}
	return firstOrdinal, nil
}

func (k *changedKeys) setFor(fields []int) *keySet {
	for _, set := range k.sets {
		if slices.Equal(set.fields, fields) {
			return set
		}
	}
	set := &keySet{fields: slices.Clone(fields), last: map[string]int64{}}
	k.sets = append(k.sets, set)
	return set
}

func (k *changedKeys) memory() int64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.bytes
}

// survivors returns the rows of a batch of the change that nothing has replaced. It is called once all rows have been added.
func (k *changedKeys) survivors(batch arrow.RecordBatch, ordinals []int64) ([]int32, error) {
	replaced := newPositions(batch.NumRows())
	if ordinals != nil {
		for _, set := range k.sets {
			err := set.match(batch, func(row int, last int64) {
				if last > ordinals[row] {
					replaced.add(int64(row))
				}
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return replaced.others(0, batch.NumRows()), nil
}

// match visits the rows whose keys are in the set, with the ordinal of the key's last operation.
func (s *keySet) match(batch arrow.RecordBatch, visit func(row int, last int64)) error {
	encoder := newKeyEncoder(batch, s.fields)
	for row := range int(batch.NumRows()) {
		key, err := encoder.keyOf(row)
		if err != nil {
			return err
		}
		if last, changed := s.last[string(key)]; changed {
			visit(row, last)
		}
	}
	return nil
}

// A keyEncoder makes the keys of a batch's rows. A key has, for each id column, four bytes of length and the value in its
// sortable form. The length is one too high, so that zero can stand for null.
type keyEncoder struct {
	columns []datafile.Column
	key     []byte
}

const keyLengthBytes = 4

func newKeyEncoder(batch arrow.RecordBatch, fields []int) *keyEncoder {
	e := &keyEncoder{}
	for _, id := range fields {
		e.columns = append(e.columns, datafile.FindColumn(batch, id))
	}
	return e
}

// keyOf returns bytes that are valid until the next call.
func (e *keyEncoder) keyOf(row int) (key []byte, err error) {
	key = e.key[:0]
	for _, column := range e.columns {
		key = binary.BigEndian.AppendUint32(key, 0)
		if column.IsNull(row) {
			continue
		}
		start := len(key)
		key, err = column.AppendSortable(key, row)
		if err != nil {
			return nil, fmt.Errorf("an id column: %w", err)
		}
		binary.BigEndian.PutUint32(key[start-keyLengthBytes:], uint32(len(key)-start+1))
	}
	e.key = key
	return key, nil
}

// A keyFilter tells from the bounds of a file or a row group that it has none of a set's keys.
type keyFilter []columnValues

// columnValues are the values that one id column has in a set's keys.
type columnValues struct {
	id        int
	fieldType iceberg.Type
	sorted    []string
	hasNull   bool
}

func newKeyFilter(set *keySet, schema *iceberg.Schema) (keyFilter, error) {
	filter := make(keyFilter, len(set.fields))
	for i, id := range set.fields {
		fieldType, exists := schema.FindTypeByID(id)
		if !exists {
			return nil, fmt.Errorf("an id column has the field id %d, which the schema lacks", id)
		}
		filter[i] = columnValues{id: id, fieldType: fieldType, sorted: make([]string, 0, len(set.last))}
	}

	for key := range set.last {
		for i := range filter {
			length := int(binary.BigEndian.Uint32([]byte(key[:keyLengthBytes]))) - 1
			key = key[keyLengthBytes:]
			if length < 0 {
				filter[i].hasNull = true
				continue
			}
			filter[i].sorted = append(filter[i].sorted, key[:length])
			key = key[length:]
		}
	}
	for _, column := range filter {
		slices.Sort(column.sorted)
	}
	return filter, nil
}

func (f keyFilter) mayMatch(bounds func(id int, t iceberg.Type) datafile.Bounds) bool {
	for _, column := range f {
		if !column.mayBeWithin(bounds(column.id, column.fieldType)) {
			return false
		}
	}
	return true
}

func (c columnValues) mayBeWithin(bounds datafile.Bounds) bool {
	if c.hasNull && !bounds.NoNulls {
		return true
	}
	if bounds.OnlyNulls {
		return false
	}
	switch c.fieldType.(type) {
	case iceberg.Float32Type, iceberg.Float64Type:
		// Bounds leave out NaN, and engines differ over the sign of zero.
		return true
	}

	candidates := c.sorted
	if lower, known := datafile.Sortable(c.fieldType, bounds.Lower); known {
		first, _ := slices.BinarySearch(candidates, string(lower))
		candidates = candidates[first:]
	}
	if len(candidates) == 0 {
		return false
	}
	upper, known := datafile.Sortable(c.fieldType, bounds.Upper)
	return !known || candidates[0] <= string(upper)
}
