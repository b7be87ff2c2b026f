package cluster_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	membership "github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestBrokersThatStartTogetherEachServeEveryPartition(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, "--roll-age=1s", "--garbage-grace=1s").Grow("", "", "")
	brokers := cluster.Brokers
	createTopic(t, rig.Dial(t, brokers[0].Address), "orders", 30)

	// A record that goes through one broker wakes a long poll at the second, and is visible at the third.
	for i, writer := range brokers {
		waiting := rig.Dial(t, brokers[(i+1)%3].Address)
		require.Len(t, metadata(t, waiting, "orders").Topics[0].Partitions, 30)
		poll := fetchOrders(int64(i), tenMinutes)
		require.NoError(t, waiting.Send(poll))

		value := fmt.Sprint("through ", i)
		assert.EqualValues(t, i, produceThrough(t, writer, produceRequest("orders", 0, plain(value))).BaseOffset)

		woken := rig.Answer[*kmsg.FetchResponse](t, waiting, poll).Topics[0].Partitions[0]
		assert.Contains(t, string(woken.RecordBatches), value)
		third := rig.Dial(t, brokers[(i+2)%3].Address)
		assert.EqualValues(t, i+1, fetch(t, third, fetchOrders(0, 0)).HighWatermark)
	}

	// An idempotent producer is held to its sequence, whichever broker it uses.
	id := initProducer(t, rig.Dial(t, brokers[0].Address), nil).ProducerID
	sendSequence := func(broker *servers.Yarder, sequence int32) kmsg.ProduceResponseTopicPartition {
		batch := workload.Batch{Producer: id, Sequence: sequence, Timestamp: time.Now().UnixMilli(), Values: workload.Numbers(0, 1)}
		return produceThrough(t, broker, produceRequest("orders", 1, batch))
	}
	early := sendSequence(brokers[1], 1)
	assert.Equal(t, kerr.OutOfOrderSequenceNumber.Code, early.ErrorCode, "a second batch must not overtake the first")
	assert.EqualValues(t, 0, sendSequence(brokers[0], 0).BaseOffset)
	assert.EqualValues(t, 1, sendSequence(brokers[1], 1).BaseOffset)
	assert.EqualValues(t, 0, sendSequence(brokers[2], 0).BaseOffset, "a retry gets the offset of the first attempt")

	// Once every partition has records, every janitor has some to roll.
	for partition := range int32(30) {
		require.Zero(t, produceThrough(t, brokers[0], produceRequest("orders", partition, plain("last"))).ErrorCode)
	}
	rig.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, cluster.Store.Objects(t, faultproxy.KeyHas("/wal/"))) })
	for _, broker := range brokers {
		assert.Contains(t, broker.Log(), "rolled WAL files into packs", "the janitors share the work")
	}
	assert.Regexp(t, `Read \d+ packs .*, 35 records.* 0 problems`, yarder(t, 0, "verify", "--store", storeURL(cluster.Store)))
}

func TestClientsThatNameTheirZoneAreKeptInIt(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t).Grow("a", "b", "c")
	createTopic(t, rig.Dial(t, cluster.Brokers[0].Address), "orders", 12)
	brokersWith := func(metric string) []int {
		var indexes []int
		for i, broker := range cluster.Brokers {
			if bytes, _ := servers.Metric(t.Context(), broker.HTTP, metric); bytes > 0 {
				indexes = append(indexes, i)
			}
		}
		return indexes
	}

	producer := cluster.Client(
		kgo.ClientID("billing,yarder_rack=b"),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()),
		kgo.DefaultProduceTopic("orders"),
	)
	for range 24 {
		require.NoError(t, producer.ProduceSync(rig.Patient(t), kgo.StringRecord("x")).FirstErr())
	}
	assert.Equal(t, []int{1}, brokersWith("yarder_produced_bytes_total"))

	consumed := rig.KafkaTool(t, "", "consumer.ConsoleConsumer --topic orders --from-beginning --max-messages 24"+
		" --command-property client.rack=c --bootstrap-server "+cluster.Brokers[0].Address)
	assert.Equal(t, strings.Repeat("x\n", 24), consumed)
	assert.Equal(t, []int{2}, brokersWith("yarder_fetched_bytes_total"))
}

func TestASilentDatabaseGivesRetriableErrorsAndNeedsNoRestart(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t).Grow("")
	broker := cluster.Brokers[0]
	wire := rig.Dial(t, broker.Address)
	createTopic(t, wire, "orders", 1)
	require.Zero(t, produce(t, wire, produceRequest("orders", 0, plain("before"))).ErrorCode)

	cluster.SQL.Silent.Store(true)
	late := rig.NewYarder(t, broker.Flags...)
	require.NoError(t, late.Launch())

	latest := kmsg.ListOffsetsRequestTopic{Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}}
	listOffsets := &kmsg.ListOffsetsRequest{Version: 3, Topics: []kmsg.ListOffsetsRequestTopic{latest}}
	assertRetriable := func(api string, code int16) {
		err := kerr.ErrorForCode(code)
		assert.True(t, kerr.IsRetriable(err), "%s: %v", api, err)
	}
	assertRetriable("Produce", produce(t, wire, produceRequest("orders", 0, plain("during"))).ErrorCode)
	assertRetriable("InitProducerID", initProducer(t, wire, nil).ErrorCode)
	assertRetriable("Heartbeat", rig.Ask[*kmsg.HeartbeatResponse](t, wire, &kmsg.HeartbeatRequest{Group: "g"}).ErrorCode)
	assertRetriable("OffsetFetch", rig.Ask[*kmsg.OffsetFetchResponse](t, wire, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).ErrorCode)
	assertRetriable("ListOffsets", rig.Ask[*kmsg.ListOffsetsResponse](t, wire, listOffsets).Topics[0].Partitions[0].ErrorCode)
	awaitUnready(t, broker, "the catalog does not answer")
	awaitUnready(t, late, "waiting for the catalog")

	cluster.SQL.Silent.Store(false)
	require.NoError(t, broker.AwaitReady(t.Context()))
	require.NoError(t, late.AwaitReady(t.Context()))
	answer := produceThrough(t, broker, produceRequest("orders", 0, plain("after")))
	assert.Zero(t, answer.ErrorCode)
	assert.EqualValues(t, 1, answer.BaseOffset)
}

