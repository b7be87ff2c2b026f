//go:build apps

package apps_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestFlinkCopiesATopicExactlyOnce(t *testing.T) {
	t.Parallel()
	jars, err := servers.FlinkJars(t.Context())
	require.NoError(t, err)
	// Flink's sink asks for transactions of an hour.
	broker := rig.Serve(t, "--max-transaction-timeout", "1h")
	createTopics(t, broker.Address, 3, "numbers", "copies")

	checkpoints := t.TempDir()
	settings := map[string]string{
		"parallelism.default":              "2",
		"execution.checkpointing.interval": "1s",
		"execution.checkpointing.dir":      "file://" + checkpoints,

		// These keep the MiniCluster on loopback.
		"jobmanager.bind-host":  "127.0.0.1",
		"taskmanager.bind-host": "127.0.0.1",
		"taskmanager.host":      "127.0.0.1",
		"rest.bind-address":     "127.0.0.1",
		"rest.address":          "127.0.0.1",
	}
	job := compileApplication(t, jars, "CopyTopic")
	job.start(t, broker.Address, propertiesFile(t, settings))
	input := feedTopic(t, broker.Address, "numbers")
	copies := watchOutput(t, broker.Address, "copies", recordValue)

	for range brokerKills {
		copies.awaitProgress(t, input)
		copies.awaitOpenTransaction(t)
		crashBroker(t, broker)
	}

	// A restored job commits the transactions that its checkpoint names, under their old producer ids, and aborts those that came later.
	copies.awaitProgress(t, input)
	copies.awaitOpenTransaction(t)
	job.Kill()
	crashBroker(t, broker)
	settings["execution.state-recovery.path"] = "file://" + latestCheckpoint(t, checkpoints)
	job.start(t, broker.Address, propertiesFile(t, settings))
	copies.awaitProgress(t, input)

	count := input.stop(t)
	assertExactlyOnce(t, numbers(count), copies.readAll(t, count))
}

// latestCheckpoint returns the directory of the last checkpoint that was completed. Flink names it JOB/chk-NUMBER, and writes
// the file _metadata into it last.
func latestCheckpoint(t *testing.T, checkpoints string) string {
	t.Helper()
	completed, err := filepath.Glob(filepath.Join(checkpoints, "*", "chk-*", "_metadata"))
	require.NoError(t, err)
	require.NotEmpty(t, completed, "Flink has completed no checkpoint")

	var latest string
	var highest int
	for _, metadata := range completed {
		dir := filepath.Dir(metadata)
		number, err := strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), "chk-"))
		require.NoError(t, err)
		if number > highest {
			latest = dir
			highest = number
		}
	}
	return latest
}
