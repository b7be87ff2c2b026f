package protocol

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves AlterConfigs and IncrementalAlterConfigs.

// maxListItems bounds a config that is a list. An append beyond it is ignored.
const maxListItems = 10_000

// handleAlterConfigs replaces all of a topic's configs. Those that the request leaves out return to their defaults.
func (c *call) handleAlterConfigs(request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	results := make([]kmsg.AlterConfigsResponseResource, len(request.Resources))
	inParallel(len(results), catalogWritesAtOnce, func(i int) {
		resource := request.Resources[i]
		err := c.alterConfigs(resource.ResourceType, resource.ResourceName, request.ValidateOnly, func(t *topic.Topic) error {
			t.Settings = topic.Settings{}
			for _, config := range resource.Configs {
				if err := t.Settings.Set(config.Name, config.Value); err != nil {
					return err
				}
			}
			return nil
		})

		results[i] = kmsg.AlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		results[i].ErrorCode, results[i].ErrorMessage = c.errorCodeAndMessage(err)
	})
	return &kmsg.AlterConfigsResponse{Resources: results}
}

func (c *call) handleIncrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(request.Resources))
	inParallel(len(results), catalogWritesAtOnce, func(i int) {
		resource := request.Resources[i]
		err := c.alterConfigs(resource.ResourceType, resource.ResourceName, request.ValidateOnly, func(t *topic.Topic) error {
			for _, change := range resource.Configs {
				if err := applyConfigChange(t.Settings, change); err != nil {
					return err
				}
			}
			return nil
		})

		results[i] = kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		results[i].ErrorCode, results[i].ErrorMessage = c.errorCodeAndMessage(err)
	})
	return &kmsg.IncrementalAlterConfigsResponse{Resources: results}
}

func applyConfigChange(settings topic.Settings, change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	if change.Op == kmsg.IncrementalAlterConfigOpDelete {
		delete(settings, change.Name)
		return nil
	}
	knownOp := change.Op >= kmsg.IncrementalAlterConfigOpSet && change.Op <= kmsg.IncrementalAlterConfigOpSubtract
	if change.Value == nil || !knownOp {
		return kafkaerr.New(kerr.InvalidRequest, "the change of %.200s has no value or no known operation", change.Name)
	}
	if change.Op == kmsg.IncrementalAlterConfigOpSet {
		return settings.Set(change.Name, change.Value)
	}

	// The remaining operations append to a list, or subtract from it.
	if topic.Definitions[change.Name].Type != kmsg.ConfigTypeList {
		return kafkaerr.New(kerr.InvalidConfig, "%.200s is not a list", change.Name)
	}
	items := topic.Items(settings.Get(change.Name, nil))
	for _, item := range topic.Items(*change.Value) {
		switch {
		case change.Op == kmsg.IncrementalAlterConfigOpSubtract:
			items = slices.DeleteFunc(items, func(other string) bool { return other == item })
		case !slices.Contains(items, item) && len(items) < maxListItems:
			items = append(items, item)
		}
	}
	return settings.Set(change.Name, new(strings.Join(items, ",")))
}

// alterConfigs applies a change to a resource, which must be a topic.
func (c *call) alterConfigs(resourceType kmsg.ConfigResourceType, name string, validateOnly bool, change func(*topic.Topic) error) error {
	if resourceType == kmsg.ConfigResourceTypeTopic {
		return c.alterTopic(auth.AlterConfigs, name, validateOnly, change)
	}

	if err := c.authorize(auth.AlterConfigs, aclResourceOf(resourceType, name)); err != nil {
		return err
	}
	return kafkaerr.New(kerr.InvalidRequest, "only a topic's settings can be altered; the broker's are flags of yarder serve")
}

// alterTopic authorizes op on a topic, and applies change to it in the catalog.
// If the request only validates, change is tried on a copy instead. CreatePartitions uses this too.
func (c *call) alterTopic(op kmsg.ACLOperation, name string, validateOnly bool, change func(*topic.Topic) error) error {
	t, err := c.topicFor(op, name, topic.ID{})
	if err != nil {
		return err
	}

	if validateOnly {
		trial := *t
		trial.Settings = maps.Clone(t.Settings)
		if err := change(&trial); err != nil {
			return err
		}
		added := int64(trial.Partitions - t.Partitions)
		return catalog.CheckPartitionCount(c.topics.partitionCount(), added, c.MaxPartitions)
	}

	altered, err := c.topics.alter(c.ctx, t.Number, func() (*topic.Topic, error) {
		return c.Catalog.AlterTopicWithin(c.ctx, t.Number, c.MaxPartitions, change)
	})
	if err != nil {
		return err
	}
	c.Log.Info("altered a topic", "topic", name, "partitions", altered.Partitions, "settings", altered.Settings, "client", c.clientID)
	return nil
}
