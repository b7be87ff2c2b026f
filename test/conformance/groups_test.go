package conformance_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member is one member of a consumer group, with a connection of its own. A copy of it is a stale member.
type member struct {
	*session
	group, id  string
	instance   *string
	generation int32
	topic      string
}

// member returns a member that has yet to join its group, and will subscribe to t.
func (s *session) member(group string, t topic) *member {
	// These requests are repeated until Kafka's coordinator has loaded.
	s.do(3, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	s.do(4, &kmsg.ListGroupsRequest{})
	s.do(3, &kmsg.OffsetFetchRequest{Group: group})
	return &member{session: s.newConnection(), group: s.name + group, topic: t.name}
}

// joinRequest offers the protocols, and "range" after them.
func (m *member) joinRequest(protocols ...string) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{
		Group:                  m.group,
		MemberID:               m.id,
		InstanceID:             m.instance,
		ProtocolType:           "consumer",
		SessionTimeoutMillis:   30_000,
		RebalanceTimeoutMillis: 30_000,
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{m.topic}}
	for _, name := range append(protocols, "range") {
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return request
}

// joined notes the answer to a JoinGroup, and takes the member's id and generation from it.
func (m *member) joined(what string, response kmsg.Response) {
	m.note(what, response)
	answer := response.(*kmsg.JoinGroupResponse)
	m.id = answer.MemberID
	m.generation = answer.Generation
}

func (m *member) join(v int16) {
	// From version 4, a new dynamic member is first given its id, and must ask again with it (KIP-394).
	if m.id == "" && m.instance == nil && v >= 4 {
		m.joined("given an id", m.do(v, m.joinRequest()))
	}
	m.joined(fmt.Sprint("joined with v", v), m.do(v, m.joinRequest()))
}

// syncRequest has a different assignment for each of the members, as a leader's has.
func (m *member) syncRequest(assigned ...*member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{
		Group:        m.group,
		Generation:   m.generation,
		MemberID:     m.id,
		InstanceID:   m.instance,
		ProtocolType: new("consumer"),
		Protocol:     new("range"),
	}
	for i, to := range assigned {
		assignment := kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: []byte{byte(i)}}
		request.GroupAssignment = append(request.GroupAssignment, assignment)
	}
	return request
}

func (m *member) heartbeatRequest() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *member) leaveRequest() *kmsg.LeaveGroupRequest {
	members := []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: members}
}

// commitRequest commits an offset for the partitions, and for partition 0 after them.
func (m *member) commitRequest(t topic, offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	committed := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
	for _, index := range append(partitions, 0) {
		partition := kmsg.OffsetCommitRequestTopicPartition{Partition: index, Offset: offset, Metadata: new("note")}
		committed.Partitions = append(committed.Partitions, partition)
	}
	return &kmsg.OffsetCommitRequest{
		Group:               m.group,
		Generation:          m.generation,
		MemberID:            m.id,
		InstanceID:          m.instance,
		RetentionTimeMillis: -1,
		Topics:              []kmsg.OffsetCommitRequestTopic{committed},
	}
}

// offsetFetchRequest asks for both partitions of each topic, or for all of the group's offsets if there is no topic.
// It has the fields of the older versions, which ask about one group, and of the newer, which ask about several.
func (m *member) offsetFetchRequest(topics ...topic) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Group: m.group, RequireStable: true}
	group := kmsg.OffsetFetchRequestGroup{Group: m.group, MemberEpoch: -1}
	both := []int32{0, 1}
	for _, t := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: both})
		group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: both})
	}
	request.Groups = []kmsg.OffsetFetchRequestGroup{group}
	return request
}

// noteIfListed notes the group's entry in the list of stable classic groups, which also has those of other tests.
func (m *member) noteIfListed(v int16) {
	request := &kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}, TypesFilter: []string{"Classic"}}
	listed := m.do(v, request).(*kmsg.ListGroupsResponse).Groups
	m.note("listed", slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != m.group }))
}

func (m *member) describe(what string, v int16, until ...func(string) bool) {
	m.ask(what, v, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}, IncludeAuthorizedOperations: true}, until...)
}

func TestAMemberLivesItsLifeInEveryVersion(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		// Each of the other APIs is sent in a version near to JoinGroup's, within the range that it has.
		for _, v := range s.versions(kmsg.JoinGroup) {
			m := s.member(fmt.Sprint(v), t)
			m.describe("absent", min(v, 6))
			m.ask("a stranger's heartbeat", min(v, 4), m.heartbeatRequest())

			m.join(v)
			m.describe("completing", min(v, 6))
			m.ask("too early", max(v, 2), m.commitRequest(t, 1))

			m.ask("assigned", min(v, 5), m.syncRequest(m))
			m.ask("alive", min(v, 4), m.heartbeatRequest())
			m.ask("committed", max(v+1, 2), m.commitRequest(t, 5, 9))
			m.ask("read back", v+1, m.offsetFetchRequest(t))
			m.ask("all of them", max(v+1, 2), m.offsetFetchRequest())
			m.describe("stable", min(v, 6))
			m.noteIfListed(min(v, 5))
			m.ask("in use", v%3, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})

			for range 2 {
				m.ask("left", min(v, 5), m.leaveRequest())
			}
			m.describe("empty", min(v, 6))
			for range 2 {
				m.ask("deleted", v%3, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})
			}
			m.ask("its offsets went with it", 7, m.offsetFetchRequest(t))
		}
	})
}

