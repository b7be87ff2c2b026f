package plugin_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

func TestTheDiskCacheThatAivensPluginLeftIsNamedAndKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	settings := map[string]string{
		"storage.backend.class":   "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage",
		"storage.root":            t.TempDir(),
		"chunk.size":              "1024",
		"fetch.chunk.cache.class": "io.aiven.kafka.tieredstorage.fetch.cache.DiskChunkCache",
		"fetch.chunk.cache.path":  dir,
		"fetch.chunk.cache.size":  "10000000",
		"yarder.state.dir":        t.TempDir(),
	}
	aiven, segment := jvm.Start(t, jvm.Options{Aiven: true}), jvm.NewSegment(t, 3000)
	require.NoError(t, aiven.Configure(settings))
	require.NoError(t, aiven.Copy(segment))
	aiven.Verify(t, segment)
	left, err := os.ReadDir(filepath.Join(dir, "cache"))
	require.NoError(t, err)
	require.NotEmpty(t, left)

	yarder := jvm.Start(t, jvm.Options{})
	require.NoError(t, yarder.Configure(settings))
	rig.AwaitLines(t, yarder.Process, 1, "WARN", "Aiven's plugin", filepath.Join(dir, "cache"))
	assert.FileExists(t, filepath.Join(dir, "cache", left[0].Name()))
}
