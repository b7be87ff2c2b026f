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

	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// accepted produces until a broker no longer refers the client elsewhere, as it may if a busy machine has made another lapse.
func accepted(t *testing.T, y *servers.Yarder, request *kmsg.ProduceRequest) (answer kmsg.ProduceResponseTopicPartition) {
	rig.Eventually(t, func(c *assert.CollectT) {
		w := rig.Dial(t, y.Address)
		metadata(c, w, request.Topics[0].Topic)
		answer = produce(c, w, request)
		assert.NotEqual(c, kerr.NotLeaderForPartition.Code, answer.ErrorCode)
	})
	return answer
}

func TestBrokersThatStartTogetherEachServeEveryPartition(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--roll-age=1s", "--garbage-grace=1s").Grow("", "", "")
	create(t, rig.Dial(t, c.Brokers[0].Address), "orders", 30)
	for i, y := range c.Brokers {
		waiting, poll := rig.Dial(t, c.Brokers[(i+1)%3].Address), fetchOrders(int64(i), 10*60*1000)
		require.Len(t, metadata(t, waiting, "orders").Topics[0].Partitions, 30)
		require.NoError(t, waiting.Send(poll))
		assert.EqualValues(t, i, accepted(t, y, produceRequest("orders", 0, plain(fmt.Sprint("through ", i)))).BaseOffset)
		woken := rig.Answer[*kmsg.FetchResponse](t, waiting, poll).Topics[0].Partitions[0]
		assert.Contains(t, string(woken.RecordBatches), fmt.Sprint("through ", i))
		assert.EqualValues(t, i+1, fetch(t, rig.Dial(t, c.Brokers[(i+2)%3].Address), fetchOrders(0, 0)).HighWatermark)
	}

	id := rig.Ask[*kmsg.InitProducerIDResponse](t, rig.Dial(t, c.Brokers[0].Address), &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}).ProducerID
	sequenced := func(y, sequence int) kmsg.ProduceResponseTopicPartition {
		return accepted(t, c.Brokers[y], produceRequest("orders", 1, workload.Batch{Producer: id, Sequence: int32(sequence), Timestamp: time.Now().UnixMilli(), Values: workload.Numbers(0, 1)}))
	}
	assert.Equal(t, kerr.OutOfOrderSequenceNumber.Code, sequenced(1, 1).ErrorCode, "a second batch must not overtake the first")
	assert.Equal(t, []int64{0, 1, 0}, []int64{sequenced(0, 0).BaseOffset, sequenced(1, 1).BaseOffset, sequenced(2, 0).BaseOffset})

	for index := range int32(30) {
		require.Zero(t, accepted(t, c.Brokers[0], produceRequest("orders", index, plain("last"))).ErrorCode)
	}
	rig.Eventually(t, func(a *assert.CollectT) { assert.Empty(a, c.Store.Objects(t, faultproxy.KeyHas("/wal/"))) })
	for _, y := range c.Brokers {
		assert.Contains(t, y.Log(), "rolled WAL files into segments", "the janitors share the work")
	}
	assert.Regexp(t, `Read \d+ segments, 35 records.* 0 problems`, yarder(t, 0, "verify", "--store", c.Store.StoreURL(c.Store.Proxy.URL, "kafka")))
}

func yarder(t *testing.T, status int, args ...string) string {
	stdout, stderr := rig.Output(t, status, servers.YarderCommand(args...))
	return stdout + stderr
}

func TestClientsThatNameTheirZoneAreKeptInIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t).Grow("a", "b", "c")
	create(t, rig.Dial(t, c.Brokers[0].Address), "orders", 12)
	moved := func(direction string) (busy []int) {
		for i, y := range c.Brokers {
			if bytes, _ := servers.Metric(t.Context(), y.HTTP, "yarder_"+direction+"_bytes_total"); bytes > 0 {
				busy = append(busy, i)
			}
		}
		return busy
	}
	producer := c.Client(kgo.ClientID("billing,yarder_rack=b"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.DefaultProduceTopic("orders"))
	for range 24 {
		require.NoError(t, producer.ProduceSync(rig.Patient(t), kgo.StringRecord("x")).FirstErr())
	}
	assert.Equal(t, []int{1}, moved("produced"))
	consume := "consumer.ConsoleConsumer --topic orders --from-beginning --max-messages 24 --command-property client.rack=c --bootstrap-server " + c.Brokers[0].Address
	assert.Equal(t, strings.Repeat("x\n", 24), rig.KafkaTool(t, "", consume))
	assert.Equal(t, []int{2}, moved("fetched"))
}

