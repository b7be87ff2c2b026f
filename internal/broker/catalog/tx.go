package catalog

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
)

// A tx is a transaction under way. After its first error it does nothing and
// finds nothing, and that error is the outcome whatever its work returns.
type tx struct {
	*session
	ctx      context.Context
	postgres bool
	now      int64 // by the catalog's clock, when the transaction began
	err      error

	renew      func()      // gives the next statement its time
	moved      []Partition // for the observer, and for other brokers
	unobserved bool        // its caller sees to moved
	newsworthy bool        // it changed the roster
	idle       bool        // it changed nothing that a restore would miss
	changed    bool        // it counts in Changes
	repeatable bool        // running it again finds out whether it was committed
}

// forUpdate ends a SELECT that locks its rows. SQLite has one writer and needs no lock.
const forUpdate = " FOR UPDATE"

type statement interface {
	ExecContext(ctx context.Context, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, args ...any) (*sql.Rows, error)
	Close() error
}

func (t *tx) prepare(query string) statement {
	prepared, ok := t.statements[query]
	if t.renew(); ok || t.err != nil {
		return prepared
	}
	if t.postgres {
		prepared = direct{t.conn, numberPlaceholders(query)}
	} else if prepared, t.err = t.conn.PrepareContext(t.ctx, strings.TrimSuffix(query, forUpdate)); t.err != nil {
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

// exec returns how many rows a statement changed.
func (t *tx) exec(query string, args ...any) (rows int64) {
	if statement := t.prepare(query); t.err == nil {
		var result sql.Result
		if result, t.err = statement.ExecContext(t.ctx, args...); t.err == nil {
			rows, t.err = result.RowsAffected()
		}
	}
	return rows
}

// while scans each row into dest and calls more, which must not use t, until that returns false.
func (t *tx) while(query string, args, dest []any, more func() bool) {
	statement := t.prepare(query)
	if t.err != nil {
		return
	}
	rows, err := statement.QueryContext(t.ctx, args...)
	if t.err = err; err != nil {
		return
	}
	defer func() { t.err = errors.Join(t.err, rows.Err(), rows.Close()) }()
	for rows.Next() {
		if t.err = rows.Scan(dest...); t.err != nil || !more() {
			return
		}
	}
}

// each is while for every row.
func (t *tx) each(query string, args, dest []any, visit func()) {
	t.while(query, args, dest, func() bool {
		visit()
		return true
	})
}

// row scans the only row, and reports whether there is one.
func (t *tx) row(query string, args []any, dest ...any) (found bool) {
	t.each(query, args, dest, func() { found = true })
	return found
}

// all returns a query's rows. fields says where a row's columns go.
func all[T any](t *tx, fields func(*T) []any, query string, args ...any) (rows []T) {
	var row T
	t.each(query, args, fields(&row), func() { rows = append(rows, row) })
	return rows
}

func itself[T any](value *T) []any { return []any{value} }

// count adds to a counter and returns its new value.
func (t *tx) count(name string, n int64) (value int64) {
	t.row("UPDATE counters SET value = value + ? WHERE name = ? RETURNING value", []any{n, name}, &value)
	return value
}

// inChunks calls run for runs of rows of width values each, with their placeholders.
// Runs have few lengths, so that few statements are prepared.
func inChunks(values []any, width int, run func(placeholders string, values []any)) {
	row := "?"
	if width > 1 {
		row = "(" + strings.Repeat("?,", width-1) + "?)"
	}
	for _, rows := range []int{32, 8, 4, 2, 1} {
		if len(values) < rows*width {
			continue
		}
		placeholders := strings.Repeat(row+",", rows-1) + row
		for ; len(values) >= rows*width; values = values[rows*width:] {
			run(placeholders, values[:rows*width])
		}
	}
}

// insert adds rows of width values each to a table. conflict may be an ON CONFLICT clause.
func (t *tx) insert(table string, width int, values []any, conflict string) {
	// A round trip to PostgreSQL costs more than a long statement does. In SQLite it is the other way round.
	const manyRows = 256
	for t.postgres && len(values) >= manyRows*width {
		row := "(" + strings.Repeat("?,", width-1) + "?)"
		t.exec("INSERT INTO "+table+" VALUES "+strings.Repeat(row+",", manyRows-1)+row+conflict, values[:manyRows*width]...)
		values = values[manyRows*width:]
	}
	inChunks(values, width, func(placeholders string, values []any) {
		t.exec("INSERT INTO "+table+" VALUES "+placeholders+conflict, values...)
	})
}

// replacing returns the clause that makes an insert replace the given columns.
func replacing(key string, columns ...string) string {
	for i, column := range columns {
		columns[i] = column + " = excluded." + column
	}
	return " ON CONFLICT (" + key + ") DO UPDATE SET " + strings.Join(columns, ", ")
}
