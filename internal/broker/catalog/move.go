package catalog

import (
	"context"
	"errors"
	"fmt"
)

// MoveTo copies a SQLite catalog into PostgreSQL in one transaction, under a new identity, and returns how many rows
// that was. It replaces what is there if no broker has served it, or if it is an earlier copy that never took the bucket over.
func (c *Catalog) MoveTo(ctx context.Context, to *Catalog, id Identity) (rows int, err error) {
	err = c.read(ctx, func(from *tx) error {
		if from.row("SELECT 1 FROM objects WHERE state = 'local' AND size > 0", nil, new(int)) {
			return errors.New("some records are only on this disk; start the broker, and stop it with SIGTERM while the store answers")
		}
		tables := all(from, itself[string], "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'schema_versions'")
		return to.tidy(ctx, func(t *tx) error {
			var other string
			if t.count("topic", 0); t.row("SELECT cluster FROM identity WHERE marked = 1 AND cluster <> ?", []any{id.Cluster}, &other) {
				return fmt.Errorf("%s is the catalog of cluster %s", to.database, other)
			} else if t.row("SELECT 1 FROM brokers", nil, new(int)) {
				return fmt.Errorf("brokers have served %s, so it may be newer than this data directory", to.database)
			}
			rows = 0
			for _, table := range tables {
				t.exec("DELETE FROM " + table)
				rows += copyTable(from, t, table)
			}
			t.takeOwnership(id)
			t.exec("UPDATE objects SET state = 'garbage' WHERE state IN ('local', 'reserved') OR kind = 'snapshot'")
			t.exec("UPDATE counters SET value = 0 WHERE name IN ('changes', 'saved')")
			return from.err
		})
	})
	return rows, err
}

func copyTable(from, to *tx, table string) (rows int) {
	var width int
	from.row("SELECT COUNT(*) FROM pragma_table_info(?)", []any{table}, &width)
	row, dest := make([]any, width), make([]any, width)
	for i := range dest {
		dest[i] = &row[i]
	}
	var values []any
	from.while("SELECT * FROM "+table, nil, dest, func() bool {
		for _, value := range row {
			if data, ok := value.([]byte); ok && data == nil { // empty, and not NULL
				value = []byte{}
			}
			values = append(values, value)
		}
		if rows++; rows%1024 == 0 {
			to.insert(table, width, values, "")
			values = nil
		}
		return to.err == nil
	})
	if len(values) > 0 {
		to.insert(table, width, values, "")
	}
	return rows
}
