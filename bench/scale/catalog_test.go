package scale_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// lastReleasePaths gives the driver's imports the paths that they had in the last release.
var lastReleasePaths = strings.NewReplacer("/internal/broker/catalog", "/internal/catalog", "/internal/kafka/topic", "/internal/topic")

// BenchmarkCatalog runs the same driver, the command in flushes/, on today's catalog and on the last release's.
func BenchmarkCatalog(b *testing.B) {
	source, err := os.ReadFile("flushes/main.go")
	require.NoError(b, err)
	earlier, err := servers.BuildInLastRelease(b.Context(), lastReleasePaths.Replace(string(source)))
	require.NoError(b, err)
	current := filepath.Join(b.TempDir(), "flushes")
	require.NoError(b, servers.Build(b.Context(), servers.Root(), "./bench/scale/flushes", current))

	const figure = "Flushes of 1,000 partitions from 200 producers, appends a second"
	var table figures.Table
	b.Run(yarder, func(b *testing.B) { table.Add(yarder, figure, appendsPerSecond(b, journaledDatabase(b), current)) })
	table.Add(servers.LastRelease, figure, appendsPerSecond(b, rig.NewDatabase(b), earlier))
	table.Print(os.Stdout, map[string]figures.Target{figure: {Against: servers.LastRelease, AtLeast: 20}})
}

func appendsPerSecond(b *testing.B, database, driver string) (rate float64) {
	proxy := faultproxy.StartSQL(database)
	defer proxy.Close()
	proxy.SetDelay(databaseDelay)

	output, _ := rig.Output(b, 0, exec.CommandContext(b.Context(), driver, proxy.URL))
	_, err := fmt.Sscan(output, &rate)
	require.NoError(b, err)
	return rate
}
