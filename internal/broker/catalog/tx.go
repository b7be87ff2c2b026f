package catalog

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// A tx is a SQL transaction under way. Statements are written once, with ? for arguments, and serve both databases.
//
// Its methods return no errors. After the first error they do nothing and find nothing, and that error is
// the outcome of the transaction, whatever its work returns. So the work need not check each statement.
type tx struct {
	*session
	ctx      context.Context
	postgres bool
	// now is when the transaction began, by the catalog's clock.
	now int64
	err error
	// renewDeadline gives the next statement a whole statementTimeout.
	renewDeadline func()

	// The work sets the fields below, to say how the transaction is to be treated.

	// idempotent says that the work may safely run again even if it was committed.
	idempotent bool
	// unchanged says that the work changed nothing that a restore would miss.
	unchanged bool
	// changedPartitions are announced to the observer and to other brokers after the commit.
	changedPartitions []Partition
	// skipObserver says that the caller passes changedPartitions on by itself.
	skipObserver bool
	// membershipChanged has other brokers told to read the Membership again.
	membershipChanged bool

	// counted is set by countingChanges if the transaction counts in Catalog.Changes.
	counted bool
}

const (
	// forUpdate ends a SELECT that locks its rows. It is removed for SQLite, which has one writer and needs no lock.
	forUpdate = " FOR UPDATE"
	// noLock takes its place in a SELECT that only reads.
	noLock = ""
)

// A statement is a *sql.Stmt for SQLite, and a pgxStatement for PostgreSQL.
type statement interface {
	ExecContext(ctx context.Context, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, args ...any) (*sql.Rows, error)
	Close() error
}

// prepare returns the session's statement for a query. The caller must check t.err before it uses it.
func (t *tx) prepare(query string) statement {
	t.renewDeadline()
	prepared, ok := t.statements[query]
	if ok || t.err != nil {
		return prepared
	}

	if t.postgres {
		prepared = pgxStatement{conn: t.conn, text: numberPlaceholders(query)}
	} else {
		prepared, t.err = t.conn.PrepareContext(t.ctx, strings.TrimSuffix(query, forUpdate))
	}
	if t.err != nil {
		return nil
	}
	t.statements[query] = prepared
	return prepared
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

// exec runs a statement, and returns how many rows it changed.
func (t *tx) exec(query string, args ...any) (rows int64) {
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

// scanWhile scans each row into dest and calls more, until that returns false. more must not run statements on t.
func (t *tx) scanWhile(query string, args, dest []any, more func() bool) {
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
	t.scanWhile(query, args, dest, func() bool {
		visit()
		return true
	})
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

// inList returns the end of a condition that a column has one of the values, and the one argument that it takes.
func inList[T int64 | string](t *tx, values []T) (condition string, arg any) {
	if t.postgres {
		return " = ANY(?)", values
	}
	list, _ := json.Marshal(values) // Numbers and strings always encode.
	return " IN (SELECT value FROM json_each(?))", string(list)
}

// chunkSizes are the numbers of rows that inChunks puts in a statement. There are few, so that few statements are prepared.
var chunkSizes = []int{32, 8, 4, 2, 1}

// inChunks splits rows, of width values each, into chunks. It calls run with each chunk and the placeholders for it.
func inChunks(values []any, width int, run func(placeholders string, values []any)) {
	row := rowPlaceholders(width)
	for _, rows := range chunkSizes {
		size := rows * width
		if len(values) < size {
			continue
		}
		placeholders := repeatWithCommas(row, rows)
		for len(values) >= size {
			run(placeholders, values[:size])
			values = values[size:]
		}
	}
}

// rowPlaceholders returns "?" for one value, and "(?,?)" and so on for more.
func rowPlaceholders(width int) string {
	if width == 1 {
		return "?"
	}
	return "(" + strings.Repeat("?,", width-1) + "?)"
}

func repeatWithCommas(text string, n int) string { return strings.Repeat(text+",", n-1) + text }

// insert adds rows, of width values each, to a table. onConflict is an ON CONFLICT clause, or empty.
func (t *tx) insert(table string, width int, values []any, onConflict string) {
	insertChunk := func(placeholders string, values []any) {
		t.exec("INSERT INTO "+table+" VALUES "+placeholders+onConflict, values...)
	}

	// A round trip to PostgreSQL costs more than a long statement does. In SQLite it is the other way round.
	const postgresChunkRows = 256
	size := postgresChunkRows * width
	for t.postgres && len(values) >= size {
		insertChunk(repeatWithCommas(rowPlaceholders(width), postgresChunkRows), values[:size])
		values = values[size:]
	}
	inChunks(values, width, insertChunk)
}

const onConflictDoNothing = " ON CONFLICT DO NOTHING"

// onConflictUpdate returns the clause that makes an insert overwrite the given columns of a row with the same key.
func onConflictUpdate(key string, columns ...string) string {
	for i, column := range columns {
		columns[i] = column + " = excluded." + column
	}
	return " ON CONFLICT (" + key + ") DO UPDATE SET " + strings.Join(columns, ", ")
}

// nullable returns an argument that stores nil as NULL in both databases.
func nullable(data []byte) any {
	if data == nil {
		return nil
	}
	return data
}
