package group

import (
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An Inspection is a group as its coordinator last saved it. Any broker can make one, and that disturbs no coordinator.
type Inspection struct {
	// Rebalancing says that some members do not have the partitions that they are to have.
	Rebalancing bool
	Members     []InspectedMember
}

// An InspectedMember is a member of any type of group.
type InspectedMember struct {
	ID, InstanceID string
	ClientID, Host string
	// Assigned has the indexes of its partitions by the names of their topics.
	Assigned map[string][]int32
}

// Inspect decodes the members of a group that catalog.PeekGroups has returned. topicName returns "" for an unknown topic.
func Inspect(stored catalog.Group, topicName func(topic.ID) string) (Inspection, error) {
	switch {
	case len(stored.Members) == 0:
		return Inspection{}, nil
	case stored.Type.HasMemberRows():
		return inspectMemberRows(stored, topicName)
	default:
		return inspectClassic(stored)
	}
}

func inspectMemberRows(stored catalog.Group, topicName func(topic.ID) string) (inspection Inspection, err error) {
	for _, id := range slices.Sorted(maps.Keys(stored.MemberRows)) {
		m, err := consumer.DecodeMember(id, stored.MemberRows[id])
		if err != nil {
			return Inspection{}, err
		}
		inspected := InspectedMember{ID: id, ClientID: m.ClientID, Host: m.Host, Assigned: map[string][]int32{}}
		if m.InstanceID != nil {
			inspected.InstanceID = *m.InstanceID
		}
		for _, each := range m.Assigned.ByTopic() {
			if name := topicName(each.Topic); name != "" {
				inspected.Assigned[name] = each.Indexes
			}
		}
		if !maps.Equal(m.Assigned, m.Target) {
			inspection.Rebalancing = true
		}
		inspection.Members = append(inspection.Members, inspected)
	}
	return inspection, nil
}

func inspectClassic(stored catalog.Group) (Inspection, error) {
	generation, ok := decodeMembers(stored.Members)
	if !ok {
		return Inspection{}, errors.New("its members were saved in a form that this release does not read")
	}

	inspection := Inspection{Rebalancing: !generation.Stable}
	for _, m := range generation.Members {
		inspected := InspectedMember{ID: m.ID, ClientID: string(m.ClientID), Host: m.Host, Assigned: map[string][]int32{}}
		if m.InstanceID != nil {
			inspected.InstanceID = string(*m.InstanceID)
		}
		// Other protocols, such as Kafka Connect's, assign things that are no partitions.
		var assignment kmsg.ConsumerMemberAssignment
		if stored.ProtocolType == "consumer" && assignment.ReadFrom(m.Assignment) == nil {
			for _, each := range assignment.Topics {
				inspected.Assigned[each.Topic] = each.Partitions
			}
		}
		inspection.Members = append(inspection.Members, inspected)
	}
	return inspection, nil
}
