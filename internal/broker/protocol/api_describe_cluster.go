package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// These are the types of endpoint that a request can ask for, from version 1 on (KIP-919).
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (c *call) handleDescribeCluster(request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	if c.version > 0 && request.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if request.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(kafkaerr.New(code, "there are only brokers here"))
		return response
	}

	metadata := c.clusterView()
	response.ClusterID = c.ClusterID
	response.ControllerID = metadata.Coordinator("", c.clientRack()).ID
	response.ClusterAuthorizedOperations = c.authorizedClusterOperations(request.IncludeClusterAuthorizedOperations)
	for _, broker := range metadata.Brokers {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{
			NodeID: broker.ID,
			Host:   broker.Host,
			Port:   broker.Port,
			Rack:   nullableRack(broker),
		})
	}
	return response
}
