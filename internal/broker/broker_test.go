package broker_test

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// requireConsole checks that every route of the console answers, and that /status and /metrics hold these texts.
func requireConsole(t *testing.T, b *brokertest.Broker, inStatus, inMetrics string) {
	t.Helper()
	wanted := map[string]string{"/": "Yarder broker", "/readyz": "ready", "/status": inStatus, "/metrics": inMetrics}
	for path, text := range wanted {
		status, body := b.Get(path)
		require.Equal(t, http.StatusOK, status, "%s: %s", path, body)
		require.Contains(t, body, text, path)
	}
}

func TestALoneBrokerLeavesEverythingInTheBucketAndServesItAgain(t *testing.T) {
	t.Parallel()
	for _, walKind := range []string{"disk", "bucket", "catalog"} {
		t.Run(walKind, func(t *testing.T) {
			t.Parallel()
			bucket := t.TempDir()
			config := brokertest.Config(t, bucket)
			config.WAL = broker.WALKind(walKind)
			b := brokertest.Start(t, config)
			b.Produce("orders", "a", "b")
			requireConsole(t, b, `"kind": "`+walKind+`"`, "yarder_wal_backlog_bytes")

			b.Stop()
			assert.Contains(t, b.Log(), "stopped; the bucket holds everything")
			assert.NotEmpty(t, brokertest.Files(t, filepath.Join(bucket, "snapshots")))
			assert.NotEmpty(t, brokertest.Files(t, filepath.Join(bucket, "wal")))

			require.NoError(t, os.RemoveAll(filepath.Join(config.Data, "wal")))
			assert.Equal(t, []string{"a", "b"}, brokertest.Start(t, config).Consume("orders", 2))
		})
	}
}

func TestASecondBrokerIsRefusedTheDataDirectoryAndTheBucket(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	config := brokertest.Config(t, bucket)
	first := brokertest.Start(t, config)

	assert.ErrorContains(t, brokertest.Launch(t, config).Wait(), "another yarder process is using it")
	assert.ErrorContains(t, brokertest.Launch(t, brokertest.Config(t, bucket)).Wait(), "this data directory is new")
	first.Produce("orders", "a")
}

func TestAnAttachedBrokerServesATieredBucketAndLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	require.NoError(t, os.CopyFS(bucket, os.DirFS("../storage/segment/testdata/aiven-1.1.1/plain/bucket/tiered")))
	before := brokertest.Files(t, bucket)
	config := brokertest.Config(t, bucket)
	config.Attach = &broker.Attachment{Interval: time.Hour}
	config.Broker.AutoCreateTopics = false

	b := brokertest.Start(t, config)
	assert.NotEmpty(t, b.Consume("orders.eu-1", 1))
	requireConsole(t, b, `"attached"`, "yarder_attached_listing_timestamp_seconds")

	b.Stop()
	assert.Contains(t, b.Log(), "msg=stopped")
	assert.Equal(t, before, brokertest.Files(t, bucket))
}

func TestAClustersBrokerSaysThatItWaitsForTheCatalogAndCanBeStoppedMeanwhile(t *testing.T) {
	t.Parallel()
	// The database is a listener of the test's own, which hangs up on everyone.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	config := brokertest.Config(t, t.TempDir())
	config.WAL = broker.BucketWAL
	config.Database, err = catalog.ParseDatabase("postgres://test:test@" + listener.Addr().String() + "/test?sslmode=disable")
	require.NoError(t, err)

	b := brokertest.Launch(t, config)
	b.AwaitLog(`(?s)waiting for the catalog.*waiting for the catalog`)
	status, body := b.Get("/readyz")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Contains(t, body, "not ready: waiting for the catalog: ")

	b.Stop()
	assert.Contains(t, b.Log(), "stopped before it was ready")
}
