package migrate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	// allowedPause is the target, which the table shows in the column "the limit".
	allowedPause = 5 * time.Second
	// loadTime is how long the producer writes to Kafka while `migrate finish` waits.
	loadTime = 3 * time.Second
	// retryBackoff is the default retry.backoff.ms of Kafka's producer.
	retryBackoff = 100 * time.Millisecond
)

// BenchmarkCutOver moves a busy producer from Kafka to a cluster of two brokers, and times its pause.
func BenchmarkCutOver(b *testing.B) {
	const (
		pause        = "A producer that retries every 100 ms pauses, s"
		defaultPause = "A producer on franz-go's defaults pauses, s"
		limit        = "the limit"
	)
	source := startKafka(b).Address
	flags := []string{"--store", startBucket(b), "--catalog", rig.NewDatabase(b)}
	yarder := rig.Serve(b, flags...).Address
	rig.Serve(b, flags...)

	eager := []kgo.Opt{kgo.MetadataMinAge(retryBackoff), kgo.RetryBackoffFn(func(int) time.Duration { return retryBackoff })}
	var table figures.Table
	for run := range *runs {
		table.Add("Yarder", pause, cutOver(b, source, yarder, fmt.Sprint("eager-", run), eager...).Seconds())
		table.Add("Yarder", defaultPause, cutOver(b, source, yarder, fmt.Sprint("default-", run)).Seconds())
	}
	table.Add(limit, pause, allowedPause.Seconds())
	table.Add(limit, defaultPause, allowedPause.Seconds())
	target := figures.Target{Against: limit, AtMost: 1}
	table.Print(os.Stdout, map[string]figures.Target{pause: target, defaultPause: target})
}

// cutOver returns the time from Kafka's last acknowledgement until Yarder has acknowledged a record in every partition.
func cutOver(b *testing.B, source, yarder, topic string, opts ...kgo.Opt) time.Duration {
	createTopic(b, source, topic)
	opts = append(opts, kgo.DefaultProduceTopic(topic))
	before := connect(b, source, opts...)
	written := writeRound(b, before)
	migrate(b, yarder, "start", "--source", source, "--topics", topic)
	awaitRecords(b, yarder, topic, written)

	// The source has not been quiet when the command starts.
	written += writeRound(b, before)
	command := servers.YarderCommand("migrate", "finish", "--topics", topic, "--brokers", yarder)
	finish, err := servers.Start(command, filepath.Join(b.TempDir(), "finish.log"))
	require.NoError(b, err)
	b.Cleanup(finish.Kill)
	for started := time.Now(); time.Since(started) < loadTime; {
		written += writeRound(b, before)
	}

	stopped := time.Now()
	written += writeRound(b, connect(b, yarder, opts...))
	pause := time.Since(stopped)

	rig.Await(b, finish.Ended())
	require.Zero(b, finish.ExitCode(), finish.Log())
	require.Equal(b, written, awaitRecords(b, yarder, topic, written))
	return pause
}

// writeRound writes ten records to each partition, waits for their acknowledgements, and returns their number.
func writeRound(b *testing.B, producer *kgo.Client) int64 {
	value := workload.Value(0, recordSize)
	var records []*kgo.Record
	for i := range int32(10 * partitions) {
		records = append(records, &kgo.Record{Partition: i % partitions, Value: value})
	}
	require.NoError(b, producer.ProduceSync(rig.Patient(b), records...).FirstErr())
	return int64(len(records))
}
