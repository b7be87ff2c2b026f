package catalog

import (
	"context"
)

// Writes come in three ranks, so that no flood of one holds back those above it:
//
//   - Appends have connections to PostgreSQL that nothing else may take. At SQLite's one writer the other ranks queue
//     one at a time, so an append waits for at most one transaction.
//   - Everything that is not named here comes next.
//   - Offset commits, of which any number can arrive, always leave the second rank room.

// writeAppends is write for the commit of a frame.
func (c *Catalog) writeAppends(ctx context.Context, work func(*tx) error) error {
	return c.tidyForAppends(ctx, c.countingChanges(work))
}

// tidyForAppends is tidy for what appends wait for.
func (c *Catalog) tidyForAppends(ctx context.Context, work func(*tx) error) error {
	if c.postgres {
		return c.transact(ctx, c.appenders, "BEGIN", work)
	}
	return c.transact(ctx, c.writers, "BEGIN IMMEDIATE", work)
}

// write runs work, and leaves the catalog in need of a snapshot unless work says that it was idle.
func (c *Catalog) write(ctx context.Context, work func(*tx) error) error {
	return c.tidy(ctx, c.countingChanges(work))
}

// tidy runs work whose effect a restore can do without.
func (c *Catalog) tidy(ctx context.Context, work func(*tx) error) error {
	if c.postgres {
		return c.transact(ctx, c.writers, "BEGIN", work)
	}
	if err := c.otherWriter.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.otherWriter.Release(1)
	return c.transact(ctx, c.writers, "BEGIN IMMEDIATE", work)
}

// writeOffsets is write for a commit of a group's offsets.
func (c *Catalog) writeOffsets(ctx context.Context, work func(*tx) error) error {
	if err := c.offsetWriters.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.offsetWriters.Release(1)
	return c.write(ctx, work)
}

// countingChanges adds to work the counts by which a catalog knows that it needs a token, and in SQLite a snapshot.
func (c *Catalog) countingChanges(work func(*tx) error) func(*tx) error {
	return func(t *tx) error {
		// No snapshot can be taken of a damaged catalog, so the restore that mends it would lose this change.
		if damage := c.Damage(); damage != nil {
			return damage
		}
		err := work(t)
		t.changed = err == nil && !t.idle
		if t.changed && !c.postgres {
			t.exec("UPDATE counters SET value = value + 1 WHERE name = 'changes'")
		}
		return err
	}
}
