package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"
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

// restoreGap is how far a restore skips the counters, past any value that the lost catalog may have reached.
const restoreGap = 1 << 32

// A Restoration says what a restore found in the bucket.
type Restoration struct {
	From Object // the snapshot that this catalog is
	// Strays are objects that this catalog does not know. They are deleted after Keep.
	Strays []Object
	Keep   time.Duration
}

// Revive makes a copy from CopyTo fit to be served.
func (c *Catalog) Revive(ctx context.Context, r Restoration) error {
	return c.write(ctx, func(t *tx) error {
		var verdict string
		if t.row("PRAGMA quick_check(1)", nil, &verdict); verdict != "ok" {
			return fmt.Errorf("the snapshot is damaged: %s", verdict)
		}
		keepUntil := t.now + r.Keep.Milliseconds()
		t.exec("UPDATE objects SET state = 'stored' WHERE state = 'local' OR id = ?", r.From.ID)
		// What was written after the snapshot may be all that is left of some records.
		t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE state = 'reserved' OR kind = 'wal' AND size = 0", keepUntil)
		newest := r.From.ID
		for _, o := range r.Strays {
			newest = max(newest, o.ID)
		}
		t.exec("UPDATE counters SET value = ? WHERE name = 'object'", newest+restoreGap)
		t.forgetProducers(t.count("producer", restoreGap))
		t.exec("UPDATE consumer_groups SET members = NULL") // they are ahead of it
		for _, o := range r.Strays {
			t.exec("INSERT INTO objects VALUES (?, ?, 'garbage', ?, 0, 0, ?, 0)", t.count("object", 1), string(o.Kind), o.Key, keepUntil)
		}
		t.exec("UPDATE objects SET since = 0 WHERE state = 'garbage' AND kind = 'snapshot'") // or they would hold all garbage back
		return nil
	})
}
