package catalog

import (
	"cmp"
	"context"
	"strings"
)

// A Stamp is a state of the catalog at which a file of the journal ends.
type Stamp struct {
	Number int64
	// Time is before the state was read, so every change from before it is included. It rises with each stamp.
	Time int64
	// PreviousTime is that of the stamp before. It tells that one from another with the same number, in a copy of the catalog.
	PreviousTime int64
	// LastChange is when the newest change since the stamp before was made, or Time if there was none.
	LastChange    int64
	SchemaVersion int64
	// WAL bounds the WAL files that the state refers to, and that were not in the bucket yet.
	WAL WALBound
}

// A WALBound selects the WAL files that have at most this id, and got their first frame by this time.
type WALBound struct{ ID, Since int64 }

// A View is one consistent state of the catalog, which is to become the journal's next stamp.
type View struct {
	Stamp
	t      *tx
	layout *layout
	// entries are the ids of those in the outbox that Changes has visited.
	entries []int64
	// released are the ids of garbage that no earlier stamp has seen as such.
	released []int64
}

// View calls work with the state that the catalog is in now. Other transactions go on meanwhile. work may be called twice.
func (c *Catalog) View(ctx context.Context, work func(*View) error) error {
	l, err := currentLayout()
	if err != nil {
		return err
	}

	return c.read(ctx, func(t *tx) error {
		v := &View{t: t, layout: l}
		if t.postgres {
			// It holds no lock on any row, so it may pause for longer than other transactions.
			t.exec("SET LOCAL idle_in_transaction_session_timeout = '1min'")
		}
		t.scanLater("SELECT last_number + 1, last_time FROM journal", nil, []any{&v.Number, &v.PreviousTime}, func() {})
		t.scanLater("SELECT COALESCE(MAX(id), 0), COALESCE(MAX(since), 0) FROM objects WHERE "+isAwaitedWAL, nil,
			[]any{&v.WAL.ID, &v.WAL.Since}, func() {})
		t.scanLater("SELECT COALESCE(MAX(written_at), 0) FROM outbox", nil, []any{&v.LastChange}, func() {})
		v.released = queryColumn[int64](t, "SELECT id FROM objects "+t.newlyReleased()+" LIMIT ?", maxRowsPerStep)
		if t.err != nil {
			return t.err
		}

		v.Time = max(t.now, v.PreviousTime+1)
		v.LastChange = cmp.Or(v.LastChange, v.Time)
		v.SchemaVersion = l.version
		return work(v)
	})
}

// newlyReleased selects, from the table objects, the garbage that no stamp has seen yet.
func (t *tx) newlyReleased() string {
	const condition = "WHERE state = 'garbage' AND released_in = 0"
	if t.postgres {
		return condition
	}
	// SQLite would go through all garbage instead.
	return "INDEXED BY objects_newly_released " + condition
}

// Changes visits the rows that have changed since the last stamp. A row may come more than once, and then the last counts.
func (v *View) Changes(visit func(Rows) error) (err error) {
	pending := coalescer{layout: v.layout, changes: map[string][]rowChange{}}
	var id int64
	var table string
	var deleted bool
	var data []byte

	const query = "SELECT id, table_name, deleted <> 0, data FROM outbox ORDER BY id"
	v.entries = nil
	v.t.scanWhile(query, nil, []any{&id, &table, &deleted, &data}, func() bool {
		v.entries = append(v.entries, id)
		err = pending.add(table, deleted, data)
		if err == nil && pending.bytes >= maxCoalescedBytes {
			err = pending.flush(visit)
			v.t.renewDeadline()
		}
		return err == nil
	})
	if err != nil || v.t.err != nil {
		return cmp.Or(err, v.t.err)
	}
	return pending.flush(visit)
}

// Tables visits every row that the journal covers.
func (v *View) Tables(visit func(Rows) error) error {
	renewAndVisit := func(rows Rows) error {
		v.t.renewDeadline()
		return visit(rows)
	}
	for _, table := range v.layout.all {
		if v.layout.journaled[table.name] == nil {
			continue
		}

		batcher := rowBatcher{Rows: Rows{Table: table.name, Columns: table.columns}, visit: renewAndVisit}
		v.t.scanTable(table, "ORDER BY "+strings.Join(table.keyColumns(), ", "), func(row []any) bool {
			for i, value := range row {
				if text, ok := value.(string); ok {
					row[i] = []byte(text)
				}
			}
			batcher.add(row)
			return batcher.err == nil
		})
		batcher.flush()
		if err := cmp.Or(batcher.err, v.t.err); err != nil {
			return err
		}
	}
	return nil
}

// scanTable calls more with each row of a table, until that returns false. The slice is used again, but its values are not.
func (t *tx) scanTable(table *table, clauses string, more func(row []any) bool) {
	row := make([]any, len(table.columns))
	dest := make([]any, len(row))
	for i := range dest {
		dest[i] = &row[i]
	}

	t.scanWhile("SELECT "+strings.Join(table.columns, ", ")+" FROM "+table.name+" "+clauses, nil, dest, func() bool {
		for i, value := range row {
			// SQLite's driver gives an empty BLOB as a nil slice, which would be stored as NULL.
			if data, ok := value.([]byte); ok && data == nil {
				row[i] = []byte{}
			}
		}
		return more(row)
	})
}
