// Package cluster_test measures three brokers on PostgreSQL. docs/performance.md and docs/sizing.md have the method.
package cluster_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

var runs = flag.Int("runs", 3, "how often to measure each figure of speed")

const (
	putDelay   = 50 * time.Millisecond
	recordSize = 1000
	topic      = "bench"

	// These are the columns of a report.
	yarder    = "Yarder"
	yardstick = "the yardstick"
)

func TestMain(m *testing.M) { rig.Main(m) }

// newCluster starts three brokers on a slow store, and creates the topic.
func newCluster(b *testing.B, partitions int32, flags ...string) *rig.Cluster {
	c := rig.NewCluster(b, rig.Fake, rig.NewDatabase(b), flags...)
	c.Store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Put, faultproxy.Part), faultproxy.Delay(putDelay)))
	_, err := kadm.NewClient(c.Grow("", "", "").Client()).CreateTopic(b.Context(), partitions, 1, nil, topic)
	require.NoError(b, err)
	return c
}

// A report is figures, each beside its yardstick.
type report struct {
	table   figures.Table
	targets map[string]figures.Target
}

func (r *report) add(figure string, value, against float64, target figures.Target) {
	r.table.Add(yarder, figure, value)
	r.table.Add(yardstick, figure, against)
	target.Against = yardstick
	r.targets[figure] = target
}

// BenchmarkSpeed prints its own table, so it is meant for -benchtime 1x.
func BenchmarkSpeed(b *testing.B) {
	r := &report{targets: map[string]figures.Target{}}
	for range *runs {
		b.Run("latency", r.latency)
		b.Run("one-partition", r.onePartition)
		b.Run("failover", r.failover)
	}
	r.table.Print(os.Stdout, r.targets)
}

// produce sends rate records a second, dealt to the partitions in turn, and returns the milliseconds from when each was due.
func produce(b *testing.B, c *rig.Cluster, rate, count int, opts ...kgo.Opt) (latencies []float64) {
	opts = append(opts,
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	)
	client := c.Client(opts...)
	defer client.Close()

	var mu sync.Mutex
	value := workload.Value(1, recordSize)
	started := time.Now()
	for i := range count {
		due := started.Add(time.Duration(i) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		client.Produce(b.Context(), kgo.SliceRecord(value), func(_ *kgo.Record, err error) {
			mu.Lock()
			defer mu.Unlock()
			assert.NoError(b, err)
			latencies = append(latencies, time.Since(due).Seconds()*1000)
		})
	}
	require.NoError(b, client.Flush(rig.Patient(b)))
	return latencies
}

// javaProducer runs kafka-producer-perf-test on the client's defaults.
// It returns a figure from its summary of all but the warm-up.
func javaProducer(b *testing.B, c *rig.Cluster, rate, warmUp, count int, figure string) float64 {
	command := fmt.Sprintf("ProducerPerformance --topic %s --record-size %d --throughput %d "+
		"--warmup-records %d --num-records %d --bootstrap-server %s",
		topic, recordSize, rate, warmUp, warmUp+count, strings.Join(c.Addresses(), ","))
	lines := strings.Split(strings.TrimSpace(rig.KafkaTool(b, "", command)), "\n")

	match := regexp.MustCompile(`([\d.]+) ` + figure).FindStringSubmatch(lines[len(lines)-1])
	require.NotNil(b, match, lines)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(b, err)
	return value
}

func (r *report) latency(b *testing.B) {
	const (
		rate   = 1000
		warmUp = 5000
		count  = 15_000
	)
	c := newCluster(b, 16)
	delay := float64(putDelay.Milliseconds())
	target := figures.Target{AtMost: 2.5}
	r.add("Produce p99, Java, ms", javaProducer(b, c, rate, warmUp, count, "ms 99th"), delay, target)
	r.add("Produce p99, franz-go, ms", figures.Quantile(produce(b, c, rate, warmUp+count)[warmUp:], 0.99), delay, target)
}

// onePartition compares Java's producer with the most that it could do if each request took just one PUT's time.
func (r *report) onePartition(b *testing.B) {
	const (
		inFlight     = 5
		batchSize    = 16384
		batchHeader  = 61
		recordHeader = 10

		recordsInFlight = inFlight * ((batchSize - batchHeader) / (recordSize + recordHeader))
	)
	rate := javaProducer(b, newCluster(b, 1), -1, 0, 20_000, "records/sec")
	r.add("Java to one partition, records/s", rate, recordsInFlight/putDelay.Seconds(), figures.Target{AtLeast: 0.8})
}
