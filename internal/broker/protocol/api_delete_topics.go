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
	inParallel(len(results), catalogWritesAtOnce, func(i int) {
		results[i] = c.deleteTopic(request.Topics[i])
	})
	return &kmsg.DeleteTopicsResponse{Topics: results}
}

func (c *call) deleteTopic(wanted kmsg.DeleteTopicsRequestTopic) kmsg.DeleteTopicsResponseTopic {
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
	if err != nil {
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		return result
	}

	result.Topic = &t.Name
	result.TopicID = t.ID
	_, err = c.topics.remove(c.ctx, t.Number, func() (*topic.Topic, error) {
		// The logs forget the topic even after an error, since the deletion may have been committed all the same.
		defer c.OwnLogs.ForgetTopic(t)
		return t, c.Catalog.DeleteTopic(c.ctx, t)
	})
	if err != nil {
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		return result
	}

	c.Log.Info("deleted a topic", "topic", t.Name, "id", t.ID, "client", c.clientID)
	return result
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
