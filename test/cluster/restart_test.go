package cluster_test

import (
	"context"
	"io"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// An application is franz-go on its defaults: a producer, and a group that commits what it has read.
type application struct {
	t      *testing.T
	ctx    context.Context
	cancel context.CancelFunc

	producing  sync.WaitGroup
	stopping   atomic.Bool
	sent, read atomic.Int64
}

func startApplication(t *testing.T, cluster *rig.Cluster) *application {
	ctx, cancel := context.WithCancel(t.Context())
	a := &application{t: t, ctx: ctx, cancel: cancel}
	onLost := func(context.Context, *kgo.Client, map[string][]int32) {
		assert.Error(t, ctx.Err(), "the consumer lost its partitions")
	}
	producer := cluster.Client(kgo.DefaultProduceTopic("go"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	consumer := cluster.Client(kgo.ConsumerGroup("go"), kgo.ConsumeTopics("go"), kgo.DisableAutoCommit(), kgo.OnPartitionsLost(onLost))

	var consuming sync.WaitGroup
	a.producing.Go(func() { a.produce(producer) })
	consuming.Go(func() { a.consume(consumer) })
	t.Cleanup(consuming.Wait)
	return a
}

func (a *application) produce(client *kgo.Client) {
	for !a.stopping.Load() && a.ctx.Err() == nil {
		a.sent.Add(1)
		client.Produce(a.ctx, kgo.StringRecord("x"), func(_ *kgo.Record, err error) {
			if a.ctx.Err() == nil {
				assert.NoError(a.t, err)
			}
		})
		time.Sleep(5 * time.Millisecond)
	}
}

func (a *application) consume(client *kgo.Client) {
	next := map[int32]int64{}
	for {
		fetches := client.PollFetches(a.ctx)
		if a.ctx.Err() != nil {
			return
		}
		assert.NoError(a.t, fetches.Err())
		for record := range fetches.RecordsAll() {
			assert.Equal(a.t, next[record.Partition], record.Offset)
			next[record.Partition] = record.Offset + 1
		}
		assert.NoError(a.t, client.CommitUncommittedOffsets(context.WithoutCancel(a.ctx)))
		a.read.Add(int64(fetches.NumRecords()))
	}
}

// stop ends the producer, and waits until the group has read all that it sent.
func (a *application) stop() {
	a.stopping.Store(true)
	a.producing.Wait()
	rig.Eventually(a.t, func(c *assert.CollectT) { assert.Equal(c, a.sent.Load(), a.read.Load()) })
	a.cancel()
}

func TestApplicationsSeeNoErrorAsBrokersComeGoAndDie(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t).Grow("", "")
	for _, topic := range []string{"go", "java"} {
		createTopic(t, rig.Dial(t, cluster.Brokers[0].Address), topic, 12)
	}
	producerConfig := properties(t, map[string]string{
		// The tool turns the producer's retries off, and this gives it Java's default back.
		"retries":           "2147483647",
		"partitioner.class": "org.apache.kafka.clients.producer.RoundRobinPartitioner",
	})
	producer := cluster.StartTool("java", "VerifiableProducer --throughput 200 --command-config "+producerConfig)
	consumer := cluster.StartTool("java", "VerifiableConsumer --group-id java --reset-policy earliest --verbose")
	app := startApplication(t, cluster)

	javaSent := func() int { return strings.Count(producer.Log(), "producer_send_success") }
	javaRead := func() int { return strings.Count(consumer.Log(), `"record_data"`) }
	awaitProgress := func() {
		goGoal := app.sent.Load() + 50
		javaGoal := javaSent() + 50
		rig.Eventually(t, func(c *assert.CollectT) {
			assert.Greater(c, app.read.Load(), goGoal)
			assert.Greater(c, javaRead(), javaGoal)
		})
	}
	awaitProgress()

	// A broker is added, each is restarted in turn, and one is killed.
	cluster.Grow("")
	rig.Eventually(t, func(c *assert.CollectT) {
		records, _ := servers.Metric(t.Context(), cluster.Brokers[2].HTTP, "yarder_produced_records_total")
		assert.Positive(c, records, "a new broker takes traffic")
	})
	for _, broker := range cluster.Brokers {
		broker.Stop(rig.Patience)
		require.Zero(t, broker.ExitCode())
		require.NoError(t, broker.Start(t.Context()))
		awaitProgress()
	}
	cluster.Brokers[0].Kill()
	awaitProgress()

	app.stop()
	producer.Stop(rig.Patience)
	assert.NotContains(t, producer.Log(), "producer_send_error")
	sent := javaSent()
	rig.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, sent, javaRead()) })
	trouble := regexp.MustCompile(`.*("success":false|partitions_revoked|Exception).*`)
	assert.Empty(t, trouble.FindAllString(consumer.Log(), 3))

	logs := cluster.Brokers[0].Log() + cluster.Brokers[1].Log() + cluster.Brokers[2].Log()
	for _, group := range []string{"go", "java"} {
		assert.Equal(t, 1, strings.Count(logs, "msg=rebalanced group="+group+" "), "a group moves with no rebalance")
	}
}

// franz-go gives up on a new connection that merely ends, which it takes for a lack of TLS or SASL.
func TestABrokerThatGoesResetsTheConnectionsThatItHasNotServed(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		broker := rig.Serve(t)
		fresh := rig.Dial(t, broker.Address)
		served := rig.Dial(t, broker.Address)
		rig.Ask[kmsg.Response](t, fresh, &kmsg.ApiVersionsRequest{})
		metadata(t, served, "a")
		metadata(t, served, "a")

		broker.Signal(signal)

		_, err := fresh.Receive()
		assert.ErrorIs(t, err, syscall.ECONNRESET, signal)
		_, err = served.Receive()
		assert.ErrorIs(t, err, io.EOF, signal)
	}
}
