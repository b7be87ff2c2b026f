package survey

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	groupsPerRequest = 500
	// transactionLog is the topic that Kafka creates for the first transactional producer.
	transactionLog = "__transaction_state"
)

// checkGroups asks each broker for the groups that it coordinates, so no coordinator has to be looked for.
func (s *survey) checkGroups(ctx context.Context, f *findings) error {
	var share, streams, denied []string
	for _, shard := range s.Source.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		if shard.Err != nil {
			f.note("groups", "A broker of the source did not list its groups, so they have not been checked: %s.", reason(shard.Err))
			continue
		}
		var others []string
		for _, group := range shard.Resp.(*kmsg.ListGroupsResponse).Groups {
			switch strings.ToLower(group.GroupType) {
			case "share":
				share = append(share, quote(group.Group))
			case "streams":
				streams = append(streams, quote(group.Group))
			default:
				others = append(others, group.Group)
			}
		}
		denied = append(denied, s.deniedGroups(ctx, shard.Meta.NodeID, others)...)
	}

	if len(share) > 0 {
		f.note("share groups", "Their progress is not copied: %s. Let each finish its records in the source. "+
			"In Yarder it begins where its share.auto.offset.reset says.", someOf(share))
	}
	if len(streams) > 0 {
		f.note("streams groups", "Yarder lacks their protocol: %s. "+
			"Start those applications on Yarder with group.protocol=classic.", someOf(streams))
	}
	if len(denied) > 0 {
		f.note("groups", "The source does not let this user read the offsets of %s, so they are not copied. "+
			"Allow it Describe on those groups.", someOf(denied))
	}
	if s.mayNotListAllGroups(ctx) {
		f.note("groups", "This user lacks Describe on the source's cluster, so it sees only the groups that it may describe. "+
			"The offsets of any others are not copied.")
	}
	return nil
}

// deniedGroups returns those of a broker's groups that the user may not describe.
func (s *survey) deniedGroups(ctx context.Context, broker int32, ids []string) (denied []string) {
	for some := range slices.Chunk(ids, groupsPerRequest) {
		request := &kmsg.DescribeGroupsRequest{Groups: some}
		response, err := request.RequestWith(ctx, s.Source.Broker(int(broker)))
		if err != nil {
			break
		}
		for _, group := range response.Groups {
			if group.ErrorCode == kerr.GroupAuthorizationFailed.Code {
				denied = append(denied, quote(group.Group))
			}
		}
	}
	return denied
}

func (s *survey) mayNotListAllGroups(ctx context.Context) bool {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeClusterAuthorizedOperations = true
	response, err := request.RequestWith(ctx, s.Source)
	return err == nil && response.ErrorCode == 0 && response.ClusterAuthorizedOperations&(1<<kmsg.ACLOperationDescribe) == 0
}

// checkGroupSettings finds nothing before Kafka 4.1, which cannot list them.
func (s *survey) checkGroupSettings(ctx context.Context, f *findings) error {
	if !s.apis[kmsg.ListConfigResources] {
		return nil
	}
	request := &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeGroupConfig)}}
	response, err := request.RequestWith(ctx, s.Source)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		f.unchecked("groups' settings", err)
		return nil
	}
	var names []string
	for _, resource := range response.ConfigResources {
		if resource.Type == int8(kmsg.ConfigResourceTypeGroupConfig) {
			names = append(names, quote(resource.Name))
		}
	}
	if len(names) > 0 {
		f.note("groups' settings", "They are not copied, and these groups have some: %s. "+
			"Set them in Yarder with kafka-configs.sh.", someOf(names))
	}
	return nil
}

func (s *survey) checkTransactionalIDs(ctx context.Context, f *findings) error {
	const subject = "transactional ids"
	const advice = "Stop those producers before `migrate finish`, with no transaction open, and start them on Yarder after it."
	if !s.apis[kmsg.ListTransactions] {
		if _, isUsed := s.inSource[transactionLog]; isUsed {
			f.note(subject, "They are not copied. The source has had some, and cannot list them. %s", advice)
		}
		return nil
	}

	response, err := kmsg.NewPtrListTransactionsRequest().RequestWith(ctx, s.Source)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		f.unchecked(subject, err)
		return nil
	}
	var ids []string
	for _, state := range response.TransactionStates {
		ids = append(ids, quote(state.TransactionalID))
	}
	if len(ids) > 0 {
		f.note(subject, "They are not copied: %s. %s", someOf(ids), advice)
	}
	return nil
}
