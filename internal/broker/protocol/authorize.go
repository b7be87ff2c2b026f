package protocol

import (
	"cmp"
	"crypto/tls"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Security says how clients prove who they are. If they do, ACLs are enforced.
type Security struct {
	TLS        *tls.Config
	MutualTLS  bool
	Mechanisms []string          // of SASL
	Users      []auth.Credential // in place of the catalog's of the same names
	SuperUsers []string
}

// Authenticates reports whether clients must say who they are.
func (s Security) Authenticates() bool { return s.MutualTLS || len(s.Mechanisms) > 0 }

// guard is the catalog's ACLs and users, in memory. It is never changed once it is shared.
type guard struct {
	acls   []auth.ACL
	rules  auth.Rules
	stored auth.Users
	users  auth.Users // with those of Security
}

func (c *conn) unchecked() bool {
	return !c.Authenticates() || c.client.IsAnyOf(c.SuperUsers)
}

// can is for what is left out of an answer in silence.
func (c *call) can(op kmsg.ACLOperation, on auth.Resource) bool {
	return c.unchecked() || c.guard.Load().rules.Allow(c.client, op, on)
}

var denials = map[kmsg.ACLResourceType]*kerr.Error{
	kmsg.ACLResourceTypeTopic: kerr.TopicAuthorizationFailed, kmsg.ACLResourceTypeGroup: kerr.GroupAuthorizationFailed,
	kmsg.ACLResourceTypeCluster: kerr.ClusterAuthorizationFailed, kmsg.ACLResourceTypeTransactionalId: kerr.TransactionalIDAuthorizationFailed,
}

// may fails unless the client is allowed an operation. Only the log names the resource, which the client may know by an id alone.
func (c *call) may(op kmsg.ACLOperation, on auth.Resource) error {
	if c.can(op, on) {
		return nil
	}
	if c.denialLog.Allow() {
		c.Log.Warn("denied", "principal", c.client.Principal, "host", c.client.Host, "api", c.key.Name(), "operation", op, "type", on.Type, "name", on.Name[:min(len(on.Name), 300)])
	}
	return kafkaerr.New(denials[on.Type], "no ACL allows %s to %s this %s", c.client.Principal, op, on.Type)
}

func (c *call) mayCreate(name string) error {
	if c.can(auth.Create, auth.Cluster) {
		return nil
	}
	return c.may(auth.Create, auth.Topic(name))
}

// isBetweenBrokers reports whether the request is one that Kafka's brokers send each other.
// For those, ClusterAction on the cluster takes the place of the rights to topics.
func (c *call) isBetweenBrokers() bool {
	return c.key == kmsg.OffsetForLeaderEpoch || c.key == kmsg.AddPartitionsToTxn && c.version >= 4
}

// topicFor finds a topic by its id, or else its name, for an operation. Without the right, a client does not learn whether a name exists.
func (c *call) topicFor(op kmsg.ACLOperation, name string, id topic.ID) (*topic.Topic, error) {
	t, err := c.topics.find(name, id)
	if c.isBetweenBrokers() && c.can(auth.ClusterAction, auth.Cluster) {
		return t, err
	}
	if err == nil {
		name = t.Name
	} else if id != (topic.ID{}) {
		return nil, err
	}
	if err = cmp.Or(c.may(op, auth.Topic(name)), err); err != nil {
		return nil, err
	}
	return t, nil
}

// topicToDelete finds a topic for DeleteTopics. The right to delete on the cluster covers every topic, even one
// that has a denial. Otherwise a topic that is given by name needs the right to describe it as well.
// A topic that the client may describe but not delete is returned beside the error, since the answer names it.
func (c *call) topicToDelete(name string, id topic.ID) (*topic.Topic, error) {
	if c.can(auth.Delete, auth.Cluster) {
		return c.topics.find(name, id)
	}
	if id != (topic.ID{}) {
		t, err := c.topicFor(auth.Delete, "", id)
		if err == nil {
			return t, nil
		}
		t, _ = c.topicFor(auth.Describe, "", id)
		return t, err
	}
	t, err := c.topicFor(auth.Describe, name, id)
	if err != nil {
		return nil, err
	}
	return t, c.may(auth.Delete, auth.Topic(name))
}

// partitionFor finds a partition as topicFor does its topic.
func (c *call) partitionFor(op kmsg.ACLOperation, name string, id topic.ID, index int32) (*topic.Topic, topic.Partition, error) {
	t, err := c.topicFor(op, name, id)
	if err != nil {
		return nil, 0, err
	} else if index < 0 || index >= t.Partitions {
		return nil, 0, catalog.ErrNoTopic
	}
	return t, t.Partition(index), nil
}

// visible returns a partition's topic, or nil if it has been deleted or the client may not know of it.
func (c *call) visible(id topic.Partition) *topic.Topic {
	if t := c.topics.of(id); t != nil && c.can(auth.Describe, auth.Topic(t.Name)) {
		return t
	}
	return nil
}

var operationsOn = map[kmsg.ACLResourceType][]kmsg.ACLOperation{
	kmsg.ACLResourceTypeTopic:   {auth.Read, auth.Write, auth.Create, auth.Delete, auth.Alter, auth.Describe, auth.DescribeConfigs, auth.AlterConfigs},
	kmsg.ACLResourceTypeGroup:   {auth.Read, auth.Delete, auth.Describe, auth.DescribeConfigs, auth.AlterConfigs},
	kmsg.ACLResourceTypeCluster: {auth.Create, auth.Alter, auth.Describe, auth.ClusterAction, auth.DescribeConfigs, auth.AlterConfigs, auth.IdempotentWrite},
}

// operations returns what the client may do, as bits.
func (c *call) operations(asked bool, on auth.Resource) (bits int32) {
	if !asked {
		return math.MinInt32
	}
	for _, op := range operationsOn[on.Type] {
		if c.can(op, on) {
			bits |= 1 << op
		}
	}
	return bits
}
