package tools_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tiered"
)

const (
	scalePartitions    = 10
	scaleMetadataTopic = "__remote_log_metadata"
)

// BenchmarkManySegments prints its own table, so it is meant for -benchtime 1x. Partitions grow
// longer, and no more in number, since that is where a cost could grow with the square.
func BenchmarkManySegments(b *testing.B) {
	kafka, err := servers.StartKafka(b.Context(), servers.KafkaConfig{Dir: b.TempDir()})
	require.NoError(b, err)
	defer kafka.Kill()
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Address), kgo.DefaultProduceTopic(scaleMetadataTopic))
	require.NoError(b, err)
	defer client.Close()
	created, err := kadm.NewClient(client).CreateTopics(b.Context(), 1, 1, nil, scaleMetadataTopic, "orders")
	require.NoError(b, err)

	root := b.TempDir()
	log := tiered.NewLog("orders")
	log.TopicID = topic.ID(created["orders"].ID).String()
	for _, count := range []int64{10_000, 100_000} {
		for log.End() < count/scalePartitions {
			addSegmentToEachPartition(b, log, root, client)
		}
		require.NoError(b, client.Flush(b.Context()))
		syscall.Sync()

		measureCommand(b, "ls --store "+root, count, fmt.Sprint(" ", count/scalePartitions, " "))
		measureCommand(b, "audit --brokers "+kafka.Address+" --store "+root, count, fmt.Sprint(count, " segments"))
		measureAttach(b, root, count)
	}
}

// addSegmentToEachPartition tiers one more record to the directory root, and tells Kafka's metadata topic of it.
func addSegmentToEachPartition(b *testing.B, log *tiered.Log, root string, metadata *kgo.Client) {
	bucket := storetest.NewMemory()
	engine := upload.New(bucket, upload.Options{})
	log.Append(tiered.None)
	for partition := range int32(scalePartitions) {
		log.Partition = partition
		meta, err := log.Tier(b.Context(), segment.NewWriter(engine, segment.Format{}, nil), "", log.End()-1, log.End())
		require.NoError(b, err)
		metadata.Produce(b.Context(), kgo.SliceRecord(tiered.Started(meta)), nil)
		metadata.Produce(b.Context(), kgo.SliceRecord(tiered.Finished(meta)), nil)
	}
	engine.Close()

	for key, data := range bucket.Objects() {
		require.NoError(b, os.MkdirAll(filepath.Dir(filepath.Join(root, key)), 0o750))
		require.NoError(b, os.WriteFile(filepath.Join(root, key), data, 0o600))
	}
}

// measureCommand prints the time and the peak memory of a command, whose output must contain want.
func measureCommand(b *testing.B, line string, segments int64, want string) {
	started := time.Now()
	process, err := servers.Start(command(line), filepath.Join(b.TempDir(), "log"))
	require.NoError(b, err)

	var peak int64
	for {
		usage, err := servers.UsageOf(process.PID())
		if err != nil || !servers.Alive(process.PID()) {
			break
		}
		peak = max(peak, usage.PeakResident)
		time.Sleep(5 * time.Millisecond)
	}
	<-process.Ended()

	fmt.Printf("| %s | %d | %.2f s | %d MiB |\n", strings.Fields(line)[0], segments, time.Since(started).Seconds(), peak/mib)
	assert.Zero(b, process.ExitCode())
	assert.Contains(b, process.Log(), want)
}

// measureAttach prints the time and the memory that a broker needs to start on the bucket.
func measureAttach(b *testing.B, root string, segments int64) {
	started := time.Now()
	broker := rig.Serve(b, "--attach", "--store", root)
	usage, err := servers.UsageOf(broker.PID())
	require.NoError(b, err)

	fmt.Printf("| serve --attach | %d | %.2f s | %d MiB |\n", segments, time.Since(started).Seconds(), usage.PeakResident/mib)
	assert.Contains(b, broker.Log(), fmt.Sprint("segments=", segments))
	broker.Kill()
}
