package protocol

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func rackOf(b catalog.Broker) *string {
	if b.Rack == "" {
		return nil
	}
	return &b.Rack
}

func (c *call) clusterOperations(asked bool) int32 {
	if asked && !c.can(auth.Describe, auth.Cluster) {
		return 0
	}
	return c.operations(asked, auth.Cluster)
}

func (c *call) metadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	view, rack := c.Cluster.Metadata(), c.rack()
	response := &kmsg.MetadataResponse{
		ClusterID: &c.ClusterID, ControllerID: view.Coordinator("", rack).ID, AuthorizedOperations: c.clusterOperations(request.IncludeClusterAuthorizedOperations),
	}
	for _, b := range view.Brokers {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b)})
	}
	describe := func(t *topic.Topic) {
		described := kmsg.MetadataResponseTopic{
			Topic: &t.Name, TopicID: t.ID, IsInternal: t.Internal(), Partitions: make([]kmsg.MetadataResponseTopicPartition, t.Partitions),
			AuthorizedOperations: c.operations(request.IncludeTopicAuthorizedOperations, auth.Topic(t.Name)),
		}
		minInSync := t.Settings.Number(topic.MinInSyncReplicas, c.Defaults)
		for i := range t.Partitions {
			replicas := padReplicas(view.Replicas(t.Partition(i), rack), view.Brokers, minInSync)
			described.Partitions[i] = kmsg.MetadataResponseTopicPartition{Partition: i, Leader: replicas[0], LeaderEpoch: c.Logs.History(t.Partition(i)).Current(), Replicas: replicas, ISR: replicas}
		}
		response.Topics = append(response.Topics, described)
	}
	if request.Topics == nil || c.version == 0 && len(request.Topics) == 0 {
		for _, t := range c.topics.all() {
			if c.can(auth.Describe, auth.Topic(t.Name)) {
				describe(t)
			}
		}
	}
	create := request.AllowAutoTopicCreation || c.version < 4
	if create {
		c.createMissing(request.Topics)
	}
	described := map[*topic.Topic]bool{}
	for _, wanted := range request.Topics {
		t, err := c.lookUp(wanted, create)
		if err != nil {
			if wanted.Topic == nil && c.version < 12 {
				wanted.Topic = new("")
			}
			withOperations := request.IncludeTopicAuthorizedOperations && !errors.Is(err, kerr.TopicAuthorizationFailed)
			response.Topics = append(response.Topics, kmsg.MetadataResponseTopic{
				ErrorCode: c.code(err), Topic: wanted.Topic, TopicID: wanted.TopicID,
				AuthorizedOperations: c.operations(withOperations, auth.Topic(text(wanted.Topic))),
			})
		} else if !described[t] {
			described[t] = true
			describe(t)
		}
	}
	return response
}

// maxPaddedReplicas keeps an absurd min.insync.replicas from making answers huge.
const maxPaddedReplicas = 10

// padReplicas lengthens a partition's replicas until there is one more than a min.insync.replicas above 1.
//
// The store keeps the copies, so no partition is ever short of them. But tools and monitors compare the length of
// the ISR with the setting, and describing the setting as 1 would make those that manage topics set it for ever.
// Every broker can serve every partition, so others are added first. In a small cluster they are then repeated.
func padReplicas(replicas []int32, brokers []catalog.Broker, minInSync int64) []int32 {
	if minInSync <= 1 {
		return replicas
	}
	wanted := int(min(minInSync+1, maxPaddedReplicas))
	for _, b := range brokers {
		if len(replicas) < wanted && !slices.Contains(replicas, b.ID) {
			replicas = append(replicas, b.ID)
		}
	}
	for i := 0; len(replicas) < wanted; i++ {
		replicas = append(replicas, replicas[i])
	}
	return replicas
}

func (c *call) lookUp(wanted kmsg.MetadataRequestTopic, create bool) (*topic.Topic, error) {
	name := text(wanted.Topic)
	t, err := c.topicFor(auth.Describe, name, wanted.TopicID)
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return t, err
	}
	if err := topic.CheckName(name); err != nil {
		return nil, err
	}
	if !create || !c.AutoCreateTopics {
		return nil, err
	} else if err := c.mayCreate(name); err != nil {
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
	response, view := kmsg.NewPtrDescribeClusterResponse(), c.Cluster.Metadata()
	if c.version > 0 && request.EndpointType != brokers {
		code := kerr.UnsupportedEndpointType
		if request.EndpointType == controllers {
			code = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = c.explain(kafkaerr.New(code, "there are only brokers here"))
		return response
	}
	response.ClusterID, response.ControllerID = c.ClusterID, view.Coordinator("", c.rack()).ID
	for _, b := range view.Brokers {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b)})
	}
	response.ClusterAuthorizedOperations = c.clusterOperations(request.IncludeClusterAuthorizedOperations)
	return response
}

func (c *call) findCoordinator(request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	response := &kmsg.FindCoordinatorResponse{}
	if c.version < 4 {
		found := c.coordinatorOf(request.CoordinatorType, request.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage, response.NodeID, response.Host, response.Port = found.ErrorCode, found.ErrorMessage, found.NodeID, found.Host, found.Port
	}
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, c.coordinatorOf(request.CoordinatorType, key))
	}
	return response
}

// coordinatorOf names a group's one holder. Any broker will do for a transactional id.
func (c *call) coordinatorOf(kind int8, key string) (found kmsg.FindCoordinatorResponseCoordinator) {
	const groups, transactions = 0, 1
	rack, err := "", kafkaerr.New(kerr.InvalidRequest, "only groups and transactions have coordinators")
	switch kind {
	case groups:
		if err = c.may(auth.Describe, auth.Group(key)); err == nil {
			_, _ = c.ensureTopic(topic.GroupOffsets) // groups work without it
		}
	case transactions:
		rack, err = c.rack(), c.may(auth.Describe, auth.Transaction(key))
	}
	holder := catalog.Broker{ID: -1, Port: -1}
	if found.ErrorCode, found.ErrorMessage = c.explain(err); err == nil {
		holder = c.Cluster.Metadata().Coordinator(key, rack)
	}
	found.Key, found.NodeID, found.Host, found.Port = key, holder.ID, holder.Host, holder.Port
	return found
}
