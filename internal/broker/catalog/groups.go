package catalog

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Group is what outlasts a consumer group's coordinator.
type Group struct {
	ID           string
	ProtocolType string // "" for one that only stores offsets
	Generation   int32
	EmptySince   int64  // 0 while it has members
	Members      []byte // nil if it has none; set only by TakeGroup
}

// A Lease is a coordinator's right to change a group. It ends when another takes the group or changes it.
type Lease struct {
	Own   int64 // chosen at random, and recorded with the first change
	Found int64 // what was recorded before
}

var errLeaseLost = kafkaerr.New(kerr.NotCoordinator, "another broker has taken the group")

// lockGroup fails if the lease has ended. A group that does not exist is made.
func (t *tx) lockGroup(id string, lease Lease) (generation int32, err error) {
	var recorded int64
	t.exec("INSERT INTO consumer_groups VALUES (?, ?, 0, ?, 0, NULL) ON CONFLICT DO NOTHING", []byte(id), []byte{}, t.now)
	if !t.row("SELECT generation, lease FROM consumer_groups WHERE id = ?"+forUpdate, []any{[]byte(id)}, &generation, &recorded) || recorded != lease.Own && recorded != lease.Found {
		return generation, errLeaseLost
	}
	return generation, nil
}

// ErrNoGroup refuses work on a group that does not exist.
var ErrNoGroup = kafkaerr.New(kerr.GroupIDNotFound, "there is no such group")

const selectGroups = "SELECT id, protocol_type, generation, empty_since FROM consumer_groups "

func (g *Group) fields() []any { return []any{&g.ID, &g.ProtocolType, &g.Generation, &g.EmptySince} }

// TakeGroup returns a group, and sets what the lease found. If the group has members, whoever held it no longer does.
func (c *Catalog) TakeGroup(ctx context.Context, id string, lease *Lease) (g Group, err error) {
	const columns = "id, protocol_type, generation, empty_since, members, lease"
	get := func(query string, args ...any) func(*tx) error {
		return func(t *tx) error {
			if t.repeatable = true; !t.row(query, append(args, []byte(id)), append(g.fields(), &g.Members, &lease.Found)...) {
				g, lease.Found = Group{}, 0
				return ErrNoGroup
			}
			return nil
		}
	}
	if err = c.read(ctx, get("SELECT "+columns+" FROM consumer_groups WHERE id = ?")); err == nil && len(g.Members) > 0 {
		err = c.tidy(ctx, get("UPDATE consumer_groups SET lease = ? WHERE id = ? RETURNING "+columns, lease.Own))
	}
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

// CountGroups returns how many there are.
func (c *Catalog) CountGroups(ctx context.Context) (count int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.row("SELECT COUNT(*) FROM consumer_groups", nil, &count)
		return nil
	})
	return count, err
}

// SaveGroup records a generation. From then on, commits of earlier ones are refused.
func (c *Catalog) SaveGroup(ctx context.Context, g Group, lease Lease) error {
	return c.write(ctx, func(t *tx) error {
		t.repeatable = true
		_, err := t.lockGroup(g.ID, lease)
		var members any
		if g.Members != nil {
			members = g.Members
		}
		t.exec("UPDATE consumer_groups SET protocol_type = ?, generation = ?, empty_since = ?, lease = ?, members = ? WHERE id = ?",
			[]byte(g.ProtocolType), g.Generation, g.EmptySince, lease.Own, members, []byte(g.ID))
		return err
	})
}

// DeleteGroup removes a group and its offsets.
func (c *Catalog) DeleteGroup(ctx context.Context, id string, lease Lease) error {
	return c.write(ctx, func(t *tx) error {
		if !t.row("SELECT 1 FROM consumer_groups WHERE id = ?", []any{[]byte(id)}, new(int)) {
			return ErrNoGroup
		} else if _, err := t.lockGroup(id, lease); err != nil {
			return err
		}
		t.exec("DELETE FROM consumer_groups WHERE id = ?", []byte(id))
		t.exec("DELETE FROM offsets WHERE group_id = ?", []byte(id))
		t.exec("DELETE FROM offset_expirations WHERE group_id = ?", []byte(id))
		return nil
	})
}

// ExpireOffsets removes a group's offsets that have gone unused for longer than
// retention, as Kafka does, and the group once it has neither offsets nor members.
// inUse is nil for a group with no members, and otherwise says which topics they consume.
func (c *Catalog) ExpireOffsets(ctx context.Context, id string, lease Lease, retention time.Duration, inUse func(topic.Partition) bool) error {
	return c.write(ctx, func(t *tx) error {
		var g Group
		if t.idle = true; !t.row(selectGroups+"WHERE id = ? AND lease IN (?, ?)"+forUpdate, []any{[]byte(id), lease.Own, lease.Found}, g.fields()...) {
			return nil
		}
		if inUse == nil && g.EmptySince == 0 { // its members were lost in a restore
			g.EmptySince = t.now
			t.exec("UPDATE consumer_groups SET empty_since = ? WHERE id = ?", t.now, []byte(id))
		}
		left := t.expireOffsets(g, retention, inUse)
		if left == 0 && inUse == nil {
			t.exec("DELETE FROM consumer_groups WHERE id = ?", []byte(id))
		}
		return nil
	})
}
