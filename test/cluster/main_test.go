// Package cluster_test runs brokers that share PostgreSQL and a bucket, and brokers that check who their clients are.
package cluster_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// tenMinutes is a timeout in milliseconds that no test reaches.
const tenMinutes = 600_000

// newCluster returns a cluster with no brokers yet. Grow("", "") starts two that have no rack.
func newCluster(t *testing.T, flags ...string) *rig.Cluster {
	return rig.NewCluster(t, rig.Fake, rig.NewDatabase(t), flags...)
}

// storeURL returns what a cluster's brokers are given as --store.
func storeURL(store *rig.Store) string { return store.StoreURL(store.Proxy.URL, "kafka") }

// yarder runs a command that must end with this status, and returns all that it printed.
func yarder(t *testing.T, status int, args ...string) string {
	stdout, stderr := rig.Output(t, status, servers.YarderCommand(args...))
	return stdout + stderr
}

func createTopic(t *testing.T, wire *rig.Wire, topic string, partitions int32) kmsg.CreateTopicsResponseTopic {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: 3}
	request := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{wanted}}
	created := rig.Ask[*kmsg.CreateTopicsResponse](t, wire, request).Topics[0]
	require.Zero(t, created.ErrorCode)
	return created
}

func metadata(t require.TestingT, wire *rig.Wire, topic string) *kmsg.MetadataResponse {
	request := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return rig.Ask[*kmsg.MetadataResponse](t, wire, request)
}

// initProducer asks for a producer id. transactionalID is nil for a producer that is only idempotent.
func initProducer(t require.TestingT, wire *rig.Wire, transactionalID *string) *kmsg.InitProducerIDResponse {
	request := &kmsg.InitProducerIDRequest{TransactionalID: transactionalID, ProducerID: -1, ProducerEpoch: -1}
	if transactionalID != nil {
		request.TransactionTimeoutMillis = tenMinutes
	}
	return rig.Ask[*kmsg.InitProducerIDResponse](t, wire, request)
}

// plain returns a batch of one record from a producer that is not idempotent.
func plain(value string) workload.Batch {
	return workload.Batch{Producer: -1, Timestamp: time.Now().UnixMilli(), Values: [][]byte{[]byte(value)}}
}

func produceRequest(topic string, partition int32, batch workload.Batch) *kmsg.ProduceRequest {
	partitions := []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch.Bytes()}}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func produce(t require.TestingT, wire *rig.Wire, request *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	return rig.Ask[*kmsg.ProduceResponse](t, wire, request).Topics[0].Partitions[0]
}

// produceThrough repeats a request until the broker no longer refers the client elsewhere.
// It may do that for a while if a busy machine has made a broker miss its heartbeats.
func produceThrough(t *testing.T, broker *servers.Yarder, request *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	var answer kmsg.ProduceResponseTopicPartition
	rig.Eventually(t, func(c *assert.CollectT) {
		wire := rig.Dial(t, broker.Address)
		metadata(c, wire, request.Topics[0].Topic)
		answer = produce(c, wire, request)
		assert.NotEqual(c, kerr.NotLeaderForPartition.Code, answer.ErrorCode)
	})
	return answer
}

// fetchOrders returns a request for partition 0 of "orders".
func fetchOrders(offset int64, waitMillis int32) *kmsg.FetchRequest {
	partitions := []kmsg.FetchRequestTopicPartition{{FetchOffset: offset, CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20}}
	return &kmsg.FetchRequest{
		Version:       12,
		ReplicaID:     -1,
		MaxWaitMillis: waitMillis,
		MinBytes:      1,
		MaxBytes:      1 << 20,
		SessionEpoch:  -1,
		Topics:        []kmsg.FetchRequestTopic{{Topic: "orders", Partitions: partitions}},
	}
}

func fetch(t require.TestingT, wire *rig.Wire, request *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	return rig.Ask[*kmsg.FetchResponse](t, wire, request).Topics[0].Partitions[0]
}

// awaitUnready waits until a broker's /readyz answers 503 and gives this reason.
func awaitUnready(t *testing.T, broker *servers.Yarder, reason string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		status, body, _ := servers.Get(t.Context(), broker.HTTP, "/readyz")
		assert.Equal(c, http.StatusServiceUnavailable, status)
		assert.Contains(c, body, reason)
	})
}
