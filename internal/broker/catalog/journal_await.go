package catalog

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
)

const journalPollInterval = 200 * time.Millisecond

// AwaitJournal returns once the journal in the bucket has every change that was committed before the call.
// No restore from the bucket takes those changes back.
func (c *Catalog) AwaitJournal(ctx context.Context) error {
	position, err := c.journalPosition(ctx)
	// The next stamp may have been begun before the call, and lack some of the changes. The one after it cannot have been.
	// An empty outbox shows sooner that they are all in files.
	wanted := position.lastNumber + 2
	for err == nil {
		if !position.hasChanges {
			wanted = min(wanted, position.lastNumber)
		}
		if !position.needsSnapshot && position.storedNumber >= wanted {
			return nil
		}
		if err := deadline.Sleep(ctx, journalPollInterval); err != nil {
			return err
		}
		position, err = c.journalPosition(ctx)
	}
	return err
}

type journalPosition struct {
	// lastNumber is that of the last file that has been made. The files up to storedNumber are in the bucket.
	lastNumber, storedNumber int64
	hasChanges               bool
	needsSnapshot            bool
}

// journalPosition uses one statement, so that its parts are of one moment.
func (c *Catalog) journalPosition(ctx context.Context) (p journalPosition, err error) {
	const query = `SELECT last_number,
		COALESCE((SELECT MIN(number + 0) - 1 FROM journal_objects WHERE stored_at = 0 AND kind || '' = 'journal'), last_number),
		EXISTS (SELECT 1 FROM outbox), ` + needsSnapshot + " FROM journal"

	err = c.read(ctx, func(t *tx) error {
		t.scanRow(query, nil, &p.lastNumber, &p.storedNumber, &p.hasChanges, &p.needsSnapshot)
		return nil
	})
	return p, err
}
