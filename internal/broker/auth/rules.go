package auth

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Rules decide what clients may do. They are ACLs, indexed by principal.
type Rules map[string][]ACL

// NewRules indexes ACLs.
func NewRules(acls []ACL) Rules {
	rules := Rules{}
	for _, acl := range acls {
		rules[acl.Principal] = append(rules[acl.Principal], acl)
	}
	return rules
}

// Allow reports whether some ACL allows an operation on a resource, and none denies it.
func (r Rules) Allow(client Client, op kmsg.ACLOperation, resource Resource) bool {
	allowed := false
	for acl := range r.applicable(client, op, resource.Type) {
		if !acl.coversName(resource.Name) {
			continue
		}
		if acl.Permission != allow {
			return false
		}
		allowed = true
	}
	return allowed
}

// AllowSome reports whether an operation is allowed on at least one resource of a type, whether or not that exists.
func (r Rules) AllowSome(client Client, op kmsg.ACLOperation, resourceType kmsg.ACLResourceType) bool {
	for acl := range r.applicable(client, op, resourceType) {
		if acl.Permission != allow {
			continue
		}

		// Try one resource that this ACL allows. For a prefix, take a name that no literal ACL would deny.
		example := acl.Resource
		if acl.Pattern == prefixed {
			example.Name += "\x00"
		}
		if r.Allow(client, op, example) {
			return true
		}
	}
	return false
}

// applicable yields the ACLs that apply to a client, an operation and a type of resource, whatever names they cover.
func (r Rules) applicable(client Client, op kmsg.ACLOperation, resourceType kmsg.ACLResourceType) iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		// goPrincipal is usually empty, which finds nothing, since no ACL has an empty principal.
		for _, principal := range [...]string{client.Principal, client.goPrincipal, wildcardPrincipal} {
			for _, acl := range r[principal] {
				applies := acl.Type == resourceType && client.isAt(acl.Host) && acl.coversOperation(op)
				if applies && !yield(acl) {
					return
				}
			}
		}
	}
}
