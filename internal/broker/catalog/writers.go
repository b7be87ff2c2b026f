package catalog

// The kinds of write
//
// A write is counted if clients would miss it in a copy of the catalog. Counted writes tell package ownership that a new
// token is needed (see Changes). Bookkeeping, such as reserving an object, is uncounted. The journal has both kinds.
//
// Writes also have three priorities, so that a flood of one kind does not hold back those above it:
//
//  1. Appends have connections to PostgreSQL that nothing else may take. At SQLite's one writer the other writes
//     queue one at a time, so an append waits for at most one of them.
//  2. Everything that is not named here comes next.
//  3. Offset commits, and changes of share groups and of schemas, of which any number can arrive, always leave room for the second kind.

import (
	"context"
	"time"
)

// write runs work in a transaction that is counted, unless work sets tx.unchanged.
func (c *Catalog) write(ctx context.Context, work func(*tx) error) error {
	return c.writeUncounted(ctx, c.countingChanges(work))
}

// writeUncounted runs work whose effect a restore can do without.
func (c *Catalog) writeUncounted(ctx context.Context, work func(*tx) error) error {
	defer observeSince(c.latency.writes, time.Now())
	if c.postgres {
		return c.transact(ctx, c.writers, "BEGIN", work)
	}
	if err := c.otherWriter.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.otherWriter.Release(1)
	return c.transact(ctx, c.writers, "BEGIN IMMEDIATE", work)
}

// writeForAppends is write at the highest priority.
func (c *Catalog) writeForAppends(ctx context.Context, work func(*tx) error) error {
	return c.writeUncountedForAppends(ctx, c.countingChanges(work))
}

// writeUncountedForAppends is writeUncounted at the highest priority.
func (c *Catalog) writeUncountedForAppends(ctx context.Context, work func(*tx) error) error {
	defer observeSince(c.latency.appends, time.Now())
	if c.postgres {
		return c.transact(ctx, c.appenders, "BEGIN", work)
	}
	return c.transact(ctx, c.writers, "BEGIN IMMEDIATE", work)
}

// writeForOffsets is write at the lowest priority.
func (c *Catalog) writeForOffsets(ctx context.Context, work func(*tx) error) error {
	if err := c.offsetWriters.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.offsetWriters.Release(1)
	return c.write(ctx, work)
}

// countingChanges wraps work so that its transaction is counted.
func (c *Catalog) countingChanges(work func(*tx) error) func(*tx) error {
	return func(t *tx) error {
		// The journal cannot be made from a damaged catalog, so the restore that repairs it would lose this change.
		if damage := c.Damage(); damage != nil {
			return damage
		}
		err := work(t)
		t.counted = err == nil && !t.unchanged
		return err
	}
}

// Changes returns how many transactions of this process have changed something that a restore would miss.
func (c *Catalog) Changes() int64 { return c.changes.Load() }
