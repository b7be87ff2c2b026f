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

// A Cluster is a connection to Kafka. It only ever reads.
type Cluster struct {
	seeds   []string
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
}

// Connect returns a Cluster once one of its brokers has answered. The caller must call Close.
func Connect(ctx context.Context, seeds []string, security ...kgo.Opt) (c *Cluster, err error) {
	c = &Cluster{seeds: seeds, options: append(security, kgo.SeedBrokers(seeds...), kgo.ClientID("yarder"), kgo.MetadataMinAge(100*time.Millisecond))}
	if c.client, err = kgo.NewClient(c.options...); err != nil {
		return nil, err
	}
	if err := c.client.Ping(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	return c, nil
}

// Close ends the connection.
func (c *Cluster) Close() { c.client.Close() }

// A live partition is one of a topic that tiers.
type live struct {
	partitionKey
	topic         string
	leader        int32
	replicas, isr []int32
	prompt        bool // its copying is neither off nor delayed
	segmentBytes  int64

	// unknown says why it has no offsets.
	unknown                        error
	start, localStart, stable, end int64
	localBytes                     int64 // on its leader; 0 if that is not known
}

// A view is a cluster at one time.
type view struct {
	brokers    []int32
	topics     map[string]string // names by id
	partitions map[partitionKey]*live
}

func (c *Cluster) look(ctx context.Context) (*view, error) {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.client)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	v, byName := &view{topics: map[string]string{}, partitions: map[partitionKey]*live{}}, map[string]kmsg.MetadataResponseTopic{}
	for _, b := range metadata.Brokers {
		v.brokers = append(v.brokers, b.NodeID)
	}
	for _, t := range metadata.Topics {
		v.topics[topic.ID(t.TopicID).String()], byName[*t.Topic] = *t.Topic, t
	}
	configs, err := c.admin.DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(byName))...)
	if err != nil {
		return nil, fmt.Errorf("describe the topics' settings: %w", err)
	}
	tiered := kadm.TopicsSet{}
	for _, described := range configs {
		settings := map[string]string{}
		for _, config := range described.Configs {
			settings[config.Key] = config.MaybeValue()
		}
		if settings["remote.storage.enable"] != "true" {
			continue
		}
		t, undelayed := byName[described.Name], cmp.Or(settings["remote.copy.lag.ms"], "0") == "0" || settings["remote.copy.lag.bytes"] == "0"
		segmentBytes, _ := strconv.ParseInt(settings["segment.bytes"], 10, 64)
		for _, p := range t.Partitions {
			key := partitionKey{topic.ID(t.TopicID).String(), p.Partition}
			v.partitions[key] = &live{
				partitionKey: key, topic: described.Name, leader: p.Leader, replicas: p.Replicas, isr: p.ISR,
				prompt: undelayed && settings["remote.log.copy.disable"] != "true", segmentBytes: segmentBytes,
			}
			tiered.Add(described.Name, p.Partition)
		}
	}
	if len(tiered) > 0 {
		c.measure(ctx, v, tiered)
	}
	return v, ctx.Err()
}

func offsetIn(listed kadm.ListedOffsets, failure error, p *live) (int64, error) {
	if found, ok := listed.Lookup(p.topic, p.index); ok {
		return found.Offset, found.Err
	}
	return 0, cmp.Or(failure, error(kerr.LeaderNotAvailable))
}

func (c *Cluster) measure(ctx context.Context, v *view, tiered kadm.TopicsSet) {
	for _, step := range []struct {
		list func(context.Context, ...string) (kadm.ListedOffsets, error)
		into func(*live) *int64
	}{ // all of them only rise, so this order makes none seem further ahead of the next than it is
		{c.admin.ListLocalLogStartOffsets, func(p *live) *int64 { return &p.localStart }},
		{c.admin.ListStartOffsets, func(p *live) *int64 { return &p.start }},
		{c.admin.ListCommittedOffsets, func(p *live) *int64 { return &p.stable }},
		{c.admin.ListEndOffsets, func(p *live) *int64 { return &p.end }},
	} {
		listed, failure := step.list(ctx, tiered.Topics()...)
		for _, p := range v.partitions {
			offset, err := offsetIn(listed, failure, p)
			*step.into(p), p.unknown = offset, cmp.Or(p.unknown, err)
		}
	}
	dirs, _ := c.admin.DescribeAllLogDirs(ctx, tiered) // it takes a further permission, and only one sign of a stall needs it
	for _, p := range v.partitions {
		if found, ok := dirs[p.leader].LookupPartition(p.topic, p.index); ok {
			p.localBytes = found.Size
		}
	}
}

// deleted returns those topic ids that every broker denies knowing. One that is merely hidden from this client gets another answer.
func (c *Cluster) deleted(ctx context.Context, v *view, known map[string]string) (map[string]bool, error) {
	request, denials := kmsg.NewPtrMetadataRequest(), map[string]int{}
	for text := range known {
		if id, ok := topic.ParseID(text); ok && v.topics[text] == "" {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{TopicID: id})
		}
	}
	gone := map[string]bool{}
	for i := 0; i < len(v.brokers) && len(request.Topics) > 0; i++ {
		response, err := c.client.Broker(int(v.brokers[i])).RetriableRequest(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("ask broker %d about deleted topics: %w", v.brokers[i], err)
		}
		for _, t := range response.(*kmsg.MetadataResponse).Topics {
			if id := topic.ID(t.TopicID).String(); t.ErrorCode == kerr.UnknownTopicID.Code {
				denials[id]++
				gone[id] = denials[id] == len(v.brokers)
			}
		}
	}
	return gone, nil
}
