package recovery_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// These tests have nothing but the bucket, or a backup that is older than it.

// awaitJournal returns once a dry run finds so many offsets in the journal itself.
func (s *site) awaitJournal(offsets int64) {
	s.Helper()
	rig.Eventually(s.T, func(c *assert.CollectT) {
		report := s.restore(0, "--data", s.TempDir(), "--dry-run")
		assert.Equal(c, offsets, report.Offsets-report.RecommittedRecords)
	})
}

func TestAClusterIsRestoredIntoSQLiteAndBackWithAllThatItHad(t *testing.T) {
	s := newSite(t)
	ctx := rig.Patient(t)
	y := s.serve(rig.NewDatabase(t), "--wal=catalog")
	admin := kadm.NewClient(s.client(y))
	_, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"retention.ms": new("-1")}, orders)
	require.NoError(t, err)
	require.NoError(t, admin.CommitAllOffsets(ctx, "readers", kadm.Offsets{orders: {0: {Topic: orders, At: 2}}}))
	s.write(y, values("first", 3))
	s.awaitJournal(3)
	y.Kill()

	lone := s.broker("")
	s.restore(0, "--data", lone.DataDir())
	require.NoError(t, lone.Start(t.Context()))
	s.write(lone, values("second", 2))
	lone.Stop(rig.Patience)

	database := rig.NewDatabase(t)
	report := s.restore(0, "--catalog", database)
	assert.EqualValues(t, 2, report.LeaderEpoch)
	restored := s.serve(database)
	s.write(restored, values("third", 2))
	s.requireRecords(restored, values("first", 3), values("second", 2), values("third", 2))

	ctx = rig.Patient(t)
	admin = kadm.NewClient(s.client(restored))
	committed, err := admin.FetchOffsets(ctx, "readers")
	require.NoError(t, err)
	assert.EqualValues(t, 2, committed[orders][0].At)
	configs, err := admin.DescribeTopicConfigs(ctx, orders)
	require.NoError(t, err)
	isKeptForever := func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "-1" }
	assert.True(t, slices.ContainsFunc(configs[0].Configs, isKeptForever))
	s.requireStartFails(y, "has been restored")
}

func TestUsersAndACLsComeBackFromTheBucket(t *testing.T) {
	s := newSite(t)
	open := func(url string) *catalog.Catalog {
		database, err := catalog.ParseDatabase(url)
		require.NoError(t, err)
		c, err := catalog.OpenPostgres(t.Context(), database)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		return c
	}
	database := rig.NewDatabase(t)
	y := s.serve(database)
	s.write(y, values("a", 1))
	s.awaitJournal(1)
	original := open(database)
	acls := []auth.ACL{{
		Resource: auth.Cluster, Pattern: kmsg.ACLResourcePatternTypeLiteral, Principal: "User:billing", Host: "*",
		Operation: kmsg.ACLOperationDescribe, Permission: kmsg.ACLPermissionTypeAllow,
	}}
	users := []auth.Credential{{
		User: "billing", Mechanism: 1, Iterations: 4096, Salt: []byte{0, 1}, StoredKey: []byte{2}, ServerKey: []byte{3},
	}}
	require.NoError(t, original.AddACLs(t.Context(), acls))
	require.NoError(t, original.SetCredentials(t.Context(), users))
	y.Stop(rig.Patience)

	restored := rig.NewDatabase(t)
	s.restore(0, "--catalog", restored)
	gotACLs, gotUsers, err := open(restored).Access(t.Context())
	require.NoError(t, err)
	assert.Equal(t, acls, gotACLs)
	assert.Equal(t, users, gotUsers)
}

func TestAnOlderBackupIsBroughtUpToDateAndTheRestoreCanBeRepeated(t *testing.T) {
	s := newSite(t)
	server := rig.SharedPostgres(t)
	database := s.newDatabase(server)
	y := s.serve(database)
	s.write(y, values("backed up", 2))
	dump := s.dump(server, database)
	s.write(y, values("journaled", 2))
	s.awaitJournal(4)
	s.write(y, values("last", 2))
	y.Kill()

	restored := s.load(server, dump)
	for range 2 {
		report := s.restore(0, "--catalog", restored)
		assert.EqualValues(t, 6, report.Offsets)
		assert.False(t, report.NothingLost)
	}
	s.requireRecords(s.serve(restored), values("backed up", 2), values("journaled", 2), values("last", 2))
}

func TestADeletedTopicIsReadAsItWasBesideTheRunningCluster(t *testing.T) {
	t.Parallel()
	s := &site{T: t}
	cluster := rig.NewCluster(t, rig.Fake, rig.NewDatabase(t), "--roll-age=1s").Grow("")
	production := cluster.Brokers[0]
	journalPuts := func() int { return len(cluster.Store.Objects(t, faultproxy.KeyHas("/journal/"))) }
	s.write(production, values("old", 2))
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, production.Log(), "rolled WAL files") })
	s.write(production, values("new", 2))
	// The second file from now was stamped after the last write.
	before := journalPuts()
	rig.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, journalPuts(), before+1) })
	at := time.Now()
	_, err := kadm.NewClient(s.client(production)).DeleteTopic(rig.Patient(t), orders)
	require.NoError(t, err)
	s.write(production, values("another topic", 1))

	watched := faultproxy.Start(cluster.Store.URL, nil)
	defer watched.Close()
	store := "--store=" + cluster.Store.StoreURL(watched.URL, "kafka")
	past := rig.Serve(t, "--attach", "--at="+at.Format(time.RFC3339Nano), store)
	s.requireRecords(past, values("old", 2), values("new", 2))
	assert.Error(t, s.client(past).ProduceSync(rig.Patient(t), kgo.StringRecord("refused")).FirstErr())
	_, err = kadm.NewClient(s.client(past)).DeleteTopic(rig.Patient(t), orders)
	assert.Error(t, err)
	past.Stop(rig.Patience)

	isRead := faultproxy.Is(faultproxy.Get, faultproxy.Head, faultproxy.List)
	assert.Equal(t, watched.Seen(), watched.Seen(isRead))
	s.requireRecords(production, values("another topic", 1))

	tooEarly := servers.YarderCommand(
		"serve",
		"--attach",
		"--at=1h",
		store,
		"--data",
		t.TempDir(),
		"--listen=127.0.0.1:0",
		"--http=127.0.0.1:0",
	)
	_, stderr := rig.Output(t, 1, tooEarly)
	assert.Contains(t, stderr, "does not go back that far")
}
