package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// noLowWatermark goes with an error.
const noLowWatermark = -1

func (c *call) handleDeleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := &kmsg.DeleteRecordsResponse{}
	var deletions []*catalog.Deletion
	var deletionResults []*kmsg.DeleteRecordsResponseTopicPartition
	for _, t := range request.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			id, err := c.partitionToDeleteFrom(t.Topic, p.Partition)
			results[i] = kmsg.DeleteRecordsResponseTopicPartition{
				Partition:    p.Partition,
				LowWatermark: noLowWatermark,
				ErrorCode:    c.errorCode(err),
			}
			if err == nil {
				deletions = append(deletions, &catalog.Deletion{Partition: id, Offset: p.Offset})
				deletionResults = append(deletionResults, &results[i])
			}
		}
	}

	c.Catalog.DeleteRecords(c.ctx, deletions)
	for i, d := range deletions {
		if d.Err != nil {
			c.invalidateOffsetsIfUnknown(d.Err)
			deletionResults[i].ErrorCode = c.errorCode(d.Err)
			continue
		}
		deletionResults[i].LowWatermark = d.LogStartOffset
	}
	return response
}

// partitionToDeleteFrom finds a partition, and checks that the client may delete its records.
func (c *call) partitionToDeleteFrom(name string, index int32) (topic.Partition, error) {
	t, id, err := c.partitionFor(auth.Delete, name, topic.ID{}, index)
	if err != nil {
		return id, err
	}
	return id, cmp.Or(c.checkWritable(), checkNotFollowing(t), c.settingsOf(t).CheckDeleteRecords())
}
