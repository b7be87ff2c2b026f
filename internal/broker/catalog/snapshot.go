package catalog

import (
	"context"
	"errors"
	"fmt"
)

// Unsaved returns a number for the catalog's present state if no snapshot holds
// that state, and otherwise 0. PostgreSQL keeps its own backups, and is never unsaved.
func (c *Catalog) Unsaved(ctx context.Context) (state int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.row("SELECT value FROM counters WHERE name = 'changes' AND value > (SELECT value FROM counters WHERE name = 'saved')", nil, &state)
		return nil
	})
	return state, err
}

// CopyTo writes a consistent copy of a SQLite catalog to a new file, while writes go on.
func (c *Catalog) CopyTo(ctx context.Context, path string) error {
	if _, err := c.db.ExecContext(ctx, "VACUUM INTO ?", path); err != nil {
		c.noteDamage(err)
		return fmt.Errorf("copy the catalog: %w", err)
	}
	return nil
}

// Saved records that a snapshot in the bucket holds a state that Unsaved returned.
func (c *Catalog) Saved(ctx context.Context, snapshot Object, state int64) error {
	return c.tidy(ctx, func(t *tx) error {
		if t.exec("UPDATE objects SET state = 'stored' WHERE id = ? AND state = 'reserved'", snapshot.ID) == 0 {
			return errors.New("the snapshot took so long that it was given up")
		}
		t.exec("UPDATE counters SET value = ? WHERE name = 'saved'", state)
		return nil
	})
}
