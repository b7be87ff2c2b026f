package catalog

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An Offset is a group's place in a partition.
type Offset struct {
	Partition topic.Partition
	// Next is the offset to consume next, or -1 if there is only a pending one.
	Next        int64
	LeaderEpoch int32
	Metadata    string
	CommittedAt int64
	// Pending says that an open transaction holds another offset, which replaces this one if it commits.
	Pending bool
}

// An OffsetCommit is one request to store offsets.
type OffsetCommit struct {
	Group string
	// Generation is negative for a client that is no member of the group.
	Generation int32
	Lease      Lease
	Offsets    []Offset
	// RetentionMillis is how long from now the offsets are kept, or nil for the broker's retention.
	RetentionMillis *int64

	// The rest is for offsets that count only once a transaction commits.
	Transactional   bool
	TransactionalID string
	Producer        sequence.Identity
	// Enlists says that the commit adds the group to the transaction, as in KIP-890.
	Enlists bool
}

// noProducer is the producer of a row in offsets that is committed. A pending row has that of its transaction.
const noProducer = -1

const selectOffsets = `SELECT partition_id, next_offset, leader_epoch, metadata, committed_at, producer >= 0
	FROM offsets WHERE group_id = ? `

func (o *Offset) fields() []any {
	return []any{(*int64)(&o.Partition), &o.Next, &o.LeaderEpoch, &o.Metadata, &o.CommittedAt, &o.Pending}
}

var upsertOffset = onConflictUpdate("group_id, partition_id, producer", "next_offset", "leader_epoch", "metadata", "committed_at")

// CommitOffsets stores offsets, unless the group has moved on to another generation or coordinator.
// Those of partitions that have been deleted are dropped.
func (c *Catalog) CommitOffsets(ctx context.Context, commit OffsetCommit) error {
	return c.writeForOffsets(ctx, func(t *tx) error {
		producer := int64(noProducer)
		if commit.Transactional {
			producer = commit.Producer.Producer
			if err := t.joinTransaction(commit); err != nil {
				return err
			}
		}

		generation, err := t.lockGroup(commit.Group, commit.Lease)
		if err != nil {
			return err
		}
		if commit.Generation >= 0 && commit.Generation != generation {
			return kafkaerr.New(kerr.IllegalGeneration, "the group is at generation %d, not %d", generation, commit.Generation)
		}
		t.saveOffsets(commit, producer)
		return nil
	})
}

// joinTransaction locks the transaction of an offset commit, and checks that the commit may be part of it.
func (t *tx) joinTransaction(commit OffsetCommit) error {
	const isEnlisted = "SELECT 1 FROM open_groups WHERE producer = ? AND group_id = ?"
	producer := commit.Producer.Producer
	txn := t.lockTransaction(commit.TransactionalID)
	enlisted := commit.Enlists || t.exists(isEnlisted, producer, []byte(commit.Group))
	if err := txn.checkWrite(commit.Producer, enlisted); err != nil {
		return err
	}
	t.markOngoing(txn)
	t.enlistGroup(producer, commit.Group)
	return nil
}

func (t *tx) saveOffsets(commit OffsetCommit, producer int64) {
	// If a partition is named twice, its last offset counts.
	wanted := map[topic.Partition]Offset{}
	ids := make([]topic.Partition, len(commit.Offsets))
	for i, offset := range commit.Offsets {
		wanted[offset.Partition] = offset
		ids[i] = offset.Partition
	}

	var rows []any
	var saved []Offset
	for id := range t.loadPartitions(noLock, ids...) {
		offset := wanted[id]
		saved = append(saved, offset)
		rows = append(rows, []byte(commit.Group), int64(id), producer, offset.Next, offset.LeaderEpoch, []byte(offset.Metadata), t.now)
	}

	// Consumers commit the same offsets again and again, and that is no reason for a snapshot. Only SQLite has those.
	if producer < 0 && !t.postgres {
		t.unchanged = t.areCommitted(commit.Group, ids, wanted)
	}
	t.insert("offsets", 7, rows, upsertOffset)
	if commit.RetentionMillis != nil {
		t.saveExpirations(commit.Group, saved, *commit.RetentionMillis)
	}
}

