package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// metadataMinAge lets the client ask for metadata again soon after a leader has changed.
const metadataMinAge = 100 * time.Millisecond

// A Cluster is a connection to Kafka. It only ever reads.
type Cluster struct {
	seeds   []string
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
}

// Connect returns a Cluster once one of its brokers has answered. The caller must call Close.
func Connect(ctx context.Context, seeds []string, security ...kgo.Opt) (*Cluster, error) {
	options := slices.Concat(security, []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID("yarder"), kgo.MetadataMinAge(metadataMinAge)})
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, err
	}
	c := &Cluster{seeds: seeds, options: options, client: client}
	if err := c.client.Ping(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	return c, nil
}

// Close ends the connection.
func (c *Cluster) Close() { c.client.Close() }

// A tieredPartition is a partition of a topic that has remote storage enabled.
type tieredPartition struct {
	partitionKey
	topic          string
	leader         int32
	replicas, isr  []int32
	copiesPromptly bool // Its copying is neither off nor delayed.
	segmentBytes   int64

	offsetsErr    error // why the offsets below are not known
	logStart      int64
	localLogStart int64
	lastStable    int64
	highWatermark int64
	localBytes    int64 // on its leader; 0 if that is not known
}

// A clusterState is a cluster at one time.
type clusterState struct {
	brokers    []int32
	topics     map[string]string // names by id
	partitions map[partitionKey]*tieredPartition
}

func (c *Cluster) describe(ctx context.Context) (*clusterState, error) {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.client)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	state := &clusterState{topics: map[string]string{}, partitions: map[partitionKey]*tieredPartition{}}
	for _, b := range metadata.Brokers {
		state.brokers = append(state.brokers, b.NodeID)
	}
	byName := map[string]kmsg.MetadataResponseTopic{}
	for _, t := range metadata.Topics {
		state.topics[topic.ID(t.TopicID).String()] = *t.Topic
		byName[*t.Topic] = t
	}

	configs, err := c.admin.DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(byName))...)
	if err != nil {
		return nil, fmt.Errorf("describe the topics' settings: %w", err)
	}
	tiered := kadm.TopicsSet{}
	for _, described := range configs {
		for _, p := range tieredPartitionsOf(byName[described.Name], described) {
			state.partitions[p.partitionKey] = p
			tiered.Add(p.topic, p.index)
		}
	}

	if len(tiered) > 0 {
		c.readOffsets(ctx, state, tiered)
		c.readLocalSizes(ctx, state, tiered)
	}
	return state, ctx.Err()
}

// tieredPartitionsOf returns nothing for a topic that does not tier.
func tieredPartitionsOf(t kmsg.MetadataResponseTopic, described kadm.ResourceConfig) []*tieredPartition {
	settings := map[string]string{}
	for _, config := range described.Configs {
		settings[config.Key] = config.MaybeValue()
	}
	if settings["remote.storage.enable"] != "true" {
		return nil
	}
	undelayed := cmp.Or(settings["remote.copy.lag.ms"], "0") == "0" || settings["remote.copy.lag.bytes"] == "0"
	segmentBytes, _ := strconv.ParseInt(settings["segment.bytes"], 10, 64)

	var partitions []*tieredPartition
	for _, p := range t.Partitions {
		partitions = append(partitions, &tieredPartition{
			partitionKey:   partitionKey{topicID: topic.ID(t.TopicID).String(), index: p.Partition},
			topic:          described.Name,
			leader:         p.Leader,
			replicas:       p.Replicas,
			isr:            p.ISR,
			copiesPromptly: undelayed && settings["remote.log.copy.disable"] != "true",
			segmentBytes:   segmentBytes,
		})
	}
	return partitions
}

// offsetIn returns a partition's offset from a listing, which may have failed for other partitions.
func offsetIn(listed kadm.ListedOffsets, failure error, p *tieredPartition) (int64, error) {
	if found, ok := listed.Lookup(p.topic, p.index); ok {
		return found.Offset, found.Err
	}
	return 0, cmp.Or(failure, error(kerr.LeaderNotAvailable))
}

func (c *Cluster) readOffsets(ctx context.Context, state *clusterState, tiered kadm.TopicsSet) {
	read := func(list func(context.Context, ...string) (kadm.ListedOffsets, error), set func(*tieredPartition, int64)) {
		listed, failure := list(ctx, tiered.Topics()...)
		for _, p := range state.partitions {
			offset, err := offsetIn(listed, failure, p)
			set(p, offset)
			p.offsetsErr = cmp.Or(p.offsetsErr, err)
		}
	}
	// The offsets only rise, so in this order none seems further ahead of the next than it is.
	read(c.admin.ListLocalLogStartOffsets, func(p *tieredPartition, offset int64) { p.localLogStart = offset })
	read(c.admin.ListStartOffsets, func(p *tieredPartition, offset int64) { p.logStart = offset })
	read(c.admin.ListCommittedOffsets, func(p *tieredPartition, offset int64) { p.lastStable = offset })
	read(c.admin.ListEndOffsets, func(p *tieredPartition, offset int64) { p.highWatermark = offset })
}

// readLocalSizes ignores a failure: the request takes a further permission, and only one sign of a stall needs it.
func (c *Cluster) readLocalSizes(ctx context.Context, state *clusterState, tiered kadm.TopicsSet) {
	dirs, _ := c.admin.DescribeAllLogDirs(ctx, tiered)
	for _, p := range state.partitions {
		if found, ok := dirs[p.leader].LookupPartition(p.topic, p.index); ok {
			p.localBytes = found.Size
		}
	}
}

// findDeletedTopics returns those of the recorded topic ids that every broker denies knowing.
// A topic that is merely hidden from this client gets another answer.
func (c *Cluster) findDeletedTopics(ctx context.Context, state *clusterState, recorded map[string]string) (map[string]bool, error) {
	request := kmsg.NewPtrMetadataRequest()
	for text := range recorded {
		if id, ok := topic.ParseID(text); ok && state.topics[text] == "" {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{TopicID: id})
		}
	}
	deleted := map[string]bool{}
	if len(request.Topics) == 0 {
		return deleted, nil
	}

	denials := map[string]int{}
	for _, broker := range state.brokers {
		response, err := c.client.Broker(int(broker)).RetriableRequest(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("ask broker %d about deleted topics: %w", broker, err)
		}
		for _, t := range response.(*kmsg.MetadataResponse).Topics {
			if t.ErrorCode == kerr.UnknownTopicID.Code {
				denials[topic.ID(t.TopicID).String()]++
			}
		}
	}
	for id, count := range denials {
		deleted[id] = count == len(state.brokers)
	}
	return deleted, nil
}
