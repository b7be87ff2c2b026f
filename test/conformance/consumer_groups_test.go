package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A consumer is a member of a group of KIP-848. It asks for the range assignor, whose result is the same on both brokers.
type consumer struct {
	*member
	topic topic
	owned []int32
}

func (t topic) consumer(id string) *consumer {
	t.awaitCoordinator()
	c := &consumer{member: t.member("g", t), topic: t}
	c.id = id
	return c
}

// awaitCoordinator returns once the group coordinator knows of the topic, which Kafka's learns later than the rest of its broker.
// It finds out by joining a group of its own until it is given the partitions.
func (t topic) awaitCoordinator() {
	probe := &consumer{member: t.member("probe", t), topic: t}
	probe.id = "probe"
	t.do(1, probe.heartbeatRequest(), has("Partitions=[0"))
}

// heartbeatRequest leaves nothing out.
func (c *consumer) heartbeatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: c.group, MemberID: c.id, MemberEpoch: c.generation, InstanceID: c.instance, RebalanceTimeoutMillis: 30_000,
		SubscribedTopicNames: []string{c.topic.name}, ServerAssignor: new("range"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(c.owned) > 0 {
		request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: c.topic.id, Partitions: c.owned}}
	}
	return request
}

// heartbeat notes the answer, and takes the epoch and the partitions from it.
func (c *consumer) heartbeat(what string) {
	answer := c.ask(what, 1, c.heartbeatRequest()).(*kmsg.ConsumerGroupHeartbeatResponse)
	require.Zero(c, answer.ErrorCode, what)
	c.generation = answer.MemberEpoch
	c.owned = nil
	for _, t := range answer.Assignment.Topics {
		c.owned = t.Partitions
	}
}

func (c *consumer) tryHeartbeat(what string, change func(*kmsg.ConsumerGroupHeartbeatRequest)) {
	request := c.heartbeatRequest()
	change(request)
	c.ask(what, 1, request)
}

func (c *consumer) leave(epoch int32) {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group = c.group
	request.MemberID = c.id
	request.InstanceID = c.instance
	request.MemberEpoch = epoch
	c.ask("left", 1, request)
}

func (c *consumer) look(what string) {
	c.ask(what, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{c.group}, IncludeAuthorizedOperations: true})
	c.noteIfListed(5)
}

func TestPartitionsMoveBetweenConsumersOnlyOnceTheyAreGivenUp(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		first := t.consumer("first")
		first.look("before it exists")
		first.heartbeat("alone")
		first.heartbeat("acknowledged")
		first.look("with one member")
		first.describe("as a classic group", 6)

		second := t.consumer("second")
		second.heartbeat("must wait")
		first.tryHeartbeat("told to give up", func(*kmsg.ConsumerGroupHeartbeatRequest) {})
		first.heartbeat("told again")
		second.heartbeat("still waits")
		first.look("reconciling")
		first.heartbeat("has given up")
		second.heartbeat("gets it")
		second.tryHeartbeat("with nothing new", func(r *kmsg.ConsumerGroupHeartbeatRequest) {
			*r = kmsg.ConsumerGroupHeartbeatRequest{
				Group:                  r.Group,
				MemberID:               r.MemberID,
				MemberEpoch:            r.MemberEpoch,
				RebalanceTimeoutMillis: -1,
			}
		})
		first.look("stable")
		s.ask("deleted with members", 2, &kmsg.DeleteGroupsRequest{Groups: []string{first.group}})

		first.leave(-1)
		second.heartbeat("gets all")
		second.leave(-1)
		second.noteIfListed(5)
		s.ask("deleted", 2, &kmsg.DeleteGroupsRequest{Groups: []string{first.group}})
		first.look("gone")
	})
}

