package protocol

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// maxLoggedName bounds the bytes of a resource's name in the log.
	maxLoggedName = 300
	// operationsOmitted is Kafka's value of an authorized_operations field that the client has not asked for.
	operationsOmitted = math.MinInt32
)

var denialCodes = map[kmsg.ACLResourceType]*kerr.Error{
	kmsg.ACLResourceTypeTopic:           kerr.TopicAuthorizationFailed,
	kmsg.ACLResourceTypeGroup:           kerr.GroupAuthorizationFailed,
	kmsg.ACLResourceTypeCluster:         kerr.ClusterAuthorizationFailed,
	kmsg.ACLResourceTypeTransactionalId: kerr.TransactionalIDAuthorizationFailed,
}

// isAllowed reports whether the client may do an operation. Unlike authorize it logs nothing,
// so it suits things that are silently left out of a response.
func (c *call) isAllowed(op kmsg.ACLOperation, resource auth.Resource) bool {
	return !c.ChecksACLs(*c.listener) || c.Allows(c.client, op, resource)
}

// authorize fails unless the client may do an operation.
// The log names the resource, but the error does not, since the client may know a topic only by its id.
func (c *call) authorize(op kmsg.ACLOperation, resource auth.Resource) error {
	if c.isAllowed(op, resource) {
		return nil
	}

	if c.denialLog.Allow() {
		c.Log.Warn("denied", "principal", c.client.Principal, "host", c.client.Host, "api", c.key.Name(),
			"operation", op, "type", resource.Type, "name", truncate(resource.Name, maxLoggedName))
	}
	return kafkaerr.New(denialCodes[resource.Type], "no ACL allows %s to %s this %s", c.client.Principal, op, resource.Type)
}

// isInterBroker reports whether the request is one that Kafka's brokers send each other.
// For those, ClusterAction on the cluster takes the place of the rights to topics.
func (c *call) isInterBroker() bool {
	if c.key == kmsg.AddPartitionsToTxn {
		return c.version >= addPartitionsInterBrokerVersion
	}
	return c.key == kmsg.OffsetForLeaderEpoch
}

// topicFor finds a topic by its id, or else by its name, and authorizes an operation on it.
// A client that lacks the right does not learn whether a name exists.
func (c *call) topicFor(op kmsg.ACLOperation, name string, id topic.ID) (*topic.Topic, error) {
	t, notFound := c.topics.find(name, id)
	if c.isInterBroker() && c.isAllowed(auth.ClusterAction, auth.Cluster) {
		return t, notFound
	}
	if notFound != nil && id != (topic.ID{}) {
		// An unknown id has no name that an ACL could apply to.
		return nil, notFound
	}

	if t != nil {
		name = t.Name
	}
	if err := c.authorize(op, auth.Topic(name)); err != nil {
		return nil, err
	}
	return t, notFound
}

// partitionFor finds a partition, and authorizes an operation on its topic as topicFor does.
func (c *call) partitionFor(op kmsg.ACLOperation, name string, id topic.ID, index int32) (*topic.Topic, topic.Partition, error) {
	t, err := c.topicFor(op, name, id)
	if err != nil {
		return nil, 0, err
	}
	if !hasPartition(t, index) {
		return nil, 0, catalog.ErrNoTopic
	}
	return t, t.Partition(index), nil
}

// visibleTopic returns a partition's topic, or nil if it has been deleted or the client may not describe it.
func (c *call) visibleTopic(id topic.Partition) *topic.Topic {
	t := c.topics.byPartition(id)
	if t == nil || !c.isAllowed(auth.Describe, auth.Topic(t.Name)) {
		return nil
	}
	return t
}

// supportedOperations has the operations that Kafka defines for each type of resource.
var supportedOperations = map[kmsg.ACLResourceType][]kmsg.ACLOperation{
	kmsg.ACLResourceTypeTopic: {
		auth.Read, auth.Write, auth.Create, auth.Delete, auth.Alter, auth.Describe, auth.DescribeConfigs, auth.AlterConfigs,
	},
	kmsg.ACLResourceTypeGroup: {
		auth.Read, auth.Delete, auth.Describe, auth.DescribeConfigs, auth.AlterConfigs,
	},
	kmsg.ACLResourceTypeCluster: {
		auth.Create, auth.Alter, auth.Describe, auth.ClusterAction, auth.DescribeConfigs, auth.AlterConfigs, auth.IdempotentWrite,
	},
}

// authorizedOperations returns an authorized_operations field (KIP-430), which has a bit for each allowed operation.
func (c *call) authorizedOperations(requested bool, resource auth.Resource) int32 {
	if !requested {
		return operationsOmitted
	}

	var bits int32
	for _, op := range supportedOperations[resource.Type] {
		if c.isAllowed(op, resource) {
			bits |= 1 << op
		}
	}
	return bits
}

// authorizedClusterOperations is authorizedOperations for the cluster, which the client must be allowed to describe.
func (c *call) authorizedClusterOperations(requested bool) int32 {
	if requested && !c.isAllowed(auth.Describe, auth.Cluster) {
		return 0
	}
	return c.authorizedOperations(requested, auth.Cluster)
}
