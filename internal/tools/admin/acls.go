package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An ACL is one rule. Error says why it could not be created or deleted.
type ACL struct {
	Principal    string `json:"principal"`
	Permission   string `json:"permission"`
	Operation    string `json:"operation"`
	ResourceType string `json:"resourceType"`
	Name         string `json:"name"`
	Pattern      string `json:"pattern"`
	Host         string `json:"host"`
	Error        string `json:"error,omitempty"`
}

func (a ACL) String() string {
	return strings.Join([]string{a.Principal, a.ResourceType, a.Name, a.Pattern, a.Permission, a.Operation, a.Host}, " ")
}

// aclResults gathers the ACLs in a broker's answers, and their failures.
type aclResults struct {
	acls     []ACL
	failures []error
}

func (r *aclResults) add(e entry, err error) {
	acl := ACL{
		Principal:    e.principal,
		Permission:   word(e.permission),
		Operation:    word(e.operation),
		ResourceType: word(e.kind),
		Name:         e.name,
		Pattern:      word(e.pattern),
		Host:         e.host,
	}
	if err != nil {
		acl.Error = err.Error()
		r.failures = append(r.failures, fmt.Errorf("ACL %s: %w", acl, err))
	}
	r.acls = append(r.acls, acl)
}

// sorted lists an ACL once although several filters matched it.
func (r *aclResults) sorted() ([]ACL, error) {
	slices.SortFunc(r.acls, func(a, b ACL) int { return strings.Compare(a.String(), b.String()) })
	return append([]ACL{}, slices.Compact(r.acls)...), errors.Join(r.failures...)
}

// optional returns the protocol's null, which matches any, for an empty string.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// ListACLs returns the ACLs that a filter matches.
func (c *Client) ListACLs(ctx context.Context, filter *ACLSpec) ([]ACL, error) {
	var results aclResults
	for _, e := range filter.entries("") {
		request := kmsg.DescribeACLsRequest{
			ResourceType: e.kind, ResourceName: optional(e.name), ResourcePatternType: e.pattern,
			Principal: optional(e.principal), Host: optional(e.host), Operation: e.operation, PermissionType: e.permission,
		}
		response, err := request.RequestWith(ctx, c.kafka)
		if err == nil {
			err = answerError(response.ErrorCode, response.ErrorMessage)
		}
		if err != nil {
			return nil, fmt.Errorf("list ACLs: %w", Explain(err))
		}
		for _, r := range response.Resources {
			on := resource{r.ResourceType, r.ResourceName}
			for _, a := range r.ACLs {
				results.add(entry{on, r.ResourcePatternType, a.Principal, a.Host, a.Operation, a.PermissionType}, nil)
			}
		}
	}
	return results.sorted()
}

// CreateACLs creates those that a spec stands for. One that exists already is no error.
func (c *Client) CreateACLs(ctx context.Context, spec *ACLSpec) ([]ACL, error) {
	entries := spec.entries("*")
	request := kmsg.NewPtrCreateACLsRequest()
	for _, e := range entries {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: e.kind, ResourceName: e.name, ResourcePatternType: e.pattern,
			Principal: e.principal, Host: e.host, Operation: e.operation, PermissionType: e.permission,
		})
	}
	response, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, fmt.Errorf("create ACLs: %w", Explain(err))
	}
	if len(response.Results) != len(entries) {
		return nil, fmt.Errorf("create ACLs: the broker answered for %d of %d", len(response.Results), len(entries))
	}

	var results aclResults
	for i, result := range response.Results {
		results.add(entries[i], answerError(result.ErrorCode, result.ErrorMessage))
	}
	return results.sorted()
}

// DeleteACLs deletes the ACLs that a filter matches, and returns them.
func (c *Client) DeleteACLs(ctx context.Context, filter *ACLSpec) ([]ACL, error) {
	request := kmsg.NewPtrDeleteACLsRequest()
	for _, e := range filter.entries("") {
		request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: e.kind, ResourceName: optional(e.name), ResourcePatternType: e.pattern,
			Principal: optional(e.principal), Host: optional(e.host), Operation: e.operation, PermissionType: e.permission,
		})
	}
	response, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, fmt.Errorf("delete ACLs: %w", Explain(err))
	}

	var results aclResults
	for _, result := range response.Results {
		if err := answerError(result.ErrorCode, result.ErrorMessage); err != nil {
			results.failures = append(results.failures, fmt.Errorf("delete ACLs: %w", err))
		}
		for _, a := range result.MatchingACLs {
			on := resource{a.ResourceType, a.ResourceName}
			deleted := entry{on, a.ResourcePatternType, a.Principal, a.Host, a.Operation, a.PermissionType}
			results.add(deleted, answerError(a.ErrorCode, a.ErrorMessage))
		}
	}
	if len(results.acls) == 0 && len(results.failures) == 0 {
		return []ACL{}, errors.New("no ACL matches, so none was deleted")
	}
	return results.sorted()
}
