package catalog

// The outbox
//
// Every transaction leaves the rows that it has inserted, updated or deleted in the table outbox, and commits them with
// the rest of its work. The database itself notices the changes, so no statement can forget to: PostgreSQL by triggers
// (outbox_postgres.go), and SQLite by a hook (outbox_sqlite.go).
//
// An entry of the outbox gets its id while the rows in it are locked. So the entries of any one row are in the order of
// its changes, with no lock that all transactions would share. And whatever a reader sees of the outbox is whole
// transactions, which lead from the journal's last file to the state of the tables that this reader sees.
//
// An entry's data is one record after another, each as PostgreSQL's record_send writes it:
//
//	columns (4) | columns × (type (4), size (4) or -1 for NULL, value)

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kbin"
)

// maxCoalescedBytes bounds the entries that are held in memory, in order to keep only the last change of each row.
const maxCoalescedBytes = 16 << 20

// BeginCapture has every later transaction leave its changes in the outbox. Its caller must then keep a journal, which empties that.
// For SQLite it holds until Close, and must come before the first change. For PostgreSQL it holds for all brokers, and for good.
func (c *Catalog) BeginCapture(ctx context.Context) error {
	l, err := currentLayout()
	if err != nil {
		return err
	}
	if c.postgres {
		err = c.installTriggers(ctx, l)
	} else {
		c.captured.Store(l)
	}
	if err != nil {
		return err
	}

	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		// What was changed until now is in no file, and neither is what a migration changes.
		if t.exists("SELECT 1 FROM journal WHERE schema_version < ?"+forUpdate, l.version) {
			t.restartJournal(0)
			t.exec("UPDATE journal SET schema_version = ?", l.version)
		}
		return nil
	})
}

// appendRecord encodes a row whose values are int64s, strings, byte slices and nils.
func appendRecord(data []byte, row []any) []byte {
	data = kbin.AppendInt32(data, int32(len(row)))
	for _, value := range row {
		switch value := value.(type) {
		case int64:
			data = kbin.AppendInt32(data, pgtype.Int8OID)
			data = kbin.AppendInt32(data, 8)
			data = kbin.AppendInt64(data, value)
		case string:
			data = kbin.AppendInt32(data, pgtype.TextOID)
			data = kbin.AppendBytes(data, []byte(value))
		case []byte:
			data = kbin.AppendInt32(data, pgtype.ByteaOID)
			data = kbin.AppendBytes(data, value)
		default:
			data = kbin.AppendInt32(data, pgtype.ByteaOID)
			data = kbin.AppendNullableBytes(data, nil)
		}
	}
	return data
}

// A field is one value of a record. data is nil for NULL.
type field struct {
	isInteger bool
	data      []byte
}

func (f field) value() any {
	switch {
	case f.data == nil:
		return nil
	case f.isInteger:
		return int64(binary.BigEndian.Uint64(f.data))
	default:
		return f.data
	}
}

var errMalformedRecord = errors.New("a record in the outbox is malformed")

// cutRecord decodes the first record of data into fields, whose array it uses again.
func cutRecord(data []byte, fields []field) (_ []field, rest []byte, err error) {
	r := kbin.Reader{Src: data}
	fields = fields[:0]
	for left := r.Int32(); left > 0 && r.Ok(); left-- {
		f := field{isInteger: r.Int32() == pgtype.Int8OID}
		f.data = r.NullableBytes()
		if f.isInteger && f.data != nil && len(f.data) != 8 {
			return nil, nil, errMalformedRecord
		}
		fields = append(fields, f)
	}
	if !r.Ok() {
		return nil, nil, errMalformedRecord
	}
	return fields, r.Src, nil
}

// A coalescer keeps the last change of each row.
type coalescer struct {
	layout  *layout
	changes map[string][]rowChange // by table
	bytes   int
}

type rowChange struct {
	// key sorts as the primary key does, at least where that is numbers. Rows in that order compress well.
	key     []byte
	order   int
	deleted bool
	record  []byte
}

// add takes an entry of the outbox, and keeps data.
func (c *coalescer) add(tableName string, deleted bool, data []byte) (err error) {
	table := c.layout.journaled[tableName]
	if table == nil {
		return fmt.Errorf("the outbox has rows of the unknown table %s; %w", tableName, errNewerSchema)
	}
	c.bytes += len(data)

	changes := c.changes[tableName]
	var fields []field
	var keys []byte
	for len(data) > 0 {
		record := data
		fields, data, err = cutRecord(data, fields)
		if err != nil {
			return err
		}
		if len(fields) > len(table.columns) {
			return fmt.Errorf("the outbox has rows of %s with unknown columns; %w", tableName, errNewerSchema)
		}
		if len(fields) <= slices.Max(table.key) {
			return errMalformedRecord
		}

		keyStart := len(keys)
		for _, column := range table.key {
			keys = kbin.AppendVarintBytes(keys, fields[column].data)
		}
		changes = append(changes, rowChange{
			key:     keys[keyStart:],
			order:   len(changes),
			deleted: deleted,
			record:  record[:len(record)-len(data)],
		})
	}
	c.changes[tableName] = changes
	return nil
}

// flush visits what has been added, and forgets it.
func (c *coalescer) flush(visit func(Rows) error) error {
	for _, name := range slices.Sorted(maps.Keys(c.changes)) {
		if err := visitLastChanges(c.layout.journaled[name], c.changes[name], visit); err != nil {
			return err
		}
	}
	clear(c.changes)
	c.bytes = 0
	return nil
}

func visitLastChanges(table *table, changes []rowChange, visit func(Rows) error) error {
	slices.SortFunc(changes, func(a, b rowChange) int {
		return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(b.order, a.order))
	})
	changes = slices.CompactFunc(changes, func(a, b rowChange) bool { return bytes.Equal(a.key, b.key) })

	gone := rowBatcher{Rows: Rows{Table: table.name, Columns: table.keyColumns(), Deleted: true}, visit: visit}
	kept := rowBatcher{Rows: Rows{Table: table.name}, visit: visit}
	var fields []field
	var row []any
	for _, change := range changes {
		fields, _, _ = cutRecord(change.record, fields) // It has been decoded once already.
		row = row[:0]
		if change.deleted {
			for _, column := range table.key {
				row = append(row, fields[column].value())
			}
			gone.add(row)
			continue
		}

		// A row from before a migration lacks the columns that this has added.
		if len(fields) != len(kept.Columns) {
			kept.flush()
			kept.Columns = table.columns[:len(fields)]
		}
		for _, f := range fields {
			row = append(row, f.value())
		}
		kept.add(row)
	}
	gone.flush()
	kept.flush()
	return errors.Join(gone.err, kept.err)
}
