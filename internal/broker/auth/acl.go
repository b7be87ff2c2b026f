package auth

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// These are the operations that an ACL can allow or deny.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

const (
	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed

	allow = kmsg.ACLPermissionTypeAllow
	deny  = kmsg.ACLPermissionTypeDeny

	// wildcard stands for every name of a resource, or for every host.
	wildcard          = "*"
	wildcardPrincipal = "User:*"
)

const (
	// MaxName bounds the bytes in the name of a resource, a principal or a user.
	MaxName = 1000
	maxHost = 255
)

// A Resource is what an operation is done to.
type Resource struct {
	Type kmsg.ACLResourceType
	Name string
}

// Cluster is the resource of whatever belongs to no topic, group or transactional id.
var Cluster = Resource{Type: kmsg.ACLResourceTypeCluster, Name: "kafka-cluster"}

// Topic returns the resource of a topic.
func Topic(name string) Resource { return Resource{Type: kmsg.ACLResourceTypeTopic, Name: name} }

// Group returns the resource of a consumer group.
func Group(id string) Resource { return Resource{Type: kmsg.ACLResourceTypeGroup, Name: id} }

// TransactionalID returns the resource of a transactional id.
func TransactionalID(id string) Resource {
	return Resource{Type: kmsg.ACLResourceTypeTransactionalId, Name: id}
}

// An ACL allows or denies an operation to a principal at a host, on the resources that its name and pattern cover.
type ACL struct {
	Resource
	Pattern    kmsg.ACLResourcePatternType
	Principal  string
	Host       string
	Operation  kmsg.ACLOperation
	Permission kmsg.ACLPermissionType
}

// Check fails for an ACL that cannot be stored.
func (a ACL) Check() error {
	invalid := func(why string) error { return kafkaerr.New(kerr.InvalidRequest, "the ACL is invalid: %s", why) }
	misnamedCluster := a.Type == Cluster.Type && a.Name != Cluster.Name
	principalType, _, hasColon := strings.Cut(a.Principal, ":")

	switch {
	case !a.isConcrete():
		return invalid("its kind of resource, its pattern, its operation and its permission must each be one, and not ANY")
	case a.Name == "" || misnamedCluster:
		return invalid("its resource needs a name, and the cluster's is " + Cluster.Name)
	case !hasColon || principalType == "":
		return invalid("its principal must be of the form User:NAME")
	case len(a.Name) > MaxName || len(a.Principal) > MaxName || len(a.Host) > maxHost:
		return kafkaerr.New(kerr.InvalidRequest,
			"an ACL's resource and principal can have %d bytes each, and its host %d", MaxName, maxHost)
	default:
		return nil
	}
}

// isConcrete reports whether no field is UNKNOWN, or has a value that only a filter may have, such as ANY.
func (a ACL) isConcrete() bool {
	return a.Type > kmsg.ACLResourceTypeAny &&
		a.Operation > kmsg.ACLOperationAny &&
		(a.Pattern == literal || a.Pattern == prefixed) &&
		(a.Permission == allow || a.Permission == deny)
}

// coversName reports whether the ACL applies to the resource of its type that has this name.
func (a ACL) coversName(name string) bool {
	if a.Pattern == prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == wildcard
}

// coversOperation reports whether the ACL applies to an operation.
// As in Kafka, allowing some operations also allows describing, but denying them does not deny it.
func (a ACL) coversOperation(op kmsg.ACLOperation) bool {
	if a.Operation == op || a.Operation == kmsg.ACLOperationAll {
		return true
	}
	if a.Permission != allow {
		return false
	}

	switch a.Operation {
	case Read, Write, Delete, Alter:
		return op == Describe
	case AlterConfigs:
		return op == DescribeConfigs
	default:
		return false
	}
}

// A Filter selects ACLs, for DescribeAcls and DeleteAcls. A field that is nil or ANY matches every ACL.
type Filter kmsg.DeleteACLsRequestFilter

// Check fails for a filter with a field of no known value.
func (f Filter) Check() error {
	if f.ResourceType <= 0 || f.ResourcePatternType <= 0 || f.Operation <= 0 || f.PermissionType <= 0 {
		return kafkaerr.New(kerr.InvalidRequest, "the filter has a field of an unknown value")
	}
	return nil
}

// Matches reports whether the filter selects an ACL.
func (f Filter) Matches(a ACL) bool {
	return f.matchesPattern(a) &&
		nilOrEqual(f.Principal, a.Principal) &&
		nilOrEqual(f.Host, a.Host) &&
		(f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == a.Type) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == a.Permission)
}

// matchesPattern compares the filter's resource name and pattern type with an ACL's.
func (f Filter) matchesPattern(a ACL) bool {
	switch f.ResourcePatternType {
	case kmsg.ACLResourcePatternTypeMatch:
		// MATCH selects every ACL that applies to the named resource, prefixes and the wildcard included.
		return f.ResourceName == nil || a.coversName(*f.ResourceName)
	case kmsg.ACLResourcePatternTypeAny, a.Pattern:
		return nilOrEqual(f.ResourceName, a.Name)
	default:
		return false
	}
}

func nilOrEqual(wanted *string, value string) bool { return wanted == nil || *wanted == value }
