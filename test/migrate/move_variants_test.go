//go:build migrate

package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestAClusterMovesUnderLoadAndKills(t *testing.T) {
	t.Run("2.8", func(t *testing.T) {
		runMove(t, variant{version: servers.ZooKeeperKafka, nodes: 3})
	})
	t.Run("3.9", func(t *testing.T) {
		runMove(t, variant{version: servers.OldestKafka, nodes: 3, plugin: yardersPlugin})
	})
	t.Run("4.2", func(t *testing.T) {
		runMove(t, variant{version: servers.KafkaVersion, nodes: 3, plugin: yardersPlugin})
	})
	t.Run("Aiven", func(t *testing.T) {
		runMove(t, variant{version: servers.KafkaVersion, nodes: 3, plugin: aivensPlugin})
	})
}

// aivensPlugin tiers to a directory.
func aivensPlugin(t *testing.T) plugin {
	settings, err := servers.AivenTiering(t.Context(), rig.Merge(segmentForm(t), map[string]string{
		"storage.backend.class": "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage",
		"storage.root":          t.TempDir(),
	}))
	require.NoError(t, err)
	return func() map[string]string { return settings }
}
