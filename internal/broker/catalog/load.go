package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Load fills a new SQLite catalog from the journal, in one transaction. fill calls apply with a snapshot's rows, and then the files'.
func (c *Catalog) Load(ctx context.Context, fill func(apply func(Rows) error) error) error {
	l, err := currentLayout()
	if err != nil {
		return err
	}
	return c.writeUncounted(ctx, func(t *tx) error {
		return fill(func(rows Rows) error {
			if err := l.check(rows); err != nil {
				return err
			}
			t.applyRows(l.journaled[rows.Table], rows)
			return t.err
		})
	})
}

// CheckSchemaVersion refuses rows that a newer release has written.
func CheckSchemaVersion(version int64) error {
	l, err := currentLayout()
	if err == nil && version > l.version {
		return fmt.Errorf("its schema has version %d, and this release knows up to %d; %w", version, l.version, errNewerSchema)
	}
	return err
}

// check makes sure that the names in rows are the schema's, since they go into statements.
func (l *layout) check(rows Rows) error {
	table := l.journaled[rows.Table]
	if table == nil {
		return fmt.Errorf("there is no table %q", rows.Table)
	}
	for _, column := range rows.Columns {
		if !slices.Contains(table.columns, column) {
			return fmt.Errorf("the table %s has no column %q", table.name, column)
		}
	}
	if rows.Deleted && !slices.Equal(rows.Columns, table.keyColumns()) {
		return fmt.Errorf("%q is not the key of the table %s", rows.Columns, table.name)
	}
	return nil
}

func (t *tx) applyRows(table *table, rows Rows) {
	width := len(rows.Columns)
	for column, name := range rows.Columns {
		for i := column; table.isText[name] && i < len(rows.Values); i += width {
			if data, ok := rows.Values[i].([]byte); ok {
				rows.Values[i] = string(data)
			}
		}
	}

	if rows.Deleted {
		statement := "DELETE FROM " + table.name + " WHERE " + strings.Join(rows.Columns, " = ? AND ") + " = ?"
		for key := range slices.Chunk(rows.Values, width) {
			t.exec(statement, key...)
		}
		return
	}
	// A row may also replace one with another key and the same unique name, whose deletion comes later in the same file.
	statement := "INSERT OR REPLACE INTO " + table.name + " (" + strings.Join(rows.Columns, ", ") + ") "
	t.withRows(width, rows.Values, func(values string, args []any) { t.exec(statement+values, args...) })
}

// MarkLoaded ends the making of a catalog from a snapshot. Its WAL files were all uploaded before it was.
// No group has members, since those were other brokers' clients.
func (c *Catalog) MarkLoaded(ctx context.Context) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		var result string
		t.scanRow("PRAGMA quick_check(1)", nil, &result)
		if result != "ok" {
			return fmt.Errorf("the snapshot is damaged: %s", result)
		}
		t.exec("UPDATE objects SET state = 'stored' WHERE " + isAwaitedWAL)
		t.forgetAllMembers()
		return nil
	})
}
