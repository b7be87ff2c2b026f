package group

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// A Description is a group as an administrator sees it.
type Description struct {
	ID, ProtocolType, Protocol string
	Type                       catalog.GroupType
	State                      State
	Members                    []kmsg.DescribeGroupsResponseGroupMember
}

// Describe describes a classic group, and any other as Dead. Its protocol and assignments are shown only while it is stable.
func (c *Coordinator) Describe(ctx context.Context, id string) (description Description, err error) {
	err = c.withAnyGroup(ctx, id, func(g *group) error {
		description = g.describe()
		return nil
	})
	return description, err
}

func (g *group) describe() Description {
	if g.Type.HasMemberRows() && len(g.members) == 0 {
		return Description{ID: g.ID, State: Dead}
	}
	description := Description{ID: g.ID, ProtocolType: g.ProtocolType, State: g.state}
	switch {
	case !g.exists():
		description.State = Dead
	case g.state == Stable:
		description.Protocol = g.protocol
	}

	for _, m := range g.membersInOrder() {
		described := kmsg.DescribeGroupsResponseGroupMember{
			MemberID:   m.id,
			InstanceID: m.instanceID,
			ClientID:   m.clientID,
			ClientHost: m.host,
		}
		if g.state == Stable {
			described.ProtocolMetadata, _ = m.metadata(g.protocol)
			described.MemberAssignment = m.assignment
		}
		description.Members = append(description.Members, described)
	}
	return description
}

// List returns every group that this broker coordinates, without its members.
func (c *Coordinator) List(ctx context.Context) ([]Description, error) {
	stored, err := c.Catalog.Groups(ctx)
	if err != nil {
		return nil, err
	}
	byID := map[string]Description{}
	for _, g := range stored {
		if held, _ := c.Coordinates(g.ID); !held {
			continue
		}
		state := Empty
		if g.EmptySince == 0 {
			state = Stable
		}
		byID[g.ID] = Description{ID: g.ID, ProtocolType: g.ProtocolType, Type: g.Type, State: state}
	}

	// The catalog knows only whether a group has members. One that is in memory has its exact state.
	for _, g := range c.loadedGroups() {
		g.mu.Lock()
		switch {
		case g.consumers != nil:
			byID[g.ID] = Description{ID: g.ID, ProtocolType: g.ProtocolType, Type: g.Type, State: State(g.consumers.State())}
		case g.state != Empty:
			byID[g.ID] = Description{ID: g.ID, ProtocolType: g.ProtocolType, Type: catalog.ClassicGroup, State: g.state}
		}
		g.mu.Unlock()
	}

	list := make([]Description, 0, len(byID))
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		list = append(list, byID[id])
	}
	return list, nil
}

// Delete removes a group that has no members, and its offsets.
func (c *Coordinator) Delete(ctx context.Context, id string) error {
	return c.withAnyGroup(ctx, id, func(g *group) error {
		if g.state != Empty {
			return kerr.NonEmptyGroup
		}
		// Pending members can keep the group in memory. It is then loaded again, whatever becomes of the delete.
		g.loaded = false
		g.inCatalog = false
		g.Generation = 0
		return g.Catalog.DeleteGroup(ctx, id, g.lease)
	})
}
