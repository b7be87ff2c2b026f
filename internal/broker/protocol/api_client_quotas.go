package protocol

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/quota"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file serves DescribeClientQuotas and AlterClientQuotas. throttle.go applies the quotas.

// ipEntityType is Kafka's third type of entity, for rates of new connections. None can be set here.
const ipEntityType = "ip"

// These are the ways in which a filter matches a part of an entity.
const (
	matchExact   = 0
	matchDefault = 1
	matchAny     = 2
)

func (c *call) handleDescribeClientQuotas(request *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	response := &kmsg.DescribeClientQuotasResponse{}
	if err := cmp.Or(c.authorize(auth.DescribeConfigs, auth.Cluster), checkQuotaFilter(request.Components)); err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}

	response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for entity, rates := range c.settings.Load().quotas {
		if passesQuotaFilter(request, entity) {
			response.Entries = append(response.Entries, describeQuotas(entity, rates))
		}
	}
	return response
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, component := range components {
		switch {
		case !slices.Contains([]string{quota.UserType, quota.ClientIDType, ipEntityType}, component.EntityType):
			return kafkaerr.New(kerr.UnsupportedVersion, "there is no type of entity %.200q", component.EntityType)
		case seen[component.EntityType]:
			return kafkaerr.New(kerr.InvalidRequest, "the filter names the type %s twice", component.EntityType)
		case component.MatchType < matchExact || component.MatchType > matchAny:
			return kafkaerr.New(kerr.InvalidRequest, "there is no type of match %d", component.MatchType)
		case (component.MatchType == matchExact) != (component.Match != nil):
			return kafkaerr.New(kerr.InvalidRequest, "an exact match needs a name, and no other takes one")
		}
		seen[component.EntityType] = true
	}
	return nil
}

// passesQuotaFilter reports whether an entity matches every component of a filter. A strict filter also allows it no other part.
func passesQuotaFilter(filter *kmsg.DescribeClientQuotasRequest, entity quota.Entity) bool {
	parts := entity.Parts()
	maps.DeleteFunc(parts, func(_ string, part *quota.Part) bool { return !part.Applies })
	for _, component := range filter.Components {
		part := parts[component.EntityType]
		if part == nil || (component.MatchType != matchAny && *part != quota.Named(component.Match)) {
			return false
		}
	}
	return !filter.Strict || len(parts) == len(filter.Components)
}

func describeQuotas(entity quota.Entity, rates map[quota.Kind]float64) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for entityType, part := range entity.Parts() {
		switch {
		case part.IsDefault:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
		case part.Applies:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &part.Name})
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(rates)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: string(kind), Value: rates[kind]})
	}
	return entry
}

func (c *call) handleAlterClientQuotas(request *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	denial := c.authorize(auth.AlterConfigs, auth.Cluster)
	response := &kmsg.AlterClientQuotasResponse{}
	for _, entry := range request.Entries {
		err := denial
		if err == nil {
			err = c.alterQuotas(entry, request.ValidateOnly)
		}

		var result kmsg.AlterClientQuotasResponseEntry
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		response.Entries = append(response.Entries, result)
	}
	return response
}

func (c *call) alterQuotas(entry kmsg.AlterClientQuotasRequestEntry, validateOnly bool) error {
	entity, err := quotaEntityOf(entry.Entity)
	if err != nil {
		return err
	}
	return c.alterSettings(catalog.Quotas, entity.Key(), validateOnly, func(settings map[string]string) error {
		for _, op := range entry.Ops {
			if op.Remove {
				delete(settings, op.Key)
				continue
			}
			if err := quota.Kind(op.Key).Check(op.Value); err != nil {
				return err
			}
			settings[op.Key] = strconv.FormatFloat(op.Value, 'f', -1, 64)
		}
		return nil
	})
}

func quotaEntityOf(named []kmsg.AlterClientQuotasRequestEntryEntity) (entity quota.Entity, err error) {
	if len(named) == 0 {
		return entity, kafkaerr.New(kerr.InvalidRequest, "a quota needs a user or a client id")
	}
	parts := entity.Parts()
	for _, each := range named {
		part := parts[each.Type]
		switch {
		case part == nil:
			return entity, kafkaerr.New(kerr.InvalidRequest, "quotas can be set for users and client ids, and not for %.200q", each.Type)
		case part.Applies:
			return entity, kafkaerr.New(kerr.InvalidRequest, "the entity names the type %s twice", each.Type)
		case each.Name != nil && (*each.Name == "" || len(*each.Name) > auth.MaxName):
			return entity, kafkaerr.New(kerr.InvalidRequest, "a name has 1 to %d bytes", auth.MaxName)
		}
		*part = quota.Named(each.Name)
	}
	return entity, nil
}
