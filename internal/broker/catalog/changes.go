package catalog

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// The change feed
//
// Brokers that share a catalog cache the offsets of partitions. To keep them current, each transaction that changes
// partitions adds one row to the table changes, with their new offsets, and every broker reads forward through those rows.
// That costs what has changed, however many partitions there are. NOTIFY only says that there is something to read.
//
// A row is keyed by its transaction's id. Transactions do not commit in the order of their ids, so a reader's cursor
// is a PostgreSQL snapshot: it wants the transactions that had not begun then, and those that were still running.
//
// A reader that cannot be sure to have every row is told that it has lost track, and reads the partitions themselves.

// changeFormat is the first byte of a row's data.
const changeFormat = 1

// A Change is what one or more transactions have done to partitions.
type Change struct {
	// Partitions may have several states of one partition, in any order. Only their offsets are set, except for PackedEnd.
	Partitions []Partition
	// ControlBatches are those that were appended.
	ControlBatches []ControlBatch
}

// A ControlBatch commits or aborts a transaction in a partition. Its batch has its offset.
type ControlBatch struct {
	Partition topic.Partition
	Batch     batch.Batch
}

// A Cursor is a place in the change feed. The zero Cursor has lost track.
type Cursor struct {
	// These make up a snapshot: every transaction below oldestRunning had ended, and none from nextID on had.
	oldestRunning, nextID int64
	running               []int64
	// A server that has crashed or has been promoted may give out ids again. So a cursor is good only while
	// the server is the same, and the catalog has had to open no connection.
	serverStart string
	connections int64
}

// ReadChanges returns what has been committed since a cursor, and the cursor for the next call. It takes one round trip.
// If lostTrack is set, any partition may have changed beyond that. It is only for PostgreSQL.
func (c *Catalog) ReadChanges(ctx context.Context, since Cursor) (change Change, next Cursor, lostTrack bool, err error) {
	if !c.isUpgraded() {
		// Brokers of the last release write no rows.
		return Change{}, Cursor{}, true, nil
	}
	const selectSnapshot = `SELECT CAST(CAST(pg_snapshot_xmin(s) AS TEXT) AS BIGINT), CAST(CAST(pg_snapshot_xmax(s) AS TEXT) AS BIGINT),
		ARRAY(SELECT CAST(CAST(id AS TEXT) AS BIGINT) FROM pg_snapshot_xip(s) AS id), CAST(pg_postmaster_start_time() AS TEXT)
		FROM pg_current_snapshot() AS s`
	const selectRows = `SELECT data FROM changes WHERE transaction_id >= ?
		UNION ALL SELECT data FROM changes WHERE transaction_id = ANY(CAST(? AS BIGINT[]))`

	var trimmed int64
	var decodeErr error
	next.connections = c.connections.Load()
	err = c.read(ctx, func(t *tx) error {
		change = Change{}
		t.planForLookUps()
		t.scanLater(selectSnapshot, nil, []any{&next.oldestRunning, &next.nextID, &next.running, &next.serverStart}, func() {})
		t.counterLater("trimmed", &trimmed)
		if since.nextID > 0 {
			var data []byte
			t.scanLater(selectRows, []any{since.nextID, since.running}, []any{&data}, func() {
				decodeErr = errors.Join(decodeErr, change.decode(data))
			})
		}
		return nil
	})
	if err != nil {
		return Change{}, since, false, err
	}
	isSameServer := since.serverStart == next.serverStart && since.connections == c.connections.Load() && since.nextID <= next.nextID
	lostTrack = !isSameServer || since.oldestRunning < trimmed || decodeErr != nil
	return change, next, lostTrack, nil
}

// TrimChanges deletes the rows of the transactions that had ended at an earlier call, which is what that call
// returned. So the pause between two calls is how far a reader may fall behind. It is only for PostgreSQL.
func (c *Catalog) TrimChanges(ctx context.Context, endedBefore int64) (nextEndedBefore int64, err error) {
	const selectSnapshot = `SELECT CAST(CAST(pg_snapshot_xmin(s) AS TEXT) AS BIGINT), CAST(CAST(pg_snapshot_xmax(s) AS TEXT) AS BIGINT)
		FROM pg_current_snapshot() AS s`
	// Ids from the future have come with a dump of another server.
	const isFromTheFuture = " > CAST(CAST(pg_snapshot_xmax(pg_current_snapshot()) AS TEXT) AS BIGINT)"
	err = c.writeUncounted(ctx, func(t *tx) error {
		var nextID int64
		t.scanRow(selectSnapshot, nil, &nextEndedBefore, &nextID)
		below := min(endedBefore, nextEndedBefore)
		deleted := t.execCounting("DELETE FROM changes WHERE transaction_id < ?", below)
		if deleted > 0 {
			t.exec("UPDATE counters SET value = ? WHERE name = 'trimmed' AND value < ?", below, below)
		}
		t.exec("DELETE FROM changes WHERE transaction_id" + isFromTheFuture)
		t.exec("UPDATE counters SET value = ? WHERE name = 'trimmed' AND value"+isFromTheFuture, nextEndedBefore)
		return nil
	})
	return nextEndedBefore, err
}

// recordChange adds the transaction's row to the feed, if it has changed partitions. It costs no round trip.
func (t *tx) recordChange() {
	if t.postgres && len(t.change.Partitions) > 0 {
		t.exec("INSERT INTO changes VALUES (CAST(CAST(pg_current_xact_id() AS TEXT) AS BIGINT), ?)", t.change.encode())
	}
}

// encode returns a row's data. Numbers are varints, and most are differences, which are small.
func (c *Change) encode() []byte {
	data := make([]byte, 0, 16*len(c.Partitions))
	data = append(data, changeFormat)
	data = binary.AppendVarint(data, int64(len(c.Partitions)))
	var lastID topic.Partition
	for _, p := range c.Partitions {
		data = binary.AppendVarint(data, int64(p.ID-lastID))
		data = binary.AppendVarint(data, p.HighWatermark)
		data = binary.AppendVarint(data, p.HighWatermark-p.LastStableOffset)
		data = binary.AppendVarint(data, p.LogStartOffset)
		data = binary.AppendVarint(data, p.CompactedEnd)
		data = binary.AppendVarint(data, p.LastAbort)
		lastID = p.ID
	}
	for _, control := range c.ControlBatches {
		data = binary.AppendVarint(data, int64(control.Partition))
		data = kbin.AppendVarintBytes(data, control.Batch)
	}
	return data
}

// decode adds a row's data to c. Its control batches are copies.
func (c *Change) decode(data []byte) error {
	r := kbin.Reader{Src: data}
	if format := r.Int8(); format != changeFormat {
		return fmt.Errorf("a row of changes has the format %d", format)
	}
	var p Partition
	for left := r.Varlong(); left > 0; left-- {
		p.ID += topic.Partition(r.Varlong())
		p.HighWatermark = r.Varlong()
		p.LastStableOffset = p.HighWatermark - r.Varlong()
		p.LogStartOffset = r.Varlong()
		p.CompactedEnd = r.Varlong()
		p.LastAbort = r.Varlong()
		if !r.Ok() {
			break
		}
		c.Partitions = append(c.Partitions, p)
	}
	for r.Ok() && len(r.Src) > 0 {
		id := topic.Partition(r.Varlong())
		control, _, err := batch.Cut(bytes.Clone(r.VarintBytes()))
		if err != nil {
			return err
		}
		c.ControlBatches = append(c.ControlBatches, ControlBatch{Partition: id, Batch: control})
	}
	return r.Complete()
}
