package catalog

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/refusal"
	"github.com/yarder-project/yarder/internal/topic"
)

// A Group is what outlasts a consumer group's members, which live in a broker's memory.
type Group struct {
	ID           string
	ProtocolType string // "" for one that only stores offsets
	Generation   int32
	EmptySince   int64 // 0 while it has members
}

// ErrNoGroup refuses work on a group that does not exist.
var ErrNoGroup = refusal.New(kerr.GroupIDNotFound, "there is no such group")

const selectGroups = "SELECT id, protocol_type, generation, empty_since FROM consumer_groups "

func (g *Group) fields() []any { return []any{&g.ID, &g.ProtocolType, &g.Generation, &g.EmptySince} }

// Group returns one group.
func (c *Catalog) Group(ctx context.Context, id string) (g Group, err error) {
	err = c.read(ctx, func(t *tx) error {
		if !t.row(selectGroups+"WHERE id = ?", []any{[]byte(id)}, g.fields()...) {
			return ErrNoGroup
		}
		return nil
	})
	return g, err
}

// Groups returns every group.
func (c *Catalog) Groups(ctx context.Context) (groups []Group, err error) {
	err = c.read(ctx, func(t *tx) error {
		groups = all(t, (*Group).fields, selectGroups+"ORDER BY id")
		return nil
	})
	return groups, err
}

var replaceGroup = replacing("id", "protocol_type", "generation", "empty_since")

// SaveGroup records a new generation. From then on, commits of earlier ones are refused.
func (c *Catalog) SaveGroup(ctx context.Context, g Group) error {
	return c.write(ctx, func(t *tx) error {
		t.insert("consumer_groups", 4, []any{[]byte(g.ID), []byte(g.ProtocolType), g.Generation, g.EmptySince}, replaceGroup)
		return nil
	})
}

// DeleteGroup removes a group and its offsets.
func (c *Catalog) DeleteGroup(ctx context.Context, id string) error {
	return c.write(ctx, func(t *tx) error {
		if t.exec("DELETE FROM consumer_groups WHERE id = ?", []byte(id)) == 0 {
			return ErrNoGroup
		}
		t.exec("DELETE FROM offsets WHERE group_id = ?", []byte(id))
		return nil
	})
}

// ExpireOffsets removes a group's offsets that have gone unused for longer than
// retention, as Kafka does, and the group once it has neither offsets nor members.
// inUse is nil for a group with no members, and otherwise says which topics they consume.
func (c *Catalog) ExpireOffsets(ctx context.Context, id string, retention time.Duration, inUse func(topic.Partition) bool) error {
	return c.write(ctx, func(t *tx) error {
		var g Group
		if t.idle = true; !t.row(selectGroups+"WHERE id = ?"+forUpdate, []any{[]byte(id)}, g.fields()...) {
			return nil
		}
		if inUse == nil && g.EmptySince == 0 { // its members were lost with their broker
			g.EmptySince = t.now
			t.exec("UPDATE consumer_groups SET empty_since = ? WHERE id = ?", t.now, []byte(id))
		}
		cutoff, offsets := t.now-retention.Milliseconds(), t.offsets(id)
		left := len(offsets)
		for _, o := range offsets {
			expired := o.CommittedAt < cutoff && !o.Pending && (inUse == nil && (g.ProtocolType == "" || g.EmptySince < cutoff) || inUse != nil && !inUse(o.Partition))
			if expired {
				t.exec("DELETE FROM offsets WHERE group_id = ? AND partition_id = ?", []byte(id), int64(o.Partition))
				left, t.idle = left-1, false
			}
		}
		if left == 0 && inUse == nil {
			t.exec("DELETE FROM consumer_groups WHERE id = ?", []byte(id))
		}
		return nil
	})
}
