package protocol

import (
	"maps"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An api is served in every version that Kafka 4.2 serves it in.
type api struct {
	oldest, newest int16
	unknown        *kerr.Error // tells its clients to try again
	serve          func(*call, kmsg.Request) net.Buffers
}

func serving[Request kmsg.Request, Response kmsg.Response](handler func(*call, Request) Response) func(*call, kmsg.Request) net.Buffers {
	return func(c *call, request kmsg.Request) net.Buffers { return c.encode(handler(c, request.(Request))) }
}

var apis map[kmsg.Key]api

// frequent APIs make do with the topics and the ACLs in memory. Any other first takes in other brokers' changes.
var frequent = []kmsg.Key{kmsg.ApiVersions, kmsg.Fetch, kmsg.Heartbeat, kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.EndTxn}

func init() { // a literal would refer to itself, through ApiVersions
	timedOut, storage, coordinator := kerr.RequestTimedOut, kerr.KafkaStorageError, kerr.CoordinatorNotAvailable
	apis = map[kmsg.Key]api{
		kmsg.ApiVersions:     {0, 4, timedOut, serving((*call).apiVersions)},
		kmsg.Metadata:        {0, 13, kerr.LeaderNotAvailable, serving((*call).metadata)},
		kmsg.DescribeCluster: {0, 2, timedOut, serving((*call).describeCluster)},
		kmsg.FindCoordinator: {0, 6, coordinator, serving((*call).findCoordinator)},

		kmsg.SASLHandshake:                {0, 1, timedOut, serving((*call).saslHandshake)},
		kmsg.SASLAuthenticate:             {0, 2, timedOut, serving((*call).saslAuthenticate)},
		kmsg.DescribeACLs:                 {1, 3, timedOut, serving((*call).describeACLs)},
		kmsg.CreateACLs:                   {1, 3, timedOut, serving((*call).createACLs)},
		kmsg.DeleteACLs:                   {1, 3, timedOut, serving((*call).deleteACLs)},
		kmsg.DescribeUserSCRAMCredentials: {0, 0, timedOut, serving((*call).describeUsers)},
		kmsg.AlterUserSCRAMCredentials:    {0, 0, timedOut, serving((*call).alterUsers)},
		kmsg.DescribeClientQuotas:         {0, 1, timedOut, serving((*call).describeQuotas)},

		kmsg.Produce:              {3, 13, timedOut, nil},
		kmsg.Fetch:                {4, 18, storage, func(c *call, r kmsg.Request) net.Buffers { return c.fetch(r.(*kmsg.FetchRequest)) }},
		kmsg.ListOffsets:          {1, 11, storage, serving((*call).listOffsets)},
		kmsg.OffsetForLeaderEpoch: {2, 4, storage, serving((*call).offsetForLeaderEpoch)},

		kmsg.JoinGroup:      {0, 9, coordinator, serving((*call).joinGroup)},
		kmsg.SyncGroup:      {0, 5, coordinator, serving((*call).syncGroup)},
		kmsg.Heartbeat:      {0, 4, coordinator, serving((*call).heartbeat)},
		kmsg.LeaveGroup:     {0, 5, coordinator, serving((*call).leaveGroup)},
		kmsg.OffsetCommit:   {2, 10, coordinator, serving((*call).offsetCommit)},
		kmsg.OffsetFetch:    {1, 10, coordinator, serving((*call).offsetFetch)},
		kmsg.OffsetDelete:   {0, 0, coordinator, serving((*call).offsetDelete)},
		kmsg.DescribeGroups: {0, 6, coordinator, serving((*call).describeGroups)},
		kmsg.ListGroups:     {0, 5, coordinator, serving((*call).listGroups)},
		kmsg.DeleteGroups:   {0, 2, coordinator, serving((*call).deleteGroups)},

		kmsg.InitProducerID:       {0, 5, coordinator, serving((*call).initProducerID)},
		kmsg.AddPartitionsToTxn:   {0, 5, coordinator, serving((*call).addPartitionsToTxn)},
		kmsg.AddOffsetsToTxn:      {0, 4, coordinator, serving((*call).addOffsetsToTxn)},
		kmsg.TxnOffsetCommit:      {0, 5, coordinator, serving((*call).txnOffsetCommit)},
		kmsg.EndTxn:               {0, 5, coordinator, serving((*call).endTxn)},
		kmsg.DescribeProducers:    {0, 0, storage, serving((*call).describeProducers)},
		kmsg.DescribeTransactions: {0, 0, coordinator, serving((*call).describeTransactions)},
		kmsg.ListTransactions:     {0, 2, coordinator, serving((*call).listTransactions)},

		kmsg.CreateTopics:               {2, 7, timedOut, serving((*call).createTopics)},
		kmsg.DeleteTopics:               {1, 6, timedOut, serving((*call).deleteTopics)},
		kmsg.CreatePartitions:           {0, 3, timedOut, serving((*call).createPartitions)},
		kmsg.DeleteRecords:              {0, 2, timedOut, serving((*call).deleteRecords)},
		kmsg.DescribeLogDirs:            {1, 4, storage, serving((*call).describeLogDirs)},
		kmsg.ListPartitionReassignments: {0, 0, timedOut, serving((*call).listReassignments)},
		kmsg.DescribeConfigs:            {1, 4, timedOut, serving((*call).describeConfigs)},
		kmsg.AlterConfigs:               {0, 2, timedOut, serving((*call).alterConfigs)},
		kmsg.IncrementalAlterConfigs:    {0, 1, timedOut, serving((*call).incrementalAlterConfigs)},
	}
}

func (c *call) apiVersions(*kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		advertised := kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: apis[key].oldest, MaxVersion: apis[key].newest}
		if key == kmsg.Produce { // as in Kafka: librdkafka compresses only if it sees version 0
			advertised.MinVersion = 0
		}
		response.ApiKeys = append(response.ApiKeys, advertised)
	}
	const feature = "transaction.version" // 2 is KIP-890
	response.FinalizedFeaturesEpoch = 1
	response.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: feature, MinVersionLevel: 2, MaxVersionLevel: 2}}
	response.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: feature, MinVersion: 2, MaxVersion: 2}}
	return response
}

// unsupportedVersion tells a newer client which version of ApiVersions to ask with.
func (c *call) unsupportedVersion() *kmsg.ApiVersionsResponse {
	return &kmsg.ApiVersionsResponse{
		ErrorCode: c.code(kerr.UnsupportedVersion),
		ApiKeys:   []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: apis[kmsg.ApiVersions].newest}},
	}
}
