// Package migrate_test measures `yarder migrate`: copying beside MirrorMaker 2, adopting tiered segments, and the cut-over.
// docs/performance.md has the method. Each benchmark prints its own table, so they are meant for -benchtime 1x.
package migrate_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/emulator"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	runs      = flag.Int("runs", 3, "how often each figure is measured; MirrorMaker's are measured once for each target")
	megabytes = flag.Int("megabytes", 2000, "the size of the backlog that is copied; the larger history that is adopted has half of it")
)

const (
	partitions = 6
	recordSize = 1000
	// pollInterval is how exactly the end of a copy is timed.
	pollInterval = 20 * time.Millisecond
)

var enforceCRC = flag.Bool("crc32c", true, "whether the bucket enforces CRC32C, as S3 does; if not, Yarder computes MD5")

// storeDelays are about those of S3.
var storeDelays = emulator.Delays{Put: 50 * time.Millisecond, Get: 20 * time.Millisecond}

func TestMain(m *testing.M) { rig.Main(m) }

func startKafka(b *testing.B) *servers.Kafka {
	broker, err := servers.StartKafka(b.Context(), servers.KafkaConfig{Dir: b.TempDir(), Tuned: true})
	require.NoError(b, err)
	b.Cleanup(broker.Kill)
	return broker
}

// startBucket returns the URL of an empty bucket, which this process serves from memory.
func startBucket(b *testing.B) string {
	bucket := emulator.Start(storeDelays)
	if *enforceCRC {
		bucket.EnforceCRC32C()
	}
	b.Cleanup(bucket.Close)
	return bucket.URL()
}

// connect returns a client that does not compress, and that writes each record to the partition that it names.
func connect(b *testing.B, address string, opts ...kgo.Opt) *kgo.Client {
	common := []kgo.Opt{
		kgo.SeedBrokers(address),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}
	client, err := kgo.NewClient(append(common, opts...)...)
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return client
}

func createTopic(b *testing.B, address, topic string) {
	_, err := kadm.NewClient(connect(b, address)).CreateTopic(rig.Patient(b), partitions, 1, nil, topic)
	require.NoError(b, err)
}

// migrate runs a command that must succeed.
func migrate(b *testing.B, yarder string, args ...string) {
	rig.Output(b, 0, servers.YarderCommand(slices.Concat([]string{"migrate"}, args, []string{"--brokers", yarder})...))
}

// awaitRecords waits until a topic, which need not exist yet, has at least this many records. It returns how many it has.
func awaitRecords(b *testing.B, address, topic string, count int64) int64 {
	client := connect(b, address, kgo.MetadataMinAge(pollInterval), kgo.RequestRetries(0))
	defer client.Close()
	admin := kadm.NewClient(client)
	ctx := rig.Patient(b)
	for {
		var total int64
		ends, err := admin.ListEndOffsets(ctx, topic)
		ends.Each(func(end kadm.ListedOffset) { total += max(end.Offset, 0) })
		if total >= count {
			return total
		}
		require.NoError(b, ctx.Err(), "%s has %d records of %d: %v", topic, total, count, err)
		time.Sleep(pollInterval)
	}
}
