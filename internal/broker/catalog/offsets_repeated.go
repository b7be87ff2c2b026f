package catalog

import (
	"slices"
	"time"
)

// Offsets that are committed again
//
// An idle consumer commits the same offsets every few seconds. To store them each time would give the journal something to
// write for ever. All that such a commit changes is the time from which the offsets expire, so that is renewed only now
// and then, and for all groups together.

// renewalsPerRetention makes an offset expire early by at most a thousandth of its retention.
const renewalsPerRetention = 1000

// A renewal is due at first, and then at each interval. Both are in milliseconds.
type renewal struct{ first, interval int64 }

// SetOffsetRetention says for how long offsets are kept. Until it is called, every commit is stored.
func (c *Catalog) SetOffsetRetention(retention time.Duration) {
	c.renewal.Store(&renewal{first: c.Now().UnixMilli(), interval: max(retention.Milliseconds()/renewalsPerRetention, 1)})
}

// lastDue returns the time of the last renewal that is due by now.
func (r *renewal) lastDue(now int64) int64 {
	if r == nil {
		return now
	}
	return now - (now-r.first)%r.interval
}

// upsertOffsetsUnlessRepeated leaves those rows alone that would only get a later time, unless theirs is before renewBefore.
// It has the transaction counted if it changes any.
func (t *tx) upsertOffsetsUnlessRepeated(offsets map[offsetKey]Offset, renewBefore int64) {
	// A retention of its own ends with the commit that has asked for it.
	const unlessRepeated = ` WHERE offsets.committed_at < ? OR offsets.next_offset <> excluded.next_offset
		OR offsets.leader_epoch <> excluded.leader_epoch OR offsets.metadata <> excluded.metadata
		OR EXISTS (SELECT 1 FROM offset_expirations x
			WHERE x.group_id = offsets.group_id AND x.partition_id = offsets.partition_id AND x.committed_at = offsets.committed_at)`
	t.withRows(offsetColumns, offsetRows(offsets), func(rows string, args []any) {
		statement := "INSERT INTO offsets " + rows + upsertOffset + unlessRepeated
		args = slices.Concat(args, []any{renewBefore})
		if t.postgres {
			// It goes along with COMMIT, and so takes no round trip of its own.
			t.enqueue(queuedStatement{text: statement, args: args, changedRows: &t.changedOffsets})
			return
		}
		t.changedOffsets += t.execCounting(statement, args...)
	})
}
