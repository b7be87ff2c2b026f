package catalog

import (
	"context"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
)

// PeekGroups returns those of the groups that exist, with their members. Unlike TakeGroup it ends no coordinator's lease.
func (c *Catalog) PeekGroups(ctx context.Context, ids []string) (groups map[string]Group, err error) {
	err = c.read(ctx, func(t *tx) error {
		groups = map[string]Group{}
		isWanted, arg := inNames(t, ids)

		var row Group
		query := "SELECT id, protocol_type, generation, empty_since, group_type, members FROM consumer_groups WHERE id" + isWanted
		t.scanLater(query, []any{arg}, append(row.fields(), &row.Members), func() {
			row.MemberRows = map[string][]byte{}
			groups[row.ID] = row
		})

		var id, member string
		var data []byte
		query = "SELECT group_id, member_id, data FROM group_members WHERE group_id" + isWanted
		t.scanLater(query, []any{arg}, []any{&id, &member, &data}, func() {
			if group, ok := groups[id]; ok {
				group.MemberRows[member] = data
			}
		})
		return nil
	})
	return groups, err
}

// PeekLease returns a lease that holds as long as that of the group's last coordinator, and whether the group has members.
// With it, any broker can change the offsets of a group that has none.
func (c *Catalog) PeekLease(ctx context.Context, id string) (lease Lease, hasMembers bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		const query = "SELECT lease, members IS NOT NULL FROM consumer_groups WHERE id = ?"
		if !t.scanRow(query, []any{[]byte(id)}, &lease.Found, &hasMembers) {
			return ErrNoGroup
		}
		return nil
	})
	lease.Own = lease.Found
	return lease, hasMembers, err
}

// A GroupProgress is how far a group of any type has come in a partition. Its Topic is not set.
type GroupProgress struct {
	Position
	// Share is nil unless the group is a share group. Next is then its start offset.
	Share *inflight.Records
}

// Lag returns how many offsets the group has yet to consume. Records that retention has removed do not count.
func (p GroupProgress) Lag() int64 {
	if p.Share != nil {
		return p.Share.Lag(p.LogStartOffset, p.HighWatermark)
	}
	return max(0, p.HighWatermark-max(p.LogStartOffset, p.Next))
}

// A GroupProgressQuery selects what Catalog.GroupProgress returns.
type GroupProgressQuery struct {
	// Groups is nil for all groups.
	Groups []string
	// Limit, unless it is 0, bounds the committed offsets that are read, and apart from them the share groups' partitions.
	Limit int64
}

// GroupProgress returns groups' progress in their partitions, in no particular order.
func (c *Catalog) GroupProgress(ctx context.Context, q GroupProgressQuery) (found []GroupProgress, err error) {
	err = c.read(ctx, func(t *tx) error {
		found = nil
		clauses, args := q.clauses(t)
		const join = " CROSS JOIN partitions p WHERE p.id = partition_id"

		var row Position
		dest := []any{&row.Group, (*int64)(&row.Partition), &row.LogStartOffset, &row.HighWatermark}
		query := "SELECT group_id, partition_id, start_offset, end_offset, next_offset FROM offsets" + join + " AND producer = -1"
		t.scanLater(query+clauses, args, slices.Concat(dest, []any{&row.Next}), func() {
			found = append(found, GroupProgress{Position: row})
		})

		var data []byte
		query = "SELECT group_id, partition_id, start_offset, end_offset, records FROM share_partitions" + join
		t.scanLater(query+clauses, args, slices.Concat(dest, []any{&data}), func() {
			// One that cannot be read is left out, as it is by Shares.
			if records, err := decodeShareRow(data); err == nil {
				row.Next = records.Start
				found = append(found, GroupProgress{Position: row, Share: records})
			}
		})
		return nil
	})
	return found, err
}

func (q GroupProgressQuery) clauses(t *tx) (clauses string, args []any) {
	if q.Groups != nil {
		isWanted, arg := inNames(t, q.Groups)
		clauses = " AND group_id" + isWanted
		args = append(args, arg)
	}
	if q.Limit == 0 {
		q.Limit = math.MaxInt64
	}
	return clauses + " LIMIT ?", append(args, q.Limit)
}
