package catalog

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// ErrNoShareGroup refuses work on a group that does not exist, or is of another type.
var ErrNoShareGroup = kafkaerr.New(kerr.GroupIDNotFound, "there is no share group with this id")

// BeginShares sets a share group's start offset in those of the partitions that it has not begun yet.
func (c *Catalog) BeginShares(ctx context.Context, group string, starts map[topic.Partition]int64) error {
	return c.writeForOffsets(ctx, func(t *tx) error {
		t.idempotent = true
		if !t.exists("SELECT 1 FROM consumer_groups WHERE id = ? AND group_type = ?"+forUpdate, []byte(group), string(ShareGroup)) {
			return ErrNoShareGroup
		}
		t.insertShareStarts(group, starts, onConflictDoNothing)
		return nil
	})
}

// ResetShares sets a share group's start offset in partitions, and forgets their records in flight.
func (c *Catalog) ResetShares(ctx context.Context, group string, lease Lease, starts map[topic.Partition]int64) error {
	return c.write(ctx, func(t *tx) error {
		if err := t.lockGroup(group, lease); err != nil {
			return err
		}
		t.insertShareStarts(group, starts, upsertShareRow)
		return nil
	})
}

// insertShareStarts leaves out the partitions that have been deleted.
func (t *tx) insertShareStarts(group string, starts map[topic.Partition]int64, onConflict string) {
	var ids []int64
	for id := range starts {
		ids = append(ids, int64(id))
	}
	isWanted, arg := inList(t, ids)

	rows := map[SharePartition]*inflight.Records{}
	key := SharePartition{Group: group}
	t.scanEach("SELECT id FROM partitions WHERE id"+isWanted, []any{arg}, []any{(*int64)(&key.Partition)}, func() {
		rows[key] = &inflight.Records{Start: starts[key.Partition]}
	})
	t.insertShareRows(rows, onConflict)
}

// DeleteShares forgets how far a share group has come in topics. It returns the numbers of those that the group had begun.
func (c *Catalog) DeleteShares(ctx context.Context, group string, lease Lease, topics []*topic.Topic) (begun map[int64]bool, err error) {
	err = c.write(ctx, func(t *tx) error {
		if err := t.lockGroup(group, lease); err != nil {
			return err
		}
		t.lockSharesOf(group)

		begun = map[int64]bool{}
		var id topic.Partition
		const query = "DELETE FROM share_partitions WHERE group_id = ? AND partition_id BETWEEN ? AND ? RETURNING partition_id"
		for _, each := range topics {
			args := []any{[]byte(group), int64(each.Partition(0)), int64(each.Partition(each.Partitions - 1))}
			t.scanLater(query, args, []any{(*int64)(&id)}, func() { begun[id.Topic()] = true })
		}
		t.await()
		return nil
	})
	return begun, err
}

// lockSharesOf locks a group's rows in the order that ChangeShares uses, which a DELETE would not keep to.
func (t *tx) lockSharesOf(group string) {
	if t.postgres {
		t.exec("SELECT 1 FROM share_partitions WHERE group_id = ? ORDER BY partition_id"+forUpdate, []byte(group))
	}
}

// Shares returns the state of each partition that a share group has begun.
func (c *Catalog) Shares(ctx context.Context, group string) (shares map[topic.Partition]*inflight.Records, err error) {
	stored := map[topic.Partition]string{}
	err = c.read(ctx, func(t *tx) error {
		clear(stored)
		var id topic.Partition
		var data string
		const query = "SELECT partition_id, records FROM share_partitions WHERE group_id = ?"
		t.scanLater(query, []any{[]byte(group)}, []any{(*int64)(&id), &data}, func() { stored[id] = data })
		return nil
	})
	if err != nil {
		return nil, err
	}

	shares = map[topic.Partition]*inflight.Records{}
	for id, data := range stored {
		// One that cannot be read is left out, so that the tools can still reset it.
		if records, err := decodeShareRow([]byte(data)); err == nil {
			shares[id] = records
		}
	}
	return shares, nil
}