// areCommitted reports whether the group already has the wanted offset and metadata in each of the partitions.
func (t *tx) areCommitted(group string, ids []topic.Partition, wanted map[topic.Partition]Offset) bool {
	same := true
	inChunks(sortedArgs(ids), 1, func(placeholders string, chunk []any) {
		if !same {
			return
		}
		query := selectOffsets + "AND producer = -1 AND partition_id IN (" + placeholders + ")"
		stored := queryAll(t, (*Offset).fields, query, append([]any{[]byte(group)}, chunk...)...)
		same = len(stored) == len(chunk)
		for _, offset := range stored {
			want := wanted[offset.Partition]
			if offset.Next != want.Next || offset.Metadata != want.Metadata {
				same = false
			}
		}
	})
	return same
}

// resolvePendingOffsets commits or drops the offsets that a transaction holds.
func (t *tx) resolvePendingOffsets(ending *sequence.Ending) {
	const copyAsCommitted = `INSERT INTO offsets
		SELECT group_id, partition_id, -1, next_offset, leader_epoch, metadata, committed_at
		FROM offsets WHERE group_id = ? AND producer = ?`
	groups := queryColumn[string](t, "DELETE FROM open_groups WHERE producer = ? RETURNING group_id", ending.Producer)
	for _, group := range groups {
		if ending.Commit {
			t.exec(copyAsCommitted+upsertOffset, []byte(group), ending.Producer)
		}
		t.exec("DELETE FROM offsets WHERE group_id = ? AND producer = ?", []byte(group), ending.Producer)
	}
}

// loadOffsets returns one Offset for each partition in which the group has a committed or a pending offset.
func (t *tx) loadOffsets(group string) (offsets []Offset) {
	// A partition's committed row sorts before its pending ones.
	for _, row := range queryAll(t, (*Offset).fields, selectOffsets+"ORDER BY partition_id, producer", []byte(group)) {
		last := len(offsets) - 1
		switch {
		case last >= 0 && offsets[last].Partition == row.Partition:
			offsets[last].Pending = true
		case row.Pending:
			offsets = append(offsets, Offset{Partition: row.Partition, Next: noOffset, LeaderEpoch: -1, Pending: true})
		default:
			offsets = append(offsets, row)
		}
	}
	return offsets
}

// Offsets returns all of a group's offsets, in order of partition.
func (c *Catalog) Offsets(ctx context.Context, group string) (offsets []Offset, err error) {
	err = c.read(ctx, func(t *tx) error {
		offsets = t.loadOffsets(group)
		return nil
	})
	return offsets, err
}

// DeleteOffsets removes some of a group's offsets.
func (c *Catalog) DeleteOffsets(ctx context.Context, group string, partitions []topic.Partition) error {
	return c.write(ctx, func(t *tx) error {
		inChunks(sortedArgs(partitions), 1, func(placeholders string, chunk []any) {
			query := "DELETE FROM offsets WHERE group_id = ? AND partition_id IN (" + placeholders + ")"
			t.exec(query, append([]any{[]byte(group)}, chunk...)...)
		})
		return nil
	})
}

// A Position is a group's committed offset beside the bounds of its partition, from which its lag follows.
type Position struct {
	Group          string
	Topic          string
	Partition      topic.Partition
	Next           int64
	LogStartOffset int64
	HighWatermark  int64
}

func (p *Position) fields() []any {
	return []any{&p.Group, &p.Topic, (*int64)(&p.Partition), &p.Next, &p.LogStartOffset, &p.HighWatermark}
}

// Positions returns every committed offset, in order of group and partition.
func (c *Catalog) Positions(ctx context.Context) (positions []Position, err error) {
	// The shift takes the topic's number out of a partition's id, as topic.Partition.Topic does.
	const query = `SELECT group_id, name, partition_id, next_offset, start_offset, end_offset
		FROM offsets
		JOIN partitions p ON p.id = partition_id
		JOIN topics ON number = partition_id >> 20
		WHERE producer = -1 ORDER BY group_id, partition_id`
	err = c.read(ctx, func(t *tx) error {
		positions = queryAll(t, (*Position).fields, query)
		return nil
	})
	return positions, err
}
