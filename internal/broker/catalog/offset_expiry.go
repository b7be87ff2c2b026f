package catalog

import (
	"context"
	"math"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An expiration is when an offset expires that was committed with a retention time of its own.
type expiration struct {
	partition   topic.Partition
	next        int64
	committedAt int64
	expiresAt   int64
}

func (e *expiration) fields() []any {
	return []any{(*int64)(&e.partition), &e.next, &e.committedAt, &e.expiresAt}
}

// appliesTo reports whether the offset is still the one that the expiration was stored for.
func (e expiration) appliesTo(offset Offset) bool {
	return e.next == offset.Next && e.committedAt == offset.CommittedAt
}

var upsertExpiration = onConflictUpdate("group_id, partition_id", "next_offset", "committed_at", "expires_at")

// expiryTime returns when an offset expires that is committed now with a retention time of its own.
func (t *tx) expiryTime(retentionMillis int64) int64 {
	// A client may ask for a time so long that the sum would overflow.
	return t.now + min(retentionMillis, math.MaxInt64-t.now)
}

func (t *tx) loadExpirations(group string) map[topic.Partition]expiration {
	const query = "SELECT partition_id, next_offset, committed_at, expires_at FROM offset_expirations WHERE group_id = ?"
	byPartition := map[topic.Partition]expiration{}
	for _, e := range queryAll(t, (*expiration).fields, query, []byte(group)) {
		byPartition[e.partition] = e
	}
	return byPartition
}

// ExpireOffsets removes a group's offsets that have gone unused for longer than retention, as Kafka does, and the group
// once it has neither offsets nor members. It does nothing if the lease has ended.
// inUse is nil for a group with no members, and otherwise says which partitions belong to topics that they consume.
func (c *Catalog) ExpireOffsets(
	ctx context.Context, id string, lease Lease, retention time.Duration, inUse func(topic.Partition) bool,
) error {
	const lockIfLeased = selectGroups + "WHERE id = ? AND lease IN (?, ?)" + forUpdate
	return c.write(ctx, func(t *tx) error {
		// Only the removal of an offset is counted.
		t.unchanged = true
		var group Group
		if !t.scanRow(lockIfLeased, []any{[]byte(id), lease.Own, lease.Found}, group.fields()...) {
			return nil
		}

		isEmpty := inUse == nil
		if isEmpty && group.EmptySince == 0 {
			// Its members were dropped by a restore, so nobody recorded when it became empty.
			group.EmptySince = t.now
			t.exec("UPDATE consumer_groups SET empty_since = ? WHERE id = ?", t.now, []byte(id))
		}
		remaining := t.deleteExpiredOffsets(expiryRule{group: group, inUse: inUse, retention: retention, now: t.now})
		if isEmpty && remaining == 0 {
			t.exec("DELETE FROM consumer_groups WHERE id = ?", []byte(id))
		}
		return nil
	})
}

// An expiryRule decides which of a group's offsets have expired.
type expiryRule struct {
	group Group
	// inUse is nil if the group has no members.
	inUse     func(topic.Partition) bool
	retention time.Duration
	now       int64
}

// expired applies KIP-211, except that an offset is always kept for the retention after its own commit.
// own is the offset's own expiration, or nil.
func (r expiryRule) expired(offset Offset, own *expiration) bool {
	cutoff := r.now - r.retention.Milliseconds()
	hasMembers := r.inUse != nil
	switch {
	case offset.Pending:
		return false
	case hasMembers && r.inUse(offset.Partition):
		return false
	case own != nil:
		return r.now >= own.expiresAt
	case !hasMembers && r.group.ProtocolType != "":
		// The group has had members, so its retention counts from when the last one left.
		return max(offset.CommittedAt, r.group.EmptySince) < cutoff
	default:
		return offset.CommittedAt < cutoff
	}
}

// deleteExpiredOffsets removes a locked group's offsets that have expired, and returns how many remain.
func (t *tx) deleteExpiredOffsets(rule expiryRule) (remaining int) {
	group := rule.group.ID
	expirations := t.loadExpirations(group)
	for _, offset := range t.loadOffsets(group) {
		var own *expiration
		if e, ok := expirations[offset.Partition]; ok && e.appliesTo(offset) {
			own = &e
		}
		if rule.expired(offset, own) {
			t.exec("DELETE FROM offsets WHERE group_id = ? AND partition_id = ?", []byte(group), int64(offset.Partition))
			t.unchanged = false
			continue
		}
		remaining++
		if own != nil {
			delete(expirations, offset.Partition)
		}
	}

	// The expirations that are still in the map belong to offsets that have expired, or have been replaced or deleted.
	for partition := range expirations {
		t.exec("DELETE FROM offset_expirations WHERE group_id = ? AND partition_id = ?", []byte(group), int64(partition))
	}
	return remaining
}
