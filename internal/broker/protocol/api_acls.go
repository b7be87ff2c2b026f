package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

func (c *call) mayManageACLs(op kmsg.ACLOperation) error {
	if !c.Authenticates() {
		return kafkaerr.New(kerr.SecurityDisabled, "ACLs need a broker with --sasl or --tls-client-ca")
	}
	return c.may(op, auth.Cluster)
}

func (c *call) describeACLs(request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	response, filter := &kmsg.DescribeACLsResponse{}, auth.Filter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	}
	if err := cmp.Or(c.mayManageACLs(auth.Describe), filter.Check()); err != nil {
		response.ErrorCode, response.ErrorMessage = c.explain(err)
		return response
	}
	var previous auth.ACL
	for _, a := range c.guard.Load().acls {
		if !filter.Matches(a) {
			continue
		}
		if a.Resource != previous.Resource || a.Pattern != previous.Pattern {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.Type, ResourceName: a.Name, ResourcePatternType: a.Pattern})
		}
		last := &response.Resources[len(response.Resources)-1]
		last.ACLs, previous = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission}), a
	}
	return response
}

func (c *call) logACL(message string, a auth.ACL) {
	c.Log.Info(message, "by", c.client.Principal, "principal", a.Principal, "host", a.Host, "permission", a.Permission, "operation", a.Operation,
		"type", a.Type, "pattern", a.Pattern, "name", a.Name)
}

func (c *call) createACLs(request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	denial, refusals := c.mayManageACLs(auth.Alter), make([]error, len(request.Creations))
	var acls []auth.ACL
	for i, wanted := range request.Creations {
		a := auth.ACL{
			Resource: auth.Resource{Type: wanted.ResourceType, Name: wanted.ResourceName}, Pattern: wanted.ResourcePatternType,
			Principal: wanted.Principal, Host: wanted.Host, Operation: wanted.Operation, Permission: wanted.PermissionType,
		}
		if refusals[i] = cmp.Or(denial, a.Check()); refusals[i] == nil {
			acls = append(acls, a)
		}
	}
	var err error
	if len(acls) > 0 {
		err = c.changeAccess(c.ctx, c.Catalog.AddACLs(c.ctx, acls))
	}
	for i := 0; i < len(acls) && err == nil; i++ {
		c.logACL("added an ACL", acls[i])
	}
	response := &kmsg.CreateACLsResponse{Results: make([]kmsg.CreateACLsResponseResult, len(refusals))}
	for i, refused := range refusals {
		response.Results[i].ErrorCode, response.Results[i].ErrorMessage = c.explain(cmp.Or(refused, err))
	}
	return response
}

func (c *call) deleteACLs(request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	response, denial := &kmsg.DeleteACLsResponse{}, c.mayManageACLs(auth.Alter)
	for _, filter := range request.Filters {
		var result kmsg.DeleteACLsResponseResult
		var deleted []auth.ACL
		err := cmp.Or(denial, auth.Filter(filter).Check())
		if err == nil {
			deleted, err = c.Catalog.DeleteACLs(c.ctx, auth.Filter(filter))
			err = c.changeAccess(c.ctx, err)
		}
		for i := 0; i < len(deleted) && err == nil; i++ {
			a := deleted[i]
			c.logACL("deleted an ACL", a)
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: a.Type, ResourceName: a.Name, ResourcePatternType: a.Pattern, Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
			})
		}
		result.ErrorCode, result.ErrorMessage = c.explain(err)
		response.Results = append(response.Results, result)
	}
	return response
}
