package rows

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// maxBatchBytes keeps a batch's 32-bit offsets from overflowing, however seldom the caller flushes.
const maxBatchBytes = 512 << 20

// An openBatch is a Batch that takes more rows.
type openBatch struct {
	layout     *layout
	meter      meter
	root       *column
	idFields   []int
	operations []Operation
	// ids is reused to collect each row's id fields.
	ids []int
}

func newBatch(l *layout) *openBatch {
	b := &openBatch{layout: l}
	b.root = newColumn(l.root, arrow.StructOf(l.arrow.Fields()...), &b.meter)
	return b
}

func (b *openBatch) reserve(sizes []int) {
	b.root.eachBuffer(func(buffer *[]byte) {
		*buffer = slices.Grow(*buffer, sizes[0]+sizes[0]/8)
		sizes = sizes[1:]
	})
}

func (b *openBatch) bytes() int { return max(b.meter.held, b.meter.used) }

// append adds a row, or leaves the batch as it was.
func (b *openBatch) append(r *row) error {
	rows := b.root.rows()
	used := b.meter.used
	b.meter.allow(r.recordSize)
	err := b.root.appendStruct(r.value)
	if err == nil {
		err = b.meter.check()
	}
	if err == nil {
		err = b.identify(r.idColumns)
	}
	if err != nil {
		b.root.truncate(rows)
		b.meter.used = used
		return err
	}
	b.operations = append(b.operations, r.operation)
	return nil
}

// errOtherID says that a row needs a batch of its own, since its Debezium key has other fields than those before it.
var errOtherID = mismatch("the row has other id columns than its batch")

// identify checks that the row just appended has its id columns.
func (b *openBatch) identify(idColumns [][]string) error {
	b.ids = b.ids[:0]
	for _, path := range idColumns {
		c := b.root.find(path)
		switch {
		case c == nil:
			return mismatch("the record has no value for the id column %q", dotted(path))
		case c.kind.IsNested() || c.kind == tape.Float || c.kind == tape.Double:
			return mismatch("the id column %q is %s, which Iceberg does not allow", dotted(path), c.kind)
		}
		b.ids = append(b.ids, c.ID)
	}
	if slices.Equal(b.ids, b.idFields) {
		return nil
	}
	if len(b.operations) > 0 {
		return errOtherID
	}
	b.idFields = slices.Clone(b.ids)
	return nil
}

// find returns the column at a path through structs, or nil if there is none or its last value is null.
func (c *column) find(path []string) *column {
	for _, name := range path {
		f := c.byName[name]
		if f == nil {
			f = c.byName[alias(name)]
		}
		if f == nil || c.kind != tape.Struct {
			return nil
		}
		c = c.columns[f.index]
		if c.valid[c.rows()-1] == 0 {
			return nil
		}
	}
	return c
}

func (b *openBatch) finish() Batch {
	columns := make([]arrow.Array, len(b.root.columns))
	for i, c := range b.root.columns {
		columns[i] = array.MakeFromData(c.finish())
	}
	batch := Batch{
		Schema:   b.layout.iceberg,
		Rows:     array.NewRecordBatch(b.layout.arrow, columns, int64(b.root.rows())),
		IDFields: b.idFields,
	}
	if slices.ContainsFunc(b.operations, func(o Operation) bool { return o != Insert }) {
		batch.Operations = b.operations
	}
	return batch
}

// A batchList is the batches since the last flush.
type batchList struct {
	closed      []Batch
	closedBytes int
	// open may be nil.
	open *openBatch
	// sizes are the lengths of the last batch's buffers, and sized is its layout. A batch that begins with as much room seldom has to
	// grow, which would be a third of the cost of a row.
	sizes []int
	sized *layout
}

// Bytes returns about how much memory the rows take. The room that a batch begins with counts only as it is used, or a caller that
// flushes at some size would then flush every row.
func (l *batchList) Bytes() int64 {
	if l.open == nil {
		return int64(l.closedBytes)
	}
	return int64(l.closedBytes + l.open.bytes())
}

// Flush returns the rows in order, and forgets them. A new batch begins where the schema evolved. The caller releases each one's Rows.
func (l *batchList) Flush() []Batch {
	l.close()
	batches := l.closed
	l.closed = nil
	l.closedBytes = 0
	return batches
}

func (l *batchList) close() {
	if l.open != nil && l.open.root.rows() > 0 {
		l.closed = append(l.closed, l.open.finish())
		l.closedBytes += l.open.bytes()
		l.sized = l.open.layout
		l.sizes = l.sizes[:0]
		l.open.root.eachBuffer(func(buffer *[]byte) { l.sizes = append(l.sizes, len(*buffer)) })
	}
	l.open = nil
}

// batchFor returns the open batch. If there is none with room, it opens one with the layout that it is given.
func (l *batchList) batchFor(newest func() *layout) *openBatch {
	if l.open != nil && l.open.meter.used > maxBatchBytes {
		l.close()
	}
	if l.open == nil {
		l.open = newBatch(newest())
		if l.open.layout == l.sized {
			l.open.reserve(l.sizes)
		}
	}
	return l.open
}
