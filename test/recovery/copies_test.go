package recovery_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestADumpsCopyIsRefusedAndCannotBeRestoredBesideProduction(t *testing.T) {
	s := newSite(t)
	server := rig.SharedPostgres(t)
	database := s.newDatabase(server)
	production := s.serve(database, eager...)
	s.write(production, values("a", 5))
	drill := s.load(server, s.dump(server, database))

	s.requireStartFails(s.broker(drill, destructive...), "loaded from a dump")
	_, stderr := s.yarder(1, "restore", "--catalog", drill)
	assert.Contains(t, stderr, "is running")
	_, stderr = s.yarder(1, "restore", "--catalog", database, "--force")
	assert.Contains(t, stderr, "stop them first")
	report := s.restore(0, "--catalog", drill, "--dry-run")
	assert.EqualValues(t, 5, report.Offsets)
	s.requireStartFails(s.broker(drill, destructive...), "loaded from a dump")

	s.write(production, values("b", 5))
	s.requireRecords(production, values("a", 5), values("b", 5))
	assert.NotContains(t, production.Log(), "ERROR")
}

func TestAPhysicalCopyOfAnIdleClusterDeletesNothing(t *testing.T) {
	s := newSite(t)
	server := rig.OwnPostgres(t)
	database := s.newDatabase(server)
	production := s.serve(database)
	s.write(production, values("a", 5))
	// After a stop and a start no token is due, so only the challenge can find the copy out.
	production.Stop(rig.Patience)
	require.NoError(t, production.Start(t.Context()))
	s.requireRecords(production, values("a", 5))

	clone := s.broker(rig.PostgresFrom(t, server.Clone).SameDatabase(database), destructive...)
	require.NoError(t, clone.Launch())
	s.requireRefused(clone, "it is a copy or an old backup")

	production.Stop(rig.Patience)
	require.NoError(t, production.Start(t.Context()))
	s.requireRecords(production, values("a", 5))
	assert.NotContains(t, production.Log(), "ERROR")
}

// failOver ends the primary and promotes the standby, and returns once the broker has reached it.
func (s *site) failOver(y *servers.Yarder, primary, standby *servers.Postgres) {
	primary.Shutdown()
	require.NoError(s, standby.Promote(s.Context()))
	rig.Eventually(s.T, func(c *assert.CollectT) { assert.Regexp(c, "restarted, moved or upgraded|does not own", y.Log()) })
}

func bothHosts(primary, standby *servers.Postgres) string {
	return "postgres://test@" + primary.Address + "," + standby.Address + "/postgres?sslmode=disable"
}

func TestAfterAFailoverBrokersServeAtOnceAndDeleteAgainSoon(t *testing.T) {
	s := newSite(t)
	primary := rig.OwnPostgres(t)
	standby := rig.SynchronousStandby(t, primary)
	y := s.serve(bothHosts(primary, standby), eager...)
	s.write(y, values("a", 5))
	s.failOver(y, primary, standby)

	s.write(y, values("b", 5))
	s.requireRecords(y, values("a", 5), values("b", 5))
	s.awaitNoWALFiles()
	s.requireRecords(y, values("a", 5), values("b", 5))
}

func TestAfterAFailoverToAStandbyThatLaggedNoOffsetIsGivenOutTwice(t *testing.T) {
	s := newSite(t)
	primary := rig.OwnPostgres(t)
	standby := rig.PostgresFrom(t, primary.Standby)
	database := bothHosts(primary, standby)
	y := s.serve(database)
	producer := s.client(y, kgo.DisableIdempotentWrite())
	s.produce(producer, values("a", 5))
	require.NoError(t, standby.CatchUp(t.Context()))
	require.NoError(t, standby.Disconnect(t.Context()))
	s.produce(producer, values("lost", 1))
	primary.Shutdown()
	require.NoError(t, standby.Promote(t.Context()))

	producer.Produce(t.Context(), kgo.StringRecord("refused"), nil)
	s.requireRefused(y, "does not own")
	producer.Close()
	y.Kill()
	s.requireStartFails(y, "does not own")

	// The record that the standby lacked is in a WAL file. So may be the one whose outcome its producer never learned.
	report := s.restore(0, "--catalog", database)
	assert.False(t, report.NothingLost)
	unacknowledged := slices.Repeat([]string{"refused"}, max(int(report.Offsets)-6, 0))
	s.requireRecords(s.serve(database), values("a", 5), values("lost", 1), unacknowledged)
}

func TestAnOldCopyOfADataDirectoryIsRefused(t *testing.T) {
	s := newSite(t)
	y := s.serve("")
	s.write(y, values("a", 5))
	y.Stop(rig.Patience)
	backup := s.broker("", destructive...)
	require.NoError(t, os.CopyFS(backup.DataDir(), os.DirFS(y.DataDir())))
	require.NoError(t, y.Start(t.Context()))
	s.write(y, values("b", 5))
	y.Stop(rig.Patience)

	s.requireStartFails(backup, "it is a copy or an old backup")
	require.NoError(t, y.Start(t.Context()))
	s.requireRecords(y, values("a", 5), values("b", 5))
}

func TestOfTwoNewClustersOnOnePrefixOnlyOneServes(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	// The first broker's cluster file lands late, so that the second finds none.
	putsClusterFile := faultproxy.All(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("cluster.json"))
	store.Proxy.Add(faultproxy.When(faultproxy.First(1, putsClusterFile), faultproxy.Delay(time.Second)))
	flag := "--store=" + store.StoreURL(store.Proxy.URL, "kafka")
	first, second := rig.NewYarder(t, flag), rig.NewYarder(t, flag)
	require.NoError(t, first.Launch())
	rig.Eventually(t, func(c *assert.CollectT) { assert.NotEmpty(c, store.Proxy.Seen(putsClusterFile)) })
	require.NoError(t, second.Launch())

	require.NoError(t, first.AwaitReady(t.Context()))
	rig.Await(t, second.Ended())
	assert.Contains(t, second.Tail(2), "belongs to cluster")
	assert.NotContains(t, second.Log(), "msg=ready")
}

func TestABrokerDoesNotClaimAPrefixThatKafkaTiersTo(t *testing.T) {
	s := newSite(t)
	tiered := filepath.Join(servers.Root(), "internal/storage/segment/testdata/aiven-1.1.1/plain/bucket/tiered")
	require.NoError(t, os.CopyFS(s.bucket, os.DirFS(tiered)))

	_, stderr := s.yarder(1, "serve", "--data", t.TempDir(), "--listen=127.0.0.1:0", "--http=")
	assert.Contains(t, stderr, "--attach")
	assert.NoFileExists(t, filepath.Join(s.bucket, "cluster.json"))
	assert.NoDirExists(t, filepath.Join(s.bucket, "owner"))
}
