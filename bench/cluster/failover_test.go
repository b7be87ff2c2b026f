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

// A progress records when a client last got on with each partition, and its longest pause on any.
type progress struct {
	mu   sync.Mutex
	last map[int32]time.Time
	// Pauses that end before since do not count.
	since   time.Time
	longest time.Duration
}

func (p *progress) record(partition int32, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, seen := p.last[partition]; seen && at.After(p.since) {
		p.longest = max(p.longest, at.Sub(last))
	}
	p.last[partition] = at
}

// longestPause returns the longest pause, in seconds, counting those that have not ended by then.
func (p *progress) longestPause(b *testing.B, then time.Time) float64 {
	require.Len(b, p.last, failoverPartitions)
	for partition := range p.last {
		p.record(partition, then)
	}
	return p.longest.Seconds()
}

func newProgress(since time.Time) *progress {
	return &progress{last: map[int32]time.Time{}, since: since}
}

// javaProgress reads the events of one name from the output of Kafka's verifiable producer or consumer.
func javaProgress(p *servers.Process, name string, since time.Time) *progress {
	found := newProgress(since)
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
			found.record(event.Partition, time.UnixMilli(event.Timestamp))
		}
		for _, each := range event.Partitions {
			found.record(each.Partition, time.UnixMilli(event.Timestamp))
		}
	}
	return found
}

// failover kills a broker under a producer and a group of each client, all on their defaults, and then adds one.
func (r *report) failover(b *testing.B) {
	const (
		warmUp = 15 * time.Second
		watch  = 15 * time.Second
	)
	c := newCluster(b, failoverPartitions)
	killAt := time.Now().Add(warmUp)

	// The tool turns retries off, and this file turns them on again.
	settings := filepath.Join(b.TempDir(), "producer.properties")
	require.NoError(b, os.WriteFile(settings, []byte("retries=2147483647\n"), 0o600))
	javaProducer := c.StartTool(topic, "VerifiableProducer --throughput 240 --repeating-keys 240 --command-config "+settings)
	javaConsumer := c.StartTool(topic, "VerifiableConsumer --group-id java")

	ctx, stop := context.WithCancel(b.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	produced, consumed := newProgress(killAt), newProgress(killAt)
	producer := c.Client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	consumer := c.Client(kgo.ConsumerGroup("go"), kgo.ConsumeTopics(topic))
	clients.Go(func() {
		for deadline.Sleep(ctx, 4*time.Millisecond) == nil {
			producer.Produce(b.Context(), kgo.StringRecord("x"), func(record *kgo.Record, err error) {
				if ctx.Err() == nil && assert.NoError(b, err) {
					produced.record(record.Partition, time.Now())
				}
			})
		}
	})
	clients.Go(func() {
		for ctx.Err() == nil {
			consumer.PollFetches(ctx).EachRecord(func(record *kgo.Record) { consumed.record(record.Partition, time.Now()) })
		}
	})

	time.Sleep(time.Until(killAt))
	c.Brokers[0].Kill()
	time.Sleep(watch)
	const limitSeconds = 5.0
	target := figures.Target{AtMost: 1}
	now := time.Now()
	addPause := func(client string, p *progress) {
		r.add("Pause after a kill, "+client+", s", p.longestPause(b, now), limitSeconds, target)
	}
	addPause("Java producer", javaProgress(javaProducer, "producer_send_success", killAt))
	addPause("Java group", javaProgress(javaConsumer, "records_consumed", killAt))
	addPause("franz-go producer", produced)
	addPause("franz-go group", consumed)
	assert.NotContains(b, javaProducer.Log(), "producer_send_error")

	added := rig.NewYarder(b, c.Brokers[0].Flags...)
	started := time.Now()
	require.NoError(b, added.Launch())
	rig.Eventually(b, func(t *assert.CollectT) {
		records, _ := servers.Metric(ctx, added.HTTP, "yarder_produced_records_total")
		assert.Positive(t, records)
	})
	r.add("A new broker's start to its first record, s", time.Since(started).Seconds(), limitSeconds, target)
}
