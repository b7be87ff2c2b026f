// Package plugin_test calls the released jar and its daemon from a real JVM, as Kafka does.
package plugin_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	mib = 1 << 20
	// threeParts is the size of a log that takes three parts of the default size.
	threeParts = 17 * mib
	failure    = "RemoteStorageException"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// start runs a JVM with the plugin configured.
func start(t *testing.T, opts jvm.Options, settings ...map[string]string) *jvm.Driver {
	t.Helper()
	driver := jvm.Start(t, opts)
	require.NoError(t, driver.Configure(rig.Merge(settings...)))
	return driver
}

// directory returns the settings for a bucket that is the directory root.
func directory(t *testing.T, root string) map[string]string {
	return map[string]string{
		"storage.backend.class": "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage",
		"storage.root":          root,
		"yarder.state.dir":      t.TempDir(),
	}
}

// requireClosedOnce requires one closing line for the segment's copy, which holds all of texts.
func requireClosedOnce(t *testing.T, driver *jvm.Driver, s *jvm.Segment, texts ...string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) { assert.NotEmpty(c, rig.Closings(driver.Process, "copy", "segment="+s.ID)) })
	lines := rig.Closings(driver.Process, "copy", "segment="+s.ID)
	require.Len(t, lines, 1)
	for _, text := range texts {
		require.Contains(t, lines[0], text)
	}
}

// requireTiers requires that the segment can be copied under a new id, and read back.
func requireTiers(t *testing.T, driver *jvm.Driver, s *jvm.Segment) *jvm.Segment {
	t.Helper()
	s = s.Again()
	require.NoError(t, driver.Copy(s))
	requireClosedOnce(t, driver, s, "copy finished")
	driver.Verify(t, s)
	return s
}

func copyOf(s *jvm.Segment) jvm.Order  { return jvm.Order{Op: "copy", Segment: s} }
func fetchOf(s *jvm.Segment) jvm.Order { return jvm.Order{Op: "fetch", Segment: s} }
