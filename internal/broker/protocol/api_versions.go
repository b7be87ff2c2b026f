package protocol

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Level 2 of the feature transaction.version tells clients to use the transaction protocol of KIP-890.
	transactionFeature      = "transaction.version"
	transactionFeatureLevel = 2
)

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
	response.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{
		{Name: transactionFeature, MinVersionLevel: transactionFeatureLevel, MaxVersionLevel: transactionFeatureLevel},
	}
	response.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{
		{Name: transactionFeature, MinVersion: transactionFeatureLevel, MaxVersion: transactionFeatureLevel},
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
