package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/properties"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// sourceTimeout bounds one question to the source, with the client's retries.
	sourceTimeout = 5 * time.Second
	// maxResponseBytes leaves room for a batch as large as Kafka's default socket.request.max.bytes.
	maxResponseBytes = 128 << 20
)

var errSourceTimeout = fmt.Errorf("no answer within %s", sourceTimeout)

// internalTopics are Kafka's own, whose state means nothing in another cluster.
var internalTopics = []string{
	topic.GroupOffsets, "__transaction_state", "__share_group_state", "__remote_log_metadata", "__cluster_metadata",
}

// A source is a client of the cluster that is followed. It only ever reads.
type source struct {
	*kgo.Client
	// id is the cluster id that every answer must have, or empty while that is not known.
	id string
}

func connect(id string, brokers []string, security map[string]string) (*source, error) {
	options, err := properties.PortableClient(security)
	if err != nil {
		return nil, fmt.Errorf("--command-config: %w", err)
	}
	options = append(options,
		kgo.SeedBrokers(brokers...),
		kgo.ClientID("yarder-migrate"),
		kgo.DisableClientMetrics(),
		kgo.BrokerMaxReadBytes(maxResponseBytes),
		kgo.DialTimeout(sourceTimeout),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RequestRetries(3),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		// A slow link may take long over a full fetch. Every other request has a shorter deadline of its own.
		kgo.RequestTimeoutOverhead(fetchTimeout),
	)
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, fmt.Errorf("--source: %w", err)
	}
	return &source{Client: client, id: id}, nil
}

// A sourceTopic is one of the source's topics, as its metadata describes it.
type sourceTopic struct {
	name string
	// id is zero if the source's inter.broker.protocol.version is below 2.8.
	id         topic.ID
	partitions []sourcePartition
}

type sourcePartition struct {
	// leader is negative if it has none.
	leader, leaderEpoch int32
}

// A partitionKey names a partition as the source does.
type partitionKey struct {
	topic string
	index int32
}

func (k partitionKey) String() string { return fmt.Sprintf("%s-%d", k.topic, k.index) }

// sourceTopics are topics by name.
type sourceTopics map[string]*sourceTopic

// topics describes those of the named topics that exist, or all topics if names is nil. It also returns the source's cluster id.
func (s *source) topics(ctx context.Context, names []string) (found sourceTopics, clusterID string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, sourceTimeout, errSourceTimeout)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, s)
	if err != nil {
		return nil, "", fmt.Errorf("ask the source for its topics: %w", cmp.Or(context.Cause(ctx), err))
	}

	if response.ClusterID == nil {
		return nil, "", errors.New("the source has no cluster id")
	}
	clusterID = *response.ClusterID
	if s.id != "" && clusterID != s.id {
		return nil, "", fmt.Errorf("the source's addresses now lead to cluster %.100q, and not to %s", clusterID, s.id)
	}

	found = sourceTopics{}
	for _, t := range response.Topics {
		isUsable := t.Topic != nil && len(t.Partitions) > 0 && len(t.Partitions) <= topic.MaxPartitions
		if isUsable && !t.IsInternal && !slices.Contains(internalTopics, *t.Topic) {
			found[*t.Topic] = describeTopic(t)
		}
	}
	return found, clusterID, nil
}

func describeTopic(t kmsg.MetadataResponseTopic) *sourceTopic {
	described := &sourceTopic{name: *t.Topic, id: t.TopicID}
	described.partitions = slices.Repeat([]sourcePartition{{leader: -1}}, len(t.Partitions))
	for _, p := range t.Partitions {
		if p.Partition >= 0 && int(p.Partition) < len(t.Partitions) {
			described.partitions[p.Partition] = sourcePartition{leader: p.Leader, leaderEpoch: p.LeaderEpoch}
		}
	}
	return described
}

func (t *sourceTopic) keys() []partitionKey {
	keys := make([]partitionKey, len(t.partitions))
	for index := range t.partitions {
		keys[index] = partitionKey{topic: t.name, index: int32(index)}
	}
	return keys
}

// wasMadeAnew reports whether the topic is another than the one that had the id.
func (t *sourceTopic) wasMadeAnew(id topic.ID) bool {
	return t.id != id && t.id != topic.ID{} && id != topic.ID{}
}

// A bound is one of a partition's offsets that ListOffsets can give.
type bound struct {
	timestamp int64
	isolation int8
}

var (
	logStartOffset   = bound{timestamp: -2}
	highWatermark    = bound{timestamp: -1}
	lastStableOffset = bound{timestamp: -1, isolation: 1}
)

// offsets returns a bound of each partition that answers. The error is that of one which did not.
func (s *source) offsets(ctx context.Context, keys []partitionKey, b bound) (found map[partitionKey]int64, err error) {
	found = map[partitionKey]int64{}
	if len(keys) == 0 {
		return found, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, sourceTimeout, errSourceTimeout)
	defer cancel()

	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = b.isolation
	for _, some := range byTopic(keys, func(key partitionKey) string { return key.topic }) {
		t := kmsg.ListOffsetsRequestTopic{Topic: some[0].topic}
		for _, key := range some {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition = key.index
			p.Timestamp = b.timestamp
			t.Partitions = append(t.Partitions, p)
		}
		request.Topics = append(request.Topics, t)
	}

	for _, shard := range s.RequestSharded(ctx, request) {
		if shard.Err != nil {
			err = fmt.Errorf("ask the source for its offsets: %w", cmp.Or(context.Cause(ctx), shard.Err))
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				key := partitionKey{topic: t.Topic, index: p.Partition}
				if p.ErrorCode != 0 {
					err = fmt.Errorf("ask the source for the offsets of %s: %w", key, kerr.ErrorForCode(p.ErrorCode))
				} else if p.Offset >= 0 {
					found[key] = p.Offset
				}
			}
		}
	}
	if err == nil && len(found) < len(keys) {
		err = errors.New("the source has left partitions out of its offsets")
	}
	return found, err
}

// byTopic cuts items, without changing their order, wherever the topic changes.
func byTopic[T any](items []T, topicOf func(T) string) (groups [][]T) {
	first := 0
	for i := range items {
		if i+1 == len(items) || topicOf(items[i+1]) != topicOf(items[i]) {
			groups = append(groups, items[first:i+1])
			first = i + 1
		}
	}
	return groups
}
