package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A Member is part of a Group. Its Assignment has partitions by topic.
type Member struct {
	ID         string             `json:"id"`
	InstanceID *string            `json:"instanceId"`
	ClientID   string             `json:"clientId"`
	Host       string             `json:"host"`
	Assignment map[string][]int32 `json:"assignment"`
}

// members asks by the request that the group's type has.
func (c *Client) members(ctx context.Context, group GroupSummary) ([]Member, error) {
	switch group.Type {
	case classicGroup:
		return c.classicMembers(ctx, group.Name)
	case consumerGroup:
		return c.consumerMembers(ctx, group.Name)
	case shareGroup:
		return c.shareMembers(ctx, group.Name)
	}
	return nil, fmt.Errorf("it is a %s group, and only classic, consumer and share groups are known here", group.Type)
}

func (c *Client) classicMembers(ctx context.Context, group string) ([]Member, error) {
	members := []Member{}
	described, err := c.admin.DescribeGroups(ctx, group)
	for _, m := range described[group].Members {
		assigned := kadm.TopicsSet{}
		// Other users of the classic protocol, such as Kafka Connect, assign no partitions.
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assignment.Topics {
				assigned.Add(topic.Topic, topic.Partitions...)
			}
		}
		members = append(members, Member{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, assignmentOf(assigned)})
	}
	return members, cmp.Or(err, described[group].Err)
}

func (c *Client) consumerMembers(ctx context.Context, group string) ([]Member, error) {
	members := []Member{}
	described, err := c.admin.DescribeConsumerGroups(ctx, group)
	for _, m := range described[group].Members {
		members = append(members, Member{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, assignmentOf(m.Assignment)})
	}
	return members, cmp.Or(err, described[group].Err)
}

func (c *Client) shareMembers(ctx context.Context, group string) ([]Member, error) {
	members := []Member{}
	described, err := c.admin.DescribeShareGroups(ctx, group)
	for _, m := range described[group].Members {
		members = append(members, Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, Assignment: assignmentOf(m.Assignment)})
	}
	return members, cmp.Or(err, described[group].Err)
}

func assignmentOf(set kadm.TopicsSet) map[string][]int32 {
	assignment := map[string][]int32{}
	for topic, partitions := range set {
		assignment[topic] = slices.Sorted(maps.Keys(partitions))
	}
	return assignment
}
