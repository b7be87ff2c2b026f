package catalog

// Deleting a topic
//
// A topic's history may be of any size, so it goes in two stages:
//
//  1. DeleteTopics removes its rows in topics and partitions, and lists it in deleted_topics. From then on the topic is
//     gone and its name is free. The partitions' rows must go at once: commits and janitors, those of earlier releases
//     too, take a row there to mean that the topic exists.
//  2. PurgeDeletedTopics, which the janitor calls, removes its rows in all other tables in bounded steps, and then its
//     row in deleted_topics. After a crash it begins again.
//
// In between, those rows belong to no partition. A topic's number is never given out again, so no other topic can come
// to own them. Their objects stay in use until the last extent has been purged.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxTopicsPerPurge bounds the deleted topics that share a sweep of otherPartitionTables.
const maxTopicsPerPurge = 1000

// DeleteTopic is DeleteTopics for one topic.
func (c *Catalog) DeleteTopic(ctx context.Context, target *topic.Topic) error {
	return c.DeleteTopics(ctx, []*topic.Topic{target})[0]
}

// DeleteTopics removes topics with their records, their producers and their groups' offsets. It returns an error, or nil, for each.
func (c *Catalog) DeleteTopics(ctx context.Context, targets []*topic.Topic) []error {
	errs := make([]error, 0, len(targets))
	for len(errs) < len(targets) {
		step := nextTopicsToDelete(targets[len(errs):])
		var deleted map[int64]bool
		err := c.write(ctx, func(t *tx) error {
			deleted = t.deleteTopics(step)
			t.unchanged = len(deleted) == 0
			return nil
		})
		for _, target := range step {
			if err == nil && !deleted[target.Number] {
				errs = append(errs, ErrNoTopic)
			} else {
				errs = append(errs, err)
			}
		}
	}
	return errs
}

// nextTopicsToDelete returns the first topic, and those after it whose partitions fit in one transaction with its own.
func nextTopicsToDelete(targets []*topic.Topic) []*topic.Topic {
	partitions := 0
	for i, target := range targets {
		partitions += int(target.Partitions)
		if i > 0 && partitions > maxRowsPerStep {
			return targets[:i]
		}
	}
	return targets
}

// deleteTopics returns the numbers of those of the topics that existed.
func (t *tx) deleteTopics(targets []*topic.Topic) (deleted map[int64]bool) {
	numbers := make([]int64, len(targets))
	for i, target := range targets {
		numbers[i] = target.Number
	}

	deleted = map[int64]bool{}
	var rows []any
	var partitions []int64
	var found topic.Topic
	isTarget, arg := inList(t, numbers)
	query := "DELETE FROM topics WHERE number" + isTarget + " RETURNING number, name, partitions"
	t.scanEach(query, []any{arg}, []any{&found.Number, &found.Name, &found.Partitions}, func() {
		deleted[found.Number] = true
		rows = append(rows, found.Number, found.Name)
		for index := range found.Partitions {
			partitions = append(partitions, int64(found.Partition(index)))
		}
	})
	if len(deleted) == 0 {
		return deleted
	}

	isDeleted, arg := inList(t, partitions)
	if t.postgres {
		// DELETE locks rows in no particular order, and so could deadlock with a commit.
		t.exec("SELECT COUNT(*) FROM (SELECT 1 FROM partitions WHERE id"+isDeleted+" ORDER BY id FOR UPDATE) AS locked", arg)
	}
	t.exec("DELETE FROM partitions WHERE id"+isDeleted, arg)
	t.insert("deleted_topics", 2, rows, "")

	// A topic's producers may go on, with their sequence numbers, in the next topic of its name.
	t.markProducersForgotten(math.MaxInt64)
	t.markSettingsChanged()
	return deleted
}

// A partitionTable is a table with rows that belong to partitions. key is the first columns of one of its indexes.
type partitionTable struct {
	name string
	key  []string
}

