package conformance_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// heartbeatUntilAssigned repeats a heartbeat until the answer has both partitions of a number of topics.
// It sends each as a join, which a member may do at any epoch.
func (s *session) heartbeatUntilAssigned(join *kmsg.ConsumerGroupHeartbeatRequest, topics int) *kmsg.ConsumerGroupHeartbeatResponse {
	isAssigned := func(answer string) bool { return strings.Count(answer, "Partitions=[0 1]") == topics }
	return s.do(1, join, isAssigned).(*kmsg.ConsumerGroupHeartbeatResponse)
}

func TestAConsumerGetsTheTopicsThatItNamesBeforeThoseThatItsPatternMatches(t *testing.T) {
	same(t, func(s *session) {
		named := s.topicNamed("named")
		matched := s.topicNamed("matched")

		// Kafka's coordinator learns of a topic a moment after it is served. It knows of both once another group is given them.
		probe := named.consumer("probe").heartbeatRequest()
		probe.Group += "probe"
		probe.SubscribedTopicNames = []string{named.name, matched.name}
		s.heartbeatUntilAssigned(probe, 2)

		join := named.consumer("only").heartbeatRequest()
		join.SubscribedTopicRegex = new(s.name + "m.*")
		first := s.do(1, join).(*kmsg.ConsumerGroupHeartbeatResponse)
		s.note("at first", first.Assignment)
		s.note("later", s.heartbeatUntilAssigned(join, 2).Assignment)
	})
}
