package catalog

import (
	"context"
	"errors"
	"fmt"
)

// MoveTo copies a SQLite catalog into PostgreSQL in one transaction, under a new identity, and returns how many rows it copied.
// It replaces what is there if no broker has served that, as with an earlier copy that never took the bucket over.
func (c *Catalog) MoveTo(ctx context.Context, to *Catalog, id Identity) (rows int, err error) {
	return c.copyTo(ctx, to, id, func(source, target *tx) error {
		if source.exists("SELECT 1 FROM objects WHERE state = 'local' AND size > 0") {
			return errors.New("some records are only on this disk; start the broker, and stop it with SIGTERM while the store answers")
		}
		if target.exists("SELECT 1 FROM brokers") {
			return fmt.Errorf("brokers have served %s, so it may be newer than this data directory", to.database)
		}
		return nil
	})
}

// Install is MoveTo for a catalog that has been restored. It also replaces an older state of the same cluster.
func (c *Catalog) Install(ctx context.Context, to *Catalog, id Identity) (rows int, err error) {
	return c.copyTo(ctx, to, id, func(_, _ *tx) error { return nil })
}

func (c *Catalog) copyTo(ctx context.Context, to *Catalog, id Identity, check func(source, target *tx) error) (rows int, err error) {
	l, err := currentLayout()
	if err != nil {
		return 0, err
	}

	err = c.read(ctx, func(source *tx) error {
		return to.writeUncounted(ctx, func(target *tx) error {
			if err := to.checkSameCluster(target, id); err != nil {
				return err
			}
			if err := check(source, target); err != nil {
				return err
			}

			// The first broker puts the triggers back, and begins the journal with a snapshot.
			target.exec(dropTriggers)
			rows = 0
			for _, table := range l.all {
				target.exec("TRUNCATE " + table.name)
				rows += copyTable(source, target, table)
			}
			target.exec("DELETE FROM outbox")
			target.restartJournal(0)
			target.takeOwnership(id)

			// A cluster has no WAL files on a disk. The other two counters describe the database that the rows have come from.
			target.exec("UPDATE objects SET state = 'garbage' WHERE state IN ('local', 'reserved')")
			target.exec("UPDATE counters SET value = 1 WHERE name = 'format'")
			target.exec("UPDATE counters SET value = 0 WHERE name = 'trimmed'")
			// If the source could not be read to its end, the copy must be rolled back.
			return source.err
		})
	})
	return rows, err
}

// checkSameCluster refuses to overwrite a catalog that is another cluster's.
func (c *Catalog) checkSameCluster(t *tx, id Identity) error {
	// Identity and SetClaimed take the same lock.
	t.lockCounter("topic")
	var otherCluster string
	if t.scanRow("SELECT cluster FROM identity WHERE marked = 1 AND cluster <> ?", []any{id.Cluster}, &otherCluster) {
		return fmt.Errorf("%s is the catalog of cluster %s", c.database, otherCluster)
	}
	return nil
}

func copyTable(source, target *tx, table *table) (rows int) {
	batcher := rowBatcher{Rows: Rows{Columns: table.columns}}
	batcher.visit = func(batch Rows) error {
		target.insert(table.name, len(table.columns), batch.Values, "")
		// PostgreSQL ends a transaction that is silent for long.
		target.await()
		return target.err
	}

	source.scanTable(table, "", func(row []any) bool {
		batcher.add(row)
		rows++
		return batcher.err == nil
	})
	batcher.flush()
	return rows
}
