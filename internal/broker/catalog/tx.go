package catalog

import (
	"context"
	"database/sql"
	"errors"
	"strings"
)

// A tx is a SQL transaction under way. Statements are written once, with ? for arguments, and serve both databases.
//
// Its methods return no errors. After the first error they do nothing and find nothing, and that error is
// the outcome of the transaction, whatever its work returns. So the work need not check each statement.
// pipeline.go explains which of them cost a round trip.
type tx struct {
	*session
	ctx      context.Context
	postgres bool
	// now is Catalog.Now when the transaction began.
	now int64
	err error

	// These are only for PostgreSQL.

	// renewDeadline gives the next round trip a whole statementTimeout.
	renewDeadline func()
	queue         []queuedStatement
	// clockQuery ends the first round trip.
	clockQuery queuedStatement
	// begun says that BEGIN has been sent.
	begun bool

	// The work sets the fields below, to say how the transaction is to be treated.

	// idempotent says that the work may safely run again even if it was committed.
	idempotent bool
	// unchanged says that the work changed nothing that a restore would miss.
	unchanged bool
	// change is written to the feed, and announced to the observer and to other brokers after the commit.
	change Change
	// skipObserver says that the caller passes the change on by itself.
	skipObserver bool
	// membershipChanged has other brokers told to read the Membership again.
	membershipChanged bool

	// counted is set by countingChanges if the transaction counts in Catalog.Changes.
	counted bool
	// changedOffsets has the transaction counted too, if it is above 0. It may be known only once COMMIT has been answered.
	changedOffsets int64
}

const (
	// forUpdate ends a SELECT that locks its rows. It is removed for SQLite, which has one writer and needs no lock.
	forUpdate = " FOR UPDATE"
	// noLock takes its place in a SELECT that only reads.
	noLock = ""
)

// prepare returns the session's SQLite statement for a query. The caller must check t.err before it uses it.
func (t *tx) prepare(query string) *sql.Stmt {
	prepared, ok := t.statements[query]
	if ok || t.err != nil {
		return prepared
	}
	prepared, t.err = t.conn.PrepareContext(t.ctx, strings.TrimSuffix(query, forUpdate))
	if t.err != nil {
		return nil
	}
	t.statements[query] = prepared
	return prepared
}

// exec runs a statement whose result is not needed. For PostgreSQL it costs no round trip of its own.
func (t *tx) exec(query string, args ...any) {
	if t.postgres {
		t.enqueue(queuedStatement{text: query, args: args})
		return
	}
	t.execCounting(query, args...)
}

// execCounting runs a statement, and returns how many rows it changed.
func (t *tx) execCounting(query string, args ...any) (rows int64) {
	if t.postgres {
		t.enqueue(queuedStatement{text: query, args: args, changedRows: &rows})
		t.await()
		return rows
	}

	statement := t.prepare(query)
	if t.err != nil {
		return 0
	}
	var result sql.Result
	result, t.err = statement.ExecContext(t.ctx, args...)
	if t.err != nil {
		return 0
	}
	rows, t.err = result.RowsAffected()
	return rows
}

// scanLater is scanEach for a query that shares its round trip with the next. Its rows have been visited once await returns.
func (t *tx) scanLater(query string, args, dest []any, visit func()) {
	more := func() bool {
		visit()
		return true
	}
	if t.postgres {
		t.enqueue(queuedStatement{text: query, args: args, dest: dest, more: more})
		return
	}
	t.scanWhile(query, args, dest, more)
}

// scanWhile scans each row into dest and calls more, until that returns false. more must not run statements on t.
func (t *tx) scanWhile(query string, args, dest []any, more func() bool) {
	if t.postgres {
		t.enqueue(queuedStatement{text: query, args: args, dest: dest, more: more})
		t.await()
		return
	}

	statement := t.prepare(query)
	if t.err != nil {
		return
	}
	rows, err := statement.QueryContext(t.ctx, args...)
	if err != nil {
		t.err = err
		return
	}
	defer func() { t.err = errors.Join(t.err, rows.Err(), rows.Close()) }()

	for rows.Next() {
		t.err = rows.Scan(dest...)
		if t.err != nil || !more() {
			return
		}
	}
}

// scanEach scans each row into dest and calls visit, which must not run statements on t.
func (t *tx) scanEach(query string, args, dest []any, visit func()) {
	t.scanLater(query, args, dest, visit)
	t.await()
}

// scanRow scans a query's only row, and reports whether there is one.
func (t *tx) scanRow(query string, args []any, dest ...any) (found bool) {
	t.scanEach(query, args, dest, func() { found = true })
	return found
}

// exists reports whether a query that begins with SELECT 1 finds a row.
func (t *tx) exists(query string, args ...any) bool {
	return t.scanRow(query, args, new(int))
}

// queryAll returns a query's rows. fields says where a row's columns go.
func queryAll[T any](t *tx, fields func(*T) []any, query string, args ...any) (rows []T) {
	var row T
	t.scanEach(query, args, fields(&row), func() { rows = append(rows, row) })
	return rows
}

// queryColumn returns the values of a query that has one column.
func queryColumn[T any](t *tx, query string, args ...any) []T {
	return queryAll(t, func(value *T) []any { return []any{value} }, query, args...)
}

// addToCounter adds to a row of the table counters, which locks it, and returns its new value.
func (t *tx) addToCounter(name string, n int64) (value int64) {
	t.scanRow("UPDATE counters SET value = value + ? WHERE name = ? RETURNING value", []any{n, name}, &value)
	return value
}

// lockCounter returns a counter's value, and keeps others from changing it until the transaction ends.
func (t *tx) lockCounter(name string) int64 { return t.addToCounter(name, 0) }
