package protocol

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves AlterConfigs and IncrementalAlterConfigs.

// maxListItems bounds a config that is a list. An append beyond it is ignored.
const maxListItems = 10_000

type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

// A configEdit is what a request of either API does to one resource.
type configEdit struct {
	// replacesAll has the configs that the changes leave out return to their defaults.
	replacesAll  bool
	changes      []configChange
	validateOnly bool
}

func (c *call) handleAlterConfigs(request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	results := make([]kmsg.AlterConfigsResponseResource, len(request.Resources))
	inParallel(len(results), catalogWritesAtOnce, func(i int) {
		resource := request.Resources[i]
		edit := configEdit{replacesAll: true, validateOnly: request.ValidateOnly}
		for _, config := range resource.Configs {
			edit.changes = append(edit.changes, configChange{Name: config.Name, Value: config.Value})
		}
		err := c.alterConfigs(resource.ResourceType, resource.ResourceName, edit)
		results[i] = kmsg.AlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		results[i].ErrorCode, results[i].ErrorMessage = c.errorCodeAndMessage(err)
	})
	return &kmsg.AlterConfigsResponse{Resources: results}
}

func (c *call) handleIncrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(request.Resources))
	inParallel(len(results), catalogWritesAtOnce, func(i int) {
		resource := request.Resources[i]
		edit := configEdit{changes: resource.Configs, validateOnly: request.ValidateOnly}
		err := c.alterConfigs(resource.ResourceType, resource.ResourceName, edit)
		results[i] = kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		results[i].ErrorCode, results[i].ErrorMessage = c.errorCodeAndMessage(err)
	})
	response := &kmsg.IncrementalAlterConfigsResponse{Resources: results}
	c.answerMigration(&request.UnknownTags, &response.UnknownTags)
	return response
}

// applyToTopic edits a topic's settings.
func (e configEdit) applyToTopic(settings topic.Settings) error {
	if e.replacesAll {
		clear(settings)
	}
	for _, change := range e.changes {
		var err error
		if e.replacesAll {
			err = settings.Set(change.Name, change.Value)
		} else {
			err = applyConfigChange(settings, change)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// applyToDefaults edits the defaults of topics' settings, which the request names as a broker's.
func (e configEdit) applyToDefaults(defaults map[string]string) error {
	var renamed []configChange
	for _, change := range e.changes {
		name, isDefault := topic.BrokerDefaults[change.Name]
		switch {
		case isDefault:
			change.Name = name
			renamed = append(renamed, change)
		case !hasNoEffect(change):
			return notAlterableError(change.Name)
		}
	}
	e.changes = renamed
	return e.applyToTopic(defaults)
}

func notAlterableError(name string) error {
	return kafkaerr.New(kerr.InvalidRequest, "%.200s cannot be altered; of a broker's settings, only the defaults for topics can", name)
}

// checkForOneBroker fails if the edit would have any effect. It suggests altering all brokers only where that would work.
func (e configEdit) checkForOneBroker() (err error) {
	for _, change := range e.changes {
		if hasNoEffect(change) {
			continue
		}
		if _, isDefault := topic.BrokerDefaults[change.Name]; !isDefault {
			return notAlterableError(change.Name)
		}
		err = kafkaerr.New(
			kerr.InvalidRequest,
			"every broker serves every partition, so settings can be altered only for all: use --entity-default",
		)
	}
	return err
}

// hasNoEffect reports whether a change of a broker's settings can be passed over. Tools that reassign partitions
// set and remove limits on replication, of which there is none.
func hasNoEffect(change configChange) bool {
	throttles := []string{
		"leader.replication.throttled.rate", "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second",
	}
	return change.Op == kmsg.IncrementalAlterConfigOpDelete || slices.Contains(throttles, change.Name)
}

// applyToGroup edits a group's settings.
func (e configEdit) applyToGroup(settings map[string]string) error {
	if e.replacesAll {
		clear(settings)
	}
	for _, change := range e.changes {
		switch {
		case change.Op == kmsg.IncrementalAlterConfigOpDelete:
			delete(settings, change.Name)
		case change.Op == kmsg.IncrementalAlterConfigOpSet && change.Value != nil:
			settings[change.Name] = strings.TrimSpace(*change.Value)
		default:
			return kafkaerr.New(kerr.InvalidConfig, "%.200s can only be set to a value, or deleted", change.Name)
		}
	}
	return group.Settings(settings).Check()
}

func applyConfigChange(settings topic.Settings, change configChange) error {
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

// alterConfigs applies an edit to a topic, to a group, or to the defaults of all brokers.
func (c *call) alterConfigs(resourceType kmsg.ConfigResourceType, name string, edit configEdit) error {
	if resourceType == kmsg.ConfigResourceTypeTopic {
		return c.alterTopic(auth.AlterConfigs, name, edit.validateOnly, func(t *topic.Topic) error {
			if t.Settings == nil {
				t.Settings = topic.Settings{}
			}
			if err := edit.applyToTopic(t.Settings); err != nil {
				return err
			}
			return t.CheckTable()
		})
	}
	if err := c.authorize(auth.AlterConfigs, aclResourceOf(resourceType, name)); err != nil {
		return err
	}

	isBroker := resourceType == kmsg.ConfigResourceTypeBroker
	switch {
	case resourceType == kmsg.ConfigResourceTypeGroupConfig && name != "":
		return c.alterSettings(catalog.GroupSettings, name, edit.validateOnly, edit.applyToGroup)
	case isBroker && name == "":
		return c.alterSettings(catalog.TopicDefaults, "", edit.validateOnly, edit.applyToDefaults)
	case isBroker:
		return edit.checkForOneBroker()
	default:
		return kafkaerr.New(kerr.InvalidRequest, "only the settings of a topic, of a group and of all brokers can be altered")
	}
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
