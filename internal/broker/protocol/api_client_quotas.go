package protocol

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// handleDescribeClientQuotas answers that there are none. It is served because kafka-configs asks before it describes a user.
func (c *call) handleDescribeClientQuotas(*kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	response := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	err := c.authorize(auth.DescribeConfigs, auth.Cluster)
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
	return response
}
