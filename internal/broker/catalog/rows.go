package catalog

// Statements on many rows. For PostgreSQL each is one statement, whose arguments are arrays.

import (
	"encoding/hex"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// inList returns the end of a condition that a column has one of the values, and the one argument that it takes.
func inList[T int64 | string](t *tx, values []T) (condition string, arg any) {
	if t.postgres {
		return " = ANY(?)", values
	}
	list, _ := json.Marshal(values) // Numbers and strings always encode.
	return " IN (SELECT value FROM json_each(?))", string(list)
}

// inNames is inList for names that clients choose, which are stored as bytes.
func inNames(t *tx, names []string) (condition string, arg any) {
	if t.postgres {
		values := make([][]byte, len(names))
		for i, name := range names {
			values[i] = []byte(name)
		}
		return " = ANY(?)", values
	}
	// JSON cannot hold every sequence of bytes.
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = hex.EncodeToString([]byte(name))
	}
	list, _ := json.Marshal(values) // Strings always encode.
	return " IN (SELECT unhex(value) FROM json_each(?))", string(list)
}

// A rowAddress is where PostgreSQL keeps a row: its ctid. It holds for as long as the row is locked and not changed.
// For SQLite it is never valid.
type rowAddress = pgtype.TID

// addressColumn is what a query selects to get a rowAddress.
func (t *tx) addressColumn() string {
	if t.postgres {
		return "ctid"
	}
	return "NULL"
}

// updateAt sets columns in rows that t has locked in PostgreSQL. Each row of values is a rowAddress and then the columns.
// That takes a third of the time of an upsert, and its plan does not depend on the size of the table.
func (t *tx) updateAt(table string, columns []string, values []any) {
	assignments := make([]string, len(columns))
	for i, column := range columns {
		assignments[i] = column + " = changed." + column
	}
	t.withRows(1+len(columns), values, func(rows string, args []any) {
		t.exec("WITH changed (address, "+strings.Join(columns, ", ")+") AS ("+rows+") UPDATE "+table+
			" SET "+strings.Join(assignments, ", ")+" FROM changed WHERE "+table+".ctid = changed.address", args...)
	})
}

// planForLookUps tells PostgreSQL that the rest of the transaction only looks rows up by their keys.
//
// It would otherwise plan a statement again whenever its arrays are short, which takes longer than running it. And a
// bitmap scan does not mark the index entries of deleted rows, so it would visit them again and again until a vacuum.
func (t *tx) planForLookUps() {
	if t.postgres {
		t.exec("SELECT set_config('plan_cache_mode', 'force_generic_plan', true), set_config('enable_bitmapscan', 'off', true)")
	}
}

// insert adds rows, of width values each, to a table. onConflict is an ON CONFLICT clause, or empty.
func (t *tx) insert(table string, width int, values []any, onConflict string) {
	t.withRows(width, values, func(rows string, args []any) {
		t.exec("INSERT INTO "+table+" "+rows+onConflict, args...)
	})
}

// withRows lets a statement use values as a table whose rows have width columns. It calls run with a query that yields
// the rows, and that query's arguments. For example, "WITH wanted (id, after) AS (" + rows + ") SELECT ..." names them.
//
// For PostgreSQL it calls run once. For SQLite it does so for one chunk of the rows after another. With no rows it does nothing.
// A column holds integers, strings, row addresses, or byte slices and nils.
func (t *tx) withRows(width int, values []any, run func(rows string, args []any)) {
	if len(values) == 0 {
		return
	}
	if !t.postgres {
		inChunks(values, width, func(placeholders string, chunk []any) { run("VALUES "+placeholders, chunk) })
		return
	}

	casts := make([]string, width)
	arrays := make([]any, width)
	for column := range width {
		casts[column], arrays[column] = columnAsArray(values, width, column)
	}
	run("SELECT * FROM unnest("+strings.Join(casts, ", ")+")", arrays)
}

// columnAsArray returns one column of rows as an argument for PostgreSQL, and the placeholder for it.
func columnAsArray(values []any, width, column int) (placeholder string, array any) {
	switch values[column].(type) {
	case string:
		return "CAST(? AS TEXT[])", pickColumn(values, width, column, func(value any) string { return value.(string) })
	case rowAddress:
		return "CAST(? AS TID[])", pickColumn(values, width, column, func(value any) rowAddress { return value.(rowAddress) })
	case []byte, nil:
		return "CAST(? AS BYTEA[])", pickColumn(values, width, column, bytesOrNil)
	default:
		return "CAST(? AS BIGINT[])", pickColumn(values, width, column, func(value any) int64 { return reflect.ValueOf(value).Int() })
	}
}

func pickColumn[T any](values []any, width, column int, convert func(any) T) []T {
	picked := make([]T, 0, len(values)/width)
	for i := column; i < len(values); i += width {
		picked = append(picked, convert(values[i]))
	}
	return picked
}

func bytesOrNil(value any) []byte {
	if value == nil {
		return nil
	}
	return value.([]byte)
}

// chunkSizes are the numbers of rows that inChunks puts in a statement. There are few, so that few statements are prepared.
var chunkSizes = []int{32, 8, 4, 2, 1}

// inChunks splits rows, of width values each, into chunks. It calls run with each chunk and the placeholders for it.
func inChunks(values []any, width int, run func(placeholders string, values []any)) {
	row := "(" + repeatWithCommas("?", width) + ")"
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

func repeatWithCommas(text string, n int) string { return strings.Repeat(text+",", n-1) + text }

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
