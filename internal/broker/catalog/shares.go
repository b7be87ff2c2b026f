package catalog

// Share groups' records
//
// A row of share_partitions has the state of one partition in one share group, locks included (see package inflight).
// Acquiring and acknowledging lock that row, change it in Go and write it back. So any broker can serve any share partition,
// as it can any partition, and nothing is rebuilt when one is lost. Any number of changes take two round trips: see gather.go.
//
// Rows are added and removed only under the lock on their group's row (shares_admin.go), which ChangeShares never takes.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A SharePartition is a partition as one share group consumes it.
type SharePartition struct {
	Group     string
	Partition topic.Partition
}

func compareSharePartitions(a, b SharePartition) int {
	return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Partition, b.Partition))
}

// A ShareChange changes the records of a share partition.
type ShareChange struct {
	SharePartition
	// Apply makes the change. It may be called again, on another copy of the records, and only its last call counts.
	Apply func(records *inflight.Records, now int64)

	// Records is the state that was committed, which must not be changed. It is nil if the group has not begun the partition.
	Records *inflight.Records
	// Sequence is higher for the later of two states.
	Sequence int64
	// Err says that the stored state cannot be read.
	Err error
}

// ChangeShares commits changes. Their results must not be used if it fails.
func (c *Catalog) ChangeShares(ctx context.Context, changes []*ShareChange) error {
	return c.gathered.shareChanges.do(ctx, changes, c.serveShareChanges)
}

func (c *Catalog) serveShareChanges(ctx context.Context, requests []*pending[[]*ShareChange]) (served int, err error) {
	requests = thoseThatFit(requests, func(changes []*ShareChange) int { return len(changes) })
	wanted := map[SharePartition]bool{}
	for _, p := range requests {
		for _, change := range p.request {
			wanted[change.SharePartition] = true
		}
	}
	keys := slices.SortedFunc(maps.Keys(wanted), compareSharePartitions)

	// The gatherer runs one transaction at a time.
	c.gathered.shareSequence++
	sequence := c.gathered.shareSequence
	return len(requests), c.writeForOffsets(ctx, func(t *tx) error {
		rows := t.lockShareRows(keys)
		applyEach(requests, func(changes []*ShareChange) error {
			for _, change := range changes {
				row := rows[change.SharePartition]
				change.Records = row.changed
				change.Sequence = sequence
				change.Err = row.err
				if row.changed != nil {
					change.Apply(row.changed, t.now)
				}
			}
			return nil
		})

		changed := map[SharePartition]*inflight.Records{}
		for key, row := range rows {
			if row.changed != nil && !row.changed.Equal(row.stored) {
				changed[key] = row.changed
			}
		}
		t.unchanged = len(changed) == 0
		t.insertShareRows(changed, upsertShareRow)
		return nil
	})
}

// A shareRow is a locked row of share_partitions.
type shareRow struct {
	stored, changed *inflight.Records
	err             error
}

// lockShareRows returns those of the rows that exist. The keys must be sorted.
func (t *tx) lockShareRows(keys []SharePartition) map[SharePartition]shareRow {
	const columns = 2
	wanted := make([]any, 0, columns*len(keys))
	for _, key := range keys {
		wanted = append(wanted, []byte(key.Group), int64(key.Partition))
	}

	found := map[SharePartition]shareRow{}
	var key SharePartition
	var data []byte
	t.planForLookUps()
	t.withRows(columns, wanted, func(rows string, args []any) {
		query := "WITH wanted (name, id) AS (" + rows + `) SELECT group_id, partition_id, records FROM share_partitions
			WHERE (group_id, partition_id) IN (SELECT name, id FROM wanted) ORDER BY group_id, partition_id` + forUpdate
		t.scanLater(query, args, []any{&key.Group, (*int64)(&key.Partition), &data}, func() {
			var row shareRow
			row.stored, row.err = decodeShareRow(data)
			if row.err == nil {
				row.changed = row.stored.Clone()
			}
			found[key] = row
		})
	})
	t.await()
	return found
}

func decodeShareRow(data []byte) (*inflight.Records, error) {
	records, err := inflight.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("read a share group's state of a partition: %w (resetting the group's offsets replaces it)", err)
	}
	return records, nil
}

var upsertShareRow = onConflictUpdate("group_id, partition_id", "records")

// insertShareRows writes rows in the order in which every transaction locks them.
func (t *tx) insertShareRows(rows map[SharePartition]*inflight.Records, onConflict string) {
	const columns = 3
	values := make([]any, 0, columns*len(rows))
	for _, key := range slices.SortedFunc(maps.Keys(rows), compareSharePartitions) {
		values = append(values, []byte(key.Group), int64(key.Partition), rows[key].Encode())
	}
	t.insert("share_partitions", columns, values, onConflict)
}
