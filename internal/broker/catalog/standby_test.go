package catalog_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	commitWaits = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query = 'COMMIT')"
	// moment is how long a call is given that should not succeed. On a slow machine such a check proves less, and still passes.
	moment = 300 * time.Millisecond
)

// A replicated catalog has a synchronous standby, and has used each of its connections.
type replicated struct {
	harness
	url              string
	primary, standby *servers.Postgres
	// end is the first partition's high watermark before the test's own append.
	end int64
}

func newReplicated(t *testing.T) replicated {
	r := replicated{primary: rig.OwnPostgres(t), end: 8}
	r.url = must(r.primary.NewDatabase(t.Context()))(t)
	r.standby = rig.SynchronousStandby(t, r.primary)
	c, err := onPostgres(t, r.url)
	r.harness = newHarness(t, c, err)
	for range r.end {
		r.commit(oneRecord(r.topic.Partition(0)))
		r.state(r.topic.Partition(0))
	}
	return r
}

// commitWithoutStandby returns once an append's COMMIT waits for the standby. The channel gives Commit's result.
func (r replicated) commitWithoutStandby(ctx context.Context) <-chan error {
	frame := r.frame(oneRecord(r.topic.Partition(0)))
	require.NoError(r, r.standby.Disconnect(r.Context()))
	result := make(chan error, 1)
	go func() {
		_, err := r.Commit(ctx, frame)
		result <- err
	}()
	require.NoError(r, r.primary.AwaitTrue(r.Context(), commitWaits))
	return result
}

// awaitAppended brings the standby back, and waits until the append can be read.
func (r replicated) awaitAppended() {
	require.NoError(r, r.standby.Reconnect(r.Context()))
	rig.Eventually(r.T, func(c *assert.CollectT) {
		assert.Equal(c, r.end+1, must(r.Partition(r.Context(), r.topic.Partition(0)))(c).HighWatermark)
	})
}

func TestACommitThatItsCallerLeavesStaysHiddenUntilTheStandbyHasIt(t *testing.T) {
	t.Parallel()
	r := newReplicated(t)
	ctx, leave := context.WithCancel(t.Context())
	result := r.commitWithoutStandby(ctx)
	leave()
	require.ErrorIs(t, rig.Await(t, result), context.Canceled)

	// However many callers give up, their commits take no more backends than the catalog has connections.
	for range 30 {
		ctx, cancel := context.WithTimeout(t.Context(), moment/10)
		require.Error(t, r.SaveGroup(ctx, catalog.Group{ID: time.Now().String()}, catalog.Lease{}))
		cancel()
	}
	var backends int
	require.NoError(t, servers.SQL(t.Context(), r.url, "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'", &backends))
	assert.LessOrEqual(t, backends, 6)
	assert.Equal(t, r.end, r.state(r.topic.Partition(0)).HighWatermark)
	assert.NotContains(t, r.primary.Log(), "canceling wait for synchronous replication")

	r.awaitAppended()
	require.NoError(t, r.SaveGroup(t.Context(), catalog.Group{ID: "later"}, catalog.Lease{}))
}

func TestACommitStaysHiddenWhenItsConnectionBreaksOrItsCatalogCloses(t *testing.T) {
	t.Parallel()
	r := newReplicated(t)
	proxy := faultproxy.StartSQL(r.url)
	defer proxy.Close()
	other := r
	other.Catalog = must(onPostgres(t, proxy.URL))(t)
	for range r.end {
		other.commit(oneRecord(r.topic.Partition(1)))
	}
	ctx, leave := context.WithTimeout(t.Context(), rig.Patience)
	result := other.commitWithoutStandby(ctx)
	proxy.Break()
	// Meanwhile it tries again on a new connection.
	time.Sleep(moment)
	leave()
	require.Error(t, rig.Await(t, result))
	require.NoError(t, other.Close())
	time.Sleep(moment)
	assert.Equal(t, r.end, r.state(r.topic.Partition(0)).HighWatermark)
	r.awaitAppended()
}

func TestARestartOfThePrimaryShowsNothingThatTheStandbyLacks(t *testing.T) {
	t.Parallel()
	r := newReplicated(t)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	result := r.commitWithoutStandby(ctx)
	require.NoError(t, r.primary.Crash(t.Context()))
	leave()
	require.Error(t, rig.Await(t, result))

	brief, cancel := context.WithTimeout(t.Context(), moment)
	defer cancel()
	state, err := r.Partition(brief, r.topic.Partition(0))
	require.Error(t, err, "it read %+v", state)
	r.awaitAppended()
}

func TestACommitThatAnAdministratorCancelsIsNotAcknowledgedWithoutTheStandby(t *testing.T) {
	t.Parallel()
	r := newReplicated(t)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	result := r.commitWithoutStandby(ctx)
	require.NoError(t, r.primary.Exec(t.Context(), "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
	time.Sleep(moment)
	leave()
	require.Error(t, rig.Await(t, result))
	r.awaitAppended()
}

func TestConnectionsWhoseCommitsAreNeverAnsweredAreFreedByAHeartbeat(t *testing.T) {
	t.Parallel()
	r := newReplicated(t)
	other := r
	other.Catalog = must(onPostgres(t, servers.WithHosts(r.url, r.standby.SameDatabase(r.url))))(t)
	defer other.Close()
	save := func(ctx context.Context) error {
		return other.SaveGroup(ctx, catalog.Group{ID: time.Now().String()}, catalog.Lease{})
	}
	heartbeat := func(ctx context.Context) error {
		_, _, err := other.Heartbeat(ctx, catalog.Broker{Host: "h"}, false)
		return err
	}
	require.NoError(t, save(t.Context()))
	require.NoError(t, r.standby.Disconnect(t.Context()))
	for _, call := range []func(context.Context) error{save, save, save, save, save, save, heartbeat} {
		ctx, cancel := context.WithTimeout(t.Context(), moment/2)
		require.Error(t, call(ctx))
		cancel()
	}
	require.NoError(t, r.standby.Promote(t.Context()))
	rig.Eventually(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		assert.NoError(c, heartbeat(ctx))
	})
	assert.NoError(t, save(rig.Patient(t)))
}
