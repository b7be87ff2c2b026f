package catalog

// This file and overview_groups.go have the console's queries. They only read, and lock nothing.

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A TopicTotal is the sum of a topic's partitions.
type TopicTotal struct {
	Bytes int64
	// Offsets counts those from the log start offsets to the high watermarks.
	Offsets int64
}

// TopicTotals returns the total of each topic that has ever had a record, by the topic's number.
func (c *Catalog) TopicTotals(ctx context.Context) (totals map[int64]TopicTotal, err error) {
	// The shift takes the topic's number out of a partition's id. PostgreSQL's sum is no integer without the cast.
	const query = `SELECT id >> 20, CAST(SUM(size) AS BIGINT), CAST(SUM(end_offset - start_offset) AS BIGINT)
		FROM partitions WHERE end_offset > 0 GROUP BY id >> 20`
	err = c.read(ctx, func(t *tx) error {
		totals = map[int64]TopicTotal{}
		var number int64
		var total TopicTotal
		t.scanLater(query, nil, []any{&number, &total.Bytes, &total.Offsets}, func() { totals[number] = total })
		return nil
	})
	return totals, err
}

// A Usage is the objects of one kind in one state, and bytes in them.
type Usage struct {
	Kind    Kind
	State   State
	Objects int64
	Bytes   int64
}

func (u *Usage) fields() []any {
	return []any{(*string)(&u.Kind), (*string)(&u.State), &u.Objects, &u.Bytes}
}

// TopicUsage returns the objects that hold a topic's records, and how many of their bytes are the topic's.
func (c *Catalog) TopicUsage(ctx context.Context, of *topic.Topic) (usage []Usage, err error) {
	// CROSS JOIN makes SQLite begin with the topic's extents.
	const query = `SELECT o.kind, o.state, COUNT(DISTINCT o.id), CAST(SUM(e.size) AS BIGINT)
		FROM extents e CROSS JOIN objects o
		WHERE o.id = e.object AND e.partition_id BETWEEN ? AND ? GROUP BY o.kind, o.state`
	err = c.read(ctx, func(t *tx) error {
		usage = queryAll(t, (*Usage).fields, query, int64(of.Partition(0)), int64(of.Partition(of.Partitions-1)))
		return nil
	})
	return usage, err
}

// Usage returns every object that the catalog knows of, with the journal's files and snapshots.
func (c *Catalog) Usage(ctx context.Context) (usage []Usage, err error) {
	const query = `SELECT kind, state, COUNT(*), CAST(SUM(size) AS BIGINT) FROM objects GROUP BY kind, state
		UNION ALL
		SELECT kind, 'stored', COUNT(*), CAST(SUM(size) AS BIGINT) FROM journal_objects WHERE stored_at > 0 GROUP BY kind`
	err = c.read(ctx, func(t *tx) error {
		usage = queryAll(t, (*Usage).fields, query)
		return nil
	})
	return usage, err
}

// An OpenTransaction is one that has neither been committed nor aborted.
type OpenTransaction struct {
	ID            string
	Producer      int64
	StartedAt     int64
	TimeoutMillis int64
	// Behind has, for each partition that it has written to, the offsets from its first record to the high watermark.
	// A read_committed consumer gets none of them until the transaction ends.
	Behind map[topic.Partition]int64
}

// OpenTransactions returns the open transactions, the oldest first.
func (c *Catalog) OpenTransactions(ctx context.Context) (open []OpenTransaction, err error) {
	const query = `SELECT t.id, t.producer, t.started_at, t.timeout, COALESCE(p.id, 0), COALESCE(p.end_offset - o.first_offset, 0)
		FROM transactions t
		LEFT JOIN open_partitions o ON o.producer = t.producer AND o.first_offset >= 0
		LEFT JOIN partitions p ON p.id = o.partition_id
		WHERE t.state = ? ORDER BY t.started_at, t.id`
	err = c.read(ctx, func(t *tx) error {
		open = nil
		var row OpenTransaction
		var partition topic.Partition
		var behind int64
		dest := []any{&row.ID, &row.Producer, &row.StartedAt, &row.TimeoutMillis, (*int64)(&partition), &behind}
		t.scanLater(query, []any{string(sequence.Ongoing)}, dest, func() {
			if len(open) == 0 || open[len(open)-1].ID != row.ID {
				row.Behind = map[topic.Partition]int64{}
				open = append(open, row)
			}
			if partition != 0 {
				row.Behind[partition] = behind
			}
		})
		return nil
	})
	return open, err
}
