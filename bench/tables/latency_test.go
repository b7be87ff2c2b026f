package tables_test

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
)

// recordsPerSecond makes 5 MiB a second.
const recordsPerSecond = 5 * 1024

// BenchmarkLatency measures a steady producer, first with no table and then with one that commits every five seconds.
func BenchmarkLatency(b *testing.B) {
	const (
		noTable = "no table"
		p50     = "Acknowledgement p50 at 5 MiB/s, ms"
		p99     = "Acknowledgement p99, ms"
	)
	var table figures.Table
	for range *runs {
		b.Run(yarder, func(b *testing.B) {
			broker := startBroker(b, 16)
			broker.produceSteadily(*measured / 4)
			without := broker.produceSteadily(*measured)
			broker.enableTable(map[string]string{topic.TableCommitInterval: "5000"})
			broker.produceSteadily(*measured)

			rowsBefore := broker.metric(rowsTotal)
			with := broker.produceSteadily(*measured)
			require.Greater(b, broker.metric(rowsTotal)-rowsBefore, float64(len(with))/3, "the table was not written meanwhile")

			table.Add(yarder, p50, figures.Quantile(with, 0.5))
			table.Add(yarder, p99, figures.Quantile(with, 0.99))
			table.Add(noTable, p50, figures.Quantile(without, 0.5))
			table.Add(noTable, p99, figures.Quantile(without, 0.99))
		})
	}
	table.Print(os.Stdout, map[string]figures.Target{p50: {Against: noTable, AtMost: 1.5}})
}

// produceSteadily returns the milliseconds until each record was acknowledged.
func (b *broker) produceSteadily(length time.Duration) (latencies []float64) {
	var mu sync.Mutex
	started := time.Now()
	for i := range int(length.Seconds() * recordsPerSecond) {
		due := time.Duration(i) * time.Second / recordsPerSecond
		time.Sleep(due - time.Since(started))
		sent := time.Now()
		b.client.Produce(b.Context(), kgo.SliceRecord(b.values[i%len(b.values)]), func(_ *kgo.Record, err error) {
			mu.Lock()
			defer mu.Unlock()
			assert.NoError(b, err)
			latencies = append(latencies, time.Since(sent).Seconds()*1000)
		})
	}
	require.NoError(b, b.client.Flush(rig.Patient(b.B)))
	return latencies
}
