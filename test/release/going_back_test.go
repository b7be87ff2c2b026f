package release_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// These follow "Going back" in docs/upgrading.md.

func TestAClusterGoesBackToTheLastReleaseOnlyOnCopiesFromBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	postgres := rig.SharedPostgres(t)
	bucket := t.TempDir()
	broker := startLastRelease(t, "--catalog", database, "--store", bucket)
	appendAndStop(t, broker, "before")

	dump, err := postgres.Dump(t.Context(), database)
	require.NoError(t, err)
	bucketCopy := copyOf(t, bucket)
	upgradeAndFailToGoBack(t, broker)

	databaseCopy, err := postgres.RestoreDump(t.Context(), dump)
	require.NoError(t, err)
	requireOnlyTheOldRecord(t, startLastRelease(t, "--catalog", databaseCopy, "--store", bucketCopy))
}

func TestALoneBrokerGoesBackToTheLastReleaseOnlyOnCopiesFromBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	broker := startLastRelease(t, "--store", bucket)
	appendAndStop(t, broker, "before")

	dataCopy := copyOf(t, broker.DataDir())
	bucketCopy := copyOf(t, bucket)
	upgradeAndFailToGoBack(t, broker)

	requireOnlyTheOldRecord(t, startLastRelease(t, "--data", dataCopy, "--store", bucketCopy))
}

func startLastRelease(t *testing.T, flags ...string) *servers.Yarder {
	rig.Needs(t, "git")
	binary, err := servers.LastReleaseBinary(t.Context())
	require.NoError(t, err)
	broker := rig.NewYarder(t, flags...)
	broker.Binary = binary
	require.NoError(t, broker.Start(rig.Patient(t)))
	return broker
}

func copyOf(t *testing.T, dir string) string {
	target := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.CopyFS(target, os.DirFS(dir)))
	return target
}

// appendAndStop returns the record's offset.
func appendAndStop(t *testing.T, broker *servers.Yarder, value string) int64 {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.AllowAutoTopicCreation())
	require.NoError(t, err)
	record, err := client.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "orders", Value: []byte(value)}).First()
	client.Close()
	require.NoError(t, err)

	broker.Stop(rig.Patience)
	require.Zero(t, broker.ExitCode())
	return record.Offset
}

func upgradeAndFailToGoBack(t *testing.T, broker *servers.Yarder) {
	lastRelease := broker.Binary
	broker.Binary = ""
	require.NoError(t, broker.Start(rig.Patient(t)))
	require.EqualValues(t, 1, appendAndStop(t, broker, "after"))

	broker.Binary = lastRelease
	require.NoError(t, broker.Launch())
	rig.Await(t, broker.Ended())
	assert.Equal(t, 1, broker.ExitCode())
	assert.Contains(t, broker.Log(), "run a newer release")
}

func requireOnlyTheOldRecord(t *testing.T, broker *servers.Yarder) {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.ConsumeTopics("orders"))
	require.NoError(t, err)
	records := client.PollFetches(rig.Patient(t)).Records()
	client.Close()
	require.Len(t, records, 1)
	assert.Equal(t, "before", string(records[0].Value))
	assert.EqualValues(t, 1, appendAndStop(t, broker, "back again"))
}
