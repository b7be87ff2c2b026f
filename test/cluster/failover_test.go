package cluster_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// onCatalog describes a broker of a cluster that has a bucket of its own.
func onCatalog(t *testing.T, database string) *servers.Yarder {
	store := rig.NewStore(t, rig.Fake)
	return rig.NewYarder(t, "--catalog", database, "--store", store.StoreURL(store.Proxy.URL, "kafka"))
}

func awaitUnready(t *testing.T, y *servers.Yarder, reason string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		status, body, _ := servers.Get(t.Context(), y.HTTP, "/readyz")
		assert.Equal(c, http.StatusServiceUnavailable, status)
		assert.Contains(c, body, reason)
	})
}

// The old primary goes on running, and is the first host in the URL.
func TestARecordThatThePromotedStandbyLacksWasNeverVisible(t *testing.T) {
	t.Parallel()
	primary := rig.OwnPostgres(t)
	database, err := primary.NewDatabase(t.Context())
	require.NoError(t, err)
	standby := rig.SynchronousStandby(t, primary)
	y := onCatalog(t, servers.WithHosts(database, standby.SameDatabase(database)))
	require.NoError(t, y.Start(t.Context()))
	w := rig.Dial(t, y.Address)
	create(t, w, "orders", 1)
	const replicated = 3
	for range replicated {
		require.Zero(t, accepted(t, y, produceRequest("orders", 0, plain("replicated"))).ErrorCode)
	}

	require.NoError(t, standby.Disconnect(t.Context()))
	code := produce(t, w, produceRequest("orders", 0, plain("only on the primary"))).ErrorCode
	require.True(t, kerr.IsRetriable(kerr.ErrorForCode(code)), "%v", kerr.ErrorForCode(code))
	rig.Eventually(t, func(c *assert.CollectT) {
		_, body, _ := servers.Get(t.Context(), y.HTTP, "/readyz")
		assert.Regexp(c, "waiting for a synchronous standby|canceling wait", body+primary.Log())
	})
	require.NotContains(t, primary.Log(), "canceling wait for synchronous replication")
	awaitUnready(t, y, "its commits are waiting for a synchronous standby")

	require.NoError(t, standby.Promote(t.Context()))
	require.NoError(t, y.AwaitReady(t.Context()))
	assert.EqualValues(t, replicated, accepted(t, y, produceRequest("orders", 0, plain("after the failover"))).BaseOffset)
	read := fetch(t, rig.Dial(t, y.Address), fetchOrders(replicated, 0))
	assert.Contains(t, string(read.RecordBatches), "after the failover")

	y.Stop(rig.Patience)
	var visible int
	require.NoError(t, servers.SQL(t.Context(), database, "SELECT MAX(end_offset) FROM partitions", &visible))
	assert.Equal(t, replicated, visible)
}

func TestTheSecondHostIsUsedWhenTheFirstFallsSilent(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	first := faultproxy.StartSQL(database)
	t.Cleanup(first.Close)
	second := faultproxy.StartSQL(database)
	t.Cleanup(second.Close)
	second.Silent.Store(true) // so that the broker begins with the first
	y := onCatalog(t, servers.WithHosts(first.URL, second.URL))
	require.NoError(t, y.Start(t.Context()))
	w := rig.Dial(t, y.Address)
	create(t, w, "orders", 1)
	require.Zero(t, produce(t, w, produceRequest("orders", 0, plain("before"))).ErrorCode)

	first.Silent.Store(true)
	second.Silent.Store(false)
	late := rig.NewYarder(t, y.Flags...)
	require.NoError(t, late.Launch())
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, y.Log(), "the catalog answers again") })
	require.NoError(t, late.AwaitReady(t.Context()))
	assert.EqualValues(t, 1, accepted(t, y, produceRequest("orders", 0, plain("after"))).BaseOffset)
}

func TestPgBouncerWorksInSessionModeAndIsRefusedInTheOthers(t *testing.T) {
	t.Parallel()
	through := func(t *testing.T, settings ...string) *servers.Yarder {
		t.Parallel()
		rig.Needs(t, "PgBouncer")
		bouncer, err := rig.SharedPostgres(t).StartPgBouncer(t.Context(), rig.NewDatabase(t), settings...)
		require.NoError(t, err)
		t.Cleanup(bouncer.Kill)
		y := onCatalog(t, bouncer.URL)
		require.NoError(t, y.Launch())
		return y
	}
	t.Run("session", func(t *testing.T) {
		y := through(t, "pool_mode = session", "default_pool_size = 28")
		require.NoError(t, y.AwaitReady(t.Context()))
		create(t, rig.Dial(t, y.Address), "orders", 1)
		other := rig.Serve(t, y.Flags...)
		require.Zero(t, accepted(t, y, produceRequest("orders", 0, plain("pooled"))).ErrorCode)

		// The killed broker's sessions go to its successor.
		y.Kill()
		require.NoError(t, y.Start(t.Context()))
		assert.EqualValues(t, 1, accepted(t, y, produceRequest("orders", 0, plain("again"))).BaseOffset)
		rig.Eventually(t, func(c *assert.CollectT) {
			read := fetch(c, rig.Dial(t, other.Address), fetchOrders(0, 0))
			assert.Contains(c, string(read.RecordBatches), "pooled")
		})
	})
	for name, settings := range map[string][]string{
		"transaction":             {"pool_mode = transaction"},
		"transaction, one server": {"pool_mode = transaction", "default_pool_size = 1"},
		"transaction, in turns":   {"pool_mode = transaction", "server_round_robin = 1", "min_pool_size = 4"},
		"statement":               {"pool_mode = statement"},
	} {
		t.Run(name, func(t *testing.T) {
			y := through(t, settings...)
			rig.Await(t, y.Ended())
			assert.Equal(t, 1, y.ExitCode())
			assert.Contains(t, y.Log(), "use pool_mode = session")
		})
	}
}
