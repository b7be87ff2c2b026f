package consumer_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const sessionTimeout = 10 * time.Second

// cluster implements consumer.Topics.
type cluster struct {
	topics  []*topic.Topic
	version int64
}

func newCluster(partitions ...int32) *cluster {
	c := &cluster{}
	for _, count := range partitions {
		c.create(count)
	}
	return c
}

func (c *cluster) create(partitions int32) {
	i := len(c.topics)
	c.topics = append(c.topics, &topic.Topic{ID: topic.ID{byte(i + 1)}, Name: fmt.Sprint("topic", i), Partitions: partitions})
	c.version++
}

func (c *cluster) Version() int64 { return c.version }

func (c *cluster) All() []*topic.Topic { return c.topics }

func (c *cluster) Named(name string) *topic.Topic {
	for _, t := range c.topics {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// A client follows either protocol. It gives partitions up only when its test lets it.
type client struct {
	id        string
	isClassic bool
	topics    []string
	pattern   string
	assignor  string
	// hidden is a topic that it has no right to.
	hidden string

	epoch int32
	// told is its last assignment, and owned is what it really consumes.
	told, owned consumer.Set
}

func (c *client) heartbeat() consumer.Heartbeat {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: c.id, MemberEpoch: c.epoch, RebalanceTimeoutMillis: 20_000, ServerAssignor: &c.assignor,
		SubscribedTopicNames: append([]string{}, c.topics...), SubscribedTopicRegex: &c.pattern,
		Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	for _, t := range c.owned.ByTopic() {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.Topic, Partitions: t.Indexes})
	}
	return consumer.Heartbeat{ConsumerGroupHeartbeatRequest: request, MayDescribe: func(name string) bool { return name != c.hidden }}
}

// take begins to consume the new partitions of an assignment, and goes on with the others.
func (c *client) take(assignment consumer.Set) {
	c.told = maps.Clone(assignment)
	maps.Copy(c.owned, assignment)
}

func (c *client) giveUp() {
	maps.DeleteFunc(c.owned, func(p consumer.Partition, _ bool) bool { return !c.told[p] })
}

func (c *client) reset() {
	c.epoch = 0
	c.told = consumer.Set{}
	c.owned = consumer.Set{}
}

// A simulation is a group with its clients, and what has been saved of it. Its exported methods are the random actions.
type simulation struct {
	cluster *cluster
	group   *consumer.Group
	clients []*client
	now     time.Time
	joins   int

	savedGroup   []byte
	savedMembers map[string][]byte
}

func newSimulation(partitions ...int32) *simulation {
	s := &simulation{cluster: newCluster(partitions...), now: time.Unix(0, 0), savedMembers: map[string][]byte{}}
	s.group = consumer.New(s.cluster, consumer.Shared{}, nil, sessionTimeout, s.now)
	return s
}

func (s *simulation) add(c *client) *client {
	s.joins++
	c.id = fmt.Sprint("member", s.joins)
	c.reset()
	s.clients = append(s.clients, c)
	return c
}

// step has a client send its next requests. If isLost, it does not get the answer to a heartbeat.
func (s *simulation) step(t require.TestingT, c *client, isLost bool) {
	if c.isClassic {
		s.stepClassic(t, c)
		return
	}
	h := c.heartbeat()
	require.NoError(t, h.Check())
	answer, err := s.group.Heartbeat(h, sessionTimeout, s.now)
	switch {
	case isLost:
	case err != nil:
		c.reset()
	default:
		c.epoch = answer.Epoch
		c.take(answer.Assignment)
	}
}

