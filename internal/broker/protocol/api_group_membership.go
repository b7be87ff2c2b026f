package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/group"
)

// This file serves JoinGroup, SyncGroup, Heartbeat and LeaveGroup. It authorizes them; package group does the work.

// leaveGroupBatchVersion is the first version of LeaveGroup that names a list of members instead of one.
const leaveGroupBatchVersion = 3

func (c *call) handleJoinGroup(request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	joined := c.joinGroup(request)
	if joined.Err != nil {
		return &kmsg.JoinGroupResponse{ErrorCode: c.errorCode(joined.Err), Generation: -1, MemberID: joined.MemberID}
	}
	return &kmsg.JoinGroupResponse{
		Generation:     joined.Generation,
		ProtocolType:   &joined.ProtocolType,
		Protocol:       &joined.Protocol,
		LeaderID:       joined.Leader,
		SkipAssignment: joined.SkipAssignment,
		MemberID:       joined.MemberID,
		Members:        joined.Members,
	}
}

func (c *call) joinGroup(request *kmsg.JoinGroupRequest) group.Joined {
	memberID := request.MemberID
	if err := c.authorize(auth.Read, auth.Group(request.Group)); err != nil {
		return group.Joined{Err: err, MemberID: memberID}
	}

	result := c.Groups.Join(c.ctx, group.Client{ID: c.clientID, Host: "/" + c.client.Host}, request)
	*request = kmsg.JoinGroupRequest{}
	return awaitRebalance(c, result, group.Joined{Err: kerr.NotCoordinator, MemberID: memberID})
}

func (c *call) handleSyncGroup(request *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	if err := c.authorize(auth.Read, auth.Group(request.Group)); err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: c.errorCode(err)}
	}

	result := c.Groups.Sync(c.ctx, request)
	*request = kmsg.SyncGroupRequest{}
	synced := awaitRebalance(c, result, group.Synced{Err: kerr.NotCoordinator})

	response := &kmsg.SyncGroupResponse{ErrorCode: c.errorCode(synced.Err), MemberAssignment: synced.Assignment}
	if synced.Err == nil {
		response.ProtocolType = &synced.ProtocolType
		response.Protocol = &synced.Protocol
	}
	return response
}

// awaitRebalance returns the coordinator's result, or ifClosing if the connection begins to close first.
//
// A rebalance can take minutes, so the request's memory is released for the wait.
// The caller must have cleared the request, since no budget counts it any longer.
func awaitRebalance[T any](c *call, result <-chan T, ifClosing T) T {
	c.releaseRequest()
	defer c.beginWait()()
	select {
	case r := <-result:
		return r
	case <-c.closing:
		if len(result) > 0 {
			return <-result
		}
		return ifClosing
	}
}

func (c *call) handleHeartbeat(request *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	err := c.authorize(auth.Read, auth.Group(request.Group))
	if err == nil {
		err = c.Groups.Heartbeat(c.ctx, request)
	}
	return &kmsg.HeartbeatResponse{ErrorCode: c.errorCode(err)}
}

func (c *call) handleLeaveGroup(request *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	if err := c.authorize(auth.Read, auth.Group(request.Group)); err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: c.errorCode(err)}
	}

	singleMember := c.version < leaveGroupBatchVersion
	if singleMember {
		request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	memberErrs, err := c.Groups.Leave(c.ctx, request.Group, request.Members)
	if singleMember && err == nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: c.errorCode(memberErrs[0])}
	}

	response := &kmsg.LeaveGroupResponse{ErrorCode: c.errorCode(err)}
	for i, memberErr := range memberErrs {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID:   request.Members[i].MemberID,
			InstanceID: request.Members[i].InstanceID,
			ErrorCode:  c.errorCode(memberErr),
		})
	}
	return response
}
