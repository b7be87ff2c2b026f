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

// BenchmarkManySegments prints its own table, so it is meant for -benchtime 1x. Partitions grow
// longer, and no more in number, since that is where a cost could grow with the square.
func BenchmarkManySegments(b *testing.B) {
	const partitions, metadataTopic = 10, "__remote_log_metadata"
	kafka, err := servers.StartKafka(b.Context(), servers.KafkaConfig{Dir: b.TempDir()})
	require.NoError(b, err)
	defer kafka.Kill()
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Address), kgo.DefaultProduceTopic(metadataTopic))
	require.NoError(b, err)
	defer client.Close()
	created, err := kadm.NewClient(client).CreateTopics(b.Context(), 1, 1, nil, metadataTopic, "orders")
	require.NoError(b, err)
	root, l := b.TempDir(), tiered.NewLog("orders")
	l.TopicID = topic.ID(created["orders"].ID).String()
	for _, count := range []int64{10_000, 100_000} {
		for l.End() < count/partitions {
			bucket := storetest.NewMemory()
			engine := upload.New(bucket, upload.Options{})
			for l.Append(tiered.None); l.Partition < partitions; l.Partition++ {
				meta, err := l.Tier(b.Context(), segment.NewWriter(engine, segment.Format{}, nil), "", l.End()-1, l.End())
				require.NoError(b, err)
				client.Produce(b.Context(), kgo.SliceRecord(tiered.Started(meta)), nil)
				client.Produce(b.Context(), kgo.SliceRecord(tiered.Finished(meta)), nil)
			}
			engine.Close()
			l.Partition = 0
			for key, data := range bucket.Objects() {
				require.NoError(b, os.MkdirAll(filepath.Dir(filepath.Join(root, key)), 0o750))
				require.NoError(b, os.WriteFile(filepath.Join(root, key), data, 0o600))
			}
		}
		require.NoError(b, client.Flush(b.Context()))
		syscall.Sync()
		for line, want := range map[string]string{"ls": fmt.Sprint(" ", count/partitions, " "), "audit --brokers " + kafka.Address: fmt.Sprint(count, " segments")} {
			started := time.Now()
			p, err := servers.Start(servers.YarderCommand(strings.Fields(line+" --store "+root)...), filepath.Join(b.TempDir(), "log"))
			require.NoError(b, err)
			var peak int64
			for usage, err := servers.UsageOf(p.PID()); err == nil && servers.Alive(p.PID()); usage, err = servers.UsageOf(p.PID()) {
				peak = max(peak, usage.PeakResident)
				time.Sleep(5 * time.Millisecond)
			}
			<-p.Ended()
			fmt.Printf("| %s | %d | %.2f s | %d MiB |\n", strings.Fields(line)[0], count, time.Since(started).Seconds(), peak/mib)
			assert.Zero(b, p.ExitCode())
			assert.Contains(b, p.Log(), want)
		}
		started := time.Now()
		y := rig.Serve(b, "--attach", "--store", root)
		usage, err := servers.UsageOf(y.PID())
		require.NoError(b, err)
		fmt.Printf("| serve --attach | %d | %.2f s | %d MiB |\n", count, time.Since(started).Seconds(), usage.PeakResident/mib)
		assert.Contains(b, y.Log(), fmt.Sprint("segments=", count))
		y.Kill()
	}
}