func (s *simulation) stepClassic(t require.TestingT, c *client) {
	err := s.group.HeartbeatClassic(c.id, nil, c.epoch, s.now)
	if err == nil {
		return
	}
	if !errors.Is(err, kerr.RebalanceInProgress) {
		c.reset()
	}
	classic := &consumer.Classic{SessionTimeout: sessionTimeout, Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "cooperative-sticky"}}}
	joiner := consumer.Member{
		ID:               c.id,
		Topics:           c.topics,
		Classic:          classic,
		Assigned:         maps.Clone(c.owned),
		RebalanceTimeout: 20 * time.Second,
	}
	c.epoch, err = s.group.JoinClassic(consumer.ClassicJoin{Member: joiner}, s.now)
	require.NoError(t, err)
	m, err := s.group.SyncClassic(c.id, nil, c.epoch, s.now)
	require.NoError(t, err)
	c.take(m.Assigned)
}

// settle lets every client do all that it is told, for as long as that may take.
func (s *simulation) settle(t require.TestingT) {
	for range 6 {
		for _, c := range s.clients {
			s.step(t, c, false)
			c.giveUp()
		}
	}
}

func (s *simulation) drawClient(t *rapid.T) *client {
	if len(s.clients) == 0 {
		t.Skip()
	}
	return s.clients[rapid.IntRange(0, len(s.clients)-1).Draw(t, "client")]
}

func drawTopics(t *rapid.T) []string {
	return rapid.SliceOfN(rapid.SampledFrom([]string{"topic0", "topic1", "topic2", "missing"}), 1, 3).Draw(t, "topics")
}

func drawPattern(t *rapid.T) string {
	return rapid.SampledFrom([]string{"", "topic[1245]", "opic."}).Draw(t, "pattern")
}

func (s *simulation) Join(t *rapid.T) {
	c := &client{isClassic: rapid.IntRange(0, 3).Draw(t, "protocol") == 0, topics: drawTopics(t)}
	c.assignor = rapid.SampledFrom([]string{"uniform", "uniform", "range"}).Draw(t, "assignor")
	if !c.isClassic {
		c.pattern = drawPattern(t)
	}
	s.step(t, s.add(c), false)
}

func (s *simulation) Heartbeat(t *rapid.T) {
	s.step(t, s.drawClient(t), rapid.IntRange(0, 3).Draw(t, "answer") == 0)
}

func (s *simulation) GiveUp(t *rapid.T) { s.drawClient(t).giveUp() }

func (s *simulation) Resubscribe(t *rapid.T) {
	if c := s.drawClient(t); !c.isClassic {
		c.topics = drawTopics(t)
		c.pattern = drawPattern(t)
	}
}

func (s *simulation) Leave(t *rapid.T) {
	leaver := s.drawClient(t)
	s.clients = slices.DeleteFunc(s.clients, func(c *client) bool { return c == leaver })
	// It may have been removed already.
	_ = s.group.Leave(leaver.id, nil)
}

func (s *simulation) AddPartitions(t *rapid.T) {
	s.cluster.topics[rapid.IntRange(0, 2).Draw(t, "topic")].Partitions++
	s.cluster.version++
}

func (s *simulation) CreateTopic(t *rapid.T) {
	if len(s.cluster.topics) == 6 {
		t.Skip()
	}
	s.cluster.create(3)
}

// Wait lets time pass. A client whose time has run out knows that by its own clock, and has stopped consuming.
func (s *simulation) Wait(t *rapid.T) {
	s.now = s.now.Add(time.Duration(rapid.IntRange(1, 6).Draw(t, "seconds")) * time.Second)
	removed := s.group.Expire(s.now)
	for _, c := range s.clients {
		if slices.Contains(removed, c.id) {
			c.reset()
		}
	}
}

// Move has another coordinator take the group over from what has been saved.
func (s *simulation) Move(t *rapid.T) {
	if s.savedGroup == nil {
		t.Skip()
	}
	shared, err := consumer.DecodeShared(s.group.Epoch, s.savedGroup)
	require.NoError(t, err)
	var members []*consumer.Member
	for id, data := range s.savedMembers {
		m, err := consumer.DecodeMember(id, data)
		require.NoError(t, err)
		members = append(members, m)
	}
	s.group = consumer.New(s.cluster, shared, members, sessionTimeout, s.now)
}

