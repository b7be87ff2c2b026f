package cluster_test

import (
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
	return rig.NewYarder(t, "--catalog", database, "--store", storeURL(store))
}

// The old primary goes on running, and is the first host in the URL.
func TestARecordThatThePromotedStandbyLacksWasNeverVisible(t *testing.T) {
	t.Parallel()
	primary := rig.OwnPostgres(t)
	database, err := primary.NewDatabase(t.Context())
	require.NoError(t, err)
	standby := rig.SynchronousStandby(t, primary)
	broker := onCatalog(t, servers.WithHosts(database, standby.SameDatabase(database)))
	require.NoError(t, broker.Start(t.Context()))
	wire := rig.Dial(t, broker.Address)
	createTopic(t, wire, "orders", 1)
	const replicated = 3
	for range replicated {
		require.Zero(t, produceThrough(t, broker, produceRequest("orders", 0, plain("replicated"))).ErrorCode)
	}

	require.NoError(t, standby.Disconnect(t.Context()))
	code := produce(t, wire, produceRequest("orders", 0, plain("only on the primary"))).ErrorCode
	require.True(t, kerr.IsRetriable(kerr.ErrorForCode(code)), "%v", kerr.ErrorForCode(code))
	rig.Eventually(t, func(c *assert.CollectT) {
		_, body, _ := servers.Get(t.Context(), broker.HTTP, "/readyz")
		assert.Regexp(c, "waiting for a synchronous standby|canceling wait", body+primary.Log())
	})
	require.NotContains(t, primary.Log(), "canceling wait for synchronous replication")
	awaitUnready(t, broker, "its commits are waiting for a synchronous standby")

	require.NoError(t, standby.Promote(t.Context()))
	require.NoError(t, broker.AwaitReady(t.Context()))
	assert.EqualValues(t, replicated, produceThrough(t, broker, produceRequest("orders", 0, plain("after the failover"))).BaseOffset)
	read := fetch(t, rig.Dial(t, broker.Address), fetchOrders(replicated, 0))
	assert.Contains(t, string(read.RecordBatches), "after the failover")

	// The old primary never showed the record that the standby lacks.
	broker.Stop(rig.Patience)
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
	// This makes the broker begin with the first host.
	second.Silent.Store(true)
	broker := onCatalog(t, servers.WithHosts(first.URL, second.URL))
	require.NoError(t, broker.Start(t.Context()))
	wire := rig.Dial(t, broker.Address)
	createTopic(t, wire, "orders", 1)
	require.Zero(t, produce(t, wire, produceRequest("orders", 0, plain("before"))).ErrorCode)

	first.Silent.Store(true)
	second.Silent.Store(false)
	late := rig.NewYarder(t, broker.Flags...)
	require.NoError(t, late.Launch())

	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, broker.Log(), "the catalog answers again") })
	require.NoError(t, late.AwaitReady(t.Context()))
	assert.EqualValues(t, 1, produceThrough(t, broker, produceRequest("orders", 0, plain("after"))).BaseOffset)
}

func TestPgBouncerWorksInSessionModeAndIsRefusedInTheOthers(t *testing.T) {
	t.Parallel()
	through := func(t *testing.T, settings ...string) *servers.Yarder {
		t.Parallel()
		rig.Needs(t, "PgBouncer")
		bouncer, err := rig.SharedPostgres(t).StartPgBouncer(t.Context(), rig.NewDatabase(t), settings...)
		require.NoError(t, err)
		t.Cleanup(bouncer.Kill)
		broker := onCatalog(t, bouncer.URL)
		require.NoError(t, broker.Launch())
		return broker
	}

	t.Run("session", func(t *testing.T) {
		broker := through(t, "pool_mode = session", "default_pool_size = 28")
		require.NoError(t, broker.AwaitReady(t.Context()))
		createTopic(t, rig.Dial(t, broker.Address), "orders", 1)
		other := rig.Serve(t, broker.Flags...)
		require.Zero(t, produceThrough(t, broker, produceRequest("orders", 0, plain("pooled"))).ErrorCode)

		// The killed broker's sessions go to its successor.
		broker.Kill()
		require.NoError(t, broker.Start(t.Context()))
		assert.EqualValues(t, 1, produceThrough(t, broker, produceRequest("orders", 0, plain("again"))).BaseOffset)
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
			broker := through(t, settings...)
			rig.Await(t, broker.Ended())
			assert.Equal(t, 1, broker.ExitCode())
			assert.Contains(t, broker.Log(), "use pool_mode = session")
		})
	}
}
