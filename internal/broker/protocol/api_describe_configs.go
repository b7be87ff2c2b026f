package protocol

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

type setting = kmsg.DescribeConfigsResponseResourceConfig

func (c *call) describeSetting(t *topic.Topic, name string, synonyms bool) setting {
	d := topic.Definitions[name]
	described := setting{Name: name, Value: new(t.Settings.Get(name, c.Defaults)), Source: kmsg.ConfigSourceDefaultConfig, ConfigType: d.Type}
	if _, own := t.Settings[name]; own {
		described.Source = kmsg.ConfigSourceDynamicTopicConfig
	} else if *described.Value != d.Default {
		described.Source = kmsg.ConfigSourceStaticBrokerConfig
	}
	if synonyms {
		described.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: name, Value: described.Value, Source: described.Source}}
	}
	return described
}

// brokerSettings are those of Kafka's that tools look for, with what holds here.
func (c *call) brokerSettings() (settings []setting) {
	add := func(name string, kind kmsg.ConfigType, value string) {
		settings = append(settings, setting{Name: name, Value: &value, ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: kind})
	}
	for name, of := range map[string]string{
		"log.retention.ms": topic.RetentionMs, "log.retention.bytes": topic.RetentionBytes, "message.max.bytes": topic.MaxMessageBytes,
		"log.message.timestamp.type": topic.TimestampType, "log.cleanup.policy": "cleanup.policy", "min.insync.replicas": topic.MinInSyncReplicas,
		"log.message.timestamp.before.max.ms": topic.TimestampBeforeMaxMs, "log.message.timestamp.after.max.ms": topic.TimestampAfterMaxMs,
	} {
		add(name, topic.Definitions[of].Type, c.Defaults.Get(of, nil))
	}
	for name, value := range map[string]int64{
		"broker.id": int64(c.Cluster.Self.ID), "node.id": int64(c.Cluster.Self.ID), "num.partitions": int64(c.DefaultPartitions), "default.replication.factor": 1,
		"socket.request.max.bytes": c.MaxRequestBytes, "max.connections": c.MaxConnections, "transaction.max.timeout.ms": c.maxTransactionMillis(),
	} {
		add(name, kmsg.ConfigTypeInt, strconv.FormatInt(value, 10))
	}
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(c.AutoCreateTopics))
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, "true")
	slices.SortFunc(settings, func(a, b setting) int { return strings.Compare(a.Name, b.Name) })
	return settings
}

func ownerOf(kind kmsg.ConfigResourceType, name string) auth.Resource {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return auth.Topic(name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return auth.Group(name)
	default:
		return auth.Cluster
	}
}

func (c *call) settingsOf(resource kmsg.DescribeConfigsRequestResource, synonyms bool) (settings []setting, err error) {
	if err := c.may(auth.DescribeConfigs, ownerOf(resource.ResourceType, resource.ResourceName)); err != nil {
		return nil, err
	}
	switch name := resource.ResourceName; {
	case resource.ResourceType == kmsg.ConfigResourceTypeTopic:
		if err := topic.CheckName(name); err != nil {
			return nil, err
		}
		t, err := c.topics.named(name)
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(topic.Definitions)) {
			settings = append(settings, c.describeSetting(t, name, synonyms))
		}
		return settings, nil
	case resource.ResourceType == kmsg.ConfigResourceTypeBroker && name == "": // the cluster's dynamic defaults
		return nil, nil
	case resource.ResourceType == kmsg.ConfigResourceTypeBroker && name == strconv.Itoa(int(c.Cluster.Self.ID)):
		return c.brokerSettings(), nil
	}
	return nil, kafkaerr.New(kerr.InvalidRequest, "only topics and this broker have settings")
}

func (c *call) describeConfigs(request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	response := &kmsg.DescribeConfigsResponse{}
	// An answer is hundreds of times as large as its question, so a question that is repeated is answered once.
	type question struct {
		kind        kmsg.ConfigResourceType
		name, names string
	}
	answered := map[question]struct{}{}
	for _, resource := range request.Resources {
		asked := question{resource.ResourceType, resource.ResourceName, strings.Join(resource.ConfigNames, ",")}
		if _, repeated := answered[asked]; repeated {
			continue
		}
		answered[asked] = struct{}{}
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		settings, err := c.settingsOf(resource, request.IncludeSynonyms)
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		for _, s := range settings {
			if len(resource.ConfigNames) == 0 || slices.Contains(resource.ConfigNames, s.Name) {
				answer.Configs = append(answer.Configs, s)
			}
		}
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func (c *call) alterSettings(kind kmsg.ConfigResourceType, name string, validateOnly bool, change func(*topic.Topic) error) (int16, *string) {
	if kind != kmsg.ConfigResourceTypeTopic {
		if err := c.may(auth.AlterConfigs, ownerOf(kind, name)); err != nil {
			return c.explain(err)
		}
		return c.explain(kafkaerr.New(kerr.InvalidRequest, "only a topic's settings can be altered; the broker's are flags of yarder serve"))
	}
	return c.explain(c.alterTopic(auth.AlterConfigs, name, validateOnly, change))
}

func (c *call) alterConfigs(request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	answers := make([]kmsg.AlterConfigsResponseResource, len(request.Resources))
	inParallel(len(answers), catalogWritesAtOnce, func(place int) {
		resource := request.Resources[place]
		answer := kmsg.AlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.alterSettings(resource.ResourceType, resource.ResourceName, request.ValidateOnly, func(t *topic.Topic) (err error) {
			t.Settings = topic.Settings{}
			for i := 0; i < len(resource.Configs) && err == nil; i++ {
				err = t.Settings.Set(resource.Configs[i].Name, resource.Configs[i].Value)
			}
			return err
		})
		answers[place] = answer
	})
	return &kmsg.AlterConfigsResponse{Resources: answers}
}

func (c *call) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	answers := make([]kmsg.IncrementalAlterConfigsResponseResource, len(request.Resources))
	inParallel(len(answers), catalogWritesAtOnce, func(place int) {
		resource := request.Resources[place]
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.alterSettings(resource.ResourceType, resource.ResourceName, request.ValidateOnly, func(t *topic.Topic) (err error) {
			for i := 0; i < len(resource.Configs) && err == nil; i++ {
				err = applyChange(t.Settings, resource.Configs[i])
			}
			return err
		})
		answers[place] = answer
	})
	return &kmsg.IncrementalAlterConfigsResponse{Resources: answers}
}

func applyChange(settings topic.Settings, change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	switch {
	case change.Op == kmsg.IncrementalAlterConfigOpDelete:
		delete(settings, change.Name)
		return nil
	case change.Value == nil, change.Op < kmsg.IncrementalAlterConfigOpSet, change.Op > kmsg.IncrementalAlterConfigOpSubtract:
		return kafkaerr.New(kerr.InvalidRequest, "the change of %.200s has no value or no known operation", change.Name)
	case change.Op == kmsg.IncrementalAlterConfigOpSet:
		return settings.Set(change.Name, change.Value)
	case topic.Definitions[change.Name].Type != kmsg.ConfigTypeList:
		return kafkaerr.New(kerr.InvalidConfig, "%.200s is not a list", change.Name)
	}
	items := topic.Items(settings.Get(change.Name, nil))
	for _, item := range topic.Items(*change.Value) {
		if change.Op == kmsg.IncrementalAlterConfigOpSubtract {
			items = slices.DeleteFunc(items, func(other string) bool { return other == item })
		} else if !slices.Contains(items, item) && len(items) < 10_000 {
			items = append(items, item)
		}
	}
	return settings.Set(change.Name, new(strings.Join(items, ",")))
}
