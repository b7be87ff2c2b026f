package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) handleDeleteTopics(request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	// Older versions have only a list of names.
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}

	results := make([]kmsg.DeleteTopicsResponseTopic, len(request.Topics))
	var targets []*topic.Topic
	var targetResults []*kmsg.DeleteTopicsResponseTopic
	for i, wanted := range request.Topics {
		var t *topic.Topic
		t, results[i] = c.checkTopicDeletion(wanted)
		if t != nil {
			targets = append(targets, t)
			targetResults = append(targetResults, &results[i])
		}
	}

	for i, err := range c.topics.remove(c.ctx, targets) {
		t := targets[i]
		// The logs forget the topic even after an error, since the deletion may have been committed all the same.
		if c.topics.readOnly == nil {
			c.OwnLogs.ForgetTopic(t)
		}
		if err != nil {
			targetResults[i].ErrorCode, targetResults[i].ErrorMessage = c.errorCodeAndMessage(err)
			continue
		}
		c.Log.Info("deleted a topic", "topic", t.Name, "id", t.ID, "client", c.clientID)
	}
	return &kmsg.DeleteTopicsResponse{Topics: results}
}

// checkTopicDeletion returns the topic to delete, or nil if the request for it is refused, and its part of the response.
func (c *call) checkTopicDeletion(wanted kmsg.DeleteTopicsRequestTopic) (*topic.Topic, kmsg.DeleteTopicsResponseTopic) {
	result := kmsg.DeleteTopicsResponseTopic{Topic: wanted.Topic, TopicID: wanted.TopicID}
	hasName := wanted.Topic != nil
	hasID := wanted.TopicID != topic.ID{}

	t, err := c.topicToDelete(stringOrEmpty(wanted.Topic), wanted.TopicID)
	if t != nil && !hasName {
		result.Topic = &t.Name
	}
	if hasName == hasID {
		err = kafkaerr.New(kerr.InvalidRequest, "a topic to delete needs either a name or an id")
	}
	if err == nil {
		err = checkNotFollowing(t)
	}
	if err == nil {
		err = c.admitMutation(t.Partitions)
	}
	if err != nil {
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		return nil, result
	}

	result.Topic = &t.Name
	result.TopicID = t.ID
	return t, result
}

// topicToDelete finds a topic, and authorizes its deletion.
//
// The right to delete on the cluster covers every topic, even one for which an ACL denies it. Otherwise a topic that
// is given by name needs the right to describe it as well. A topic that the client may describe but not delete is
// returned beside the error, since the response names it.
func (c *call) topicToDelete(name string, id topic.ID) (*topic.Topic, error) {
	if c.isAllowed(auth.Delete, auth.Cluster) {
		return c.topics.find(name, id)
	}

	if id != (topic.ID{}) {
		t, err := c.topicFor(auth.Delete, "", id)
		if err != nil {
			describable, _ := c.topicFor(auth.Describe, "", id)
			return describable, err
		}
		return t, nil
	}

	t, err := c.topicFor(auth.Describe, name, id)
	if err != nil {
		return nil, err
	}
	return t, c.authorize(auth.Delete, auth.Topic(name))
}
