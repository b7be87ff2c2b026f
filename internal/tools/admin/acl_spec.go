package admin

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// clusterName is the name that Kafka gives the one resource of type cluster.
const clusterName = "kafka-cluster"

// Operations are the names of what an ACL allows or denies.
var Operations = []string{
	"all", "read", "write", "create", "delete", "alter", "describe",
	"cluster-action", "describe-configs", "alter-configs", "idempotent-write",
}

// An ACLSpec stands for an ACL for each combination of its fields. As a filter, a field that is empty matches any.
// Its errors name the flags that set its fields.
type ACLSpec struct {
	Principals, Hosts, Operations    []string
	Topics, Groups, TransactionalIDs []string
	Cluster                          bool
	// Pattern is literal or prefixed, and in a filter also any or match.
	Pattern string
	// Permission is allow or deny, and in a filter also any.
	Permission string
	// Producer and Consumer add the operations that such a client needs on each resource. A filter has neither.
	Producer, Consumer bool
}

type resource struct {
	kind kmsg.ACLResourceType
	name string
}

func (s *ACLSpec) resources() (resources []resource) {
	add := func(kind kmsg.ACLResourceType, names ...string) {
		for _, name := range names {
			resources = append(resources, resource{kind, name})
		}
	}
	add(kmsg.ACLResourceTypeTopic, s.Topics...)
	add(kmsg.ACLResourceTypeGroup, s.Groups...)
	add(kmsg.ACLResourceTypeTransactionalId, s.TransactionalIDs...)
	if s.Cluster {
		add(kmsg.ACLResourceTypeCluster, clusterName)
	}
	return resources
}

// MatchesAll reports whether a filter names no principal, host, operation or resource.
func (s *ACLSpec) MatchesAll() bool {
	return len(s.Principals)+len(s.Hosts)+len(s.Operations)+len(s.resources()) == 0
}

// CheckFilter refuses a filter that is malformed.
func (s *ACLSpec) CheckFilter() error {
	// An empty value is most often a shell's variable that was not set, and must not widen a filter.
	if slices.Contains(slices.Concat(s.Principals, s.Hosts, s.Topics, s.Groups, s.TransactionalIDs), "") {
		return errors.New("a principal, a host or a resource's name cannot be empty")
	}
	for _, principal := range s.Principals {
		if kind, name, _ := strings.Cut(principal, ":"); kind == "" || name == "" {
			return fmt.Errorf("--principal takes a type and a name, such as User:alice, and not %q", principal)
		}
	}
	for _, name := range s.operationNames() {
		if operation, err := kmsg.ParseACLOperation(name); err != nil || operation == kmsg.ACLOperationAny {
			return fmt.Errorf("--operation takes %s, and not %q", strings.Join(Operations, ", "), name)
		}
	}
	return nil
}

// CheckNew refuses a spec that would create no ACL, or ones that could not do what was meant.
func (s *ACLSpec) CheckNew() error {
	hasRole := s.Producer || s.Consumer
	switch {
	case len(s.Principals) == 0:
		return errors.New("name a --principal, such as User:alice")
	case len(s.resources()) == 0:
		return errors.New("name a resource with --topic, --group, --transactional-id or --cluster")
	case len(s.Operations) == 0 && !hasRole:
		return errors.New("name an --operation, or give --producer or --consumer")
	case hasRole && len(s.Topics) == 0:
		return errors.New("--producer and --consumer need a --topic")
	case s.Cluster && s.Pattern == "prefixed":
		return errors.New("--cluster takes no --pattern")
	}
	for _, r := range s.resources() {
		if len(s.operationsOn(r.kind)) == 0 {
			return fmt.Errorf("name an --operation for the %s, since this kind of client needs none on it", word(r.kind))
		}
		if r.name != "*" && strings.HasSuffix(r.name, "*") {
			return fmt.Errorf("* is a wildcard only by itself, and not in %q; leave it out, and add --pattern prefixed", r.name)
		}
	}
	for _, host := range s.Hosts {
		if host != "*" && net.ParseIP(host) == nil {
			return fmt.Errorf("--host takes an IP address or *, and not %q, which no client would match", host)
		}
	}
	return s.CheckFilter()
}

// operationNames splits each of Operations at its commas, and keeps an empty name for CheckFilter to refuse.
func (s *ACLSpec) operationNames() (names []string) {
	for _, list := range s.Operations {
		names = append(names, strings.Split(list, ",")...)
	}
	return names
}

// operationsOn returns the operations on a kind of resource. Read and write each imply describe.
func (s *ACLSpec) operationsOn(kind kmsg.ACLResourceType) (operations []kmsg.ACLOperation) {
	for _, name := range s.operationNames() {
		operation, _ := kmsg.ParseACLOperation(name) // CheckFilter has refused a wrong name.
		operations = append(operations, operation)
	}
	if s.Producer && (kind == kmsg.ACLResourceTypeTopic || kind == kmsg.ACLResourceTypeTransactionalId) {
		operations = append(operations, kmsg.ACLOperationWrite)
	}
	if s.Consumer && (kind == kmsg.ACLResourceTypeTopic || kind == kmsg.ACLResourceTypeGroup) {
		operations = append(operations, kmsg.ACLOperationRead)
	}
	slices.Sort(operations)
	return slices.Compact(operations)
}

// An entry is an ACL or a filter, in the protocol's terms. In a filter, an empty string matches any.
type entry struct {
	resource
	pattern         kmsg.ACLResourcePatternType
	principal, host string
	operation       kmsg.ACLOperation
	permission      kmsg.ACLPermissionType
}

// entries returns each combination. anyHost stands in if the spec names no host.
func (s *ACLSpec) entries(anyHost string) (entries []entry) {
	// The flags take only words that these know.
	pattern, _ := kmsg.ParseACLResourcePatternType(s.Pattern)
	permission, _ := kmsg.ParseACLPermissionType(s.Permission)
	for _, r := range orElse(s.resources(), resource{kind: kmsg.ACLResourceTypeAny}) {
		for _, principal := range orElse(s.Principals, "") {
			for _, host := range orElse(s.Hosts, anyHost) {
				for _, operation := range orElse(s.operationsOn(r.kind), kmsg.ACLOperationAny) {
					entries = append(entries, entry{r, pattern, principal, host, operation, permission})
				}
			}
		}
	}
	return entries
}

func orElse[T any](values []T, fallback T) []T {
	if len(values) == 0 {
		return []T{fallback}
	}
	return values
}

// word spells one of the protocol's constants as the flags do.
func word(constant fmt.Stringer) string {
	return strings.ReplaceAll(strings.ToLower(constant.String()), "_", "-")
}
