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
	Partition   topic.Partition
	Next        int64 // -1 if only a transaction has one
	LeaderEpoch int32
	Metadata    string
	CommittedAt int64
	Pending     bool // a transaction that is still open has another
}

// An OffsetCommit is one request to store offsets.
type OffsetCommit struct {
	Group      string
	Generation int32 // negative from outside the group
	Lease      Lease
	Offsets    []Offset
	// RetentionMillis is how long from now the offsets are kept, or nil for the broker's retention.
	RetentionMillis *int64

	// For offsets that count only once a transaction commits.
	Transactional   bool
	TransactionalID string
	Producer        sequence.Identity
	Enlists         bool // as in KIP-890
}

var replaceOffset = replacing("group_id, partition_id, producer", "next_offset", "leader_epoch", "metadata", "committed_at")

// CommitOffsets stores offsets, unless the group has moved on to another generation or coordinator.
// Those of partitions that have been deleted are dropped.
func (c *Catalog) CommitOffsets(ctx context.Context, commit OffsetCommit) error {
	return c.writeOffsets(ctx, func(t *tx) error {
		group, producer := []byte(commit.Group), int64(-1)
		if commit.Transactional {
			producer = commit.Producer.Producer
			x := t.lockTransaction(commit.TransactionalID)
			enlisted := commit.Enlists || t.row("SELECT 1 FROM open_groups WHERE producer = ? AND group_id = ?", []any{producer, group}, new(int))
			if err := x.mayWrite(commit.Producer, enlisted); err != nil {
				return err
			}
			t.begin(x)
			t.enlistGroup(producer, commit.Group)
		}
		if generation, err := t.lockGroup(commit.Group, commit.Lease); err != nil {
			return err
		} else if commit.Generation >= 0 && commit.Generation != generation {
			return kafkaerr.New(kerr.IllegalGeneration, "the group is at generation %d, not %d", generation, commit.Generation)
		}
		t.idle = producer < 0 && !t.postgres // only SQLite has snapshots
		t.saveOffsets(commit, producer)
		return nil
	})
}

func (t *tx) saveOffsets(commit OffsetCommit, producer int64) {
	wanted, ids := map[topic.Partition]Offset{}, make([]topic.Partition, len(commit.Offsets))
	for i, o := range commit.Offsets {
		wanted[o.Partition], ids[i] = o, o.Partition
	}
	var values []any
	var saved []Offset
	for id := range t.partitions("", ids...) {
		o := wanted[id]
		saved = append(saved, o)
		values = append(values, []byte(commit.Group), int64(id), producer, o.Next, o.LeaderEpoch, []byte(o.Metadata), t.now)
	}
	// Consumers commit the same offsets again and again, and that is no reason for a snapshot.
	inChunks(keys(ids), 1, func(placeholders string, ids []any) {
		if t.idle {
			stored := all(t, (*Offset).fields, selectOffsets+"AND producer = -1 AND partition_id IN ("+placeholders+")", append([]any{[]byte(commit.Group)}, ids...)...)
			for _, o := range stored {
				t.idle = t.idle && o.Next == wanted[o.Partition].Next && o.Metadata == wanted[o.Partition].Metadata
			}
			t.idle = t.idle && len(stored) == len(ids)
		}
	})
	t.insert("offsets", 7, values, replaceOffset)
	if commit.RetentionMillis != nil {
		t.saveExpirations(commit.Group, saved, *commit.RetentionMillis)
	}
}

// settleOffsets commits or drops the offsets that a transaction holds.
func (t *tx) settleOffsets(ending *sequence.Ending) {
	for _, group := range all(t, itself[string], "DELETE FROM open_groups WHERE producer = ? RETURNING group_id", ending.Producer) {
		if ending.Commit {
			t.exec(`INSERT INTO offsets SELECT group_id, partition_id, -1, next_offset, leader_epoch, metadata, committed_at
				FROM offsets WHERE group_id = ? AND producer = ?`+replaceOffset, []byte(group), ending.Producer)
		}
		t.exec("DELETE FROM offsets WHERE group_id = ? AND producer = ?", []byte(group), ending.Producer)
	}
}

const selectOffsets = "SELECT partition_id, next_offset, leader_epoch, metadata, committed_at, producer >= 0 FROM offsets WHERE group_id = ? "

func (o *Offset) fields() []any {
	return []any{(*int64)(&o.Partition), &o.Next, &o.LeaderEpoch, &o.Metadata, &o.CommittedAt, &o.Pending}
}

func (t *tx) offsets(group string) (offsets []Offset) {
	for _, o := range all(t, (*Offset).fields, selectOffsets+"ORDER BY partition_id, producer", []byte(group)) {
		switch n := len(offsets); {
		case n > 0 && offsets[n-1].Partition == o.Partition:
			offsets[n-1].Pending = true
		case o.Pending:
			offsets = append(offsets, Offset{Partition: o.Partition, Next: -1, LeaderEpoch: -1, Pending: true})
		default:
			offsets = append(offsets, o)
		}
	}
	return offsets
}

// Offsets returns all of a group's offsets, by partition.
func (c *Catalog) Offsets(ctx context.Context, group string) (offsets []Offset, err error) {
	err = c.read(ctx, func(t *tx) error {
		offsets = t.offsets(group)
		return nil
	})
	return offsets, err
}

// DeleteOffsets removes some of a group's offsets.
func (c *Catalog) DeleteOffsets(ctx context.Context, group string, partitions []topic.Partition) error {
	return c.write(ctx, func(t *tx) error {
		inChunks(keys(partitions), 1, func(placeholders string, ids []any) {
			t.exec("DELETE FROM offsets WHERE group_id = ? AND partition_id IN ("+placeholders+")", append([]any{[]byte(group)}, ids...)...)
		})
		return nil
	})
}

// A Position is a group's committed offset, beside its partition's first and next.
type Position struct {
	Group, Topic                        string
	Partition                           topic.Partition
	Next, LogStartOffset, HighWatermark int64
}

// Positions returns every committed offset, by group and partition.
func (c *Catalog) Positions(ctx context.Context) (positions []Position, err error) {
	err = c.read(ctx, func(t *tx) error {
		positions = all(t, func(p *Position) []any {
			return []any{&p.Group, &p.Topic, (*int64)(&p.Partition), &p.Next, &p.LogStartOffset, &p.HighWatermark}
		},
			`SELECT group_id, name, partition_id, next_offset, start_offset, end_offset
			FROM offsets JOIN partitions p ON p.id = partition_id JOIN topics ON number = partition_id >> 20
			WHERE producer = -1 ORDER BY group_id, partition_id`)
		return nil
	})
	return positions, err
}