func (s *simulation) save(t *rapid.T) {
	changed, isChanged := s.group.TakeChanges()
	var err error
	if isChanged {
		s.savedGroup, err = s.group.Encode()
		require.NoError(t, err)
	}
	for id, m := range changed {
		delete(s.savedMembers, id)
		if m != nil {
			s.savedMembers[id], err = m.Encode()
			require.NoError(t, err)
		}
	}
}

func (s *simulation) Check(t *rapid.T) {
	s.save(t)
	require.Len(t, s.savedMembers, s.group.Len())
	for _, m := range s.group.Members() {
		data, err := m.Encode()
		require.NoError(t, err)
		require.Equal(t, string(data), string(s.savedMembers[m.ID]), "a change has not been saved")
	}

	consumers := map[consumer.Partition]string{}
	for _, c := range s.clients {
		for p := range c.owned {
			require.Empty(t, consumers[p], "%s consumes partition %d too", c.id, p.Index)
			consumers[p] = c.id
		}
	}
}

func (s *simulation) requireAllConsumed(t require.TestingT) {
	for name := range s.group.SubscribedTopics() {
		subscribed := s.cluster.Named(name)
		for index := int32(0); subscribed != nil && index < subscribed.Partitions; index++ {
			p := consumer.Partition{Topic: subscribed.ID, Index: index}
			holder := slices.IndexFunc(s.clients, func(c *client) bool { return c.owned[p] })
			require.NotEqual(t, -1, holder, "nobody consumes %s-%d", name, index)
			require.Contains(t, s.group.Member(s.clients[holder].id).Subscribed(), name)
		}
	}
}

func TestNoPartitionIsEverConsumedTwiceAndInTheEndEachIsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSimulation(1, 4, 7)
		for range 3 {
			t.Repeat(rapid.StateMachineActions(s))
		}
		s.settle(t)
		s.Check(t)
		s.requireAllConsumed(t)
		require.Contains(t, []string{"Stable", "Empty"}, s.group.State())

		s.settle(t)
		_, isChanged := s.group.TakeChanges()
		require.False(t, isChanged, "a stable group has nothing to save")
	})
}

func TestTheUniformAssignorIsEvenAndMovesOnlyWhatANewMemberNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSimulation(rapid.SliceOfN(rapid.Int32Range(1, 30), 1, 4).Draw(t, "partitions")...)
		for range rapid.IntRange(1, 12).Draw(t, "members") {
			var before []consumer.Set
			for _, c := range s.clients {
				before = append(before, maps.Clone(c.owned))
			}
			s.add(&client{pattern: ".*", assignor: "uniform"})
			s.settle(t)

			s.requireAllConsumed(t)
			var loads []int
			for i, c := range s.clients {
				loads = append(loads, len(c.owned))
				for p := range c.owned {
					require.True(t, i == len(before) || before[i][p], "a partition has moved between old members")
				}
			}
			require.LessOrEqual(t, slices.Max(loads)-slices.Min(loads), 1)
		}
	})
}

func TestANewMemberGetsPartitionsFromThoseWhoseHeartbeatsAreDueFirst(t *testing.T) {
	for first := range 10 {
		s := newSimulation(20)
		for range 10 {
			s.add(&client{pattern: ".*", assignor: "uniform"})
		}
		s.settle(t)
		inTurn := slices.Concat(s.clients[first:], s.clients[:first])
		for _, c := range inTurn {
			s.now = s.now.Add(time.Millisecond)
			s.step(t, c, false)
		}

		s.step(t, s.add(&client{pattern: ".*", assignor: "uniform"}), false)
		s.settle(t)
		assert.Len(t, inTurn[0].owned, 1)
	}
}

func TestMembersThatAreInStepAreSpreadOverTheIntervalAndThenKeepToIt(t *testing.T) {
	const interval = 5 * time.Second
	now := time.Unix(1_800_000_000, 0)
	bySecond := map[int]int{}
	for i := range 500 {
		id := fmt.Sprint("member", i)
		wait := consumer.UntilNextHeartbeat(id, interval, now)
		require.LessOrEqual(t, wait, interval)
		bySecond[int(wait.Seconds())]++

		wait += consumer.UntilNextHeartbeat(id, interval, now.Add(wait))
		require.Equal(t, interval, consumer.UntilNextHeartbeat(id, interval, now.Add(wait)))
	}
	for second := range 5 {
		assert.InDelta(t, 100, bySecond[second], 30)
	}
}

