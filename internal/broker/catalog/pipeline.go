package catalog

// Round trips to PostgreSQL
//
// A transaction's statements are not sent one by one. They wait in a queue until the work needs a result, and then go
// to the server together, in order:
//
//   - exec, insert and scanLater only queue their statement. BEGIN is queued in the same way.
//   - await sends the queue, and hands each query its rows. So does every method that returns a result, such as scanRow.
//   - The writes that are still queued when the work returns are sent together with COMMIT.
//
// So work that queues all its queries, awaits them, and then writes, takes two round trips, and holds its locks for one.
// The arguments of a queued statement must not be changed until it has been sent.
//
// SQLite has no round trips, and runs each statement at once. Work that is right for PostgreSQL is right for it too.

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// maxQueuedStatements bounds the memory of a queue, and the work that must fit in one statementTimeout.
const maxQueuedStatements = 256

// A queuedStatement waits to be sent to PostgreSQL.
type queuedStatement struct {
	text string
	args []any
	// Each row is scanned into dest, until more returns false. Both are nil for a statement whose rows are not wanted.
	dest []any
	more func() bool
	// changedRows, if set, receives the number of rows that the statement changed.
	changedRows *int64
}

func (t *tx) enqueue(s queuedStatement) {
	if t.err != nil {
		return
	}
	t.queue = append(t.queue, s)
	if len(t.queue) >= maxQueuedStatements {
		t.await()
	}
}

// await sends the queued statements in one round trip, and returns once each has been given its rows.
func (t *tx) await() {
	queue := t.queue
	t.queue = nil
	if t.err != nil || len(queue) == 0 {
		return
	}
	if !t.begun {
		// It comes last, so that a wait for a lock does not make the reading old.
		queue = append(queue, t.clockQuery)
		t.begun = true
	}
	t.renewDeadline()
	_, t.err = sendStatements(t.ctx, t.pgConn.pgx(), queue)
}

// hasQueuedQuery reports whether a queued statement has rows to hand over.
func (t *tx) hasQueuedQuery() bool {
	for _, s := range t.queue {
		if s.more != nil {
			return true
		}
	}
	return false
}

// sendStatements returns how many of the statements are known to have succeeded. The server runs none after one that fails.
func sendStatements(ctx context.Context, conn *pgx.Conn, statements []queuedStatement) (succeeded int, err error) {
	var batch pgx.Batch
	for _, s := range statements {
		batch.Queue(numberPlaceholders(s.text), s.args...)
	}

	results := conn.SendBatch(ctx, &batch)
	for _, s := range statements {
		if err := s.readResult(results); err != nil {
			_ = results.Close() // It would repeat the same error.
			return succeeded, err
		}
		succeeded++
	}
	return succeeded, results.Close()
}

func (s queuedStatement) readResult(results pgx.BatchResults) error {
	if s.more == nil {
		tag, err := results.Exec()
		if s.changedRows != nil {
			*s.changedRows = tag.RowsAffected()
		}
		return err
	}

	rows, err := results.Query()
	if err != nil {
		return err
	}
	dest := acceptBytesAsStrings(s.dest)
	for rows.Next() {
		// An error of Scan ends the rows, and Err returns it.
		if rows.Scan(dest...) != nil || !s.more() {
			break
		}
	}
	rows.Close()
	return rows.Err()
}

// numberPlaceholders turns each ? into PostgreSQL's $1, $2 and so on.
func numberPlaceholders(query string) string {
	var text strings.Builder
	for i, part := range strings.Split(query, "?") {
		if i > 0 {
			text.WriteString("$" + strconv.Itoa(i))
		}
		text.WriteString(part)
	}
	return text.String()
}

// A textOrBytes is a string that pgx fills from either kind of column. Names that clients choose are stored as bytes.
type textOrBytes string

var errNullString = errors.New("a string is NULL")

func (s *textOrBytes) ScanBytes(data []byte) error {
	if data == nil {
		return errNullString
	}
	*s = textOrBytes(data)
	return nil
}

func (s *textOrBytes) ScanText(text pgtype.Text) error {
	if !text.Valid {
		return errNullString
	}
	*s = textOrBytes(text.String)
	return nil
}

func acceptBytesAsStrings(dest []any) []any {
	adapted := make([]any, len(dest))
	for i, target := range dest {
		adapted[i] = target
		if text, ok := target.(*string); ok {
			adapted[i] = (*textOrBytes)(text)
		}
	}
	return adapted
}
