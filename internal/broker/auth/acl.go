// Package auth decides who a client is and what it may do, by Kafka's rules. It does no I/O
// but to read the files of TLS. Whatever no ACL allows is denied, and no error holds a secret.
package auth

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// The operations.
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
	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	allow, deny       = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny

	wildcard, everyone = "*", "User:*"
	// MaxName bounds the name of a resource, a principal or a user.
	MaxName = 1000
)

// A Resource is what an operation is done to.
type Resource struct {
	Type kmsg.ACLResourceType
	Name string
}

// Cluster is the resource of whatever belongs to no topic, group or transactional id.
var Cluster = Resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"}

// Topic names a topic.
func Topic(name string) Resource { return Resource{kmsg.ACLResourceTypeTopic, name} }

// Group names a consumer group.
func Group(id string) Resource { return Resource{kmsg.ACLResourceTypeGroup, id} }

// Transaction names a transactional id.
func Transaction(id string) Resource { return Resource{kmsg.ACLResourceTypeTransactionalId, id} }

// An ACL allows or denies an operation.
type ACL struct {
	Resource
	Pattern         kmsg.ACLResourcePatternType
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// Check fails for an ACL that cannot be stored.
func (a ACL) Check() error {
	var why string
	switch kind, _, ok := strings.Cut(a.Principal, ":"); {
	case a.Type <= kmsg.ACLResourceTypeAny, a.Pattern != literal && a.Pattern != prefixed, a.Operation <= kmsg.ACLOperationAny, a.Permission != allow && a.Permission != deny:
		why = "its kind of resource, its pattern, its operation and its permission must each be one, and not ANY"
	case a.Name == "" || a.Type == Cluster.Type && a.Resource != Cluster:
		why = "its resource needs a name, and the cluster's is " + Cluster.Name
	case !ok || kind == "":
		why = "its principal must be of the form User:NAME"
	case max(len(a.Name), len(a.Principal)) > MaxName || len(a.Host) > 255:
		return kafkaerr.New(kerr.InvalidRequest, "an ACL's resource and principal can have %d bytes each, and its host 255", MaxName)
	default:
		return nil
	}
	return kafkaerr.New(kerr.InvalidRequest, "the ACL is invalid: %s", why)
}

func (a ACL) covers(name string) bool {
	if a.Pattern == prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == wildcard
}

// governs reports whether a has a say in an operation. To be allowed more implies being allowed to describe.
func (a ACL) governs(op kmsg.ACLOperation) bool {
	implied := op == Describe && slices.Contains([]kmsg.ACLOperation{Read, Write, Delete, Alter}, a.Operation) || op == DescribeConfigs && a.Operation == AlterConfigs
	return a.Operation == op || a.Operation == kmsg.ACLOperationAll || implied && a.Permission == allow
}

// A Filter selects ACLs.
type Filter kmsg.DeleteACLsRequestFilter

// Check fails for a filter with a field of no known value.
func (f Filter) Check() error {
	if f.ResourceType <= 0 || f.ResourcePatternType <= 0 || f.Operation <= 0 || f.PermissionType <= 0 {
		return kafkaerr.New(kerr.InvalidRequest, "the filter has a field of an unknown value")
	}
	return nil
}

// Matches reports whether f selects a.
func (f Filter) Matches(a ACL) bool {
	is := func(wanted *string, value string) bool { return wanted == nil || *wanted == value }
	named := is(f.ResourceName, a.Name) && (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == a.Pattern)
	if f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch {
		named = f.ResourceName == nil || a.covers(*f.ResourceName)
	}
	return named && is(f.Principal, a.Principal) && is(f.Host, a.Host) && (f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == a.Type) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) && (f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == a.Permission)
}

// Rules are ACLs by principal.
type Rules map[string][]ACL

// NewRules indexes ACLs.
func NewRules(acls []ACL) Rules {
	r := Rules{}
	for _, a := range acls {
		r[a.Principal] = append(r[a.Principal], a)
	}
	return r
}

func (r Rules) of(who Client, op kmsg.ACLOperation, kind kmsg.ACLResourceType) func(func(ACL) bool) {
	return func(yield func(ACL) bool) {
		for _, principal := range [...]string{who.Principal, who.goPrincipal, everyone} { // no ACL has an empty principal
			for _, a := range r[principal] {
				if a.Type == kind && who.isAt(a.Host) && a.governs(op) && !yield(a) {
					return
				}
			}
		}
	}
}

// Allow reports whether some ACL allows an operation, and none denies it.
func (r Rules) Allow(who Client, op kmsg.ACLOperation, on Resource) (allowed bool) {
	for a := range r.of(who, op, on.Type) {
		if a.covers(on.Name) {
			if allowed = a.Permission == allow; !allowed {
				break
			}
		}
	}
	return allowed
}

// AllowSome reports whether an operation is allowed on any resource of a kind.
func (r Rules) AllowSome(who Client, op kmsg.ACLOperation, kind kmsg.ACLResourceType) bool {
	for a := range r.of(who, op, kind) {
		if a.Pattern == prefixed {
			a.Name += "\x00" // a name that no literal denies
		}
		if a.Permission == allow && r.Allow(who, op, a.Resource) {
			return true
		}
	}
	return false
}