func TestTheRangeAssignorGivesAMemberTheSamePartitionsOfEachTopic(t *testing.T) {
	s := newSimulation(5, 5)
	for range 2 {
		s.add(&client{topics: []string{"topic0", "topic1"}, assignor: "range"})
	}
	s.settle(t)
	for i, want := range [][]int32{{0, 1, 2}, {3, 4}} {
		owned := s.clients[i].owned.ByTopic()
		assert.Equal(t, []consumer.TopicPartitions{{Topic: topic.ID{1}, Indexes: want}, {Topic: topic.ID{2}, Indexes: want}}, owned)
	}
}

func TestANewTopicIsSharedAtOnceByAllWhosePatternsMatchIt(t *testing.T) {
	s := newSimulation()
	for _, pattern := range []string{"topic.*", "topic.*", ".*"} {
		s.add(&client{pattern: pattern, assignor: "uniform"})
	}
	s.settle(t)

	s.cluster.create(6)
	for _, c := range s.clients {
		s.step(t, c, false)
		assert.Len(t, c.owned, 2)
	}
	assert.Equal(t, "Stable", s.group.State())
}

func TestAPatternMatchesOnlyWhatItsOwnMemberMaySee(t *testing.T) {
	s := newSimulation()
	allowed := s.add(&client{pattern: ".*", assignor: "uniform"})
	denied := s.add(&client{pattern: ".*", assignor: "uniform", hidden: "topic0"})
	s.settle(t)

	s.cluster.create(4)
	s.settle(t)
	assert.Len(t, allowed.owned, 4)
	assert.Empty(t, denied.owned)

	denied.hidden = ""
	s.cluster.version++
	s.settle(t)
	assert.Len(t, allowed.owned, 2)
	assert.Len(t, denied.owned, 2)
}

func TestAJoinerWithANewPatternGetsItsNamedTopicsFirstAndIsToldToAskAgain(t *testing.T) {
	s := newSimulation(2, 3)
	c := s.add(&client{topics: []string{"topic0"}, pattern: "topic1", assignor: "uniform"})

	first, err := s.group.Heartbeat(c.heartbeat(), sessionTimeout, s.now)
	require.NoError(t, err)
	assert.Len(t, first.Assignment, 2)
	assert.True(t, first.IsWaiting)

	c.epoch = first.Epoch
	c.take(first.Assignment)
	second, err := s.group.Heartbeat(c.heartbeat(), sessionTimeout, s.now)
	require.NoError(t, err)
	assert.Len(t, second.Assignment, 5)
	assert.False(t, second.IsWaiting)
}

func TestAJoinWithOnlyASubscriptionGetsAnErrorThatClientsRecoverFrom(t *testing.T) {
	c := &client{id: "member", topics: []string{"topic0"}, assignor: "uniform"}
	h := c.heartbeat()
	h.RebalanceTimeoutMillis = -1
	assert.ErrorIs(t, h.Check(), kerr.InvalidRequest)

	h.Topics = nil
	assert.ErrorIs(t, h.Check(), kerr.FencedMemberEpoch)
}

func FuzzDecodeMember(f *testing.F) {
	f.Add([]byte(`{"version":2,"epoch":3,"topics":["a"],"assigned":{"AQAAAAAAAAAAAAAAAAAAAA":[0,1]},"protocols":[["cg==",null]]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := consumer.DecodeMember("id", data)
		if err != nil {
			return
		}
		encoded, err := m.Encode()
		require.NoError(t, err)
		again, err := consumer.DecodeMember("id", encoded)
		require.NoError(t, err)
		assert.Equal(t, m.Assigned, again.Assigned)
	})
}
