package records

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// probeBytes is the size of a fetch that looks for offsets with no records. A broker sends a larger batch all the same.
const probeBytes = 1 << 20

// skipUnreadable moves cursors past offsets that hold nothing for this consumer, and reports whether any moved.
//
// The last offsets before a partition's end may have been compacted away, or belong to an aborted transaction whose marker
// comes later. The client passes over those without a sign, so a consumer that only waited for records would never finish.
func (c *consumer) skipUnreadable(ctx context.Context) (moved bool) {
	ctx, cancel := context.WithTimeout(ctx, c.cluster.Timeout)
	defer cancel()
	for key, at := range c.unfinished {
		next, ok := c.probe(ctx, key, at.next)
		if !ok || next == at.next {
			// The client has a record on its way or meets the same trouble, and more probes would only hold it up.
			break
		}
		c.moveTo(key, next)
		moved = true
	}
	return moved
}

// probe fetches a partition from an offset. It returns the offset of the first record there, or else the one after all that came.
func (c *consumer) probe(ctx context.Context, key partitionKey, offset int64) (next int64, ok bool) {
	topic, err := c.cluster.Topic(ctx, key.topic)
	if err != nil {
		return 0, false
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition = key.partition
	partition.FetchOffset = offset
	partition.PartitionMaxBytes = probeBytes
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: key.topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	if c.Committed {
		request.IsolationLevel = 1
	}

	response, err := request.RequestWith(ctx, c.client.Broker(int(topic.Partitions[key.partition].Leader)))
	if err != nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, false
	}
	options := kgo.ProcessFetchPartitionOpts{
		KeepControlRecords: true, Offset: offset, IsolationLevel: c.isolation(), Topic: key.topic, Partition: key.partition,
	}
	fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		next = fetched.Records[0].Offset
	}
	return next, fetched.Err == nil
}
