package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Description is a group as an administrator sees it.
type Description struct {
	ID, ProtocolType, Protocol string
	State                      State
	Members                    []kmsg.DescribeGroupsResponseGroupMember
}

func (g *group) known() bool { return g.exists || len(g.members)+len(g.invited) > 0 }

// Describe describes a group. Assignments are shown only while it is stable.
func (c *Coordinator) Describe(ctx context.Context, id string) (d Description, err error) {
	err = c.with(ctx, id, func(g *group) error {
		if d = (Description{ID: id, ProtocolType: g.ProtocolType, State: g.state}); !g.known() {
			d.State = Dead
		} else if g.state == Stable {
			d.Protocol = g.protocol
		}
		for _, m := range g.inOrder() {
			described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instance, ClientID: m.clientID, ClientHost: m.host}
			if g.state == Stable {
				described.ProtocolMetadata, _ = m.metadata(g.protocol)
				described.MemberAssignment = m.assignment
			}
			d.Members = append(d.Members, described)
		}
		return nil
	})
	return d, err
}

// List returns every group of this broker's, without its members.
func (c *Coordinator) List(ctx context.Context) ([]Description, error) {
	stored, err := c.Catalog.Groups(ctx)
	if err != nil {
		return nil, err
	}
	byID := map[string]Description{}
	for _, g := range stored {
		if held, _ := c.Coordinates(g.ID); held {
			byID[g.ID] = Description{ID: g.ID, ProtocolType: g.ProtocolType, State: map[bool]State{true: Stable, false: Empty}[g.EmptySince == 0]}
		}
	}
	for _, g := range c.live() {
		g.mu.Lock()
		if g.state != Empty {
			byID[g.ID] = Description{ID: g.ID, ProtocolType: g.ProtocolType, State: g.state}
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
	return c.with(ctx, id, func(g *group) error {
		if g.state != Empty {
			return kerr.NonEmptyGroup
		}
		g.loaded, g.exists, g.Generation = false, false, 0
		return g.Catalog.DeleteGroup(ctx, id, g.lease)
	})
}

// subscribed returns the topics that members consume, or nil if that cannot be told.
func (g *group) subscribed() map[string]bool {
	topics := map[string]bool{}
	for _, m := range g.members {
		for _, p := range m.protocols {
			// Every version of a consumer's subscription begins with its topics.
			subscription := kbin.Reader{Src: p.Metadata}
			subscription.Int16()
			for range subscription.ArrayLen() {
				topics[subscription.String()] = true
			}
			if !subscription.Ok() || g.ProtocolType != "consumer" {
				return nil
			}
		}
	}
	return topics
}

// DeleteOffsets removes a group's offsets in partitions of topics that it does not consume, and returns the topics that it does.
func (c *Coordinator) DeleteOffsets(ctx context.Context, id string, partitions map[string][]topic.Partition) (subscribed map[string]bool, err error) {
	err = c.withMembers(ctx, id, func(g *group) error {
		if !g.known() {
			return kerr.GroupIDNotFound
		} else if subscribed = g.subscribed(); subscribed == nil {
			return kerr.NonEmptyGroup
		}
		var doomed []topic.Partition
		for name, ids := range partitions {
			if !subscribed[name] {
				doomed = append(doomed, ids...)
			}
		}
		return g.Catalog.DeleteOffsets(ctx, id, doomed)
	})
	return subscribed, err
}

// Expire removes the offsets that have gone unused for longer than retention, and the groups that are left with nothing.
func (c *Coordinator) Expire(ctx context.Context, retention time.Duration) error {
	topics, err := c.Catalog.Topics(ctx)
	if err != nil {
		return err
	}
	names := map[int64]string{}
	for _, t := range topics {
		names[t.Number] = t.Name
	}
	groups, err := c.Catalog.Groups(ctx)
	if err != nil {
		return err
	}
	var failures int
	var firstFailure error
	for _, g := range groups {
		err := c.expireGroup(ctx, g.ID, retention, names)
		switch {
		case err == nil, errors.Is(err, kerr.NotCoordinator):
		case ctx.Err() != nil, errors.Is(err, catalog.ErrUnreachable):
			return err
		default: // one group's failure must not hold back the others
			failures++
			firstFailure = cmp.Or(firstFailure, fmt.Errorf("group %.200q: %w", g.ID, err))
		}
	}
	if failures > 0 {
		return fmt.Errorf("cannot expire the offsets of %d of %d groups; %w", failures, len(groups), firstFailure)
	}
	return nil
}

// expireGroup is Expire for one group. topicNames has the name of each topic's number.
func (c *Coordinator) expireGroup(ctx context.Context, id string, retention time.Duration, topicNames map[int64]string) error {
	return c.with(ctx, id, func(g *group) error {
		var inUse func(topic.Partition) bool
		if len(g.members)+len(g.invited) > 0 {
			subscribed := g.subscribed()
			inUse = func(p topic.Partition) bool { return subscribed == nil || subscribed[topicNames[p.Topic()]] }
		}
		return g.Catalog.ExpireOffsets(ctx, g.ID, g.lease, retention, inUse)
	})
}
