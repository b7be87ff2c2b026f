package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// These are the types of key that a request can ask about.
const (
	groupKeyType       = 0
	transactionKeyType = 1
)

// findCoordinatorBatchVersion is the first version that asks about a list of keys instead of one.
const findCoordinatorBatchVersion = 4

func (c *call) handleFindCoordinator(request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	if c.version < findCoordinatorBatchVersion {
		result := c.coordinatorResult(request.CoordinatorType, request.CoordinatorKey)
		return &kmsg.FindCoordinatorResponse{
			ErrorCode:    result.ErrorCode,
			ErrorMessage: result.ErrorMessage,
			NodeID:       result.NodeID,
			Host:         result.Host,
			Port:         result.Port,
		}
	}

	response := &kmsg.FindCoordinatorResponse{}
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, c.coordinatorResult(request.CoordinatorType, key))
	}
	return response
}

func (c *call) coordinatorResult(keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	broker, err := c.findCoordinator(keyType, key)
	if err != nil {
		result := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		return result
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: broker.ID, Host: broker.Host, Port: broker.Port}
}

func (c *call) findCoordinator(keyType int8, key string) (catalog.Broker, error) {
	switch keyType {
	case groupKeyType:
		if err := c.authorize(auth.Describe, auth.Group(key)); err != nil {
			return catalog.Broker{}, err
		}
		// Kafka creates __consumer_offsets at this point. Groups work without it here, so a failure does not matter.
		_, _ = c.ensureTopic(topic.GroupOffsets)
		return c.groupCoordinator(key)

	case transactionKeyType:
		if err := c.authorize(auth.Describe, auth.TransactionalID(key)); err != nil {
			return catalog.Broker{}, err
		}
		// A transaction's state is in the catalog, so any broker will do, and one in the client's rack is preferred.
		return c.clusterView().Coordinator(key, c.clientRack()), nil

	default:
		return catalog.Broker{}, kafkaerr.New(kerr.InvalidRequest, "only groups and transactions have coordinators")
	}
}

// groupCoordinator returns a group's coordinator, with its address on the client's listener.
// All members of a group must meet at one broker, whatever their racks and listeners, so no other broker can stand in.
func (c *call) groupCoordinator(group string) (catalog.Broker, error) {
	metadata := c.Cluster.Metadata()
	id := metadata.Coordinator(group, "").ID
	if broker, ok := metadata.ForListener(c.listener.Name).Broker(id); ok {
		return broker, nil
	}

	if c.limitLog.Allow() {
		c.Log.Warn("a client cannot reach its group's coordinator, which lacks the client's listener",
			"group", truncate(group, maxLoggedName), "coordinator", id, "listener", c.listener.Name)
	}
	return catalog.Broker{}, kafkaerr.New(kerr.CoordinatorNotAvailable,
		"broker %d coordinates this group, and has no listener named %s", id, c.listener.Name)
}
