package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// handleUpdateFeatures accepts only the levels that the features have. As in Kafka, one refusal fails the whole request.
func (c *call) handleUpdateFeatures(request *kmsg.UpdateFeaturesRequest) *kmsg.UpdateFeaturesResponse {
	err := c.authorize(auth.Alter, auth.Cluster)
	response := &kmsg.UpdateFeaturesResponse{}
	for _, update := range request.FeatureUpdates {
		if level := features[update.Feature]; err == nil && update.MaxVersionLevel != level {
			err = kafkaerr.New(
				kerr.InvalidUpdateVersion,
				"%.200s is at level %d, and only a new release of Yarder changes that",
				update.Feature,
				level,
			)
		}
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	if err != nil {
		response.Results = nil
	}
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
	return response
}
