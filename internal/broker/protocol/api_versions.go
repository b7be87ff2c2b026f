package protocol

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// features has the level of each of Kafka's features. None can be changed.
var features = map[string]int16{
	// Level 1 is the consumer protocol of KIP-848.
	"group.version": 1,
	// Level 1 is the share groups of KIP-932.
	"share.version": 1,
	// Level 2 tells clients to use the transaction protocol of KIP-890.
	"transaction.version": 2,
}

func (c *call) handleAPIVersions(*kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		advertised := kmsg.ApiVersionsResponseApiKey{
			ApiKey:     key.Int16(),
			MinVersion: apis[key].minVersion,
			MaxVersion: apis[key].maxVersion,
		}
		if key == kmsg.Produce {
			// librdkafka compresses only if it sees version 0. Kafka too advertises that version without serving it.
			advertised.MinVersion = 0
		}
		response.ApiKeys = append(response.ApiKeys, advertised)
	}

	response.FinalizedFeaturesEpoch = 1
	for _, name := range slices.Sorted(maps.Keys(features)) {
		level := features[name]
		response.FinalizedFeatures = append(response.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: name, MinVersionLevel: level, MaxVersionLevel: level})
		response.SupportedFeatures = append(response.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: name, MinVersion: level, MaxVersion: level})
	}
	return response
}

// unsupportedVersionResponse tells a newer client which version of ApiVersions to ask with.
func (c *call) unsupportedVersionResponse() *kmsg.ApiVersionsResponse {
	return &kmsg.ApiVersionsResponse{
		ErrorCode: c.errorCode(kerr.UnsupportedVersion),
		ApiKeys: []kmsg.ApiVersionsResponseApiKey{
			{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: apis[kmsg.ApiVersions].maxVersion},
		},
	}
}
