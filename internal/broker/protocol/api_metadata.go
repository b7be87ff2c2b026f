package protocol

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// Before metadataAutoCreateFlagVersion, a request cannot opt out of creating the topics that it names.
	metadataAutoCreateFlagVersion = 4
	// Before metadataNullNameVersion, a topic's name in the response may not be null.
	metadataNullNameVersion = 12

	// maxPaddedReplicas keeps an absurd min.insync.replicas from making responses huge.
	maxPaddedReplicas = 10
)

func (c *call) handleMetadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	metadata := c.clusterView()
	rack := c.clientRack()
	response := &kmsg.MetadataResponse{
		ClusterID:            &c.ClusterID,
		ControllerID:         metadata.Coordinator("", rack).ID,
		AuthorizedOperations: c.authorizedClusterOperations(request.IncludeClusterAuthorizedOperations),
	}
	for _, broker := range metadata.Brokers {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{
			NodeID: broker.ID,
			Host:   broker.Host,
			Port:   broker.Port,
			Rack:   nullableRack(broker),
		})
	}
	withOperations := request.IncludeTopicAuthorizedOperations

	// A null list asks for all topics. Version 0 has no null, and uses an empty list for that.
	wantsAll := request.Topics == nil || (c.version == 0 && len(request.Topics) == 0)
	if wantsAll {
		for _, t := range c.topics.all() {
			if c.isAllowed(auth.Describe, auth.Topic(t.Name)) {
				response.Topics = append(response.Topics, c.topicMetadata(t, metadata, rack, withOperations))
			}
		}
		return response
	}

	autoCreate := c.AutoCreateTopics && (request.AllowAutoTopicCreation || c.version < metadataAutoCreateFlagVersion)
	if autoCreate && len(request.Topics) > 1 {
		c.createMissingTopics(request.Topics)
	}

	described := map[*topic.Topic]bool{}
	for _, wanted := range request.Topics {
		t, err := c.findOrCreateTopic(wanted, autoCreate)
		switch {
		case err != nil:
			response.Topics = append(response.Topics, c.failedTopicMetadata(wanted, err, withOperations))
		case !described[t]:
			described[t] = true
			response.Topics = append(response.Topics, c.topicMetadata(t, metadata, rack, withOperations))
		}
	}
	return response
}

func nullableRack(broker catalog.Broker) *string {
	if broker.Rack == "" {
		return nil
	}
	return &broker.Rack
}

// topicMetadata describes a topic's partitions as a client in rack should see them.
func (c *call) topicMetadata(t *topic.Topic, metadata *cluster.Metadata, rack string, withOperations bool) kmsg.MetadataResponseTopic {
	result := kmsg.MetadataResponseTopic{
		Topic:                &t.Name,
		TopicID:              t.ID,
		IsInternal:           t.Internal(),
		Partitions:           make([]kmsg.MetadataResponseTopicPartition, t.Partitions),
		AuthorizedOperations: c.authorizedOperations(withOperations, auth.Topic(t.Name)),
	}

	minInSync := t.Settings.Number(topic.MinInSyncReplicas, c.defaults())
	for index := range t.Partitions {
		id := t.Partition(index)
		replicas := padReplicas(metadata.Replicas(id, rack), metadata.Brokers, minInSync)
		result.Partitions[index] = kmsg.MetadataResponseTopicPartition{
			Partition:   index,
			Leader:      replicas[0],
			LeaderEpoch: c.Logs.History(id).Current(),
			Replicas:    replicas,
			ISR:         replicas,
		}
	}
	return result
}

func (c *call) failedTopicMetadata(wanted kmsg.MetadataRequestTopic, err error, withOperations bool) kmsg.MetadataResponseTopic {
	name := wanted.Topic
	if name == nil && c.version < metadataNullNameVersion {
		name = new("")
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		withOperations = false
	}
	return kmsg.MetadataResponseTopic{
		ErrorCode:            c.errorCode(err),
		Topic:                name,
		TopicID:              wanted.TopicID,
		AuthorizedOperations: c.authorizedOperations(withOperations, auth.Topic(stringOrEmpty(name))),
	}
}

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
	for _, broker := range brokers {
		if len(replicas) < wanted && !slices.Contains(replicas, broker.ID) {
			replicas = append(replicas, broker.ID)
		}
	}
	for i := 0; len(replicas) < wanted; i++ {
		replicas = append(replicas, replicas[i])
	}
	return replicas
}

func (c *call) findOrCreateTopic(wanted kmsg.MetadataRequestTopic, autoCreate bool) (*topic.Topic, error) {
	name := stringOrEmpty(wanted.Topic)
	t, err := c.topicFor(auth.Describe, name, wanted.TopicID)
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return t, err
	}

	if err := topic.CheckName(name); err != nil {
		return nil, err
	}
	if !autoCreate {
		return nil, err
	}
	if err := c.authorizeCreateTopic(name); err != nil {
		return nil, err
	}
	return c.ensureTopic(name)
}

// createMissingTopics saves round trips to the catalog: it creates together the topics that findOrCreateTopic would
// create one by one. It reports nothing, since findOrCreateTopic meets each refusal or failure again.
func (c *call) createMissingTopics(topics []kmsg.MetadataRequestTopic) {
	var missing []*catalog.NewTopic
	for _, wanted := range topics {
		name := stringOrEmpty(wanted.Topic)
		if wanted.TopicID != (topic.ID{}) {
			continue
		}
		if _, err := c.topics.byName(name); err == nil || topic.CheckName(name) != nil {
			continue
		}

		mayCreate := c.isAllowed(auth.Create, auth.Cluster) || c.isAllowed(auth.Create, auth.Topic(name))
		if mayCreate && c.isAllowed(auth.Describe, auth.Topic(name)) {
			missing = append(missing, c.defaultTopic(name))
		}
	}
	c.createTopics(missing)
}
