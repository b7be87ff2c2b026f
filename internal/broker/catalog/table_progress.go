package catalog

// How far tables have come
//
// A table's own snapshots say which offsets it holds, and its writer goes only by those. After each commit the writer copies
// them here, for retention, compaction and the console. So a row may be behind its table, which only keeps records for longer.

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// TableProgress describes the table of one topic.
type TableProgress struct {
	// Topic is the topic's Number.
	Topic     int64
	Namespace string
	// Offsets has each partition's first offset that is not in the table. Partitions that were added since are missing.
	Offsets []int64
	// BehindSince is when the writer first saw records that it has not yet committed, or began to fail. Otherwise it is 0.
	BehindSince int64
	CommittedAt int64
	DeadLetters int64
	// Missed counts the offsets that were deleted before the table had them.
	Missed int64
	Error  string
}

// Offset returns the first offset of a partition that is not in the table.
func (p TableProgress) Offset(index int32) int64 {
	if int(index) >= len(p.Offsets) {
		return 0
	}
	return p.Offsets[index]
}

const tableOffsetsVersion = 1

func encodeTableOffsets(offsets []int64) []byte {
	data := []byte{tableOffsetsVersion}
	for _, offset := range offsets {
		data = binary.AppendVarint(data, offset)
	}
	return data
}

var errTableOffsets = errors.New("the offsets in table_progress are damaged, or are of a later release")

func decodeTableOffsets(data []byte) (offsets []int64, err error) {
	if len(data) == 0 || data[0] != tableOffsetsVersion {
		return nil, errTableOffsets
	}
	for data = data[1:]; len(data) > 0; {
		offset, size := binary.Varint(data)
		if size <= 0 {
			return nil, errTableOffsets
		}
		offsets = append(offsets, offset)
		data = data[size:]
	}
	return offsets, nil
}

// TableProgress returns the progress of each topic's table, in the same order. That of a new table has no offsets.
func (c *Catalog) TableProgress(ctx context.Context, topics []*topic.Topic) (progress []TableProgress, err error) {
	if len(topics) == 0 {
		return nil, nil
	}
	numbers := make([]int64, len(topics))
	for i, each := range topics {
		numbers[i] = each.Number
	}

	stored := map[int64]TableProgress{}
	err = c.read(ctx, func(t *tx) error {
		clear(stored)
		var row TableProgress
		var offsets []byte
		isWanted, arg := inList(t, numbers)
		query := `SELECT topic, namespace, offsets, behind_since, committed_at, dead_letters, missed, error
			FROM table_progress WHERE topic` + isWanted
		fields := []any{&row.Topic, &row.Namespace, &offsets, &row.BehindSince, &row.CommittedAt, &row.DeadLetters, &row.Missed, &row.Error}
		t.scanWhile(query, []any{arg}, fields, func() bool {
			row.Offsets, t.err = decodeTableOffsets(offsets)
			stored[row.Topic] = row
			return t.err == nil
		})
		return nil
	})
	if err != nil {
		return nil, err
	}

	for _, each := range topics {
		row := stored[each.Number]
		// Another namespace means another table.
		if namespace := each.Table().Namespace; row.Namespace != namespace {
			row = TableProgress{Topic: each.Number, Namespace: namespace}
		}
		progress = append(progress, row)
	}
	return progress, nil
}

// SaveTableProgress replaces a topic's row. It does nothing if the topic has been deleted.
func (c *Catalog) SaveTableProgress(ctx context.Context, p TableProgress) error {
	const columns = 8
	onConflict := onConflictUpdate("topic", "namespace", "offsets", "behind_since", "committed_at", "dead_letters", "missed", "error")
	row := []any{p.Topic, p.Namespace, encodeTableOffsets(p.Offsets), p.BehindSince, p.CommittedAt, p.DeadLetters, p.Missed, []byte(p.Error)}

	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		if t.scanRow("SELECT 1 FROM topics WHERE number = ?"+forUpdate, []any{p.Topic}, new(int)) {
			t.insert("table_progress", columns, row, onConflict)
		}
		return nil
	})
}

// TableHolds has the progress of the tables that retention and compaction wait for, by their topics' numbers.
type TableHolds map[int64]TableProgress

// Limit returns the offset from which a partition's records must be left as they are.
func (h TableHolds) Limit(id topic.Partition) int64 {
	progress, isHeld := h[id.Topic()]
	if !isHeld {
		return math.MaxInt64
	}
	return progress.Offset(id.Index())
}

// TableHolds returns the holds on those of the topics that are tables. A table that has been behind for maxWait has none.
// A topic that follows a source is held at offset 0, since only the source decides what it loses.
func (c *Catalog) TableHolds(ctx context.Context, topics []*topic.Topic, maxWait time.Duration) (TableHolds, error) {
	var tables []*topic.Topic
	for _, each := range topics {
		if each.Settings.IsTable() {
			tables = append(tables, each)
		}
	}
	progress, err := c.TableProgress(ctx, tables)
	if err != nil {
		return nil, err
	}

	holds := TableHolds{}
	cutoff := c.Now().Add(-maxWait).UnixMilli()
	for _, p := range progress {
		if p.BehindSince == 0 || p.BehindSince > cutoff {
			holds[p.Topic] = p
		}
	}
	for _, each := range topics {
		if each.Following {
			holds[each.Number] = TableProgress{Topic: each.Number}
		}
	}
	return holds, nil
}