var (
	// tablesByPartition have an index that begins with the partition, so a topic's rows lie together.
	tablesByPartition = []partitionTable{
		{name: "open_partitions", key: []string{"partition_id", "first_offset"}},
		{name: "extents", key: []string{"partition_id", "end_offset"}},
		{name: "aborts", key: []string{"partition_id", "last_offset"}},
		{name: "compactions", key: []string{"partition_id"}},
		{name: "leader_epochs", key: []string{"partition_id", "epoch"}},
		{name: "source_epochs", key: []string{"partition_id", "epoch"}},
		{name: "migrated_partitions", key: []string{"partition_id"}},
	}
	// otherPartitionTables have none, since commits would pay for it. Each is swept whole, once for many topics.
	otherPartitionTables = []partitionTable{
		{name: "offsets", key: []string{"group_id", "partition_id"}},
		{name: "offset_expirations", key: []string{"group_id", "partition_id"}},
		{name: "migrated_offsets", key: []string{"group_id", "partition_id"}},
		{name: "share_partitions", key: []string{"group_id", "partition_id"}},
		{name: "producers", key: []string{"producer", "partition_id"}},
	}
)

// PurgeDeletedTopics removes what deleted topics have left in the catalog, which makes garbage of their objects.
// A topic that cannot be purged holds back no other: the error names it.
func (c *Catalog) PurgeDeletedTopics(ctx context.Context) error {
	var deleted []topic.Topic
	err := c.read(ctx, func(t *tx) error {
		fields := func(row *topic.Topic) []any { return []any{&row.Number, &row.Name} }
		deleted = queryAll(t, fields, "SELECT number, name FROM deleted_topics ORDER BY number")
		return nil
	})
	if err != nil {
		return err
	}

	var firstErr error
	for some := range slices.Chunk(deleted, maxTopicsPerPurge) {
		firstErr = cmp.Or(firstErr, c.purgeTopics(ctx, some))
	}
	return firstErr
}

func (c *Catalog) purgeTopics(ctx context.Context, deleted []topic.Topic) error {
	var purged []int64
	var firstErr error
	for _, each := range deleted {
		err := c.purgeRanges(ctx, &each)
		switch {
		case err == nil:
			purged = append(purged, each.Number)
		case ctx.Err() != nil, errors.Is(err, ErrUnreachable):
			return err
		default:
			firstErr = cmp.Or(firstErr, fmt.Errorf("purge the deleted topic %s: %w", each.Name, err))
		}
	}
	if len(purged) == 0 {
		return firstErr
	}

	for _, table := range otherPartitionTables {
		step := func(t *tx, within string, args []any) {
			// The shift takes the topic's number out of a partition's id, as topic.Partition.Topic does.
			isPurged, arg := inList(t, purged)
			t.exec("DELETE FROM "+table.name+" WHERE "+within+" AND (partition_id >> 20)"+isPurged, append(args, arg)...)
		}
		if err := c.sweep(ctx, sweep{table: table.name, key: table.key, step: step}); err != nil {
			return fmt.Errorf("purge deleted topics from %s: %w", table.name, err)
		}
	}
	err := c.writeUncounted(ctx, func(t *tx) error {
		isPurged, arg := inList(t, purged)
		t.exec("DELETE FROM table_progress WHERE topic"+isPurged, arg)
		t.exec("DELETE FROM deleted_topics WHERE number"+isPurged, arg)
		return nil
	})
	return cmp.Or(firstErr, err)
}

// purgeRanges removes a deleted topic's rows from tablesByPartition. The ids of a topic's partitions are consecutive.
func (c *Catalog) purgeRanges(ctx context.Context, deleted *topic.Topic) error {
	for _, table := range tablesByPartition {
		s := sweep{
			table: table.name,
			key:   table.key,
			after: table.lastKeyOf(deleted.Partition(0) - 1),
			upTo:  table.lastKeyOf(deleted.Partition(topic.MaxPartitions)),
			step:  table.deleteRows,
		}
		if err := c.sweep(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// lastKeyOf returns the highest key that a row of the partition can have.
func (table partitionTable) lastKeyOf(id topic.Partition) []any {
	key := []any{int64(id)}
	for range table.key[1:] {
		key = append(key, int64(math.MaxInt64))
	}
	return key
}

func (table partitionTable) deleteRows(t *tx, within string, args []any) {
	if table.name == "extents" {
		// A copy of the catalog would still use the objects that this releases, so the change must count.
		t.unchanged = !t.deleteExtents(within, args...)
		return
	}
	t.exec("DELETE FROM "+table.name+" WHERE "+within, args...)
}
