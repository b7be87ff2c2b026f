package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file serves DescribeAcls, CreateAcls and DeleteAcls.

// authorizeACLRequest fails unless the broker enforces ACLs and the client may do op on the cluster.
func (c *call) authorizeACLRequest(op kmsg.ACLOperation) error {
	if !c.Authenticates() {
		return kafkaerr.New(kerr.SecurityDisabled, "ACLs need a broker with --sasl, --tls-client-ca or --acls")
	}
	return c.authorize(op, auth.Cluster)
}

func (c *call) handleDescribeACLs(request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	response := &kmsg.DescribeACLsResponse{}
	filter := auth.Filter{
		ResourceType:        request.ResourceType,
		ResourceName:        request.ResourceName,
		ResourcePatternType: request.ResourcePatternType,
		Principal:           request.Principal,
		Host:                request.Host,
		Operation:           request.Operation,
		PermissionType:      request.PermissionType,
	}
	if err := cmp.Or(c.authorizeACLRequest(auth.Describe), filter.Check()); err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}

	// Consecutive ACLs of one resource pattern share an entry of the response.
	var previous auth.ACL
	for _, acl := range c.access.Load().acls {
		if !filter.Matches(acl) {
			continue
		}
		if acl.Resource != previous.Resource || acl.Pattern != previous.Pattern {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType:        acl.Type,
				ResourceName:        acl.Name,
				ResourcePatternType: acl.Pattern,
			})
		}
		last := &response.Resources[len(response.Resources)-1]
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal:      acl.Principal,
			Host:           acl.Host,
			Operation:      acl.Operation,
			PermissionType: acl.Permission,
		})
		previous = acl
	}
	return response
}

func (c *call) handleCreateACLs(request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	denial := c.authorizeACLRequest(auth.Alter)
	refusals := make([]error, len(request.Creations))
	var accepted []auth.ACL
	for i, wanted := range request.Creations {
		acl := auth.ACL{
			Resource:   auth.Resource{Type: wanted.ResourceType, Name: wanted.ResourceName},
			Pattern:    wanted.ResourcePatternType,
			Principal:  wanted.Principal,
			Host:       wanted.Host,
			Operation:  wanted.Operation,
			Permission: wanted.PermissionType,
		}
		refusals[i] = cmp.Or(denial, acl.Check())
		if refusals[i] == nil {
			accepted = append(accepted, acl)
		}
	}

	err := c.addACLs(accepted)

	response := &kmsg.CreateACLsResponse{Results: make([]kmsg.CreateACLsResponseResult, len(refusals))}
	for i, refusal := range refusals {
		result := &response.Results[i]
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(cmp.Or(refusal, err))
	}
	return response
}

func (c *call) addACLs(acls []auth.ACL) error {
	if len(acls) == 0 {
		return nil
	}

	addErr := c.Catalog.AddACLs(c.ctx, acls)
	reloadErr := c.reloadAccess(c.ctx)
	if err := cmp.Or(addErr, reloadErr); err != nil {
		return err
	}
	c.logACLs("added an ACL", acls)
	return nil
}

func (c *call) handleDeleteACLs(request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	response := &kmsg.DeleteACLsResponse{}
	denial := c.authorizeACLRequest(auth.Alter)
	for _, filter := range request.Filters {
		var deleted []auth.ACL
		err := denial
		if err == nil {
			deleted, err = c.deleteACLs(auth.Filter(filter))
		}

		var result kmsg.DeleteACLsResponseResult
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		for _, acl := range deleted {
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType:        acl.Type,
				ResourceName:        acl.Name,
				ResourcePatternType: acl.Pattern,
				Principal:           acl.Principal,
				Host:                acl.Host,
				Operation:           acl.Operation,
				PermissionType:      acl.Permission,
			})
		}
		response.Results = append(response.Results, result)
	}
	return response
}

func (c *call) deleteACLs(filter auth.Filter) ([]auth.ACL, error) {
	if err := filter.Check(); err != nil {
		return nil, err
	}

	deleted, deleteErr := c.Catalog.DeleteACLs(c.ctx, filter)
	reloadErr := c.reloadAccess(c.ctx)
	if err := cmp.Or(deleteErr, reloadErr); err != nil {
		return nil, err
	}
	c.logACLs("deleted an ACL", deleted)
	return deleted, nil
}

func (c *call) logACLs(message string, acls []auth.ACL) {
	for _, acl := range acls {
		c.Log.Info(message, "by", c.client.Principal,
			"principal", acl.Principal, "host", acl.Host, "permission", acl.Permission, "operation", acl.Operation,
			"type", acl.Type, "pattern", acl.Pattern, "name", acl.Name)
	}
}
