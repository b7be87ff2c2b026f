package catalog

import (
	"context"
	"errors"
	"fmt"
)

// A snapshot is taken in three steps, which the janitor drives: Unsaved says that one is due, CopyTo makes
// the file to upload, and Saved records the upload. A change in between leaves the catalog due for another.

// Unsaved returns the catalog's count of changes if no snapshot holds them all, and otherwise 0.
// It is always 0 for PostgreSQL, which has backups of its own.
func (c *Catalog) Unsaved(ctx context.Context) (changes int64, err error) {
	const query = `SELECT value FROM counters
		WHERE name = 'changes' AND value > (SELECT value FROM counters WHERE name = 'saved')`
	err = c.read(ctx, func(t *tx) error {
		t.scanRow(query, nil, &changes)
		return nil
	})
	return changes, err
}

// CopyTo writes a consistent copy of a SQLite catalog to a new file, while writes go on.
func (c *Catalog) CopyTo(ctx context.Context, path string) error {
	if _, err := c.db.ExecContext(ctx, "VACUUM INTO ?", path); err != nil {
		c.noteDamage(err)
		return fmt.Errorf("copy the catalog: %w", err)
	}
	return nil
}

// Saved records that a snapshot in the bucket holds the changes that Unsaved counted.
func (c *Catalog) Saved(ctx context.Context, snapshot Object, changes int64) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		updated := t.execCounting("UPDATE objects SET state = 'stored' WHERE id = ? AND state = 'reserved'", snapshot.ID)
		if updated == 0 {
			return errors.New("the snapshot took so long that it was given up")
		}
		t.exec("UPDATE counters SET value = ? WHERE name = 'saved'", changes)
		return nil
	})
}