func TestASecondMemberCausesARebalance(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		first := s.member("", t)
		second := s.member("", t)
		first.join(9)
		first.do(5, first.syncRequest(first))

		badJoins := map[string]func(*kmsg.JoinGroupRequest){
			"another type":       func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" },
			"no shared protocol": func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "x" },
			"a short session":    func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 10 },
			"no group":           func(r *kmsg.JoinGroupRequest) { r.Group = "" },
			"an unknown member":  func(r *kmsg.JoinGroupRequest) { r.MemberID = "nobody" },
		}
		for name, spoil := range sorted(badJoins) {
			request := second.joinRequest()
			spoil(request)
			s.note(name, s.do(3, request).(*kmsg.JoinGroupResponse).ErrorCode)
		}

		// The second member's JoinGroup is not answered until the first has joined again.
		waiting := second.joinRequest("sticky")
		second.send(3, waiting)
		first.ask("told to join again", 4, first.heartbeatRequest(), has("REBALANCE_IN_PROGRESS"))
		first.ask("a commit as the rebalance begins", 8, first.commitRequest(t, 3))
		first.ask("a late sync", 5, first.syncRequest(first))
		stale := *first
		first.join(9)
		second.joined("the follower", second.receive(waiting))
		first.ask("a heartbeat before the assignment", 4, first.heartbeatRequest())

		// The follower's SyncGroup is not answered until the leader has sent the assignment.
		syncing := second.syncRequest()
		second.send(5, syncing)
		first.ask("the leader's share", 5, first.syncRequest(first, second))
		second.note("the follower's share", second.receive(syncing))
		second.join(9)

		stale.ask("an old generation", 8, stale.commitRequest(t, 4))
		stale.ask("an old generation", 4, stale.heartbeatRequest())
		stale.id = ""
		stale.generation = -1
		stale.ask("an outsider", 8, stale.commitRequest(t, 4))

		// Offsets can only be deleted once no member subscribes to their topic.
		partitions := []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 7}}
		deletion := &kmsg.OffsetDeleteRequest{
			Group:  first.group,
			Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: t.name, Partitions: partitions}},
		}
		s.ask("offsets in use", 0, deletion)
		first.do(5, first.leaveRequest())
		second.ask("the other has left", 4, second.heartbeatRequest())
		second.do(5, second.leaveRequest())
		s.ask("offsets no longer in use", 0, deletion)
		stale.ask("gone", 8, stale.offsetFetchRequest())
	})
}

func TestASilentMemberIsDropped(t *testing.T) {
	same(t, func(s *session) {
		m := s.member("", s.topic())
		request := m.joinRequest()
		request.SessionTimeoutMillis = 6000
		m.joined("joined", m.do(3, request))
		m.do(3, m.syncRequest(m))

		m.describe("after its session", 5, has("Empty"))
		m.ask("too late", 3, m.heartbeatRequest())
	})
}

func TestAStaticMemberComesBackWithoutARebalance(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		m := s.member("", t)
		m.instance = new("pod-0")
		m.join(9)
		m.do(5, m.syncRequest(m))

		for _, v := range []int16{5, 9} {
			old := *m
			m.id = ""
			m.join(v)
			m.ask("its old assignment", 5, m.syncRequest())
			old.ask("the old process", 4, old.heartbeatRequest())
			old.ask("the old process", 8, old.commitRequest(t, 1))
		}
		m.id = ""
		m.ask("removed by an administrator", 4, m.leaveRequest())
		m.describe("afterwards", 5)
	})
}

func TestOffsetsNeedNoMembersAndGoWithTheirTopic(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		m := s.member("", t)
		m.generation = 3
		m.ask("a generation of no group", 8, m.commitRequest(t, 1))
		m.ask("a generation of no group", 9, m.commitRequest(t, 1))

		m.generation = -1
		long := m.commitRequest(t, 2, 1)
		long.Topics[0].Partitions[0].Metadata = new(string(make([]byte, 5000)))
		long.Topics[0].Partitions[1].Metadata = nil
		m.ask("too much metadata", 8, long)
		m.ask("stored", 8, m.offsetFetchRequest(t, topic{name: "missing"}))
		m.describe("a group of offsets alone", 6)

		s.do(5, &kmsg.DeleteTopicsRequest{TopicNames: []string{t.name}, TimeoutMillis: 30_000})
		m.ask("after the topic", 8, m.offsetFetchRequest(), lacks(t.name+" TopicID"))
		m.ask("and its successor", 8, m.offsetFetchRequest(s.topic()))
	})
}
