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

// await returns the answer, or instead if the client or the broker goes first.
func await[T any](c *call, answer <-chan T, instead T) T {
	c.release()
	select {
	case a := <-answer:
		return a
	case <-c.left:
		if len(answer) > 0 {
			return <-answer
		}
		return instead
	}
}

func (c *call) joinGroup(request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	joined := group.Joined{Err: c.may(auth.Read, auth.Group(request.Group)), MemberID: request.MemberID}
	if joined.Err == nil {
		joined.Err = kerr.NotCoordinator
		answer := c.Groups.Join(c.ctx, group.Client{ID: c.clientID, Host: "/" + c.client.Host}, request)
		*request = kmsg.JoinGroupRequest{} // No budget counts it during the wait.
		joined = await(c, answer, joined)
	}
	response := &kmsg.JoinGroupResponse{ErrorCode: c.code(joined.Err), Generation: -1, MemberID: joined.MemberID}
	if joined.Err == nil {
		response.Generation, response.ProtocolType, response.Protocol = joined.Generation, &joined.ProtocolType, &joined.Protocol
		response.LeaderID, response.Members, response.SkipAssignment = joined.Leader, joined.Members, joined.SkipAssignment
	}
	return response
}

func (c *call) syncGroup(request *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	synced := group.Synced{Err: c.may(auth.Read, auth.Group(request.Group))}
	if synced.Err == nil {
		answer := c.Groups.Sync(c.ctx, request)
		*request = kmsg.SyncGroupRequest{} // No budget counts it during the wait.
		synced = await(c, answer, group.Synced{Err: kerr.NotCoordinator})
	}
	response := &kmsg.SyncGroupResponse{ErrorCode: c.code(synced.Err), MemberAssignment: synced.Assignment}
	if synced.Err == nil {
		response.ProtocolType, response.Protocol = &synced.ProtocolType, &synced.Protocol
	}
	return response
}

func (c *call) heartbeat(request *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	err := c.may(auth.Read, auth.Group(request.Group))
	if err == nil {
		err = c.Groups.Heartbeat(c.ctx, request)
	}
	return &kmsg.HeartbeatResponse{ErrorCode: c.code(err)}
}

func (c *call) leaveGroup(request *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	if err := c.may(auth.Read, auth.Group(request.Group)); err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: c.code(err)}
	} else if c.version < 3 {
		request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	outcomes, err := c.Groups.Leave(c.ctx, request.Group, request.Members)
	if c.version < 3 && err == nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: c.code(outcomes[0])}
	}
	response := &kmsg.LeaveGroupResponse{ErrorCode: c.code(err)}
	for i, outcome := range outcomes {
		m := request.Members[i]
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: c.code(outcome)})
	}
	return response
}

func (c *call) describeGroups(request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	ids := distinct(request.Groups)
	response := &kmsg.DescribeGroupsResponse{Groups: make([]kmsg.DescribeGroupsResponseGroup, len(ids))}
	inParallel(len(ids), catalogReadsAtOnce, func(i int) {
		id := ids[i]
		var d group.Description
		err := c.may(auth.Describe, auth.Group(id))
		if err == nil {
			d, err = c.Groups.Describe(c.ctx, id)
		}
		if d.State == group.Dead && c.version >= 6 {
			err = kafkaerr.New(kerr.GroupIDNotFound, "Group %s not found.", id)
		}
		answer := kmsg.DescribeGroupsResponseGroup{
			Group: id, State: string(d.State), ProtocolType: d.ProtocolType, Protocol: d.Protocol, Members: d.Members,
			AuthorizedOperations: c.operations(request.IncludeAuthorizedOperations && err == nil, auth.Group(id)),
		}
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		response.Groups[i] = answer
	})
	return response
}

func (c *call) listGroups(request *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	const kind = "classic"
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(strings.TrimSpace(f), value) })
	}
	groups, err := c.Groups.List(c.ctx)
	response := &kmsg.ListGroupsResponse{ErrorCode: c.code(err)}
	for _, g := range groups {
		visible := c.can(auth.Describe, auth.Cluster) || c.can(auth.Describe, auth.Group(g.ID))
		if visible && passes(request.StatesFilter, string(g.State)) && passes(request.TypesFilter, kind) {
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{Group: g.ID, ProtocolType: g.ProtocolType, GroupState: string(g.State), GroupType: kind})
		}
	}
	return response
}

func (c *call) deleteGroups(request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	ids := distinct(request.Groups)
	response := &kmsg.DeleteGroupsResponse{Groups: make([]kmsg.DeleteGroupsResponseGroup, len(ids))}
	inParallel(len(ids), catalogWritesAtOnce, func(i int) {
		id := ids[i]
		err := c.may(auth.Delete, auth.Group(id))
		if err == nil {
			err = c.Groups.Delete(c.ctx, id)
		}
		response.Groups[i] = kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.code(err)}
	})
	return response
}
