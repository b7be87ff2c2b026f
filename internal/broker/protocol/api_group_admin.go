package protocol

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file serves DescribeGroups, ListGroups and DeleteGroups.

const (
	// Before describeGroupsNotFoundVersion, a group that does not exist is described as Dead, without an error.
	describeGroupsNotFoundVersion = 6
)

func (c *call) handleDescribeGroups(request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	ids := distinct(request.Groups)
	results := make([]kmsg.DescribeGroupsResponseGroup, len(ids))
	inParallel(len(ids), catalogReadsAtOnce, func(i int) {
		results[i] = c.describeGroup(ids[i], request.IncludeAuthorizedOperations)
	})
	return &kmsg.DescribeGroupsResponse{Groups: results}
}

func (c *call) describeGroup(id string, withOperations bool) kmsg.DescribeGroupsResponseGroup {
	var description group.Description
	err := c.authorize(auth.Describe, auth.Group(id))
	if err == nil {
		description, err = c.Groups.Describe(c.ctx, id)
	}
	if description.State == group.Dead && c.version >= describeGroupsNotFoundVersion {
		err = kafkaerr.New(kerr.GroupIDNotFound, "Group %s not found.", id)
	}

	result := kmsg.DescribeGroupsResponseGroup{
		Group:                id,
		State:                string(description.State),
		ProtocolType:         description.ProtocolType,
		Protocol:             description.Protocol,
		Members:              description.Members,
		AuthorizedOperations: c.authorizedOperations(withOperations && err == nil, auth.Group(id)),
	}
	result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
	return result
}

func (c *call) handleListGroups(request *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	groups, err := c.Groups.List(c.ctx)
	response := &kmsg.ListGroupsResponse{ErrorCode: c.errorCode(err)}
	for _, g := range groups {
		if !c.isAllowed(auth.Describe, auth.Cluster) && !c.isAllowed(auth.Describe, auth.Group(g.ID)) {
			continue
		}
		if !passesGroupFilter(request.StatesFilter, string(g.State)) || !passesGroupFilter(request.TypesFilter, string(g.Type)) {
			continue
		}
		response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
			Group:        g.ID,
			ProtocolType: g.ProtocolType,
			GroupState:   string(g.State),
			GroupType:    string(g.Type),
		})
	}
	return response
}

// passesGroupFilter is like passesFilter, but ignores case and the spaces around the filter's entries.
func passesGroupFilter(filter []string, value string) bool {
	matches := func(entry string) bool { return strings.EqualFold(strings.TrimSpace(entry), value) }
	return len(filter) == 0 || slices.ContainsFunc(filter, matches)
}

func (c *call) handleDeleteGroups(request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	ids := distinct(request.Groups)
	results := make([]kmsg.DeleteGroupsResponseGroup, len(ids))
	inParallel(len(ids), catalogWritesAtOnce, func(i int) {
		id := ids[i]
		err := c.authorize(auth.Delete, auth.Group(id))
		if err == nil {
			err = c.Groups.Delete(c.ctx, id)
		}
		results[i] = kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.errorCode(err)}
	})
	return &kmsg.DeleteGroupsResponse{Groups: results}
}
