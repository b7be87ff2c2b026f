package release_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/test/servers"
)

func TestThePluginHonoursEveryKeyOfTheStrimziManifest(t *testing.T) {
	all := parseManifests(t, read(t, filepath.Join(servers.Root(), "deploy", "strimzi", "kafka.yaml")))
	manager := find[struct {
		Spec struct {
			Kafka struct {
				TieredStorage struct {
					RemoteStorageManager struct {
						ClassName string `yaml:"className"`
						ClassPath string `yaml:"classPath"`
						Config    map[string]string
					} `yaml:"remoteStorageManager"`
				} `yaml:"tieredStorage"`
			}
		}
	}](t, all, "Kafka/my-cluster").Spec.Kafka.TieredStorage.RemoteStorageManager

	parsed, err := settings.Parse(manager.Config, nil)
	require.NoError(t, err)
	assert.Empty(t, parsed.Notes)
	assert.Empty(t, parsed.Warnings)

	// TestTheArchiveTiersByItsGuide runs Kafka with the guide's class and class path.
	guide := read(t, filepath.Join(servers.Root(), "docs", "switching.md"))
	assert.Contains(t, guide, "manager.class.name="+manager.ClassName+"\n")
	assert.Contains(t, guide, "manager.class.path="+manager.ClassPath+"\n")
}
