package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/sequence"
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
		t.lockGroupsLater([]string{group})
		isWanted, arg := inList(t, asInt64s(partitions))
		t.exec("DELETE FROM offsets WHERE group_id = ? AND partition_id"+isWanted, []byte(group), arg)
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
