package protocol

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// partitionsPerTransaction bounds a catalog transaction that creates topics, because appends may wait behind it.
	// A single topic may have more.
	partitionsPerTransaction = 2000
	// brokerDefault is the number of partitions, or the replication factor, that leaves the choice to the broker.
	brokerDefault = -1
)

var errDuplicateTopic = kafkaerr.New(kerr.InvalidRequest, "Duplicate topic name.")

func (c *call) handleCreateTopics(request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	timesNamed := map[string]int{}
	for _, wanted := range request.Topics {
		timesNamed[wanted.Topic]++
	}

	// A topic that is named more than once gets one result, which is an error.
	seen := map[string]bool{}
	var distinctTopics []kmsg.CreateTopicsRequestTopic
	var outcomes []*catalog.NewTopic
	for _, wanted := range request.Topics {
		t, err := c.validateNewTopic(wanted)
		if seen[wanted.Topic] {
			continue
		}
		seen[wanted.Topic] = true
		if timesNamed[wanted.Topic] > 1 {
			err = errDuplicateTopic
		}
		if err == nil && !request.ValidateOnly {
			err = c.admitMutation(t.Partitions)
		}

		outcome := &catalog.NewTopic{Err: err}
		if err == nil {
			outcome.Topic = *t
		}
		distinctTopics = append(distinctTopics, wanted)
		outcomes = append(outcomes, outcome)
	}

	if request.ValidateOnly {
		c.applyPartitionLimit(outcomes)
	} else {
		c.createTopics(outcomes)
	}

	response := &kmsg.CreateTopicsResponse{}
	for i, wanted := range distinctTopics {
		response.Topics = append(response.Topics, c.createTopicResult(wanted, outcomes[i]))
	}
	return response
}

// validateNewTopic returns the topic that a request describes.
// It accepts any replication factor and any assignment of replicas, since the bucket keeps the copies.
func (c *call) validateNewTopic(wanted kmsg.CreateTopicsRequestTopic) (*topic.Topic, error) {
	t := &topic.Topic{Name: wanted.Topic, Partitions: wanted.NumPartitions, Settings: topic.Settings{}}
	if err := cmp.Or(c.authorizeCreateTopic(t.Name), topic.CheckName(t.Name)); err != nil {
		return nil, err
	}
	if _, err := c.topics.byName(t.Name); err == nil {
		return nil, kafkaerr.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", t.Name)
	}
	for _, config := range wanted.Configs {
		if err := t.Settings.Set(config.Name, config.Value); err != nil {
			return nil, err
		}
	}
	if err := t.CheckTable(); err != nil {
		return nil, err
	}

	switch {
	case len(wanted.ReplicaAssignment) > 0:
		if wanted.NumPartitions != brokerDefault || wanted.ReplicationFactor != brokerDefault {
			return nil, kafkaerr.New(kerr.InvalidRequest,
				"with an assignment of replicas, the partitions and the replication factor must be -1")
		}
		t.Partitions = int32(len(wanted.ReplicaAssignment))
	case wanted.ReplicationFactor < 1 && wanted.ReplicationFactor != brokerDefault:
		return nil, kafkaerr.New(kerr.InvalidReplicationFactor, "the replication factor must be above 0, or -1 for the default")
	case t.Partitions == brokerDefault:
		t.Partitions = c.DefaultPartitions
	}
	return t, checkNewPartitionCount(t.Partitions, 0)
}

// authorizeCreateTopic requires the right to create, on the cluster or on the topic.
func (c *call) authorizeCreateTopic(name string) error {
	if c.isAllowed(auth.Create, auth.Cluster) {
		return nil
	}
	return c.authorize(auth.Create, auth.Topic(name))
}

func (c *call) createTopicResult(wanted kmsg.CreateTopicsRequestTopic, outcome *catalog.NewTopic) kmsg.CreateTopicsResponseTopic {
	result := kmsg.CreateTopicsResponseTopic{Topic: wanted.Topic, NumPartitions: -1, ReplicationFactor: -1}
	if outcome.Err != nil {
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(outcome.Err)
		return result
	}

	t := &outcome.Topic
	result.TopicID = t.ID
	result.NumPartitions = t.Partitions
	result.ReplicationFactor = max(1, wanted.ReplicationFactor)
	if !c.isAllowed(auth.DescribeConfigs, auth.Topic(t.Name)) {
		result.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return result
	}

	for _, config := range c.topicConfigs(t, false) {
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name:   config.Name,
			Value:  config.Value,
			Source: int8(config.Source),
		})
	}
	return result
}

// createTopics creates those topics that have no Err yet, many to a transaction, and sets the Err of any that fail.
func (c *call) createTopics(wanted []*catalog.NewTopic) {
	accepted := c.applyPartitionLimit(wanted)
	for _, together := range splitIntoTransactions(accepted) {
		c.topics.create(c.ctx, together, c.MaxPartitions)
		for _, t := range together {
			if t.Err == nil {
				c.Log.Info("created a topic", "topic", t.Name, "id", t.ID, "partitions", t.Partitions, "client", c.clientID)
			}
		}
	}
}

// applyPartitionLimit sets the Err of the topics that would exceed --max-partitions, and returns those without an Err.
// The catalog has the last word on the limit. This check makes refusals cheap, and serves requests that only validate.
func (c *call) applyPartitionLimit(wanted []*catalog.NewTopic) (accepted []*catalog.NewTopic) {
	total := c.topics.partitionCount()
	for _, t := range wanted {
		if t.Err != nil {
			continue
		}

		t.Err = catalog.CheckPartitionCount(total, int64(t.Partitions), c.MaxPartitions)
		if t.Err != nil {
			// The reason is logged because a Metadata response, unlike this API's, has no field for it.
			if c.limitLog.Allow() {
				c.Log.Warn("refusing a topic", "topic", t.Name, "client", c.clientID, "cause", t.Err)
			}
			continue
		}
		total += int64(t.Partitions)
		accepted = append(accepted, t)
	}
	return accepted
}

// splitIntoTransactions groups topics so that each group has up to partitionsPerTransaction, or is a single topic.
func splitIntoTransactions(topics []*catalog.NewTopic) (groups [][]*catalog.NewTopic) {
	var partitionsInLast int32
	for _, t := range topics {
		if len(groups) == 0 || partitionsInLast+t.Partitions > partitionsPerTransaction {
			groups = append(groups, nil)
			partitionsInLast = 0
		}
		last := len(groups) - 1
		groups[last] = append(groups[last], t)
		partitionsInLast += t.Partitions
	}
	return groups
}

// ensureTopic returns a topic, which it creates with the default settings if it does not exist. It checks no ACL.
func (c *call) ensureTopic(name string) (*topic.Topic, error) {
	if t, err := c.topics.byName(name); err == nil {
		return t, nil
	}

	created := c.defaultTopic(name)
	c.createTopics([]*catalog.NewTopic{created})
	if errors.Is(created.Err, kerr.TopicAlreadyExists) {
		// Another request or another broker was faster.
		return c.topics.byName(name)
	}
	if created.Err != nil {
		return nil, created.Err
	}
	return &created.Topic, nil
}

// defaultTopic describes a topic that is created automatically.
func (c *call) defaultTopic(name string) *catalog.NewTopic {
	return &catalog.NewTopic{Topic: topic.Topic{Name: name, Partitions: c.DefaultPartitions}}
}
