package catalog

// A group's lease
//
// A group's members live in the memory of its coordinator (see package group). Brokers work out from their heartbeats
// which of them that is, so for a while two may both believe it. The catalog makes that harmless. The invariant is
// that once a new coordinator has taken a group that has members, or has saved it, the old one can neither save the
// group, nor delete it, nor commit offsets for it.
//
// A coordinator draws a random number, Lease.Own, each time that it loads a group. The group's row holds the number
// of the last coordinator to take it or save it. Those writes lock the row and compare (checkLease). If the row holds
// another's number they fail with NOT_COORDINATOR, and the client looks for its coordinator again.
//
// TakeGroup writes the new number at once if the group has members, which fences the old coordinator. A group without
// members is only read, since it is loaded anew for each request, and a write each time would be costly. So a lease
// also holds while the row still has the number that it found, Lease.Found. SaveGroup then replaces that by Lease.Own,
// and of two coordinators that found the same number, the first to save wins.
//
// No clock is involved, and a lease is never given back. If a coordinator crashes, the next one takes the group with
// the generation and the members that were last saved.

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// A Group is the part of a consumer group that outlasts its coordinator.
type Group struct {
	ID string
	// ProtocolType is "" for a group that only stores offsets.
	ProtocolType string
	Generation   int32
	// EmptySince is when its last member left, or 0 while it has members.
	EmptySince int64
	// Members is encoded by package group, and is nil if there are none. Of the reads, only TakeGroup sets it.
	Members []byte
	Type    GroupType
	// MemberRows has the members by their ids, if the type HasMemberRows. Each is encoded by package group, and Members has the rest.
	// TakeGroup returns them all. SaveGroup takes those that have changed, with nil for one that has left.
	MemberRows map[string][]byte
}

// A GroupType is the protocol by which a group's members are coordinated, by Kafka's name for it.
type GroupType string

// The types. The zero value is saved as ClassicGroup.
const (
	ClassicGroup  GroupType = "classic"
	ConsumerGroup GroupType = "consumer"
	ShareGroup    GroupType = "share"
)

// HasMemberRows reports whether a group of this type keeps each member in a row of its own.
func (t GroupType) HasMemberRows() bool { return t == ConsumerGroup || t == ShareGroup }

// A Lease is a coordinator's right to change a group. It ends when another coordinator takes the group or saves it.
type Lease struct {
	// Own is the coordinator's random number.
	Own int64
	// Found is the number that the group's row held when TakeGroup returned.
	Found int64
}

// holds reports whether the lease is valid for a group whose row has the given number.
func (l Lease) holds(recorded int64) bool { return recorded == l.Own || recorded == l.Found }

// ErrNoGroup refuses work on a group that does not exist.
var ErrNoGroup = kafkaerr.New(kerr.GroupIDNotFound, "there is no such group")

var errLeaseLost = kafkaerr.New(kerr.NotCoordinator, "another broker has taken the group")

const selectGroups = "SELECT id, protocol_type, generation, empty_since, group_type FROM consumer_groups "

func (g *Group) fields() []any {
	return []any{&g.ID, &g.ProtocolType, &g.Generation, &g.EmptySince, (*string)(&g.Type)}
}

// A lockedGroup is the part of a group's row that decides who may write to it.
type lockedGroup struct {
	generation int32
	lease      int64
}

// checkLease fails if the lease has ended. g is nil for a group that has just been deleted.
func (g *lockedGroup) checkLease(lease Lease) error {
	if g == nil || !lease.holds(g.lease) {
		return errLeaseLost
	}
	return nil
}

// createGroupsLater adds those of the groups that do not exist. After await, the result has their ids.
// The ids must be sorted, since an insert waits for another transaction's of the same id.
func (t *tx) createGroupsLater(ids []string) (created map[string]bool) {
	const columns = 4
	rows := make([]any, 0, columns*len(ids))
	for _, id := range ids {
		rows = append(rows, []byte(id), []byte{}, 0, t.now)
	}

	created = map[string]bool{}
	var id string
	t.withRows(columns, rows, func(rows string, args []any) {
		query := "INSERT INTO consumer_groups (id, protocol_type, generation, empty_since) " + rows + onConflictDoNothing + " RETURNING id"
		t.scanLater(query, args, []any{&id}, func() { created[id] = true })
	})
	return created
}

