package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// unjournaled are the tables that a restore does not take from the bucket. They describe the database and the processes
// that use it, or the journal itself, or hold secrets. Every other table is journaled, so a new one needs no code of its own.
var unjournaled = []string{
	"identity", "ownership", "brokers", "changes", "outbox", "journal", "journal_objects", "wal_frames",
	"migration_secrets", "migration_reports",
}

// A table describes one of those that the migrations make.
type table struct {
	name    string
	columns []string
	// isText has the columns of type TEXT.
	isText map[string]bool
	// key has the indexes of the primary key's columns, in the key's order.
	key []int
}

func (t *table) keyColumns() []string {
	names := make([]string, len(t.key))
	for i, column := range t.key {
		names[i] = t.columns[column]
	}
	return names
}

// A layout is the schema of this release.
type layout struct {
	version int64
	// all is in order of name.
	all       []*table
	journaled map[string]*table
}

// currentLayout runs the migrations on an empty database, and describes the result.
// A real catalog would not do, since its database may also have tables that are not Yarder's.
var currentLayout = sync.OnceValues(func() (_ *layout, err error) {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	// Each connection would have a database of its own.
	db.SetMaxOpenConns(1)

	scripts, err := migrationScripts()
	if err != nil {
		return nil, err
	}
	for _, script := range scripts {
		if _, err := db.ExecContext(ctx, script); err != nil {
			return nil, err
		}
	}

	l := &layout{version: int64(len(scripts)), journaled: map[string]*table{}}
	l.all, err = describeTables(ctx, db)
	if err != nil {
		return nil, err
	}
	for _, t := range l.all {
		if slices.Contains(unjournaled, t.name) {
			continue
		}
		if len(t.key) == 0 {
			return nil, fmt.Errorf("the table %s has no primary key, which the journal needs", t.name)
		}
		l.journaled[t.name] = t
	}
	return l, nil
})

func describeTables(ctx context.Context, db *sql.DB) (tables []*table, err error) {
	const query = `SELECT t.name, c.name, c.type = 'TEXT', c.pk FROM sqlite_schema t, pragma_table_info(t.name) c
		WHERE t.type = 'table' ORDER BY t.name, c.cid`
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()

	for rows.Next() {
		var tableName, column string
		var isText bool
		var placeInKey int // from 1
		if err := rows.Scan(&tableName, &column, &isText, &placeInKey); err != nil {
			return nil, err
		}
		if len(tables) == 0 || tables[len(tables)-1].name != tableName {
			tables = append(tables, &table{name: tableName, isText: map[string]bool{}})
		}

		t := tables[len(tables)-1]
		for len(t.key) < placeInKey {
			t.key = append(t.key, 0)
		}
		if placeInKey > 0 {
			t.key[placeInKey-1] = len(t.columns)
		}
		t.columns = append(t.columns, column)
		t.isText[column] = isText
	}
	return tables, rows.Err()
}

// Rows are rows of one table, as the journal holds them.
type Rows struct {
	Table   string
	Columns []string
	// Deleted says that the rows are gone. Columns are then those of the primary key.
	Deleted bool
	// Values has one row after the other. A column holds either int64s, or byte slices and nils. Text is bytes too.
	Values []any
}

// Rows are handed on once there are so many, or they hold so many bytes.
const (
	maxRowsPerBatch  = 4096
	maxBytesPerBatch = 4 << 20
)

// A rowBatcher collects values, and visits them as Rows of a bounded size.
type rowBatcher struct {
	Rows
	visit func(Rows) error
	bytes int
	err   error
}

// add takes a row. It keeps the values, but not the slice.
func (b *rowBatcher) add(row []any) {
	for _, value := range row {
		if data, ok := value.([]byte); ok {
			b.bytes += len(data)
		}
	}
	b.Values = append(b.Values, row...)
	if len(b.Values) >= maxRowsPerBatch*len(b.Columns) || b.bytes >= maxBytesPerBatch {
		b.flush()
	}
}

func (b *rowBatcher) flush() {
	if len(b.Values) > 0 && b.err == nil {
		b.err = b.visit(b.Rows)
	}
	b.Values = nil
	b.bytes = 0
}
