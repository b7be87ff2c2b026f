package protocol

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

type configEntry = kmsg.DescribeConfigsResponseResourceConfig

func (c *call) handleDescribeConfigs(request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	// A result is hundreds of times as large as its query, so a query that is repeated is answered only once.
	type query struct {
		resourceType kmsg.ConfigResourceType
		resourceName string
		configNames  string
	}
	answered := map[query]bool{}

	response := &kmsg.DescribeConfigsResponse{}
	for _, resource := range request.Resources {
		asked := query{
			resourceType: resource.ResourceType,
			resourceName: resource.ResourceName,
			configNames:  strings.Join(resource.ConfigNames, ","),
		}
		if answered[asked] {
			continue
		}
		answered[asked] = true

		configs, err := c.configsOf(resource.ResourceType, resource.ResourceName, request.IncludeSynonyms)
		result := kmsg.DescribeConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		for _, config := range configs {
			if passesFilter(resource.ConfigNames, config.Name) {
				result.Configs = append(result.Configs, config)
			}
		}
		response.Resources = append(response.Resources, result)
	}
	return response
}

// configsOf returns all configs of a resource.
func (c *call) configsOf(resourceType kmsg.ConfigResourceType, name string, withSynonyms bool) ([]configEntry, error) {
	if err := c.authorize(auth.DescribeConfigs, aclResourceOf(resourceType, name)); err != nil {
		return nil, err
	}

	isBroker := resourceType == kmsg.ConfigResourceTypeBroker
	switch {
	case resourceType == kmsg.ConfigResourceTypeTopic:
		if err := topic.CheckName(name); err != nil {
			return nil, err
		}
		t, err := c.topics.byName(name)
		if err != nil {
			return nil, err
		}
		return c.topicConfigs(t, withSynonyms), nil
	case isBroker && name == "":
		// This asks for what has been set for all brokers.
		return slices.DeleteFunc(c.brokerConfigs(), func(config configEntry) bool {
			return config.Source != kmsg.ConfigSourceDynamicDefaultBrokerConfig
		}), nil
	case resourceType == kmsg.ConfigResourceTypeGroupConfig && name != "":
		return c.groupConfigs(name), nil
	case isBroker && name == strconv.Itoa(int(c.Cluster.Self.ID)):
		return c.brokerConfigs(), nil
	default:
		return nil, kafkaerr.New(kerr.InvalidRequest, "only topics, groups and this broker have settings")
	}
}

// aclResourceOf returns the resource whose ACLs guard a resource's configs.
func aclResourceOf(resourceType kmsg.ConfigResourceType, name string) auth.Resource {
	switch resourceType {
	case kmsg.ConfigResourceTypeTopic:
		return auth.Topic(name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return auth.Group(name)
	default:
		return auth.Cluster
	}
}

// topicConfigs returns every config of a topic, sorted by name.
func (c *call) topicConfigs(t *topic.Topic, withSynonyms bool) []configEntry {
	var configs []configEntry
	for _, name := range slices.Sorted(maps.Keys(topic.Definitions)) {
		_, setOnTopic := t.Settings[name]
		// A tool that copies every config to a Kafka topic would be refused one that Kafka does not know.
		if topic.IsTableSetting(name) && !setOnTopic && !t.Settings.IsTable() {
			continue
		}
		definition := topic.Definitions[name]
		value := t.Settings.Get(name, c.defaults())
		config := configEntry{Name: name, Value: &value, ConfigType: definition.Type}

		_, setOnAllBrokers := c.settings.Load().alteredDefaults[name]
		switch {
		case setOnTopic:
			config.Source = kmsg.ConfigSourceDynamicTopicConfig
		case setOnAllBrokers:
			config.Source = kmsg.ConfigSourceDynamicDefaultBrokerConfig
		case value != definition.Default:
			config.Source = kmsg.ConfigSourceStaticBrokerConfig
		default:
			config.Source = kmsg.ConfigSourceDefaultConfig
		}

		if withSynonyms {
			config.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				{Name: name, Value: config.Value, Source: config.Source},
			}
		}
		configs = append(configs, config)
	}
	return configs
}

// brokerConfigs returns those of Kafka's broker configs that tools look for, with the values that hold here.
func (c *call) brokerConfigs() []configEntry {
	var configs []configEntry
	add := func(name string, configType kmsg.ConfigType, value string) {
		configs = append(configs, configEntry{
			Name:       name,
			Value:      &value,
			ReadOnly:   true,
			Source:     kmsg.ConfigSourceStaticBrokerConfig,
			ConfigType: configType,
		})
	}
	addInt := func(name string, value int64) { add(name, kmsg.ConfigTypeInt, strconv.FormatInt(value, 10)) }

	for name, topicConfig := range topic.BrokerDefaults {
		config := configEntry{
			Name:       name,
			Value:      new(c.defaults().Get(topicConfig, nil)),
			Source:     kmsg.ConfigSourceStaticBrokerConfig,
			ConfigType: topic.Definitions[topicConfig].Type,
		}
		if _, isAltered := c.settings.Load().alteredDefaults[topicConfig]; isAltered {
			config.Source = kmsg.ConfigSourceDynamicDefaultBrokerConfig
		}
		configs = append(configs, config)
	}
	addInt("broker.id", int64(c.Cluster.Self.ID))
	addInt("node.id", int64(c.Cluster.Self.ID))
	addInt("num.partitions", int64(c.DefaultPartitions))
	addInt("default.replication.factor", 1)
	addInt("socket.request.max.bytes", c.MaxRequestBytes)
	addInt("max.connections", c.MaxConnections)
	addInt("transaction.max.timeout.ms", c.maxTransactionMillis())
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(c.AutoCreateTopics))
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, "true")

	slices.SortFunc(configs, func(a, b configEntry) int { return strings.Compare(a.Name, b.Name) })
	return configs
}

// groupConfigs returns every config of a group, sorted by name.
func (c *call) groupConfigs(id string) (configs []configEntry) {
	for _, name := range slices.Sorted(maps.Keys(group.Definitions)) {
		value, isSet := c.settings.Load().all[catalog.GroupSettings][id][name]
		source := kmsg.ConfigSourceGroupConfig
		if !isSet {
			value = group.Definitions[name].Default
			source = kmsg.ConfigSourceDefaultConfig
		}
		kind := kmsg.ConfigTypeString
		if group.Definitions[name].IsNumber {
			kind = kmsg.ConfigTypeInt
		}
		configs = append(configs, configEntry{Name: name, Value: &value, Source: source, ConfigType: kind})
	}
	return configs
}
