package cluster_test

import (
	"context"
	"fmt"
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
	sent, read atomic.Int64
	stop       func()
}

func startApplication(t *testing.T, c *rig.Cluster) *application {
	a, next := &application{}, map[int32]int64{}
	ctx, cancel := context.WithCancel(t.Context())
	producer := c.Client(kgo.DefaultProduceTopic("go"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	consumer := c.Client(kgo.ConsumerGroup("go"), kgo.ConsumeTopics("go"), kgo.DisableAutoCommit(), kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) {
		assert.Error(t, ctx.Err(), "the consumer lost its partitions")
	}))
	var producing, consuming sync.WaitGroup
	var over atomic.Bool
	producing.Go(func() {
		for ; !over.Load() && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			a.sent.Add(1)
			producer.Produce(ctx, kgo.StringRecord("x"), func(_ *kgo.Record, err error) { assert.True(t, err == nil || ctx.Err() != nil, err) })
		}
	})
	consuming.Go(func() {
		for fetches := consumer.PollFetches(ctx); ctx.Err() == nil; fetches = consumer.PollFetches(ctx) {
			assert.NoError(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				assert.Equal(t, next[r.Partition], r.Offset)
				next[r.Partition] = r.Offset + 1
			}
			assert.NoError(t, consumer.CommitUncommittedOffsets(context.WithoutCancel(ctx)))
			a.read.Add(int64(fetches.NumRecords()))
		}
	})
	t.Cleanup(consuming.Wait)
	a.stop = func() {
		over.Store(true)
		producing.Wait()
		rig.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, a.sent.Load(), a.read.Load()) })
		cancel()
	}
	return a
}

func TestApplicationsSeeNoErrorAsBrokersComeGoAndDie(t *testing.T) {
	t.Parallel()
	c := newCluster(t).Grow("", "")
	for _, topic := range []string{"go", "java"} {
		create(t, rig.Dial(t, c.Brokers[0].Address), topic, 12)
	}
	// The tool turns the producer's retries off, and this gives it Java's default back.
	producer := c.StartTool("java", "VerifiableProducer --throughput 200 --command-config "+properties(t, map[string]string{"retries": "2147483647", "partitioner.class": "org.apache.kafka.clients.producer.RoundRobinPartitioner"}))
	consumer, app := c.StartTool("java", "VerifiableConsumer --group-id java --reset-policy earliest --verbose"), startApplication(t, c)
	javaRead := func() int { return strings.Count(consumer.Log(), `"record_data"`) }
	catchUp := func() {
		goSent, javaSent := app.sent.Load()+50, strings.Count(producer.Log(), "producer_send_success")+50
		rig.Eventually(t, func(c *assert.CollectT) {
			assert.Greater(c, app.read.Load(), goSent)
			assert.Greater(c, javaRead(), javaSent)
		})
	}
	catchUp()
	c.Grow("")
	rig.Eventually(t, func(a *assert.CollectT) {
		records, _ := servers.Metric(t.Context(), c.Brokers[2].HTTP, "yarder_produced_records_total")
		assert.Positive(a, records, "a new broker takes traffic")
	})
	for _, y := range c.Brokers {
		y.Stop(rig.Patience)
		require.Zero(t, y.ExitCode())
		require.NoError(t, y.Start(t.Context()))
		catchUp()
	}
	c.Brokers[0].Kill()
	catchUp()
	app.stop()
	producer.Stop(rig.Patience)
	assert.NotContains(t, producer.Log(), "producer_send_error")
	sent := strings.Count(producer.Log(), "producer_send_success")
	rig.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, sent, javaRead()) })
	assert.Empty(t, regexp.MustCompile(`.*("success":false|partitions_revoked|Exception).*`).FindAllString(consumer.Log(), 3))
	for _, group := range []string{"go", "java"} {
		assert.Equal(t, 1, strings.Count(c.Brokers[0].Log()+c.Brokers[1].Log()+c.Brokers[2].Log(), fmt.Sprint("msg=rebalanced group=", group, " ")), "a group moves with no rebalance")
	}
}

// franz-go gives up on a new connection that merely ends, which it takes for a lack of TLS or SASL.
func TestABrokerThatGoesResetsTheConnectionsThatItHasNotServed(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		y := rig.Serve(t)
		fresh, served := rig.Dial(t, y.Address), rig.Dial(t, y.Address)
		rig.Ask[kmsg.Response](t, fresh, &kmsg.ApiVersionsRequest{})
		metadata(t, served, "a")
		metadata(t, served, "a")
		y.Signal(signal)
		_, err := fresh.Receive()
		assert.ErrorIs(t, err, syscall.ECONNRESET, signal)
		_, err = served.Receive()
		assert.ErrorIs(t, err, io.EOF, signal)
	}
}
