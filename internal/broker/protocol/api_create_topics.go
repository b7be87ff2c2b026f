package protocol

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var errNamedTwice = kafkaerr.New(kerr.InvalidRequest, "Duplicate topic name.")

// partitionsAtOnce bounds a transaction that creates topics, unless one topic has more. Appends may wait behind it.
const partitionsAtOnce = 2000

func (c *call) createTopic(wanted topic.Topic) (*topic.Topic, error) {
	created := &catalog.NewTopic{Topic: wanted}
	c.createAll([]*catalog.NewTopic{created}, false)
	if created.Err != nil {
		return nil, created.Err
	}
	return &created.Topic, nil
}

// createMissing creates together the topics that a Metadata request would create one by one.
// It leaves refusals and failures to the look-up of each topic.
func (c *call) createMissing(topics []kmsg.MetadataRequestTopic) {
	if !c.AutoCreateTopics || len(topics) < 2 {
		return
	}
	var missing []*catalog.NewTopic
	for _, wanted := range topics {
		name := text(wanted.Topic)
		if _, err := c.topics.named(name); err == nil || wanted.TopicID != (topic.ID{}) || topic.CheckName(name) != nil {
			continue
		}
		mayCreate := c.can(auth.Create, auth.Cluster) || c.can(auth.Create, auth.Topic(name))
		if mayCreate && c.can(auth.Describe, auth.Topic(name)) {
			missing = append(missing, &catalog.NewTopic{Topic: topic.Topic{Name: name, Partitions: c.DefaultPartitions}})
		}
	}
	c.createAll(missing, false)
}

// createAll creates those topics that have not been refused yet, many to a transaction, and sets their outcomes.
func (c *call) createAll(wanted []*catalog.NewTopic, validateOnly bool) {
	// The catalog has the last word on the limit. This check makes refusals cheap, and serves requests that only validate.
	total := c.topics.partitionCount()
	var batches [][]*catalog.NewTopic
	var inBatch int32
	for _, w := range wanted {
		if w.Err != nil {
			continue
		}
		w.Err = catalog.CheckPartitionCount(total, int64(w.Partitions), c.MaxPartitions)
		if w.Err != nil {
			if c.limitLog.Allow() { // An answer to Metadata has no room for the reason.
				c.Log.Warn("refusing a topic", "topic", w.Name, "client", c.clientID, "cause", w.Err)
			}
			continue
		}
		total += int64(w.Partitions)
		if len(batches) == 0 || inBatch+w.Partitions > partitionsAtOnce {
			batches = append(batches, nil)
			inBatch = 0
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], w)
		inBatch += w.Partitions
	}
	if validateOnly {
		return
	}
	for _, batch := range batches {
		c.topics.create(c.ctx, batch, c.MaxPartitions)
		for _, w := range batch {
			if w.Err == nil {
				c.Log.Info("created a topic", "topic", w.Name, "id", w.ID, "partitions", w.Partitions, "client", c.clientID)
			}
		}
	}
}

