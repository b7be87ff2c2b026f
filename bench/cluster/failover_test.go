package cluster_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const failoverPartitions = 24

// A pulse is when a client last made progress on each partition, and its longest pause on any.
type pulse struct {
	mu      sync.Mutex
	last    map[int32]time.Time
	since   time.Time // pauses that end before it do not count
	longest time.Duration
}

func (p *pulse) beat(partition int32, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, seen := p.last[partition]; seen && at.After(p.since) {
		p.longest = max(p.longest, at.Sub(last))
	}
	p.last[partition] = at
}

// pause returns the longest, in seconds, counting those that have not ended by then.
func (p *pulse) pause(b *testing.B, then time.Time) float64 {
	require.Len(b, p.last, failoverPartitions)
	for partition := range p.last {
		p.beat(partition, then)
	}
	return p.longest.Seconds()
}

func newPulse(since time.Time) *pulse { return &pulse{last: map[int32]time.Time{}, since: since} }

// javaPulse reads the events of one name from the output of Kafka's verifiable producer or consumer.
func javaPulse(p *servers.Process, name string, since time.Time) *pulse {
	found := newPulse(since)
	for line := range strings.Lines(p.Log()) {
		var event struct {
			Name       string
			Timestamp  int64
			Partition  int32
			Partitions []struct{ Partition int32 }
		}
		if json.Unmarshal([]byte(line), &event) != nil || event.Name != name {
			continue
		}
		if event.Partitions == nil {
			found.beat(event.Partition, time.UnixMilli(event.Timestamp))
		}
		for _, each := range event.Partitions {
			found.beat(each.Partition, time.UnixMilli(event.Timestamp))
		}
	}
	return found
}

// failover kills a broker under a producer and a group of each client, all on their defaults, and then adds one.
func (r *report) failover(b *testing.B) {
	const warmUp, watch = 15 * time.Second, 15 * time.Second
	c, killAt := newCluster(b, failoverPartitions), time.Now().Add(warmUp)
	settings := filepath.Join(b.TempDir(), "producer.properties") // the tool turns retries off
	require.NoError(b, os.WriteFile(settings, []byte("retries=2147483647\n"), 0o600))
	javaProducer := c.StartTool(topic, "VerifiableProducer --throughput 240 --repeating-keys 240 --command-config "+settings)
	javaConsumer := c.StartTool(topic, "VerifiableConsumer --group-id java")

	ctx, stop := context.WithCancel(b.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	produced, consumed := newPulse(killAt), newPulse(killAt)
	producer := c.Client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	consumer := c.Client(kgo.ConsumerGroup("go"), kgo.ConsumeTopics(topic))
	clients.Go(func() {
		for deadline.Sleep(ctx, 4*time.Millisecond) == nil {
			producer.Produce(b.Context(), kgo.StringRecord("x"), func(record *kgo.Record, err error) {
				if ctx.Err() == nil && assert.NoError(b, err) {
					produced.beat(record.Partition, time.Now())
				}
			})
		}
	})
	clients.Go(func() {
		for ctx.Err() == nil {
			consumer.PollFetches(ctx).EachRecord(func(record *kgo.Record) { consumed.beat(record.Partition, time.Now()) })
		}
	})

	time.Sleep(time.Until(killAt))
	c.Brokers[0].Kill()
	time.Sleep(watch)
	now, limit, target := time.Now(), 5.0, figures.Target{AtMost: 1}
	r.add("Pause after a kill, Java producer, s", javaPulse(javaProducer, "producer_send_success", killAt).pause(b, now), limit, target)
	r.add("Pause after a kill, Java group, s", javaPulse(javaConsumer, "records_consumed", killAt).pause(b, now), limit, target)
	r.add("Pause after a kill, franz-go producer, s", produced.pause(b, now), limit, target)
	r.add("Pause after a kill, franz-go group, s", consumed.pause(b, now), limit, target)
	assert.NotContains(b, javaProducer.Log(), "producer_send_error")

	added, started := rig.NewYarder(b, c.Brokers[0].Flags...), time.Now()
	require.NoError(b, added.Launch())
	rig.Eventually(b, func(t *assert.CollectT) {
		records, _ := servers.Metric(ctx, added.HTTP, "yarder_produced_records_total")
		assert.Positive(t, records)
	})
	r.add("A new broker's start to its first record, s", time.Since(started).Seconds(), limit, target)
}
