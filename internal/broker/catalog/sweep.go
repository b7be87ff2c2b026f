package catalog

import (
	"context"
	"slices"
	"strings"
)

// A sweep goes through a range of a table in the order of an index, in one transaction for each maxRowsPerStep rows.
// It bounds the rows that a transaction looks at, and not only those that it deletes, so it needs no index on what it
// looks for. It remembers nothing: after a crash it begins again, and finds what is left.
type sweep struct {
	table string
	// key is the first columns of the index.
	key []string
	// after and upTo are values of key that bound the range. Either may be nil.
	after, upTo []any
	// step is given the condition that selects one transaction's rows, and its arguments. It may run more than once.
	// The transaction is not counted unless step clears tx.unchanged.
	step func(t *tx, within string, args []any)
}

func (c *Catalog) sweep(ctx context.Context, s sweep) error {
	for {
		var stepEnd []any
		err := c.write(ctx, func(t *tx) error {
			t.unchanged = true
			stepEnd = s.findStepEnd(t)
			upTo := stepEnd
			if upTo == nil {
				upTo = s.upTo
			}
			within, args := s.condition(upTo)
			s.step(t, within, args)
			return nil
		})
		if err != nil || stepEnd == nil {
			return err
		}
		s.after = stepEnd
	}
}

// findStepEnd returns the key of the last row of the next step, or nil if the rest of the range fits in one.
func (s sweep) findStepEnd(t *tx) []any {
	columns := strings.Join(s.key, ", ")
	within, args := s.condition(s.upTo)
	query := "SELECT " + columns + " FROM " + s.table + " WHERE " + within + " ORDER BY " + columns + " LIMIT 1 OFFSET ?"

	key := make([]any, len(s.key))
	dest := make([]any, len(s.key))
	for i := range key {
		dest[i] = &key[i]
	}
	if !t.scanRow(query, append(args, maxRowsPerStep-1), dest...) {
		return nil
	}
	for i, value := range key {
		// SQLite's driver gives an empty BLOB as a nil slice, which it would take back as NULL.
		if data, ok := value.([]byte); ok && data == nil {
			key[i] = []byte{}
		}
	}
	return key
}

// condition selects the rows from where the sweep has come up to a key, or to the table's end if that is nil.
func (s sweep) condition(upTo []any) (condition string, args []any) {
	columns := "(" + strings.Join(s.key, ", ") + ")"
	values := "(" + repeatWithCommas("?", len(s.key)) + ")"
	condition = "TRUE"
	if s.after != nil {
		condition += " AND " + columns + " > " + values
	}
	if upTo != nil {
		condition += " AND " + columns + " <= " + values
	}
	return condition, slices.Concat(s.after, upTo)
}
