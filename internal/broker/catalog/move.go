package catalog

import (
	"context"
	"errors"
	"fmt"
)

// copyBatchRows is how many rows of a table MoveTo holds in memory before it inserts them.
const copyBatchRows = 1024

// MoveTo copies a SQLite catalog into PostgreSQL in one transaction, under a new identity, and returns how many rows it copied.
// It replaces what is there if no broker has served that, as with an earlier copy that never took the bucket over.
func (c *Catalog) MoveTo(ctx context.Context, to *Catalog, id Identity) (rows int, err error) {
	const selectTables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'schema_versions'"
	err = c.read(ctx, func(source *tx) error {
		if source.exists("SELECT 1 FROM objects WHERE state = 'local' AND size > 0") {
			return errors.New("some records are only on this disk; start the broker, and stop it with SIGTERM while the store answers")
		}
		tables := queryColumn[string](source, selectTables)

		return to.writeUncounted(ctx, func(target *tx) error {
			if err := to.checkReplaceable(target, id); err != nil {
				return err
			}
			rows = 0
			for _, table := range tables {
				target.exec("DELETE FROM " + table)
				rows += copyTable(source, target, table)
			}
			target.takeOwnership(id)

			// A cluster has no WAL files on a disk, and takes no snapshots.
			target.exec("UPDATE objects SET state = 'garbage' WHERE state IN ('local', 'reserved') OR kind = 'snapshot'")
			target.exec("UPDATE counters SET value = 0 WHERE name IN ('changes', 'saved')")
			// If the source could not be read to its end, the copy must be rolled back.
			return source.err
		})
	})
	return rows, err
}

// checkReplaceable refuses to overwrite a catalog that is another cluster's, or that brokers have served.
func (c *Catalog) checkReplaceable(t *tx, id Identity) error {
	// Identity and SetClaimed take the same lock.
	t.lockCounter("topic")
	var otherCluster string
	if t.scanRow("SELECT cluster FROM identity WHERE marked = 1 AND cluster <> ?", []any{id.Cluster}, &otherCluster) {
		return fmt.Errorf("%s is the catalog of cluster %s", c.database, otherCluster)
	}
	if t.exists("SELECT 1 FROM brokers") {
		return fmt.Errorf("brokers have served %s, so it may be newer than this data directory", c.database)
	}
	return nil
}

func copyTable(source, target *tx, table string) (rows int) {
	var columns int
	source.scanRow("SELECT COUNT(*) FROM pragma_table_info(?)", []any{table}, &columns)
	row := make([]any, columns)
	dest := make([]any, columns)
	for i := range dest {
		dest[i] = &row[i]
	}

	var values []any
	source.scanWhile("SELECT * FROM "+table, nil, dest, func() bool {
		for _, value := range row {
			// SQLite's driver gives an empty BLOB as a nil slice, which PostgreSQL's would store as NULL.
			if data, ok := value.([]byte); ok && data == nil {
				value = []byte{}
			}
			values = append(values, value)
		}
		rows++
		if rows%copyBatchRows == 0 {
			target.insert(table, columns, values, "")
			values = nil
		}
		return target.err == nil
	})
	if len(values) > 0 {
		target.insert(table, columns, values, "")
	}
	return rows
}
