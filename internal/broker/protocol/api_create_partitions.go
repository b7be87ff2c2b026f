package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) handleCreatePartitions(request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	results := make([]kmsg.CreatePartitionsResponseTopic, len(request.Topics))
	refusals := make([]error, len(results))
	for i, wanted := range request.Topics {
		t, err := c.topics.byName(wanted.Topic)
		isGrowth := err == nil && checkNewPartitionCount(wanted.Count, t.Partitions) == nil
		if isGrowth && !request.ValidateOnly && c.isAllowed(auth.Alter, auth.Topic(t.Name)) {
			refusals[i] = c.admitMutation(wanted.Count - t.Partitions)
		}
	}

	inParallel(len(results), catalogWritesAtOnce, func(i int) {
		wanted := request.Topics[i]
		err := c.alterTopic(auth.Alter, wanted.Topic, request.ValidateOnly, func(t *topic.Topic) error {
			if err := cmp.Or(refusals[i], checkNotFollowing(t), checkNewPartitionCount(wanted.Count, t.Partitions)); err != nil {
				return err
			}
			t.Partitions = wanted.Count
			return nil
		})

		results[i].Topic = wanted.Topic
		results[i].ErrorCode, results[i].ErrorMessage = c.errorCodeAndMessage(err)
	})
	return &kmsg.CreatePartitionsResponse{Topics: results}
}

// checkNewPartitionCount fails unless a topic may grow from current to wanted partitions.
func checkNewPartitionCount(wanted, current int32) error {
	if wanted <= current || wanted > topic.MaxPartitions {
		return kafkaerr.New(kerr.InvalidPartitions,
			"the number of partitions must be from %d to %d, not %d", current+1, topic.MaxPartitions, wanted)
	}
	return nil
}
