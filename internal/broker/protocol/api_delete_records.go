package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// handleDeleteRecords gives each partition a transaction of its own in the catalog.
// One transaction for all would keep every partition's appends waiting until the last partition was done.
func (c *call) handleDeleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := &kmsg.DeleteRecordsResponse{}
	var deletions []func()
	for _, t := range request.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			deletions = append(deletions, func() {
				logStartOffset, err := c.deleteRecordsBefore(t.Topic, p.Partition, p.Offset)
				results[i] = kmsg.DeleteRecordsResponseTopicPartition{
					Partition:    p.Partition,
					LowWatermark: logStartOffset,
					ErrorCode:    c.errorCode(err),
				}
			})
		}
	}

	inParallel(len(deletions), catalogWritesAtOnce, func(i int) { deletions[i]() })
	return response
}

// deleteRecordsBefore returns the partition's new log start offset, or -1 with an error.
func (c *call) deleteRecordsBefore(name string, index int32, offset int64) (int64, error) {
	t, id, err := c.partitionFor(auth.Delete, name, topic.ID{}, index)
	if err != nil {
		return -1, err
	}
	if err := cmp.Or(c.checkWritable(), t.Settings.CheckDeleteRecords()); err != nil {
		return -1, err
	}

	logStartOffset, err := c.Catalog.AdvanceLogStartOffset(c.ctx, id, offset)
	if err != nil {
		c.invalidateOffsetsIfUnknown(err)
		return -1, err
	}
	return logStartOffset, nil
}
