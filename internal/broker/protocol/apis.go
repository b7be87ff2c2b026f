package protocol

import (
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An api says how one Kafka API is served.
type api struct {
	// minVersion and maxVersion are those that Kafka 4.2 serves.
	minVersion, maxVersion int16
	// retryCode is the error code for a failure whose outcome is unknown. It must make this API's clients try again.
	retryCode *kerr.Error
	// skipsRefresh is for APIs that clients call all the time, which make do with the cached topics and ACLs.
	// Before any other request is handled, the broker asks the catalog whether another broker has changed those.
	skipsRefresh bool
	// handle returns the encoded response.
	handle func(*call, kmsg.Request) net.Buffers
}

// handler adapts a handler of one type of request to api.handle.
func handler[Request kmsg.Request, Response kmsg.Response](handle func(*call, Request) Response) func(*call, kmsg.Request) net.Buffers {
	return func(c *call, request kmsg.Request) net.Buffers {
		return c.encode(handle(c, request.(Request)))
	}
}

// apis has every API that the broker serves. ApiVersions advertises it to clients.
//
// To add an API, say Foo (api_describe_cluster.go and api_delete_records.go are short examples):
//
//  1. Write func (c *call) handleFoo(*kmsg.FooRequest) *kmsg.FooResponse in a file api_foo.go.
//     Package kmsg decodes and encodes every version; c.version says which one the client uses.
//  2. Check the ACLs that Kafka checks, with c.authorize, c.topicFor or c.partitionFor.
//  3. Pass c.ctx to whatever waits. If the handler needs more of the catalog, add the method to catalog.go.
//  4. Fill the response's error fields with c.errorCode or c.errorCodeAndMessage. Refuse with kafkaerr.New.
//  5. Add an entry below. The tests in fuzz_test.go then send it random requests.
//  6. Compare its responses with Kafka's in test/conformance.
var apis map[kmsg.Key]api

// init fills the table, because a variable's initializer may not refer to the variable, as handleAPIVersions does.
func init() {
	apis = map[kmsg.Key]api{
		// Discovery.
		kmsg.ApiVersions: {
			minVersion: 0, maxVersion: 4, retryCode: kerr.RequestTimedOut, skipsRefresh: true,
			handle: handler((*call).handleAPIVersions),
		},
		kmsg.Metadata: {
			minVersion: 0, maxVersion: 13, retryCode: kerr.LeaderNotAvailable,
			handle: handler((*call).handleMetadata),
		},
		kmsg.DescribeTopicPartitions: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeTopicPartitions),
		},
		kmsg.DescribeQuorum: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeQuorum),
		},
		kmsg.UpdateFeatures: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleUpdateFeatures),
		},
		kmsg.DescribeCluster: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeCluster),
		},
		kmsg.FindCoordinator: {
			minVersion: 0, maxVersion: 6, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleFindCoordinator),
		},

		// Security.
		kmsg.SASLHandshake: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleSASLHandshake),
		},
		kmsg.SASLAuthenticate: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleSASLAuthenticate),
		},
		kmsg.DescribeACLs: {
			minVersion: 1, maxVersion: 3, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeACLs),
		},
		kmsg.CreateACLs: {
			minVersion: 1, maxVersion: 3, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleCreateACLs),
		},
		kmsg.DeleteACLs: {
			minVersion: 1, maxVersion: 3, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDeleteACLs),
		},
		kmsg.DescribeUserSCRAMCredentials: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeUserSCRAMCredentials),
		},
		kmsg.AlterUserSCRAMCredentials: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleAlterUserSCRAMCredentials),
		},
		kmsg.AlterClientQuotas: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleAlterClientQuotas),
		},
		kmsg.DescribeClientQuotas: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeClientQuotas),
		},

		// Records.
		kmsg.Produce: {
			minVersion: 3, maxVersion: 13, retryCode: kerr.RequestTimedOut,
			// It has no handle, because the reader decodes it by hand and starts on it at once: see beginProduce.
		},
		kmsg.Fetch: {
			minVersion: 4, maxVersion: 18, retryCode: kerr.KafkaStorageError, skipsRefresh: true,
			handle: func(c *call, request kmsg.Request) net.Buffers { return c.handleFetch(request.(*kmsg.FetchRequest)) },
		},
		kmsg.ListOffsets: {
			minVersion: 1, maxVersion: 11, retryCode: kerr.KafkaStorageError,
			handle: handler((*call).handleListOffsets),
		},
		kmsg.OffsetForLeaderEpoch: {
			minVersion: 2, maxVersion: 4, retryCode: kerr.KafkaStorageError,
			handle: handler((*call).handleOffsetForLeaderEpoch),
		},

		// Consumer groups.
		kmsg.JoinGroup: {
			minVersion: 0, maxVersion: 9, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleJoinGroup),
		},
		kmsg.SyncGroup: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleSyncGroup),
		},
		kmsg.Heartbeat: {
			minVersion: 0, maxVersion: 4, retryCode: kerr.CoordinatorNotAvailable, skipsRefresh: true,
			handle: handler((*call).handleHeartbeat),
		},
		kmsg.LeaveGroup: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleLeaveGroup),
		},
		kmsg.ConsumerGroupHeartbeat: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.CoordinatorNotAvailable, skipsRefresh: true,
			handle: handler((*call).handleConsumerGroupHeartbeat),
		},
		kmsg.ConsumerGroupDescribe: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleConsumerGroupDescribe),
		},
		kmsg.OffsetCommit: {
			minVersion: 2, maxVersion: 10, retryCode: kerr.CoordinatorNotAvailable, skipsRefresh: true,
			handle: handler((*call).handleOffsetCommit),
		},
		kmsg.OffsetFetch: {
			minVersion: 1, maxVersion: 10, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleOffsetFetch),
		},
		kmsg.OffsetDelete: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleOffsetDelete),
		},
		kmsg.DescribeGroups: {
			minVersion: 0, maxVersion: 6, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleDescribeGroups),
		},
		kmsg.ListGroups: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleListGroups),
		},
		kmsg.DeleteGroups: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleDeleteGroups),
		},

		// Share groups.
		kmsg.ShareGroupHeartbeat: {
			minVersion: 1, maxVersion: 1, retryCode: kerr.CoordinatorNotAvailable, skipsRefresh: true,
			handle: handler((*call).handleShareGroupHeartbeat),
		},
		kmsg.ShareGroupDescribe: {
			minVersion: 1, maxVersion: 1, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleShareGroupDescribe),
		},
		kmsg.ShareFetch: {
			minVersion: 1, maxVersion: 2, retryCode: kerr.KafkaStorageError, skipsRefresh: true,
			handle: func(c *call, request kmsg.Request) net.Buffers {
				return c.handleShareFetch(request.(*kmsg.ShareFetchRequest))
			},
		},
		kmsg.ShareAcknowledge: {
			minVersion: 1, maxVersion: 2, retryCode: kerr.KafkaStorageError, skipsRefresh: true,
			handle: handler((*call).handleShareAcknowledge),
		},
		kmsg.DescribeShareGroupOffsets: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleDescribeShareGroupOffsets),
		},
		kmsg.AlterShareGroupOffsets: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleAlterShareGroupOffsets),
		},
		kmsg.DeleteShareGroupOffsets: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleDeleteShareGroupOffsets),
		},

		// Idempotence and transactions.
		kmsg.InitProducerID: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleInitProducerID),
		},
		kmsg.AddPartitionsToTxn: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleAddPartitionsToTxn),
		},
		kmsg.AddOffsetsToTxn: {
			minVersion: 0, maxVersion: 4, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleAddOffsetsToTxn),
		},
		kmsg.TxnOffsetCommit: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable, skipsRefresh: true,
			handle: handler((*call).handleTxnOffsetCommit),
		},
		kmsg.EndTxn: {
			minVersion: 0, maxVersion: 5, retryCode: kerr.CoordinatorNotAvailable, skipsRefresh: true,
			handle: handler((*call).handleEndTxn),
		},
		kmsg.WriteTxnMarkers: {
			minVersion: 1, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleWriteTxnMarkers),
		},
		kmsg.DescribeProducers: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.KafkaStorageError,
			handle: handler((*call).handleDescribeProducers),
		},
		kmsg.DescribeTransactions: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleDescribeTransactions),
		},
		kmsg.ListTransactions: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.CoordinatorNotAvailable,
			handle: handler((*call).handleListTransactions),
		},

		// Administration of topics.
		kmsg.CreateTopics: {
			minVersion: 2, maxVersion: 7, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleCreateTopics),
		},
		kmsg.DeleteTopics: {
			minVersion: 1, maxVersion: 6, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDeleteTopics),
		},
		kmsg.CreatePartitions: {
			minVersion: 0, maxVersion: 3, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleCreatePartitions),
		},
		kmsg.DeleteRecords: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDeleteRecords),
		},
		kmsg.DescribeLogDirs: {
			minVersion: 1, maxVersion: 4, retryCode: kerr.KafkaStorageError,
			handle: handler((*call).handleDescribeLogDirs),
		},
		kmsg.AlterReplicaLogDirs: {
			minVersion: 1, maxVersion: 2, retryCode: kerr.KafkaStorageError,
			handle: handler((*call).handleAlterReplicaLogDirs),
		},
		kmsg.ElectLeaders: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleElectLeaders),
		},
		kmsg.AlterPartitionAssignments: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleAlterPartitionAssignments),
		},
		kmsg.ListPartitionReassignments: {
			minVersion: 0, maxVersion: 0, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleListPartitionReassignments),
		},
		kmsg.ListConfigResources: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleListConfigResources),
		},
		kmsg.DescribeConfigs: {
			minVersion: 1, maxVersion: 4, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleDescribeConfigs),
		},
		kmsg.AlterConfigs: {
			minVersion: 0, maxVersion: 2, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleAlterConfigs),
		},
		kmsg.IncrementalAlterConfigs: {
			minVersion: 0, maxVersion: 1, retryCode: kerr.RequestTimedOut,
			handle: handler((*call).handleIncrementalAlterConfigs),
		},
	}
}