func TestWrongHeartbeatsOfConsumersAreRefused(t *testing.T) {
	type request = kmsg.ConsumerGroupHeartbeatRequest
	same(t, func(s *session) {
		c := s.topic().consumer("only")
		c.tryHeartbeat("to no group", func(r *request) { r.MemberEpoch = 1 })
		for what, spoil := range sorted(map[string]func(*request){
			"no group":         func(r *request) { r.Group = "" },
			"no member":        func(r *request) { r.MemberID = "" },
			"an empty rack":    func(r *request) { r.RackID = new("") },
			"no timeout":       func(r *request) { r.RebalanceTimeoutMillis = -1 },
			"no subscription":  func(r *request) { r.SubscribedTopicNames = nil },
			"no partitions":    func(r *request) { r.Topics = nil },
			"a bad assignor":   func(r *request) { r.ServerAssignor = new("none") },
			"a bad expression": func(r *request) { r.SubscribedTopicRegex = new("a)(b") },
			"a bad epoch":      func(r *request) { r.MemberEpoch = -3 },
			"not static":       func(r *request) { r.MemberEpoch = -2 },
		}) {
			c.tryHeartbeat(what, spoil)
		}

		c.heartbeat("joined")
		c.tryHeartbeat("ahead", func(r *request) { r.MemberEpoch += 5 })
		c.tryHeartbeat("a stranger", func(r *request) { r.MemberID = "stranger" })
		c.tryHeartbeat("an unknown instance", func(r *request) { r.InstanceID = new("unknown") })
	})
}

func TestOnlyAConsumerAtItsEpochCommitsOffsets(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		c := t.consumer("only")
		c.heartbeat("joined")
		p := t.producer("p")
		p.init("an id", 4)

		try := func(what string, m member) {
			for _, v := range []int16{8, 9} {
				m.ask(what, v, m.commitRequest(t, 1))
			}
			fetch := m.offsetFetchRequest(t)
			fetch.Groups[0].MemberID = &m.id
			fetch.Groups[0].MemberEpoch = m.generation
			m.note(what, m.do(9, fetch).(*kmsg.OffsetFetchResponse).Groups[0].ErrorCode)
			p.addGroup(what, 3, &m)
			p.commitOffset(what, 3, &m, 2)
		}
		try("at its epoch", *c.member)
		ahead := *c.member
		ahead.generation++
		try("at another epoch", ahead)
		stranger := *c.member
		stranger.id = "stranger"
		try("a stranger", stranger)

		outsider := member{session: s, group: c.group, generation: -1}
		s.ask("an outsider", 9, outsider.commitRequest(t, 1))
		p.commitOffset("an outsider", 3, &outsider, 2)
		s.ask("in use", 0, &kmsg.OffsetDeleteRequest{Group: c.group, Topics: []kmsg.OffsetDeleteRequestTopic{{
			Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}},
		}}})
	})
}

func TestAStaticConsumersNextProcessTakesItsPartitions(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		old := t.consumer("old")
		old.instance = new("instance")
		old.heartbeat("joined")
		next := t.consumer("next")
		next.instance = old.instance
		next.tryHeartbeat("too early", func(*kmsg.ConsumerGroupHeartbeatRequest) {})

		old.leave(-2)
		next.heartbeat("takes over")
		old.tryHeartbeat("fenced", func(*kmsg.ConsumerGroupHeartbeatRequest) {})
		next.look("replaced")
		s.ask("removed", 5, &kmsg.LeaveGroupRequest{Group: old.group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: old.instance}}})
		next.noteIfListed(5)
	})
}

func TestAClassicGroupChangesToTheConsumerProtocolAndBack(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		classic := s.member("g", t)
		classic.instance = new("classic")
		classic.join(9)
		all := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name, Partitions: []int32{0, 1}}}}
		sync := classic.syncRequest(classic)
		sync.GroupAssignment[0].MemberAssignment = all.AppendTo(nil)
		classic.do(5, sync)

		// The range assignor gives a static member the first partitions.
		c := t.consumer("new")
		c.heartbeat("joined")
		c.noteIfListed(5)
		classic.ask("must join again", 4, classic.heartbeatRequest())
		classic.join(9)
		var assignment kmsg.ConsumerMemberAssignment
		require.NoError(s, assignment.ReadFrom(classic.do(5, classic.syncRequest()).(*kmsg.SyncGroupResponse).MemberAssignment))
		s.note("its share", assignment.Topics)
		classic.ask("settled", 4, classic.heartbeatRequest())
		classic.ask("commits", 8, classic.commitRequest(t, 1))
		c.heartbeat("gets the rest")

		c.leave(-1)
		classic.ask("classic again", 4, classic.heartbeatRequest())
		classic.join(9)
		c.noteIfListed(5)
	})
}