func TestASilentDatabaseGivesRetriableErrorsAndNeedsNoRestart(t *testing.T) {
	t.Parallel()
	c := newCluster(t).Grow("")
	y, w := c.Brokers[0], rig.Dial(t, c.Brokers[0].Address)
	create(t, w, "orders", 1)
	require.Zero(t, produce(t, w, produceRequest("orders", 0, plain("before"))).ErrorCode)
	c.SQL.Silent.Store(true)
	late := rig.NewYarder(t, y.Flags...)
	require.NoError(t, late.Launch())
	for name, code := range map[string]int16{
		"Produce":        produce(t, w, produceRequest("orders", 0, plain("during"))).ErrorCode,
		"InitProducerID": rig.Ask[*kmsg.InitProducerIDResponse](t, w, &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}).ErrorCode,
		"Heartbeat":      rig.Ask[*kmsg.HeartbeatResponse](t, w, &kmsg.HeartbeatRequest{Group: "g"}).ErrorCode,
		"OffsetFetch":    rig.Ask[*kmsg.OffsetFetchResponse](t, w, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).ErrorCode,
		"ListOffsets": rig.Ask[*kmsg.ListOffsetsResponse](t, w, &kmsg.ListOffsetsRequest{Version: 3, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}},
		}}}).Topics[0].Partitions[0].ErrorCode,
	} {
		assert.True(t, kerr.IsRetriable(kerr.ErrorForCode(code)), "%s: %v", name, kerr.ErrorForCode(code))
	}
	for reason, broker := range map[string]*servers.Yarder{"the catalog does not answer": y, "waiting for the catalog": late} {
		rig.Eventually(t, func(c *assert.CollectT) {
			status, body, _ := servers.Get(t.Context(), broker.HTTP, "/readyz")
			assert.Contains(c, fmt.Sprint(status, " ", body), "503 ")
			assert.Contains(c, body, reason)
		})
	}
	c.SQL.Silent.Store(false)
	require.NoError(t, y.AwaitReady(t.Context()))
	require.NoError(t, late.AwaitReady(t.Context()))
	answer := accepted(t, y, produceRequest("orders", 0, plain("after")))
	assert.Equal(t, []int64{0, 1}, []int64{int64(answer.ErrorCode), answer.BaseOffset})
}

// Before KIP-890, an EndTxn does not say which of a producer's transactions it means.
func TestAPausedBrokerDoesNotEndALaterTransactionWhenItWakes(t *testing.T) {
	t.Parallel()
	c := newCluster(t).Grow("", "")
	paused, other := rig.Dial(t, c.Brokers[0].Address), rig.Dial(t, c.Brokers[1].Address)
	create(t, paused, "orders", 1)
	id := rig.Ask[*kmsg.InitProducerIDResponse](t, paused, &kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}).ProducerID
	begin := func() {
		require.Zero(t, rig.Ask[*kmsg.AddOffsetsToTxnResponse](t, other, &kmsg.AddOffsetsToTxnRequest{TransactionalID: "x", ProducerID: id, Group: "g"}).ErrorCode)
	}
	commit := &kmsg.EndTxnRequest{Version: 3, TransactionalID: "x", ProducerID: id, Commit: true}
	begin()
	c.Brokers[0].Signal(syscall.SIGSTOP)
	time.Sleep(cluster.SessionTimeout)
	require.NoError(t, paused.Send(commit))
	rig.Eventually(t, func(c *assert.CollectT) { assert.Len(c, metadata(c, other, "orders").Brokers, 1) })
	require.Zero(t, rig.Ask[*kmsg.EndTxnResponse](t, other, commit).ErrorCode)
	begin()
	c.Brokers[0].Signal(syscall.SIGCONT)
	_, err := paused.Receive()
	require.Error(t, err)
	c.Grow()
	described := rig.Ask[*kmsg.DescribeTransactionsResponse](t, other, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}})
	assert.Equal(t, "Ongoing", described.TransactionStates[0].State)
}

func TestACatalogMovesToPostgreSQLAndTheOldOneIsRefused(t *testing.T) {
	t.Parallel()
	c, database := newCluster(t), rig.NewDatabase(t)
	store := []string{"--store", c.Store.StoreURL(c.Store.Proxy.URL, "kafka")}
	y := rig.Serve(t, append(store, "--wal-file-age=1h")...)
	kcat := func(stdin, line string) string {
		cmd := exec.Command("kcat", strings.Fields("-b "+y.Address+" "+line)...)
		cmd.Stdin = strings.NewReader(stdin)
		stdout, _ := rig.Output(t, 0, cmd)
		return stdout
	}
	kcat("one\ntwo\n", "-P -t a -X transactional.id=x")
	require.Equal(t, "one\ntwo\n", kcat("", "-G g -X auto.offset.reset=earliest -e a"))
	kcat("three\n", "-P -t a")
	both := slices.Concat(store, []string{"--data", y.DataDir(), "--catalog", database})
	move, serve := append([]string{"move-catalog"}, both...), []string{"serve", "--listen=127.0.0.1:0", "--http="}
	assert.Contains(t, yarder(t, 1, move...), "is locked")
	y.Kill()
	assert.Contains(t, yarder(t, 1, move...), "only on this disk")
	assert.Contains(t, yarder(t, 1, slices.Concat(serve, both)...), "run 'yarder move-catalog'")
	require.NoError(t, y.Start(t.Context()))
	y.Stop(rig.Patience)
	assert.Contains(t, yarder(t, 0, move...), "Moved cluster")

	for _, args := range [][]string{move, slices.Concat(serve, both[:4]), slices.Concat([]string{"restore", "--data", t.TempDir()}, store)} {
		assert.Contains(t, yarder(t, 1, args...), "is in PostgreSQL")
	}
	y = rig.Serve(t, append(store, "--catalog", database, "--garbage-grace=1s")...)
	kcat("four\n", "-P -t a -X transactional.id=x")
	assert.Equal(t, "three\nfour\n", kcat("", "-G g -e a"))
	rig.Eventually(t, func(a *assert.CollectT) { assert.Empty(a, c.Store.Objects(t, faultproxy.KeyHas("snapshots/"))) })
	assert.Equal(t, "one\ntwo\nthree\nfour\n", kcat("", "-C -t a -e"))

	client, err := kgo.NewClient(kgo.SeedBrokers(y.Address))
	require.NoError(t, err)
	defer client.Close()
	err = kadm.NewClient(client).CommitAllOffsets(rig.Patient(t), string(workload.Value(1, 30_000)), kadm.Offsets{"a": {0: {Topic: "a", At: 1}}})
	assert.ErrorIs(t, err, kerr.InvalidRequest, "a name that is too long for PostgreSQL is refused, and not retried for ever")
}
