// Package cluster_test runs brokers that share PostgreSQL and a bucket, and brokers that check who their clients are.
package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

func newCluster(t *testing.T, flags ...string) *rig.Cluster {
	return rig.NewCluster(t, rig.Fake, rig.NewDatabase(t), flags...)
}

func create(t *testing.T, w *rig.Wire, topic string, partitions int32) kmsg.CreateTopicsResponseTopic {
	created := rig.Ask[*kmsg.CreateTopicsResponse](t, w, &kmsg.CreateTopicsRequest{
		Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: partitions, ReplicationFactor: 3}},
	}).Topics[0]
	require.Zero(t, created.ErrorCode)
	return created
}

func metadata(t require.TestingT, w *rig.Wire, topic string) *kmsg.MetadataResponse {
	return rig.Ask[*kmsg.MetadataResponse](t, w, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
}

func produceRequest(topic string, index int32, b workload.Batch) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: b.Bytes()}},
	}}}
}

func produce(t require.TestingT, w *rig.Wire, request *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	return rig.Ask[*kmsg.ProduceResponse](t, w, request).Topics[0].Partitions[0]
}

func plain(value string) workload.Batch {
	return workload.Batch{Producer: -1, Timestamp: time.Now().UnixMilli(), Values: [][]byte{[]byte(value)}}
}

func fetchOrders(offset int64, waitMillis int32) *kmsg.FetchRequest {
	return &kmsg.FetchRequest{Version: 12, ReplicaID: -1, MaxWaitMillis: waitMillis, MinBytes: 1, MaxBytes: 1 << 20, SessionEpoch: -1, Topics: []kmsg.FetchRequestTopic{{
		Topic: "orders", Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: offset, CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20}},
	}}}
}

func fetch(t require.TestingT, w *rig.Wire, request *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	return rig.Ask[*kmsg.FetchResponse](t, w, request).Topics[0].Partitions[0]
}