func (c *call) createTopics(request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	response, named := &kmsg.CreateTopicsResponse{}, map[string]int{}
	for _, wanted := range request.Topics {
		named[wanted.Topic]++
	}
	var answered []kmsg.CreateTopicsRequestTopic
	var outcomes []*catalog.NewTopic
	for _, wanted := range request.Topics {
		t, err := c.checkNewTopic(wanted)
		if named[wanted.Topic] > 1 {
			named[wanted.Topic], err = 0, errNamedTwice
		} else if named[wanted.Topic] == 0 {
			continue
		}
		outcome := &catalog.NewTopic{Err: err}
		if err == nil {
			outcome.Topic = *t
		}
		answered = append(answered, wanted)
		outcomes = append(outcomes, outcome)
	}
	c.createAll(outcomes, request.ValidateOnly)
	for i, wanted := range answered {
		t, err := &outcomes[i].Topic, outcomes[i].Err
		answer := kmsg.CreateTopicsResponseTopic{Topic: wanted.Topic, NumPartitions: -1, ReplicationFactor: -1}
		if answer.ErrorCode, answer.ErrorMessage = c.explain(err); err == nil {
			answer.TopicID, answer.NumPartitions, answer.ReplicationFactor = t.ID, t.Partitions, max(1, wanted.ReplicationFactor)
		}
		if err == nil && !c.can(auth.DescribeConfigs, auth.Topic(t.Name)) {
			answer.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		} else if err == nil {
			for _, name := range slices.Sorted(maps.Keys(topic.Definitions)) {
				described := c.describeSetting(t, name, false)
				answer.Configs = append(answer.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: name, Value: described.Value, Source: int8(described.Source)})
			}
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// checkNewTopic takes any replication factor and any replicas, since the bucket keeps the copies.
func (c *call) checkNewTopic(wanted kmsg.CreateTopicsRequestTopic) (*topic.Topic, error) {
	t := &topic.Topic{Name: wanted.Topic, Partitions: wanted.NumPartitions, Settings: topic.Settings{}}
	if err := cmp.Or(c.mayCreate(t.Name), topic.CheckName(t.Name)); err != nil {
		return nil, err
	}
	if _, err := c.topics.named(t.Name); err == nil {
		return nil, kafkaerr.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", t.Name)
	}
	for _, config := range wanted.Configs {
		if err := t.Settings.Set(config.Name, config.Value); err != nil {
			return nil, err
		}
	}
	switch assigned := int32(len(wanted.ReplicaAssignment)); {
	case assigned > 0 && (wanted.NumPartitions != -1 || wanted.ReplicationFactor != -1):
		return nil, kafkaerr.New(kerr.InvalidRequest, "with an assignment of replicas, the partitions and the replication factor must be -1")
	case assigned > 0:
		t.Partitions = assigned
	case wanted.ReplicationFactor == 0 || wanted.ReplicationFactor < -1:
		return nil, kafkaerr.New(kerr.InvalidReplicationFactor, "the replication factor must be above 0, or -1 for the default")
	case t.Partitions == -1:
		t.Partitions = c.DefaultPartitions
	}
	return t, checkPartitions(t.Partitions, 0)
}

func checkPartitions(wanted, had int32) error {
	if wanted <= had || wanted > topic.MaxPartitions {
		return kafkaerr.New(kerr.InvalidPartitions, "the number of partitions must be from %d to %d, not %d", had+1, topic.MaxPartitions, wanted)
	}
	return nil
}

// alterTopic has the catalog keep what change does to a topic, unless the request only validates.
func (c *call) alterTopic(op kmsg.ACLOperation, name string, validateOnly bool, change func(*topic.Topic) error) error {
	t, err := c.topicFor(op, name, topic.ID{})
	if err != nil {
		return err
	}
	if validateOnly {
		trial := *t
		trial.Settings = maps.Clone(t.Settings)
		if err := change(&trial); err != nil {
			return err
		}
		return catalog.CheckPartitionCount(c.topics.partitionCount(), int64(trial.Partitions-t.Partitions), c.MaxPartitions)
	}
	t, err = c.topics.change(c.ctx, t.Number, false, func() (*topic.Topic, error) {
		return c.Catalog.AlterTopicWithin(c.ctx, t.Number, c.MaxPartitions, change)
	})
	if err == nil {
		c.Log.Info("altered a topic", "topic", name, "partitions", t.Partitions, "settings", t.Settings, "client", c.clientID)
	}
	return err
}

func (c *call) createPartitions(request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	response := &kmsg.CreatePartitionsResponse{Topics: make([]kmsg.CreatePartitionsResponseTopic, len(request.Topics))}
	inParallel(len(request.Topics), catalogWritesAtOnce, func(i int) {
		wanted := request.Topics[i]
		answer := kmsg.CreatePartitionsResponseTopic{Topic: wanted.Topic}
		answer.ErrorCode, answer.ErrorMessage = c.explain(c.alterTopic(auth.Alter, wanted.Topic, request.ValidateOnly, func(t *topic.Topic) error {
			err := checkPartitions(wanted.Count, t.Partitions)
			t.Partitions = wanted.Count
			return err
		}))
		response.Topics[i] = answer
	})
	return response
}

func (c *call) deleteTopics(request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	response := &kmsg.DeleteTopicsResponse{Topics: make([]kmsg.DeleteTopicsResponseTopic, len(request.Topics))}
	inParallel(len(request.Topics), catalogWritesAtOnce, func(i int) {
		doomed := request.Topics[i]
		answer := kmsg.DeleteTopicsResponseTopic{Topic: doomed.Topic, TopicID: doomed.TopicID}
		t, err := c.topicToDelete(text(doomed.Topic), doomed.TopicID)
		if t != nil && doomed.Topic == nil {
			answer.Topic = &t.Name
		}
		if (doomed.Topic == nil) == (doomed.TopicID == topic.ID{}) {
			err = kafkaerr.New(kerr.InvalidRequest, "a topic to delete needs either a name or an id")
		}
		if err == nil {
			answer.Topic, answer.TopicID = &t.Name, t.ID
			_, err = c.topics.change(c.ctx, t.Number, true, func() (*topic.Topic, error) {
				defer c.OwnLogs.ForgetTopic(t)
				return t, c.Catalog.DeleteTopic(c.ctx, t)
			})
		}
		if answer.ErrorCode, answer.ErrorMessage = c.explain(err); err == nil {
			c.Log.Info("deleted a topic", "topic", t.Name, "id", t.ID, "client", c.clientID)
		}
		response.Topics[i] = answer
	})
	return response
}

// listReassignments has none to list. Kafka's tools ask whenever they describe a topic.
func (c *call) listReassignments(*kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: c.code(c.may(auth.Describe, auth.Cluster))}
}
