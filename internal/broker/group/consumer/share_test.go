package consumer_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/group/consumer"
)

// A shareSimulation has a share group whose answers may be lost.
type shareSimulation struct {
	cluster *cluster
	group   *consumer.Group
	clients map[string]*client
}

func (s *shareSimulation) heartbeat(t *rapid.T, c *client, isSubscriptionNew, isLost bool) {
	request := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: "g", MemberID: c.id, MemberEpoch: c.epoch}
	if isSubscriptionNew || c.epoch == 0 {
		request.SubscribedTopicNames = c.topics
	}
	h := consumer.NewShareHeartbeat(request, "client", "host")
	require.NoError(t, h.CheckShare())
	answer, err := s.group.ShareHeartbeat(h, sessionTimeout, time.Time{})
	require.NoError(t, err, "a member is never fenced for an answer that it has missed")
	if isLost {
		return
	}
	c.epoch = answer.Epoch
	if answer.Assignment != nil {
		c.told = answer.Assignment
	}
}

func (s *shareSimulation) drawClient(t *rapid.T) *client {
	if len(s.clients) == 0 {
		t.Skip()
	}
	return s.clients[rapid.SampledFrom(slices.Sorted(maps.Keys(s.clients))).Draw(t, "client")]
}

func (s *shareSimulation) Subscribe(t *rapid.T) {
	id := rapid.StringMatching("[a-h]").Draw(t, "id")
	if s.clients[id] == nil {
		s.clients[id] = &client{id: id}
	}
	s.clients[id].topics = append(drawTopics(t), "topic0")
	s.heartbeat(t, s.clients[id], true, rapid.Bool().Draw(t, "lost"))
}

func (s *shareSimulation) Heartbeat(t *rapid.T) {
	s.heartbeat(t, s.drawClient(t), false, rapid.Bool().Draw(t, "lost"))
}

func (s *shareSimulation) Leave(t *rapid.T) {
	c := s.drawClient(t)
	c.epoch = -1
	s.heartbeat(t, c, false, false)
	delete(s.clients, c.id)
}

func (s *shareSimulation) AddPartitions(t *rapid.T) {
	rapid.SampledFrom(s.cluster.topics).Draw(t, "topic").Partitions++
	s.cluster.version++
}

func (s *shareSimulation) Check(t *rapid.T) { require.Equal(t, len(s.clients), s.group.Len()) }

func TestInAShareGroupEveryPartitionGetsAMemberAndEveryMemberItsShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &shareSimulation{cluster: newCluster(1, 4, 7), clients: map[string]*client{}}
		s.group = consumer.New(s.cluster, consumer.Shared{IsShare: true}, nil, sessionTimeout, time.Time{})
		t.Repeat(rapid.StateMachineActions(s))
		for _, c := range s.clients {
			s.heartbeat(t, c, false, false)
		}

		for _, each := range s.cluster.topics {
			var shares []int
			consumed := map[int32]bool{}
			for _, c := range s.clients {
				share := 0
				for p := range c.told {
					if p.Topic == each.ID {
						share++
						consumed[p.Index] = true
					}
				}
				require.Equal(t, slices.Contains(c.topics, each.Name), share > 0)
				if share > 0 {
					shares = append(shares, share)
				}
			}
			if len(shares) > 0 {
				require.Len(t, consumed, int(each.Partitions))
				require.LessOrEqual(t, slices.Max(shares)-slices.Min(shares), 1)
			}
		}
	})
}