// Before KIP-890, an EndTxn does not say which of a producer's transactions it means.
func TestAPausedBrokerDoesNotEndALaterTransactionWhenItWakes(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t).Grow("", "")
	paused := rig.Dial(t, cluster.Brokers[0].Address)
	other := rig.Dial(t, cluster.Brokers[1].Address)
	createTopic(t, paused, "orders", 1)
	id := initProducer(t, paused, new("x")).ProducerID
	begin := func() {
		request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: "x", ProducerID: id, Group: "g"}
		require.Zero(t, rig.Ask[*kmsg.AddOffsetsToTxnResponse](t, other, request).ErrorCode)
	}
	commit := &kmsg.EndTxnRequest{Version: 3, TransactionalID: "x", ProducerID: id, Commit: true}

	// The first transaction's commit waits in the socket of a broker that is paused.
	begin()
	cluster.Brokers[0].Signal(syscall.SIGSTOP)
	time.Sleep(membership.SessionTimeout)
	require.NoError(t, paused.Send(commit))

	// The client commits through the other broker instead, and begins its next transaction.
	rig.Eventually(t, func(c *assert.CollectT) { assert.Len(c, metadata(c, other, "orders").Brokers, 1) })
	require.Zero(t, rig.Ask[*kmsg.EndTxnResponse](t, other, commit).ErrorCode)
	begin()

	// The paused broker wakes, and must drop the connection rather than serve the old request.
	cluster.Brokers[0].Signal(syscall.SIGCONT)
	_, err := paused.Receive()
	require.Error(t, err)
	// With no racks, Grow only waits until the brokers know of each other again.
	cluster.Grow()
	describe := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}
	described := rig.Ask[*kmsg.DescribeTransactionsResponse](t, other, describe)
	assert.Equal(t, "Ongoing", described.TransactionStates[0].State)
}

func TestACatalogMovesToPostgreSQLAndTheOldOneIsRefused(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	store := rig.NewStore(t, rig.Fake)
	bucket := storeURL(store)
	broker := rig.Serve(t, "--store", bucket, "--wal-file-age=1h")
	kcat := func(stdin, line string) string {
		cmd := exec.Command("kcat", strings.Fields("-b "+broker.Address+" "+line)...)
		cmd.Stdin = strings.NewReader(stdin)
		stdout, _ := rig.Output(t, 0, cmd)
		return stdout
	}
	kcat("one\ntwo\n", "-P -t a -X transactional.id=x")
	require.Equal(t, "one\ntwo\n", kcat("", "-G g -X auto.offset.reset=earliest -e a"))
	// The journal would otherwise have the WAL uploaded at a time of its own choosing.
	acceptWAL := store.Proxy.Add(faultproxy.When(faultproxy.KeyHas("/wal/"), faultproxy.Reset))
	kcat("three\n", "-P -t a")

	move := []string{"move-catalog", "--store", bucket, "--data", broker.DataDir(), "--catalog", database}
	serveAlone := []string{"serve", "--listen=127.0.0.1:0", "--http=", "--store", bucket, "--data", broker.DataDir()}
	serveOnPostgres := slices.Concat(serveAlone, []string{"--catalog", database})

	// The catalog only moves once its broker has stopped cleanly.
	assert.Contains(t, yarder(t, 1, move...), "is locked")
	broker.Kill()
	acceptWAL()
	assert.Contains(t, yarder(t, 1, move...), "only on this disk")
	assert.Contains(t, yarder(t, 1, serveOnPostgres...), "run 'yarder move-catalog'")
	require.NoError(t, broker.Start(t.Context()))
	broker.Stop(rig.Patience)
	assert.Contains(t, yarder(t, 0, move...), "Moved cluster")
	oldSnapshot := store.Objects(t, faultproxy.KeyHas("snapshots/"))[0]

	// The old catalog cannot be used afterwards.
	assert.Contains(t, yarder(t, 1, move...), "is in PostgreSQL")
	assert.Contains(t, yarder(t, 1, serveAlone...), "is in PostgreSQL")

	// The records, the group and the transactional id carry on in PostgreSQL.
	broker = rig.Serve(t, "--store", bucket, "--catalog", database, "--garbage-grace=1s", "--snapshot-interval=100ms")
	kcat("four\n", "-P -t a -X transactional.id=x")
	assert.Equal(t, "three\nfour\n", kcat("", "-G g -e a"))
	rig.Eventually(t, func(c *assert.CollectT) { assert.NotContains(c, store.Objects(t), oldSnapshot) })
	assert.Equal(t, "one\ntwo\nthree\nfour\n", kcat("", "-C -t a -e"))

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address))
	require.NoError(t, err)
	defer client.Close()
	hugeGroupName := string(workload.Value(1, 30_000))
	err = kadm.NewClient(client).CommitAllOffsets(rig.Patient(t), hugeGroupName, kadm.Offsets{"a": {0: {Topic: "a", At: 1}}})
	assert.ErrorIs(t, err, kerr.InvalidRequest, "a name that is too long for PostgreSQL is refused, and not retried for ever")
}
