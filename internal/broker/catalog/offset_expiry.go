package catalog

import (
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

var replaceExpiration = replacing("group_id, partition_id", "next_offset", "committed_at", "expires_at")

// saveExpirations records the retention time of offsets that are being committed. The group must be locked.
func (t *tx) saveExpirations(group string, offsets []Offset, retentionMillis int64) {
	expiresAt := t.now + min(retentionMillis, math.MaxInt64-t.now)
	var values []any
	for _, offset := range offsets {
		values = append(values, []byte(group), int64(offset.Partition), offset.Next, t.now, expiresAt)
	}
	t.insert("offset_expirations", 5, values, replaceExpiration)
}

func (t *tx) expirations(group string) map[topic.Partition]expiration {
	const query = "SELECT partition_id, next_offset, committed_at, expires_at FROM offset_expirations WHERE group_id = ?"
	byPartition := map[topic.Partition]expiration{}
	for _, e := range all(t, (*expiration).fields, query, []byte(group)) {
		byPartition[e.partition] = e
	}
	return byPartition
}

// expireOffsets removes a locked group's offsets that have expired, and returns how many are left.
// inUse is nil for a group with no members, and otherwise says which topics they consume.
//
// The rules are those of KIP-211, but that an offset is always kept for the retention after its own commit.
func (t *tx) expireOffsets(g Group, retention time.Duration, inUse func(topic.Partition) bool) (left int) {
	cutoff := t.now - retention.Milliseconds()
	expirations := t.expirations(g.ID)
	for _, offset := range t.offsets(g.ID) {
		own, hasOwn := expirations[offset.Partition]
		hasOwn = hasOwn && own.appliesTo(offset)

		var expired bool
		switch {
		case offset.Pending, inUse != nil && inUse(offset.Partition):
			expired = false
		case hasOwn:
			expired = t.now >= own.expiresAt
		case inUse == nil && g.ProtocolType != "":
			expired = max(offset.CommittedAt, g.EmptySince) < cutoff
		default:
			expired = offset.CommittedAt < cutoff
		}
		if expired {
			t.exec("DELETE FROM offsets WHERE group_id = ? AND partition_id = ?", []byte(g.ID), int64(offset.Partition))
			t.idle = false
			continue
		}
		left++
		if hasOwn {
			delete(expirations, offset.Partition)
		}
	}
	// Those that remain belong to offsets that have expired, or have been replaced or deleted.
	for partition := range expirations {
		t.exec("DELETE FROM offset_expirations WHERE group_id = ? AND partition_id = ?", []byte(g.ID), int64(partition))
	}
	return left
}
