package survey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicsPerRequest keeps an answer to DescribeConfigs at about a megabyte.
const topicsPerRequest = 500

// configs are the settings of a topic or a broker as the source describes them, or the reason that it did not.
type configs struct {
	entries map[string]entry
	err     error
}

// An entry is the value that a setting has in the source.
type entry struct {
	value string
	// isOwn says that it was set on the topic, and does not come from the brokers.
	isOwn bool
}

// isBelow reports whether the value is a number below limit.
func (e entry) isBelow(limit int64) bool {
	n, err := strconv.ParseInt(e.value, 10, 64)
	return err == nil && n < limit
}

func configsOf(resource kmsg.DescribeConfigsResponseResource) configs {
	if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
		return configs{err: err}
	}
	entries := map[string]entry{}
	for _, config := range resource.Configs {
		if config.Value != nil && !config.IsSensitive {
			entries[config.Name] = entry{value: *config.Value, isOwn: config.Source == kmsg.ConfigSourceDynamicTopicConfig}
		}
	}
	return configs{entries: entries}
}

// A cluster is what the source says of itself.
type cluster struct {
	id string
	// brokers are the ids of those that are up, in ascending order.
	brokers []int32
}

func describeCluster(ctx context.Context, source *kgo.Client) (cluster, error) {
	// An empty list asks for no topic, and a nil one for all.
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	response, err := request.RequestWith(ctx, source)
	if err != nil {
		return cluster{}, fmt.Errorf("ask the source for its brokers: %w", err)
	}
	return clusterOf(response), nil
}

func clusterOf(response *kmsg.MetadataResponse) (c cluster) {
	if response.ClusterID != nil {
		c.id = *response.ClusterID
	}
	for _, broker := range response.Brokers {
		c.brokers = append(c.brokers, broker.NodeID)
	}
	slices.Sort(c.brokers)
	return c
}

// describeTopicConfigs has a result for each of the names.
func describeTopicConfigs(ctx context.Context, source *kgo.Client, brokers []int32, names []string) map[string]configs {
	described := map[string]configs{}
	for some := range slices.Chunk(names, topicsPerRequest) {
		request := &kmsg.DescribeConfigsRequest{}
		for _, name := range some {
			resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}
			request.Resources = append(request.Resources, resource)
			described[name] = configs{err: errors.New("the source left the topic out of its answer")}
		}

		response, err := describeAtFirst(ctx, source, brokers, request)
		if err != nil {
			for _, name := range some {
				described[name] = configs{err: err}
			}
			continue
		}
		for _, resource := range response.Resources {
			described[resource.ResourceName] = configsOf(resource)
		}
	}
	return described
}

// describeAtFirst asks the first of the brokers that answers. Each broker fills in a topic's settings from its own
// server.properties, so asking any broker would make them change back and forth where those files differ.
func describeAtFirst(
	ctx context.Context, source *kgo.Client, brokers []int32, request *kmsg.DescribeConfigsRequest,
) (response *kmsg.DescribeConfigsResponse, err error) {
	err = errors.New("the source lists no broker")
	for _, id := range brokers {
		response, err = request.RequestWith(ctx, source.Broker(int(id)))
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return response, err
}
