package protocol_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

// A distantDatabase is a proxy that holds up each message to PostgreSQL, and counts them.
type distantDatabase struct {
	url      string
	trips    atomic.Int64
	underWay atomic.Int64
	// overlapped is set when several messages are under way at once.
	overlapped atomic.Bool
}

// These stand in for a timestamp in ListOffsets.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2
)

const messageDelay = time.Millisecond

func newDistantDatabase(t *testing.T, database string) *distantDatabase {
	address, err := url.Parse(database)
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })

	upstream := address.Host
	address.Host = listener.Addr().String()
	d := &distantDatabase{url: address.String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go d.relay(client, upstream)
		}
	}()
	return d
}

func (d *distantDatabase) relay(client net.Conn, upstream string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", upstream)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(client, server) }()

	buffer := make([]byte, mib)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		d.trips.Add(1)
		if d.underWay.Add(1) > 1 {
			d.overlapped.Store(true)
		}
		time.Sleep(messageDelay)
		d.underWay.Add(-1)
		// If this fails, the client's next read meets the same failure.
		_, _ = server.Write(buffer[:n])
	}
}

func TestRequestsForManyThingsDoNotAskADistantDatabaseForEachInTurn(t *testing.T) {
	t.Parallel()
	direct := rig.NewDatabase(t)
	distant := newDistantDatabase(t, direct)
	database, err := catalog.ParseDatabase(distant.url)
	require.NoError(t, err)
	h := newHarness(t)
	h.catalog, err = catalog.OpenPostgres(t.Context(), database)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.catalog.Close()) })

	const many = 1000
	all := upTo(many)
	h.start()
	h.createTopic("t", many)
	h.produce(produceRequest("t", 0, 10, all...))
	// Partition 7 gets more extents than the first page of a look-up has, and an idempotent producer.
	for seed := range 20 {
		h.produce(produceRequest("t", 1+seed, 10, 7))
	}
	idempotent := produceRequest("t", 0, 0, 7)
	idempotent.Topics[0].Partitions[0].Records = workload.Batch{Producer: 5, Values: workload.Numbers(0, 1)}.Bytes()
	h.produce(idempotent)
	w := h.dial()

	// inTrips runs a subtest, and requires fewer round trips than limit.
	inTrips := func(name string, limit int64, ask func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			before := distant.trips.Load()
			ask(t)
			trips := distant.trips.Load() - before
			assert.Less(t, trips, limit)
			t.Logf("%d round trips", trips)
		})
	}
	inFewTrips := func(name string, ask func(*testing.T)) { inTrips(name, many/5, ask) }
	inFewTrips("Fetch", func(t *testing.T) {
		request := fetchRequest("t", all...)
		consume(t, w, request)
		consume(t, w, request)
		want := slices.Repeat([]int64{1}, many)
		want[7] = 22
		assert.Equal(t, want, offsetsOf(request))
	})

	inFewTrips("Fetch out of range", func(t *testing.T) {
		request := fetchRequest("t", all...)
		for i := range request.Topics[0].Partitions {
			request.Topics[0].Partitions[i].FetchOffset = 1000
		}
		assert.Equal(t, slices.Repeat([]int16{kerr.OffsetOutOfRange.Code}, many), consume(t, w, request))
	})

	inFewTrips("ListOffsets", func(t *testing.T) {
		results := rig.Ask[*kmsg.ListOffsetsResponse](t, w, listOffsetsRequest(latestTimestamp, all...)).Topics[0].Partitions
		assert.EqualValues(t, 22, results[7].Offset)
	})

	inFewTrips("DescribeProducers", func(t *testing.T) {
		request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: upTo(many + 1)}}}
		results := rig.Ask[*kmsg.DescribeProducersResponse](t, w, request).Topics[0].Partitions
		assert.Empty(t, results[6].ActiveProducers)
		assert.Len(t, results[7].ActiveProducers, 1)
		assert.Equal(t, kerr.UnknownTopicOrPartition.Code, results[many].ErrorCode)
	})

	inFewTrips("CreateTopics", func(t *testing.T) {
		request := &kmsg.CreateTopicsRequest{Version: 7}
		names := append(numbered("a.", 200), "a_7")
		for _, name := range names {
			request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 2, ReplicationFactor: 1})
		}
		var codes []int16
		for _, result := range rig.Ask[*kmsg.CreateTopicsResponse](t, w, request).Topics {
			codes = append(codes, result.ErrorCode)
		}
		assert.Equal(t, append(make([]int16, 200), kerr.InvalidTopicException.Code), codes)
	})

	inFewTrips("Metadata that creates topics", func(t *testing.T) {
		request := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true}
		for _, name := range numbered("id", 40) {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
		for _, result := range rig.Ask[*kmsg.MetadataResponse](t, w, request).Topics {
			require.Len(t, result.Partitions, 1)
		}
	})

	inFewTrips("OffsetCommit", func(t *testing.T) {
		request := &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t"}}}
		for _, index := range all {
			offset := kmsg.OffsetCommitRequestTopicPartition{Partition: index}
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, offset)
		}
		assert.Zero(t, rig.Ask[*kmsg.OffsetCommitResponse](t, w, request).Topics[0].Partitions[0].ErrorCode)
	})

	inFewTrips("a transaction", func(t *testing.T) {
		start := &kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 600_000}
		producer := rig.Ask[*kmsg.InitProducerIDResponse](t, w, start)
		added := rig.Ask[*kmsg.AddPartitionsToTxnResponse](t, w, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: "x",
			ProducerID:      producer.ProducerID,
			Topics:          []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: all}},
		})
		require.Zero(t, added.Topics[0].Partitions[0].ErrorCode)
		abort := &kmsg.EndTxnRequest{TransactionalID: "x", ProducerID: producer.ProducerID}
		assert.Zero(t, rig.Ask[*kmsg.EndTxnResponse](t, w, abort).ErrorCode)
	})

	// These APIs do ask the database for each item, but for several items at a time.
	ids := numbered("id", 40)
	grow := &kmsg.CreatePartitionsRequest{}
	alter := &kmsg.IncrementalAlterConfigsRequest{}
	offsets := &kmsg.OffsetFetchRequest{Version: 8}
	for _, id := range ids {
		offsets.Groups = append(offsets.Groups, kmsg.OffsetFetchRequestGroup{Group: id})
		grow.Topics = append(grow.Topics, kmsg.CreatePartitionsRequestTopic{Topic: id, Count: 2})
		resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: id}
		alter.Resources = append(alter.Resources, resource)
	}
	requests := []kmsg.Request{
		listOffsetsRequest(0, upTo(100)...),
		offsets,
		&kmsg.DescribeGroupsRequest{Groups: ids},
		&kmsg.DeleteGroupsRequest{Groups: ids},
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: ids},
		grow,
		alter,
	}
	for _, request := range requests {
		t.Run(kmsg.NameForKey(request.Key())+" side by side", func(t *testing.T) {
			distant.overlapped.Store(false)
			rig.Ask[kmsg.Response](t, w, request)
			assert.True(t, distant.overlapped.Load())
		})
	}

	inTrips("DeleteTopics", 20, func(t *testing.T) {
		rig.Ask[kmsg.Response](t, w, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: ids})
	})
	assert.Len(t, rig.Ask[*kmsg.MetadataResponse](t, w, &kmsg.MetadataRequest{Version: 12}).Topics, 201, "those deleted are gone")

	t.Run("DeleteRecords past a locked partition", func(t *testing.T) {
		other, err := pgx.Connect(t.Context(), direct)
		require.NoError(t, err)
		defer other.Close(t.Context())
		_, err = other.Exec(t.Context(), "BEGIN; SELECT 1 FROM partitions ORDER BY id LIMIT 1 FOR UPDATE")
		require.NoError(t, err)

		// The first partition is locked, and the last is served all the same.
		request := &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t"}}}
		for index := range int32(4) {
			wanted := kmsg.DeleteRecordsRequestTopicPartition{Partition: index, Offset: 1}
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
		}
		require.NoError(t, w.Send(request))
		watcher := h.dial()
		rig.Eventually(t, func(c *assert.CollectT) {
			starts := rig.Ask[*kmsg.ListOffsetsResponse](c, watcher, listOffsetsRequest(earliestTimestamp, 3))
			assert.EqualValues(c, 1, starts.Topics[0].Partitions[0].Offset)
		})

		_, err = other.Exec(t.Context(), "ROLLBACK")
		require.NoError(t, err)
		for _, p := range rig.Answer[*kmsg.DeleteRecordsResponse](t, w, request).Topics[0].Partitions {
			assert.Equal(t, []int64{0, 1}, []int64{int64(p.ErrorCode), p.LowWatermark})
		}
	})
}

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}
