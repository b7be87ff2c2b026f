package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
)

// The types of group, as ListGroups names them.
const (
	classicGroup  = "classic"
	consumerGroup = "consumer"
	shareGroup    = "share"
)

// A GroupSummary is a line of the list of groups.
type GroupSummary struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	State string `json:"state"`
}

// A Group is a group's description. Lag is the sum of the lags that are known.
type Group struct {
	GroupSummary
	Lag     int64         `json:"lag"`
	Members []Member      `json:"members"`
	Offsets []GroupOffset `json:"offsets"`
}

// A GroupOffset is how far a group is in a partition. A number that it lacks, or that is not known, is -1.
type GroupOffset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Offset is the committed one, or a share group's start offset.
	Offset    int64 `json:"offset"`
	EndOffset int64 `json:"endOffset"`
	Lag       int64 `json:"lag"`
}

// Exists is false of what FindGroup returns for a name that no group has.
func (g Group) Exists() bool { return g.Type != "" }

// OffsetIn returns the group's offset in a partition, or -1.
func (g Group) OffsetIn(topic string, partition int32) int64 {
	i, found := slices.BinarySearchFunc(g.Offsets, GroupOffset{Topic: topic, Partition: partition}, byPartition)
	if !found {
		return -1
	}
	return g.Offsets[i].Offset
}

func byPartition(a, b GroupOffset) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// ListGroups returns the groups that the user may see, by name.
func (c *Client) ListGroups(ctx context.Context) ([]GroupSummary, error) {
	listed, err := c.admin.ListGroups(ctx)
	groups := []GroupSummary{}
	for _, g := range listed.Sorted() {
		// A broker from before KIP-848 gives no type.
		groups = append(groups, GroupSummary{Name: g.Group, Type: cmp.Or(strings.ToLower(g.GroupType), classicGroup), State: g.State})
	}
	if err != nil {
		return groups, fmt.Errorf("list the groups: %w", Explain(err))
	}
	return groups, nil
}

// DescribeGroups returns the members and the lag of each group, or of all if it is given no names.
func (c *Client) DescribeGroups(ctx context.Context, names []string) ([]Group, error) {
	listed, listErr := c.ListGroups(ctx)
	var all []string
	for _, summary := range listed {
		all = append(all, summary.Name)
	}
	wantsAll := len(names) == 0
	if wantsAll {
		names = all
	}

	groups := []Group{}
	_, err := forEach("describe group", names, func(name string) error {
		i, found := slices.BinarySearch(all, name)
		if !found {
			return cmp.Or(listErr, notFound(name, all))
		}
		group, err := c.group(ctx, listed[i])
		if err != nil {
			return err
		}
		err = c.addLag(ctx, &group)
		groups = append(groups, group)
		return err
	})
	if wantsAll {
		err = cmp.Or(err, listErr)
	}
	return groups, err
}

// FindGroup returns a group's members and offsets, without its lag. It is no error if the group does not exist.
func (c *Client) FindGroup(ctx context.Context, name string) (Group, error) {
	listed, err := c.ListGroups(ctx)
	for _, summary := range listed {
		if summary.Name == name {
			return c.group(ctx, summary)
		}
	}
	return Group{GroupSummary: GroupSummary{Name: name}}, err
}

func (c *Client) group(ctx context.Context, summary GroupSummary) (group Group, err error) {
	group.GroupSummary = summary
	group.Members, err = c.members(ctx, summary)
	if err != nil {
		return group, Explain(err)
	}
	if summary.Type == shareGroup {
		group.Offsets, err = c.shareOffsets(ctx, summary.Name)
	} else {
		group.Offsets, err = c.committedOffsets(ctx, summary.Name)
	}
	group.addAssignedPartitions()
	return group, Explain(err)
}

func (c *Client) committedOffsets(ctx context.Context, group string) ([]GroupOffset, error) {
	offsets := []GroupOffset{}
	fetched, err := c.admin.FetchOffsets(ctx, group)
	for _, o := range fetched.Sorted() {
		offsets = append(offsets, GroupOffset{Topic: o.Topic, Partition: o.Partition, Offset: o.At, EndOffset: -1, Lag: -1})
	}
	return offsets, cmp.Or(err, fetched.Error())
}

func (c *Client) shareOffsets(ctx context.Context, group string) ([]GroupOffset, error) {
	offsets := []GroupOffset{}
	described, err := c.admin.DescribeShareGroupOffsets(ctx, group)
	for _, partitions := range described[group].Offsets {
		for _, o := range partitions {
			err = cmp.Or(err, o.Err)
			offsets = append(offsets, GroupOffset{Topic: o.Topic, Partition: o.Partition, Offset: o.StartOffset, EndOffset: -1, Lag: o.Lag})
		}
	}
	return offsets, cmp.Or(err, described[group].Err)
}

// addAssignedPartitions adds those that a member reads and that have no offset yet, and sorts all.
func (g *Group) addAssignedPartitions() {
	known := kadm.TopicsSet{}
	for _, offset := range g.Offsets {
		known.Add(offset.Topic, offset.Partition)
	}
	for _, member := range g.Members {
		for topic, partitions := range member.Assignment {
			for _, partition := range partitions {
				if !known.Lookup(topic, partition) {
					known.Add(topic, partition)
					g.Offsets = append(g.Offsets, GroupOffset{Topic: topic, Partition: partition, Offset: -1, EndOffset: -1, Lag: -1})
				}
			}
		}
	}
	slices.SortFunc(g.Offsets, byPartition)
}

// addLag counts only offsets that a partition still has. A share group's lag is the broker's own, which leaves out
// the records after its start offset that are finished.
func (c *Client) addLag(ctx context.Context, group *Group) (firstErr error) {
	var topics []string
	for _, offset := range group.Offsets {
		topics = append(topics, offset.Topic)
	}
	if len(topics) == 0 {
		return nil
	}
	topics = slices.Compact(topics)
	starts := list(ctx, c.admin.ListStartOffsets, topics...)
	ends := list(ctx, c.admin.ListEndOffsets, topics...)

	for i := range group.Offsets {
		o := &group.Offsets[i]
		start, startErr := starts.of(o.Topic, o.Partition)
		end, endErr := ends.of(o.Topic, o.Partition)
		if err := cmp.Or(startErr, endErr); err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("partition %d of %s: %w", o.Partition, o.Topic, Explain(err)))
			continue
		}
		o.EndOffset = end
		if o.Lag < 0 && o.Offset >= 0 {
			o.Lag = max(end-max(o.Offset, start), 0)
		}
		group.Lag += max(o.Lag, 0)
	}
	return firstErr
}

// DeleteGroups deletes each group, with its offsets.
func (c *Client) DeleteGroups(ctx context.Context, names []string) ([]Outcome, error) {
	return forEach("delete group", names, func(name string) error {
		response, err := c.admin.DeleteGroup(ctx, name)
		return refusal(err, response.ErrMessage)
	})
}
