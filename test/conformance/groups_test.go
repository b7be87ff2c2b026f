package conformance_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type member struct {
	*session
	group, id  string
	instance   *string
	generation int32
	topic      string
}

func (s *session) member(group string, t topic) *member {
	s.do(3, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	s.do(4, &kmsg.ListGroupsRequest{}) // until Kafka's coordinator has loaded
	s.do(3, &kmsg.OffsetFetchRequest{Group: group})
	return &member{session: s.another(), group: s.name + group, topic: t.name}
}

func (m *member) joining(protocols ...string) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: "consumer", SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 30_000}
	for _, name := range append(protocols, "range") {
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{m.topic}}).AppendTo(nil)})
	}
	return request
}

func (m *member) joined(what string, response kmsg.Response) {
	m.note(what, response)
	m.id, m.generation = response.(*kmsg.JoinGroupResponse).MemberID, response.(*kmsg.JoinGroupResponse).Generation
}

func (m *member) join(v int16) {
	if m.id == "" && m.instance == nil && v >= 4 {
		m.joined("given an id", m.do(v, m.joining()))
	}
	m.joined(fmt.Sprint("joined with v", v), m.do(v, m.joining()))
}

func (m *member) syncing(assigned ...*member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, ProtocolType: new("consumer"), Protocol: new("range")}
	for i, to := range assigned {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: []byte{byte(i)}})
	}
	return request
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *member) leaving() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

func (m *member) committing(t topic, offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	committed := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
	for _, p := range append(partitions, 0) {
		committed.Partitions = append(committed.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset, Metadata: new("note")})
	}
	return &kmsg.OffsetCommitRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{committed}}
}

func (m *member) offsets(topics ...topic) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Group: m.group, RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{Group: m.group, MemberEpoch: -1}}}
	for _, t := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: []int32{0, 1}})
		request.Groups[0].Topics = append(request.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: []int32{0, 1}})
	}
	return request
}

func (m *member) describe(what string, v int16, until ...func(string) bool) {
	m.ask(what, v, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}, IncludeAuthorizedOperations: true}, until...)
}

func TestAMemberLivesItsLifeInEveryVersion(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		for _, v := range s.versions(kmsg.JoinGroup) {
			m := s.member(fmt.Sprint(v), t)
			m.describe("absent", min(v, 6))
			m.ask("a stranger's heartbeat", min(v, 4), m.heartbeat())
			m.join(v)
			m.describe("completing", min(v, 6))
			m.ask("too early", max(v, 2), m.committing(t, 1))
			m.ask("assigned", min(v, 5), m.syncing(m))
			m.ask("alive", min(v, 4), m.heartbeat())
			m.ask("committed", max(v+1, 2), m.committing(t, 5, 9))
			m.ask("read back", v+1, m.offsets(t))
			m.ask("all of them", max(v+1, 2), m.offsets())
			m.describe("stable", min(v, 6))
			listed := m.do(min(v, 5), &kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}, TypesFilter: []string{"Classic"}}).(*kmsg.ListGroupsResponse).Groups
			m.note("listed", slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != m.group }))
			m.ask("in use", v%3, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})
			for range 2 {
				m.ask("left", min(v, 5), m.leaving())
			}
			m.describe("empty", min(v, 6))
			for range 2 {
				m.ask("deleted", v%3, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})
			}
			m.ask("its offsets went with it", 7, m.offsets(t))
		}
	})
}

func TestASecondMemberCausesARebalance(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		first, second := s.member("", t), s.member("", t)
		first.join(9)
		first.do(5, first.syncing(first))
		for name, spoil := range sorted(map[string]func(*kmsg.JoinGroupRequest){
			"another type": func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }, "no shared protocol": func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "x" },
			"a short session": func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 10 }, "no group": func(r *kmsg.JoinGroupRequest) { r.Group = "" },
			"an unknown member": func(r *kmsg.JoinGroupRequest) { r.MemberID = "nobody" },
		}) {
			request := second.joining()
			spoil(request)
			s.note(name, s.do(3, request).(*kmsg.JoinGroupResponse).ErrorCode)
		}
		waiting := second.joining("sticky")
		second.send(3, waiting)
		first.ask("told to join again", 4, first.heartbeat(), has("REBALANCE_IN_PROGRESS"))
		first.ask("a commit as the rebalance begins", 8, first.committing(t, 3))
		first.ask("a late sync", 5, first.syncing(first))
		stale := *first
		first.join(9)
		second.joined("the follower", second.receive(waiting))
		first.ask("a heartbeat before the assignment", 4, first.heartbeat())
		syncing := second.syncing()
		second.send(5, syncing)
		first.ask("the leader's share", 5, first.syncing(first, second))
		second.note("the follower's share", second.receive(syncing))
		second.join(9)
		stale.ask("an old generation", 8, stale.committing(t, 4))
		stale.ask("an old generation", 4, stale.heartbeat())
		stale.id, stale.generation = "", -1
		stale.ask("an outsider", 8, stale.committing(t, 4))
		deletion := &kmsg.OffsetDeleteRequest{Group: first.group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 7}}}}}
		s.ask("offsets in use", 0, deletion)
		first.do(5, first.leaving())
		second.ask("the other has left", 4, second.heartbeat())
		second.do(5, second.leaving())
		s.ask("offsets no longer in use", 0, deletion)
		stale.ask("gone", 8, stale.offsets())
	})
}

func TestASilentMemberIsDropped(t *testing.T) {
	same(t, func(s *session) {
		m := s.member("", s.topic())
		request := m.joining()
		request.SessionTimeoutMillis = 6000
		m.joined("joined", m.do(3, request))
		m.do(3, m.syncing(m))
		m.describe("after its session", 5, has("Empty"))
		m.ask("too late", 3, m.heartbeat())
	})
}

func TestAStaticMemberComesBackWithoutARebalance(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		m := s.member("", t)
		m.instance = new("pod-0")
		m.join(9)
		m.do(5, m.syncing(m))
		for _, v := range []int16{5, 9} {
			old := *m
			m.id = ""
			m.join(v)
			m.ask("its old assignment", 5, m.syncing())
			old.ask("the old process", 4, old.heartbeat())
			old.ask("the old process", 8, old.committing(t, 1))
		}
		m.id = ""
		m.ask("removed by an administrator", 4, m.leaving())
		m.describe("afterwards", 5)
	})
}

func TestOffsetsNeedNoMembersAndGoWithTheirTopic(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		m := s.member("", t)
		m.generation = 3
		m.ask("a generation of no group", 8, m.committing(t, 1))
		m.ask("a generation of no group", 9, m.committing(t, 1))
		m.generation = -1
		long := m.committing(t, 2, 1)
		long.Topics[0].Partitions[0].Metadata, long.Topics[0].Partitions[1].Metadata = new(string(make([]byte, 5000))), nil
		m.ask("too much metadata", 8, long)
		m.ask("stored", 8, m.offsets(t, topic{name: "missing"}))
		m.describe("a group of offsets alone", 6)
		s.do(5, &kmsg.DeleteTopicsRequest{TopicNames: []string{t.name}, TimeoutMillis: 30_000})
		m.ask("after the topic", 8, m.offsets(), lacks(t.name+" TopicID"))
		m.ask("and its successor", 8, m.offsets(s.topic()))
	})
}