// lockGroupsLater locks groups, and so their offsets. After await, the result has those that exist.
func (t *tx) lockGroupsLater(ids []string) map[string]*lockedGroup {
	isWanted, arg := inNames(t, ids)
	query := "SELECT id, generation, lease FROM consumer_groups WHERE id" + isWanted + " ORDER BY id" + forUpdate

	found := map[string]*lockedGroup{}
	var id string
	var row lockedGroup
	t.scanLater(query, []any{arg}, []any{&id, &row.generation, &row.lease}, func() { found[id] = new(row) })
	return found
}

// lockGroup locks a group's row, and fails if the lease has ended. It creates a group that does not exist.
func (t *tx) lockGroup(id string, lease Lease) error {
	t.createGroupsLater([]string{id})
	groups := t.lockGroupsLater([]string{id})
	t.await()
	return groups[id].checkLease(lease)
}

// TakeGroup returns a group, and sets lease.Found. If the group has members, the lease of its earlier coordinator ends.
func (c *Catalog) TakeGroup(ctx context.Context, id string, lease *Lease) (group Group, err error) {
	const columns = "id, protocol_type, generation, empty_since, group_type, members, lease"
	load := func(t *tx, query string, args ...any) error {
		t.idempotent = true
		if t.scanRow(query, args, append(group.fields(), &group.Members, &lease.Found)...) {
			return nil
		}
		group = Group{}
		lease.Found = 0
		return ErrNoGroup
	}

	err = c.read(ctx, func(t *tx) error {
		return load(t, "SELECT "+columns+" FROM consumer_groups WHERE id = ?", []byte(id))
	})
	if err != nil || len(group.Members) == 0 {
		return group, err
	}
	// The group is read again as it is taken, since its old coordinator may have saved it meanwhile.
	err = c.writeUncounted(ctx, func(t *tx) error {
		err := load(t, "UPDATE consumer_groups SET lease = ? WHERE id = ? RETURNING "+columns, lease.Own, []byte(id))
		if err == nil && group.Type.HasMemberRows() {
			group.MemberRows = t.loadMemberRowsLater(id)
		}
		return err
	})
	return group, err
}

// Groups returns every group, without its members.
func (c *Catalog) Groups(ctx context.Context) (groups []Group, err error) {
	err = c.read(ctx, func(t *tx) error {
		groups = queryAll(t, (*Group).fields, selectGroups+"ORDER BY id")
		return nil
	})
	return groups, err
}

// CountGroups returns how many groups there are.
func (c *Catalog) CountGroups(ctx context.Context) (count int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.scanRow("SELECT COUNT(*) FROM consumer_groups", nil, &count)
		return nil
	})
	return count, err
}

// SaveGroup records a generation and its members. From then on, offset commits of earlier generations are refused.
func (c *Catalog) SaveGroup(ctx context.Context, group Group, lease Lease) error {
	return c.write(ctx, func(t *tx) error {
		t.idempotent = true
		if err := t.lockGroup(group.ID, lease); err != nil {
			return err
		}
		const update = `UPDATE consumer_groups
			SET protocol_type = ?, generation = ?, empty_since = ?, group_type = ?, lease = ?, members = ? WHERE id = ?`
		t.exec(update, []byte(group.ProtocolType), group.Generation, group.EmptySince, string(cmp.Or(group.Type, ClassicGroup)),
			lease.Own, nullable(group.Members), []byte(group.ID))
		t.saveMemberRows(group)
		return nil
	})
}

// DeleteGroup removes a group and its offsets.
func (c *Catalog) DeleteGroup(ctx context.Context, id string, lease Lease) error {
	return c.write(ctx, func(t *tx) error {
		if !t.exists("SELECT 1 FROM consumer_groups WHERE id = ?", []byte(id)) {
			return ErrNoGroup
		}
		if err := t.lockGroup(id, lease); err != nil {
			return err
		}
		t.exec("DELETE FROM consumer_groups WHERE id = ?", []byte(id))
		t.exec("DELETE FROM offsets WHERE group_id = ?", []byte(id))
		t.exec("DELETE FROM offset_expirations WHERE group_id = ?", []byte(id))
		t.lockSharesOf(id)
		t.exec("DELETE FROM share_partitions WHERE group_id = ?", []byte(id))
		return nil
	})
}
