package catalog

// Statements on many rows. For PostgreSQL each is one statement, whose arguments are arrays.

import (
	"encoding/json"
	"reflect"
	"strings"
)

// inList returns the end of a condition that a column has one of the values, and the one argument that it takes.
func inList[T int64 | string](t *tx, values []T) (condition string, arg any) {
	if t.postgres {
		return " = ANY(?)", values
	}
	list, _ := json.Marshal(values) // Numbers and strings always encode.
	return " IN (SELECT value FROM json_each(?))", string(list)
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
// A column holds integers, strings, or byte slices and nils.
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
