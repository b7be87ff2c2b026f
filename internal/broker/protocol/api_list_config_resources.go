package protocol

import (
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// handleListConfigResources lists what has settings. Version 0 asks only for subscriptions to clients' metrics, and there are none.
func (c *call) handleListConfigResources(request *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	known := []kmsg.ConfigResourceType{
		kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
		kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
	}
	err := c.authorize(auth.DescribeConfigs, auth.Cluster)
	for _, wanted := range request.ResourceTypes {
		if err == nil && !slices.Contains(known, kmsg.ConfigResourceType(wanted)) {
			err = kerr.UnsupportedVersion
		}
	}
	response := &kmsg.ListConfigResourcesResponse{ErrorCode: c.errorCode(err)}
	if err != nil || c.version == 0 {
		return response
	}

	add := func(resourceType kmsg.ConfigResourceType, name string) {
		if passesFilter(request.ResourceTypes, int8(resourceType)) {
			resource := kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(resourceType)}
			response.ConfigResources = append(response.ConfigResources, resource)
		}
	}
	for _, t := range c.topics.all() {
		add(kmsg.ConfigResourceTypeTopic, t.Name)
	}
	for _, broker := range c.clusterView().Brokers {
		add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(broker.ID)))
	}
	for _, id := range slices.Sorted(maps.Keys(c.settings.Load().all[catalog.GroupSettings])) {
		add(kmsg.ConfigResourceTypeGroupConfig, id)
	}
	return response
}
