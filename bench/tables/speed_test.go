package tables_test

import (
	"context"
	"io"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	historyRecords = 8 * distinctOrders
	// batchRows is about as many as the broker hands to a file at a time.
	batchRows = 2048

	perCore     = "Records become rows, MiB for each second of CPU"
	besideArrow = "The same, beside arrow-go"
	arrowAlone  = "arrow-go alone"
	goal        = "the goal"
)

// BenchmarkSpeed has a table take in a history from the bucket, and counts all the CPU that the broker uses meanwhile.
func BenchmarkSpeed(b *testing.B) {
	var table figures.Table
	for range *runs {
		b.Run(yarder, func(b *testing.B) {
			broker := startBroker(b, 16)
			size := float64(broker.fill(historyRecords)) / mebibyte
			cpuBefore := broker.metric("process_cpu_seconds_total")
			started := time.Now()
			broker.enableTable(nil)
			broker.awaitRows(historyRecords)

			speed := size / (broker.metric("process_cpu_seconds_total") - cpuBefore)
			table.Add(yarder, perCore, speed)
			table.Add(yarder, besideArrow, speed)
			table.Add(yarder, "From the setting to the last row, MiB/s", size/time.Since(started).Seconds())
			table.Add(yarder, "A record's size, bytes", size*mebibyte/historyRecords)
			broker.Kill()
			table.Add(arrowAlone, besideArrow, size/writeParquet(b, broker.values))
		})
	}
	table.Add(goal, perCore, 20)
	table.Print(os.Stdout, map[string]figures.Target{perCore: {Against: goal, AtLeast: 1}, besideArrow: {Against: arrowAlone, AtLeast: 0.5}})
}

// writeParquet returns the seconds of CPU that arrow-go takes to write the history's rows with zstd, once they are Arrow arrays.
func writeParquet(b *testing.B, values [][]byte) float64 {
	batches := toArrow(b, values)
	properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Zstd), parquet.WithMaxRowGroupLength(distinctOrders))
	runtime.GC()

	before := ownCPU(b)
	writer, err := pqarrow.NewFileWriter(batches[0].Rows.Schema(), io.Discard, properties, pqarrow.DefaultWriterProps())
	require.NoError(b, err)
	for range historyRecords / distinctOrders {
		for _, batch := range batches {
			require.NoError(b, writer.WriteBuffered(batch.Rows))
		}
	}
	require.NoError(b, writer.Close())
	return ownCPU(b) - before
}

func toArrow(b *testing.B, values [][]byte) (batches []rows.Batch) {
	settings := topic.Table{
		Key:       topic.Conversion{Format: topic.FormatString},
		Value:     topic.Conversion{Format: topic.FormatSchemaID},
		Transform: topic.TransformFlatten,
	}
	builder := rows.NewConverter(settings, schema.NewCache(oneSchema{}), nil, 0).NewBuilder()
	for i, value := range values {
		require.NoError(b, builder.Add(b.Context(), rows.Record{Offset: int64(i), Timestamp: time.Now().UnixMilli(), Value: value}))
		if (i+1)%batchRows == 0 {
			batches = append(batches, builder.Flush()...)
		}
	}
	return batches
}

// oneSchema is a registry that has only orderSchema.
type oneSchema struct{ schema.Source }

func (oneSchema) ByID(context.Context, int) (schema.Definition, error) {
	return schema.Definition{Kind: schema.Avro, Text: orderSchema}, nil
}

func ownCPU(b *testing.B) float64 {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}
