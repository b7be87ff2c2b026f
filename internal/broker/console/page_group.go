package console

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/monitor"
)

// maxAssignedTopics bounds the topics that are listed beside one member.
const maxAssignedTopics = 10

var groupTemplate = mustParse("group")

type groupPage struct {
	catalog.Group
	State       groupState
	Coordinator int32
	Lag         int64
	Plot        plot
	Topics      []string

	Members            []memberRow
	Partitions         []progressRow
	MemberPager, Pager pager

	MayReset, WasReset bool
}

type memberRow struct {
	group.InspectedMember
	// Assignment has a line for each topic.
	Assignment []string
}

type progressRow struct {
	catalog.GroupProgress
	// Consumers are the client ids of the members that have the partition.
	Consumers []string
}

func (v *visit) showGroup() error {
	stored, err := v.groupFor(auth.Describe)
	if err != nil {
		return err
	}
	progress, err := v.visibleProgress(stored.ID)
	if err != nil {
		return err
	}
	v.history.watch(stored.ID)

	names := map[topic.ID]string{}
	for _, t := range v.visibleTopics() {
		names[t.ID] = t.Name
	}
	inspection, err := group.Inspect(stored, func(id topic.ID) string { return names[id] })
	v.noteGap("the group's members", err)

	lags := lagsByTopic(progress)
	page := groupPage{
		Group:       stored,
		State:       stateOf(inspection, err),
		Coordinator: v.b.Member.Metadata().Coordinator(stored.ID, "").ID,
		Plot:        newPlot("Lag over time", v.history.groupLag(slices.Collect(maps.Keys(lags))), monitor.Number),
		MayReset:    v.mayWrite(auth.Read, auth.Group(stored.ID)) && len(progress) > 0,
		WasReset:    v.r.Form.Has("reset"),
	}
	for _, p := range progress {
		page.Lag += p.Lag()
		page.Topics = append(page.Topics, p.Topic)
	}
	page.Topics = slices.Compact(page.Topics)

	var members []group.InspectedMember
	members, page.MemberPager = pageOf(v, "members", inspection.Members)
	for _, m := range members {
		// Kafka's protocol has a slash before a member's address.
		m.Host = strings.TrimPrefix(m.Host, "/")
		page.Members = append(page.Members, memberRow{InspectedMember: m, Assignment: v.describeAssignment(m)})
	}
	progress, page.Pager = pageOf(v, "page", progress)
	for _, p := range progress {
		page.Partitions = append(page.Partitions, progressRow{GroupProgress: p, Consumers: consumersOf(p, inspection.Members)})
	}
	return v.show(groupTemplate, stored.ID, page)
}

// groupFor returns the group in the query, with its members.
func (v *visit) groupFor(op kmsg.ACLOperation) (catalog.Group, error) {
	id := v.r.URL.Query().Get("id")
	if err := v.authorize(op, auth.Group(id)); err != nil {
		return catalog.Group{}, err
	}
	groups, err := v.b.Catalog.PeekGroups(v.ctx, []string{id})
	if err != nil {
		return catalog.Group{}, err
	}
	stored, ok := groups[id]
	if !ok {
		return stored, refuse(http.StatusNotFound, "There is no group called %s.", monitor.Name(id))
	}
	return stored, nil
}

// visibleProgress returns a group's progress in the topics that the visitor may describe, in order of topic and partition.
func (v *visit) visibleProgress(id string) (visible []catalog.GroupProgress, err error) {
	all, err := v.b.progress(v.ctx, catalog.GroupProgressQuery{Groups: []string{id}})
	for _, p := range all {
		if t := v.visibleTopic(p.Partition); t != nil {
			p.Topic = t.Name
			visible = append(visible, p)
		}
	}
	slices.SortFunc(visible, func(a, b catalog.GroupProgress) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return visible, err
}

func (v *visit) describeAssignment(m group.InspectedMember) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(m.Assigned)) {
		if v.may(auth.Describe, auth.Topic(name)) {
			lines = append(lines, name+": "+asRanges(m.Assigned[name]))
		}
	}
	if more := len(lines) - maxAssignedTopics; more > 0 {
		return append(lines[:maxAssignedTopics], fmt.Sprintf("and %d more topics", more))
	}
	return lines
}

// asRanges returns numbers as "0–3, 7".
func asRanges(numbers []int32) string {
	numbers = slices.Sorted(slices.Values(numbers))
	var ranges []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		text := strconv.Itoa(int(numbers[first]))
		if last > first {
			text = fmt.Sprint(text, "–", numbers[last])
		}
		ranges = append(ranges, text)
		first = last + 1
	}
	return strings.Join(ranges, ", ")
}

// consumersOf names the first few members that have a partition. Only in a share group are there several.
func consumersOf(p catalog.GroupProgress, members []group.InspectedMember) (clients []string) {
	const maxClients = 3
	for _, m := range members {
		if !slices.Contains(m.Assigned[p.Topic], p.Partition.Index()) {
			continue
		}
		if len(clients) == maxClients {
			return append(clients, "and more")
		}
		clients = append(clients, m.ClientID)
	}
	return clients
}
