package catalog

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An Extent is a range of a partition's offsets, and where its bytes are: in a part of a WAL file or a pack, in a
// whole segment, or in the extent itself if it is a control batch. A partition's extents follow each other without a gap.
type Extent struct {
	Partition topic.Partition
	// Base is its first offset, and End is the offset after its last.
	Base, End int64

	// Object is the id of the object that holds the bytes. Kind, State and Key are that object's.
	// All four are zero for a control batch.
	Object int64
	Kind   Kind
	State  State
	Key    string
	// Position is where the bytes begin in the object, and Size is how many there are.
	Position, Size int64

	MaxTimestamp int64
	WrittenAt    int64
	// ControlBatch is the batch that commits or aborts a transaction, or nil.
	ControlBatch []byte
}

const selectExtents = `SELECT e.partition_id, e.base_offset, e.end_offset,
		e.object, COALESCE(o.kind, ''), COALESCE(o.state, ''), COALESCE(o.key, ''),
		e.position, e.size, e.max_timestamp, e.written_at, e.marker
	FROM extents e LEFT JOIN objects o ON o.id = e.object `

func (e *Extent) fields() []any {
	return []any{
		(*int64)(&e.Partition), &e.Base, &e.End,
		&e.Object, (*string)(&e.Kind), (*string)(&e.State), &e.Key,
		&e.Position, &e.Size, &e.MaxTimestamp, &e.WrittenAt, &e.ControlBatch,
	}
}

func (t *tx) saveExtents(extents ...Extent) {
	const columns = 9
	rows := make([]any, 0, columns*len(extents))
	for _, e := range extents {
		rows = append(rows,
			int64(e.Partition), e.End, e.Base, e.Object, e.Position, e.Size, e.MaxTimestamp, e.WrittenAt, nullable(e.ControlBatch))
	}
	t.insert("extents", columns, rows, "")
}

// Extents are read in pages. PostgreSQL sends all rows that a query asks for, wanted or not, so pages begin small and grow.
const (
	firstPageRows   = 16
	pageGrowth      = 4
	largestPageRows = 4096
)

// An extentPage asks for the first extents of a range, up to a number of rows.
type extentPage struct {
	offsetRange
	rows int
}

// scanPagesLater visits the extents of each page in order, with the page's index. They have been visited once await returns.
func (t *tx) scanPagesLater(pages []extentPage, visit func(i int, e Extent)) {
	var e Extent
	if !t.postgres {
		const query = selectExtents + "WHERE e.partition_id = ? AND e.end_offset > ? AND e.end_offset <= ? ORDER BY e.end_offset LIMIT ?"
		dest := e.fields()
		for i, page := range pages {
			t.scanLater(query, []any{int64(page.partition), page.after, page.upTo, page.rows}, dest, func() { visit(i, e) })
		}
		return
	}

	const columns = 5
	wanted := make([]any, 0, columns*len(pages))
	for i, page := range pages {
		wanted = append(wanted, i, int64(page.partition), page.after, page.upTo, page.rows)
	}
	var place int
	t.withRows(columns, wanted, func(rows string, args []any) {
		query := "WITH wanted (place, id, after, up_to, page_rows) AS (" + rows + `)
			SELECT place, page.* FROM wanted, LATERAL (` + selectExtents + `
				WHERE e.partition_id = wanted.id AND e.end_offset > after AND e.end_offset <= up_to
				ORDER BY e.end_offset LIMIT page_rows) AS page
			ORDER BY place, end_offset`
		t.scanLater(query, args, append([]any{&place}, e.fields()...), func() { visit(place, e) })
	})
}

// walkExtents visits a partition's extents from the one that holds offset, until visit returns false.
func (t *tx) walkExtents(id topic.Partition, offset int64, visit func(Extent) bool) {
	const query = selectExtents + "WHERE e.partition_id = ? AND e.end_offset > ? ORDER BY e.end_offset LIMIT ?"
	var e Extent
	pageRows := firstPageRows
	for {
		rows := 0
		wantsMore := true
		t.scanWhile(query, []any{int64(id), offset, pageRows}, e.fields(), func() bool {
			rows++
			offset = e.End
			wantsMore = visit(e)
			return wantsMore
		})
		if !wantsMore || rows < pageRows {
			return
		}
		pageRows = min(pageGrowth*pageRows, largestPageRows)
	}
}

func errBeforeLogStart(offset, logStartOffset int64) error {
	return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is before the partition's start at %d", offset, logStartOffset)
}

// Extents returns up to limit of a partition's extents, from the one that holds offset.
func (c *Catalog) Extents(ctx context.Context, id topic.Partition, offset int64, limit int) ([]Extent, error) {
	found, err := c.ExtentsOfMany(ctx, []ExtentQuery{{Partition: id, Offset: offset, Limit: limit}})
	if err != nil {
		return nil, err
	}
	return found[0].Extents, found[0].Err
}

// ExtentsFrom returns all of a partition's extents from the one that holds offset.
func (c *Catalog) ExtentsFrom(ctx context.Context, id topic.Partition, offset int64) (extents []Extent, err error) {
	err = c.read(ctx, func(t *tx) error {
		extents = nil
		t.walkExtents(id, offset, func(e Extent) bool {
			extents = append(extents, e)
			return true
		})
		return nil
	})
	return extents, err
}

// ExtentsIn returns the extents that an object holds, in order of partition and offset.
func (c *Catalog) ExtentsIn(ctx context.Context, o Object) (extents []Extent, err error) {
	err = c.read(ctx, func(t *tx) error {
		extents = queryAll(t, (*Extent).fields, selectExtents+"WHERE e.object = ? ORDER BY e.partition_id, e.end_offset", o.ID)
		return nil
	})
	return extents, err
}

// FirstSince returns the first extent from offset on that has a timestamp of at least millis, or nil.
func (c *Catalog) FirstSince(ctx context.Context, id topic.Partition, offset, millis int64) (*Extent, error) {
	return c.findExtent(ctx, id, offset, "AND e.max_timestamp >= ? ORDER BY e.end_offset", millis)
}

// Latest returns the first extent from offset on that has the partition's greatest timestamp, or nil.
func (c *Catalog) Latest(ctx context.Context, id topic.Partition, offset int64) (*Extent, error) {
	return c.findExtent(ctx, id, offset, "AND e.max_timestamp > ? ORDER BY e.max_timestamp DESC, e.end_offset", math.MinInt32)
}

// findExtent returns the first extent from offset on by clauses that take one timestamp as their argument, or nil.
func (c *Catalog) findExtent(ctx context.Context, id topic.Partition, offset int64, clauses string, millis int64) (*Extent, error) {
	query := selectExtents + "WHERE e.partition_id = ? AND e.end_offset > ? " + clauses + " LIMIT 1"
	var found *Extent
	err := c.read(ctx, func(t *tx) error {
		found = new(Extent)
		if !t.scanRow(query, []any{int64(id), offset, millis}, found.fields()...) {
			found = nil
		}
		return nil
	})
	return found, err
}
