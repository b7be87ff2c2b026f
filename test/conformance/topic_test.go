package conformance_test

import (
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/workload"
)

// The isolation levels of Fetch and ListOffsets.
const (
	readUncommitted = 0
	readCommitted   = 1
)

// The special timestamps of ListOffsets.
const (
	latest                = -1
	earliest              = -2
	maxTimestamp          = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

// ampleBytes is the limit of a fetch that has room for all that a script writes.
const ampleBytes = 1 << 20

// unknownID is the id of no topic.
var unknownID = [16]byte{7}

// now is a timestamp that retention leaves alone. It is the same for both brokers.
var now = time.Now().UnixMilli()

// plain returns a batch of n numbered records from a producer that is not idempotent. The first has the time now+from.
func plain(from, n int) workload.Batch {
	return workload.Batch{Producer: -1, Values: workload.Numbers(from, n), Timestamp: now + int64(from)}
}

// A topic builds the requests that name it. Each has both its name and its id, so that it can be sent in any version.
type topic struct {
	*session
	name string
	id   [16]byte
}

// createTopicRequest takes each setting as name=value.
func createTopicRequest(name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{wanted}, TimeoutMillis: 30_000}
}

// topic creates a topic of two partitions, and waits until it is served.
func (s *session) topic(settings ...string) topic {
	response := s.do(7, createTopicRequest(s.name, 2, settings...)).(*kmsg.CreateTopicsResponse)
	created := response.Topics[0]
	require.Zero(s, created.ErrorCode)

	t := topic{session: s, name: created.Topic, id: created.TopicID}
	s.do(7, t.listOffsetsRequest(latest, readUncommitted), has("ErrorCode=0"))
	return t
}

// topicNamed is like topic, for a script that needs several.
func (s *session) topicNamed(suffix string, settings ...string) topic {
	named := *s
	named.name += suffix
	return named.topic(settings...)
}

func (t topic) produceRequest(partition int32, records []byte) *kmsg.ProduceRequest {
	partitions := []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}}
	return &kmsg.ProduceRequest{
		Acks:          -1,
		TimeoutMillis: 30_000,
		Topics:        []kmsg.ProduceRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}},
	}
}

// produce sends a request for one partition, and returns that partition's answer without noting it.
func (s *session) produce(version int16, request *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	return s.do(version, request).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

// fetchRequest reads partition 0.
func (t topic) fetchRequest(offset int64, isolation int8) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset = offset
	partition.PartitionMaxBytes = ampleBytes

	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID = -1
	request.IsolationLevel = isolation
	request.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}

// listOffsetsRequest asks about partition 0.
func (t topic) listOffsetsRequest(timestamp int64, isolation int8) *kmsg.ListOffsetsRequest {
	partitions := []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}}
	return &kmsg.ListOffsetsRequest{
		ReplicaID:      -1,
		IsolationLevel: isolation,
		TimeoutMillis:  30_000,
		Topics:         []kmsg.ListOffsetsRequestTopic{{Topic: t.name, Partitions: partitions}},
	}
}

// deleteRecordsRequest moves the log start offset of partition 0.
func (t topic) deleteRecordsRequest(offset int64) *kmsg.DeleteRecordsRequest {
	partitions := []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}
	return &kmsg.DeleteRecordsRequest{
		TimeoutMillis: 30_000,
		Topics:        []kmsg.DeleteRecordsRequestTopic{{Topic: t.name, Partitions: partitions}},
	}
}

// epochEndRequest asks where a leader epoch of partition 0 ends.
func (t topic) epochEndRequest(epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	partitions := []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}}
	return &kmsg.OffsetForLeaderEpochRequest{
		ReplicaID: -1,
		Topics:    []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: t.name, Partitions: partitions}},
	}
}

func (t topic) describeProducersRequest(partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: partitions}}}
}

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}
