// Package release_test checks what is shipped beside the code: the archive, its guide, and the files for monitoring.
package release_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// The commands and the settings are taken from the guide's own text.
func TestTheArchiveTiersByItsGuide(t *testing.T) {
	release := t.TempDir()
	home := filepath.Join(t.TempDir(), "yarder")
	output, err := exec.CommandContext(t.Context(), "make", "-C", servers.Root(), "dist",
		"PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "RELEASE_DIR="+release).CombinedOutput()
	require.NoError(t, err, "%s", output)

	// The guide's first indented block installs the archive.
	guide := read(t, filepath.Join(servers.Root(), "docs", "switching.md"))
	guide = strings.NewReplacer("/opt/yarder", home, "linux-amd64", runtime.GOOS+"-"+runtime.GOARCH).Replace(guide)
	commands := regexp.MustCompile(`(?m)(^    .*\n)+`).FindString(guide)
	install := exec.CommandContext(t.Context(), "sh", "-ec", commands)
	install.Dir = release
	output, err = install.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Contains(t, string(output), strings.TrimSpace(read(t, filepath.Join(servers.Root(), "internal", "version", "VERSION"))))
	assert.FileExists(t, filepath.Join(home, "deploy", "monitoring", "alerts.yml"))

	settings := servers.Tiering(rig.NewStore(t, rig.Fake).Settings(t))
	for _, match := range regexp.MustCompile(`(?m)^(remote\.log\.\S+)=(.*)$`).FindAllStringSubmatch(guide, -1) {
		settings[match[1]] = match[2]
	}
	require.Equal(t, home+"/*", settings["remote.log.storage.manager.class.path"])

	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	defer cancel()
	broker, err := servers.StartKafka(ctx, servers.KafkaConfig{Dir: t.TempDir(), Settings: settings})
	require.NoError(t, err)
	defer broker.AwaitDaemons(rig.Patience)
	defer broker.Kill()

	topic, err := workload.NewTopic(ctx, broker, "orders", 1, 1<<20)
	require.NoError(t, err)
	defer topic.Close()
	require.NoError(t, topic.Produce(ctx, 3<<20))
	require.NoError(t, topic.AwaitTiered(ctx))
	require.NoError(t, topic.Verify(ctx))
}
