package catalog

import (
	"cmp"
	"slices"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// A capture collects the changes of a SQLite transaction, which the database reports one row at a time.
type capture struct {
	layout  *layout
	entries []outboxEntry
	err     error
	// row and oldRow are buffers.
	row, oldRow []any
}

type outboxEntry struct {
	table   string
	deleted int64
	data    []byte
}

// beginCapture readies t's session for a transaction, if the catalog's changes are captured.
func (c *Catalog) beginCapture(t *tx) {
	l := c.captured.Load()
	if l == nil {
		return
	}
	if t.capture != nil {
		t.capture.entries = nil
		t.capture.err = nil
		return
	}

	t.capture = &capture{layout: l}
	t.err = t.conn.Raw(func(conn any) error {
		conn.(sqlite.HookRegisterer).RegisterPreUpdateHook(t.capture.noteChange)
		return nil
	})
}

func (c *capture) noteChange(change sqlite.SQLitePreUpdateData) {
	table := c.layout.journaled[change.TableName]
	if table == nil {
		return
	}

	if change.Op != sqlite3.SQLITE_DELETE {
		c.row = slices.Grow(c.row[:0], len(table.columns))[:len(table.columns)]
		c.err = cmp.Or(c.err, change.New(c.row...))
	}
	if change.Op != sqlite3.SQLITE_INSERT {
		// Of the old row, only the key is needed.
		columns := slices.Max(table.key) + 1
		c.oldRow = slices.Grow(c.oldRow[:0], columns)[:columns]
		c.err = cmp.Or(c.err, change.Old(c.oldRow...))
	}

	switch {
	case change.Op == sqlite3.SQLITE_DELETE:
		c.add(table, 1, c.oldRow)
	case change.Op == sqlite3.SQLITE_UPDATE && !haveSameKey(table, c.oldRow, c.row):
		c.add(table, 1, c.oldRow)
		c.add(table, 0, c.row)
	default:
		c.add(table, 0, c.row)
	}
}

func haveSameKey(table *table, a, b []any) bool {
	for _, column := range table.key {
		aBytes, isBytes := a[column].([]byte)
		bBytes, _ := b[column].([]byte)
		if isBytes && !slices.Equal(aBytes, bBytes) {
			return false
		}
		if !isBytes && a[column] != b[column] {
			return false
		}
	}
	return true
}

func (c *capture) add(table *table, deleted int64, row []any) {
	last := len(c.entries) - 1
	if last < 0 || c.entries[last].table != table.name || c.entries[last].deleted != deleted {
		c.entries = append(c.entries, outboxEntry{table: table.name, deleted: deleted})
		last++
	}
	c.entries[last].data = appendRecord(c.entries[last].data, row)
}

// saveCaptured writes the transaction's changes to the outbox.
func (t *tx) saveCaptured() {
	if t.capture == nil {
		return
	}
	t.err = cmp.Or(t.err, t.capture.err)

	const columns = 4
	var rows []any
	for _, entry := range t.capture.entries {
		rows = append(rows, t.now, entry.table, entry.deleted, entry.data)
	}
	t.capture.entries = nil
	t.insert("outbox (written_at, table_name, deleted, data)", columns, rows, "")
}
