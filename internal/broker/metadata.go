package broker

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/refusal"
	"github.com/yarder-project/yarder/internal/topic"
)

// What everyone may do, as bits numbered by kmsg.ACLOperation.
const (
	topicOperations   = 1<<3 | 1<<4 | 1<<5 | 1<<6 | 1<<7 | 1<<8 | 1<<10 | 1<<11
	groupOperations   = 1<<3 | 1<<6 | 1<<8 | 1<<10 | 1<<11
	clusterOperations = 1<<5 | 1<<7 | 1<<8 | 1<<9 | 1<<10 | 1<<11 | 1<<12
)

func operations(asked bool, allowed int32) int32 {
	if asked {
		return allowed
	}
	return math.MinInt32
}

func (c *call) metadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	response := &kmsg.MetadataResponse{
		Brokers:   []kmsg.MetadataResponseBroker{{NodeID: c.Self.ID, Host: c.Self.Host, Port: c.Self.Port}},
		ClusterID: &c.ClusterID, ControllerID: c.Self.ID, AuthorizedOperations: operations(request.IncludeClusterAuthorizedOperations, clusterOperations),
	}
	replicas := []int32{c.Self.ID}
	describe := func(t *topic.Topic) {
		described := kmsg.MetadataResponseTopic{
			Topic: &t.Name, TopicID: t.ID, IsInternal: t.Internal(), Partitions: make([]kmsg.MetadataResponseTopicPartition, t.Partitions),
			AuthorizedOperations: operations(request.IncludeTopicAuthorizedOperations, topicOperations),
		}
		for i := range t.Partitions {
			described.Partitions[i] = kmsg.MetadataResponseTopicPartition{Partition: i, Leader: c.Self.ID, LeaderEpoch: c.Logs.History(t.Partition(i)).Current(), Replicas: replicas, ISR: replicas}
		}
		response.Topics = append(response.Topics, described)
	}
	if request.Topics == nil || c.version == 0 && len(request.Topics) == 0 {
		for _, t := range c.topics.all() {
			describe(t)
		}
	}
	described := map[*topic.Topic]bool{}
	for _, wanted := range request.Topics {
		t, err := c.lookUp(wanted, request.AllowAutoTopicCreation || c.version < 4)
		if err != nil {
			if wanted.Topic == nil && c.version < 12 {
				wanted.Topic = new("")
			}
			response.Topics = append(response.Topics, kmsg.MetadataResponseTopic{
				ErrorCode: c.code(err), Topic: wanted.Topic, TopicID: wanted.TopicID,
				AuthorizedOperations: operations(request.IncludeTopicAuthorizedOperations, topicOperations),
			})
		} else if !described[t] {
			described[t] = true
			describe(t)
		}
	}
	return response
}

func (c *call) lookUp(wanted kmsg.MetadataRequestTopic, mayCreate bool) (*topic.Topic, error) {
	name := text(wanted.Topic)
	t, err := c.topics.find(name, wanted.TopicID)
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return t, err
	}
	if err := topic.CheckName(name); err != nil {
		return nil, err
	}
	if !mayCreate || !c.AutoCreateTopics {
		return nil, err
	}
	return c.ensureTopic(name)
}

func (c *call) ensureTopic(name string) (*topic.Topic, error) {
	t, err := c.topics.named(name)
	if err != nil {
		t, err = c.createTopic(topic.Topic{Name: name, Partitions: c.DefaultPartitions})
	}
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return c.topics.named(name)
	}
	return t, err
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func (c *call) describeCluster(request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	const brokers, controllers = 1, 2
	response := kmsg.NewPtrDescribeClusterResponse()
	if c.version > 0 && request.EndpointType != brokers {
		code := kerr.UnsupportedEndpointType
		if request.EndpointType == controllers {
			code = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = c.explain(refusal.New(code, "there are only brokers here"))
		return response
	}
	response.ClusterID, response.ControllerID = c.ClusterID, c.Self.ID
	response.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: c.Self.ID, Host: c.Self.Host, Port: c.Self.Port}}
	response.ClusterAuthorizedOperations = operations(request.IncludeClusterAuthorizedOperations, clusterOperations)
	return response
}

func (c *call) findCoordinator(request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	const groups, transactions = 0, 1
	node, response := c.Self, &kmsg.FindCoordinatorResponse{}
	if request.CoordinatorType != groups && request.CoordinatorType != transactions {
		node = Node{ID: -1, Port: -1}
		response.ErrorCode, response.ErrorMessage = c.explain(refusal.New(kerr.InvalidRequest, "only groups and transactions have coordinators"))
	}
	if request.CoordinatorType == groups {
		_, _ = c.ensureTopic(topic.GroupOffsets) // groups work without it
	}
	response.NodeID, response.Host, response.Port = node.ID, node.Host, node.Port
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: node.ID, Host: node.Host, Port: node.Port, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage,
		})
	}
	return response
}
