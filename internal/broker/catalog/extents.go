package catalog

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An Extent is a run of a partition's offsets: a range of a WAL file, a whole
// segment, or a marker. A partition's extents follow each other without a gap.
type Extent struct {
	Partition      topic.Partition
	Base, End      int64
	Object         int64
	Kind           Kind  // "" for a marker
	State          State // of the object; "" for a marker
	Key            string
	Position, Size int64
	MaxTimestamp   int64
	WrittenAt      int64
	ControlBatch   []byte
}

func (e *Extent) fields() []any {
	return []any{
		(*int64)(&e.Partition), &e.Base, &e.End, &e.Object, (*string)(&e.Kind), (*string)(&e.State), &e.Key,
		&e.Position, &e.Size, &e.MaxTimestamp, &e.WrittenAt, &e.ControlBatch,
	}
}

const selectExtents = `SELECT e.partition_id, e.base_offset, e.end_offset, e.object, COALESCE(o.kind, ''), COALESCE(o.state, ''),
	COALESCE(o.key, ''), e.position, e.size, e.max_timestamp, e.written_at, e.marker
	FROM extents e LEFT JOIN objects o ON o.id = e.object `

func (t *tx) saveExtents(extents ...Extent) {
	values := make([]any, 0, 9*len(extents))
	for _, e := range extents {
		var marker any
		if e.ControlBatch != nil {
			marker = e.ControlBatch
		}
		values = append(values, int64(e.Partition), e.End, e.Base, e.Object, e.Position, e.Size, e.MaxTimestamp, e.WrittenAt, marker)
	}
	t.insert("extents", 9, values, "")
}

// walk visits a partition's extents from the one that holds offset, until visit returns false.
func (t *tx) walk(id topic.Partition, offset int64, visit func(Extent) bool) {
	var e Extent
	// PostgreSQL sends all that a query asks for, so pages begin small.
	for page, more := 16, true; more; page = min(4*page, 4096) {
		rows := 0
		t.while(selectExtents+"WHERE e.partition_id = ? AND e.end_offset > ? ORDER BY e.end_offset LIMIT ?", []any{int64(id), offset, page}, e.fields(), func() bool {
			rows, offset, more = rows+1, e.End, visit(e)
			return more
		})
		more = more && rows == page
	}
}

// readFrom runs work unless offset has left the partition.
func (c *Catalog) readFrom(ctx context.Context, id topic.Partition, offset int64, work func(*tx)) error {
	return c.read(ctx, func(t *tx) error {
		var start int64
		if !t.row("SELECT start_offset FROM partitions WHERE id = ?", []any{int64(id)}, &start) {
			return ErrNoTopic
		} else if offset < start {
			return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is before the partition's start at %d", offset, start)
		}
		work(t)
		return nil
	})
}

// maxExtents bounds the work of one read.
const maxExtents = 4096

// Extents returns the extent that holds offset, and after it those below end that fit in size bytes with it.
func (c *Catalog) Extents(ctx context.Context, id topic.Partition, offset, end, size int64) (extents []Extent, err error) {
	err = c.readFrom(ctx, id, offset, func(t *tx) {
		room := size
		extents = nil
		t.walk(id, offset, func(e Extent) bool {
			if room -= e.Size; len(extents) == 0 || room >= 0 && e.Kind != Segment {
				extents = append(extents, e)
				return room > 0 && e.End < end && e.Kind != Segment && len(extents) < maxExtents
			}
			return false
		})
	})
	return extents, err
}

// ExtentsIn returns the extents that an object holds, in order of partition and offset.
func (c *Catalog) ExtentsIn(ctx context.Context, o Object) (extents []Extent, err error) {
	err = c.read(ctx, func(t *tx) error {
		extents = all(t, (*Extent).fields, selectExtents+"WHERE e.object = ? ORDER BY e.partition_id, e.end_offset", o.ID)
		return nil
	})
	return extents, err
}

// Aborts returns the aborted transactions that have records or markers from offset up to end.
func (c *Catalog) Aborts(ctx context.Context, id topic.Partition, offset, end int64) (aborts []batch.AbortedTransaction, err error) {
	err = c.readFrom(ctx, id, offset, func(t *tx) { aborts = t.aborts(id, offset, end) })
	return aborts, err
}

func (t *tx) aborts(id topic.Partition, offset, end int64) (aborts []batch.AbortedTransaction) {
	const page = 64
	var a batch.AbortedTransaction
	for more := true; more; {
		rows := 0
		t.while("SELECT producer, first_offset, last_offset, stable_offset FROM aborts WHERE partition_id = ? AND last_offset >= ? ORDER BY last_offset LIMIT ?",
			[]any{int64(id), offset, page}, []any{&a.Producer, &a.First, &a.Last, &a.LastStableOffset}, func() bool {
				if a.First < end {
					aborts = append(aborts, a)
				}
				// Whatever ended later began at or after the stable offset of this one.
				rows, offset, more = rows+1, a.Last+1, a.LastStableOffset < end
				return more
			})
		more = more && rows == page
	}
	return aborts
}

// FirstSince returns the first extent from offset on that has a timestamp of at least millis, or nil.
func (c *Catalog) FirstSince(ctx context.Context, id topic.Partition, offset, millis int64) (*Extent, error) {
	return c.findExtent(ctx, "AND e.max_timestamp >= ? ORDER BY e.end_offset", int64(id), offset, millis)
}

// Latest returns the first extent from offset on that has the partition's greatest timestamp, or nil.
func (c *Catalog) Latest(ctx context.Context, id topic.Partition, offset int64) (*Extent, error) {
	return c.findExtent(ctx, "AND e.max_timestamp > ? ORDER BY e.max_timestamp DESC, e.end_offset", int64(id), offset, math.MinInt32)
}

func (c *Catalog) findExtent(ctx context.Context, rest string, args ...any) (found *Extent, err error) {
	err = c.read(ctx, func(t *tx) error {
		if found = new(Extent); !t.row(selectExtents+"WHERE e.partition_id = ? AND e.end_offset > ? "+rest+" LIMIT 1", args, found.fields()...) {
			found = nil
		}
		return nil
	})
	return found, err
}
