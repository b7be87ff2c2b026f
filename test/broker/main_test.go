// Package broker_test runs `yarder serve` as an operator would, with real clients and real faults.
package broker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const mib = 1 << 20

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// eager is the flags that make a broker's background work happen within seconds.
var eager = []string{"--wal-file-age=200ms", "--roll-age=1s", "--snapshot-interval=500ms", "--garbage-grace=1s"}

func storeFlag(store *rig.Store) string { return "--store=" + store.StoreURL(store.Proxy.URL, "kafka") }

// connect returns a client that retries quickly, and is closed when the test ends. Its records name their own partitions.
func connect(t *testing.T, broker *servers.Yarder, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	common := []kgo.Opt{
		kgo.SeedBrokers(broker.Address),
		kgo.AllowAutoTopicCreation(),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
	}
	client, err := kgo.NewClient(append(common, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func admin(t *testing.T, broker *servers.Yarder) *kadm.Client {
	return kadm.NewClient(connect(t, broker))
}

// awaitPage waits until one of the broker's pages has this status and matches a pattern.
func awaitPage(t *testing.T, broker *servers.Yarder, path string, status int, pattern string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		got, body, err := servers.Get(t.Context(), broker.HTTP, path)
		require.NoError(c, err)
		assert.Equal(c, status, got)
		assert.Regexp(c, pattern, body)
	})
}

// awaitExit returns the status of a broker that is to end by itself.
func awaitExit(t *testing.T, broker *servers.Yarder) int {
	t.Helper()
	rig.Await(t, broker.Ended())
	return broker.ExitCode()
}
