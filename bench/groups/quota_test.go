package groups_test

import (
	"context"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	// Each of these is the name of a client and of its topic.
	heavy = "heavy"
	light = "light"

	// The quotas are in bytes a second. That for consuming is the smaller, so that there is always more to read.
	produceQuota = 8e6
	consumeQuota = 4e6
	// lightRate is in records a second.
	lightRate = 200

	produceError = "The heavy client's producing is off its quota by, %"
	consumeError = "The heavy client's consuming is off its quota by, %"
	slowdown     = "The light client's p50 beside it, divided by that alone"
)

// BenchmarkQuota has a heavy client produce and consume as fast as its quotas let it, beside a light client that has none.
func BenchmarkQuota(b *testing.B) {
	var table figures.Table
	compare(b, &table, system.measureQuotas)
	if b.Failed() {
		return
	}

	// These targets are fixed limits, and Kafka's figures are only there for comparison.
	const limit = "the limit"
	targets := map[string]figures.Target{}
	for figure, value := range map[string]float64{produceError: 10, consumeError: 10, slowdown: 1.5} {
		table.Add(limit, figure, value)
		targets[figure] = figures.Target{Against: limit, AtMost: 1}
	}
	table.Print(os.Stdout, targets)
}

func (s system) measureQuotas() {
	s.createTopic(heavy, 1)
	s.createTopic(light, 1)
	s.setQuotas()
	lightClient := s.client(kgo.ClientID(light), kgo.DefaultProduceTopic(light), kgo.ProducerLinger(0))

	var produced, consumed atomic.Int64
	stop := s.startHeavyClient(&produced, &consumed)
	defer stop()
	s.lightP50(lightClient, *warmUp)

	produced.Store(0)
	consumed.Store(0)
	started := time.Now()
	beside := s.lightP50(lightClient, *measured)
	seconds := time.Since(started).Seconds()
	produceRate := float64(produced.Load()) / seconds
	consumeRate := float64(consumed.Load()) / seconds

	// The light client is measured alone last, so that a JVM that is still warming up does not flatter the ratio.
	stop()
	s.lightP50(lightClient, *warmUp/4)
	alone := s.lightP50(lightClient, *measured/2)

	s.add("The heavy client produces with a quota of 8, MB/s", produceRate/1e6)
	s.add(produceError, 100*math.Abs(produceRate/produceQuota-1))
	s.add("The heavy client consumes with a quota of 4, MB/s", consumeRate/1e6)
	s.add(consumeError, 100*math.Abs(consumeRate/consumeQuota-1))
	s.add("The light client's p50 alone, ms", alone)
	s.add("The light client's p50 beside the heavy one, ms", beside)
	s.add(slowdown, beside/alone)
}

func (s system) setQuotas() {
	entry := kadm.AlterClientQuotaEntry{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new(heavy)}},
		Ops: []kadm.AlterClientQuotaOp{
			{Key: "producer_byte_rate", Value: produceQuota},
			{Key: "consumer_byte_rate", Value: consumeQuota},
		},
	}
	altered, err := kadm.NewClient(s.client()).AlterClientQuotas(rig.Patient(s), []kadm.AlterClientQuotaEntry{entry})
	require.NoError(s, err)
	require.NoError(s, altered[0].Err)
}

// startHeavyClient produces and consumes until stop is called, and counts the bytes of the values.
func (s system) startHeavyClient(produced, consumed *atomic.Int64) (stop func()) {
	producer := s.client(kgo.ClientID(heavy), kgo.DefaultProduceTopic(heavy))
	consumer := s.client(kgo.ClientID(heavy), kgo.ConsumeTopics(heavy))
	ctx, cancel := context.WithCancel(s.Context())

	var working sync.WaitGroup
	working.Go(func() {
		value := workload.Value(1, recordSize)
		count := func(_ *kgo.Record, err error) {
			if ctx.Err() == nil && assert.NoError(s, err) {
				produced.Add(recordSize)
			}
		}
		for ctx.Err() == nil {
			producer.Produce(ctx, kgo.SliceRecord(value), count)
		}
	})
	working.Go(func() {
		for ctx.Err() == nil {
			consumed.Add(int64(recordSize * consumer.PollFetches(ctx).NumRecords()))
		}
	})
	return func() {
		cancel()
		working.Wait()
		producer.Close()
		consumer.Close()
	}
}

// lightP50 sends lightRate records a second, and returns the median of the milliseconds until each was acknowledged.
func (s system) lightP50(client *kgo.Client, length time.Duration) float64 {
	var mu sync.Mutex
	var latencies []float64
	value := workload.Value(2, recordSize)
	started := time.Now()
	for due := time.Duration(0); due < length; due += time.Second / lightRate {
		time.Sleep(due - time.Since(started))
		// The clock starts here and not when the record was due, because a sleep can overrun by more than an acknowledgement takes.
		sent := time.Now()
		client.Produce(s.Context(), kgo.SliceRecord(value), func(_ *kgo.Record, err error) {
			mu.Lock()
			defer mu.Unlock()
			assert.NoError(s, err)
			latencies = append(latencies, time.Since(sent).Seconds()*1000)
		})
	}
	require.NoError(s, client.Flush(rig.Patient(s)))
	return figures.Quantile(latencies, 0.5)
}
