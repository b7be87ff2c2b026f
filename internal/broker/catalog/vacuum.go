package catalog

import (
	"context"
	"strings"
)

// shortLivedTables have rows that are large and are deleted within seconds. Autovacuum comes by only once
// a minute, so their files would grow to hold a minute's bytes, or two. Brokers therefore vacuum them themselves.
var shortLivedTables = []string{"outbox", "journal_objects", "wal_frames"}

// Vacuum lets PostgreSQL use the space of the short-lived tables' deleted rows again. It takes no lock that a writer needs.
func (c *Catalog) Vacuum(ctx context.Context) error {
	statement := "VACUUM (SKIP_LOCKED, INDEX_CLEANUP true, TRUNCATE false) " + strings.Join(shortLivedTables, ", ")
	return c.read(ctx, func(t *tx) error {
		// VACUUM cannot run in a transaction, so this one is ended first, and an empty one takes its place.
		t.exec("COMMIT")
		t.await()
		if t.err == nil {
			_, t.err = t.conn.ExecContext(t.ctx, statement)
		}
		t.exec(beginRead)
		return nil
	})
}

// eagerAutovacuum returns statements for each short-lived table. If autovacuum is there
// first, it is to be quick, and is not to shrink the files, for which it locks writers out.
func eagerAutovacuum() (steps [][]string) {
	const options = `autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false,
		toast.autovacuum_vacuum_cost_delay = 0, toast.vacuum_truncate = false`
	for _, name := range shortLivedTables {
		steps = append(steps, []string{"ALTER TABLE " + name + " SET (" + options + ")"})
	}
	return steps
}
