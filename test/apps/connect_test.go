package apps_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestConnectCopiesAFileExactlyOnce(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	worker := startWorker(t, broker, map[string]string{
		"exactly.once.source.support": "enabled",
		"key.converter":               "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":             "org.apache.kafka.connect.storage.StringConverter",
	})

	file, err := os.Create(filepath.Join(t.TempDir(), "lines.txt"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	worker.putConnector(t, "lines", map[string]string{
		"connector.class":      "org.apache.kafka.connect.file.FileStreamSourceConnector",
		"file":                 file.Name(),
		"topic":                "lines",
		"exactly.once.support": "required",

		// By default a transaction lasts for one poll, which is too short for a kill to fall into it.
		"transaction.boundary":             "interval",
		"transaction.boundary.interval.ms": "1500",
	})
	input := startFeed(t, func(_ context.Context, number int) error {
		_, err := fmt.Fprintln(file, number)
		return err
	})
	lines := watchOutput(t, broker.Address, "lines", recordValue)

	for range brokerKills {
		lines.awaitProgress(t, input)
		lines.awaitOpenTransaction(t)
		crashBroker(t, broker)
	}

	// A new worker must abort the transaction that the old one left open, and go on from the position that was committed.
	lines.awaitProgress(t, input)
	lines.awaitOpenTransaction(t)
	worker.Kill()
	crashBroker(t, broker)
	worker.start(t, worker.properties)
	lines.awaitProgress(t, input)

	count := input.stop(t)
	assert.Equal(t, numbers(count), lines.readAll(t, count))
	worker.awaitRunning(t, "lines")
}

// A connectWorker is Kafka Connect in distributed mode.
type connectWorker struct {
	*application
	// address is that of its REST API.
	address string
	// properties is the path of its settings.
	properties string
}

// startWorker runs a worker that keeps its state in the broker, and has these settings too.
func startWorker(t *testing.T, broker *servers.Yarder, settings map[string]string) *connectWorker {
	t.Helper()
	jars, err := servers.ConnectJars(t.Context())
	require.NoError(t, err)

	worker := &connectWorker{
		application: newApplication(t, jars, "org.apache.kafka.connect.cli.ConnectDistributed"),
		address:     fmt.Sprintf("127.0.0.1:%d", servers.FreePort()),
	}
	common := map[string]string{
		"bootstrap.servers":    broker.Address,
		"listeners":            "http://" + worker.address,
		"group.id":             "connect",
		"config.storage.topic": "connect-configs",
		"offset.storage.topic": "connect-offsets",
		"status.storage.topic": "connect-status",

		// This spares the worker a scan of every class at each start.
		"plugin.discovery": "service_load",
		// On a busy machine a worker can miss its heartbeats. By default its tasks would then stay unassigned for five minutes.
		"scheduled.rebalance.max.delay.ms": "0",
	}
	worker.properties = propertiesFile(t, rig.Merge(common, settings))
	worker.start(t, worker.properties)
	return worker
}

// putConnector creates a connector as soon as the worker is ready, and waits until it runs.
func (w *connectWorker) putConnector(t *testing.T, name string, settings map[string]string) {
	t.Helper()
	body, err := json.Marshal(settings)
	require.NoError(t, err)
	url := "http://" + w.address + "/connectors/" + name + "/config"

	rig.Eventually(t, func(c *assert.CollectT) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, bytes.NewReader(body))
		require.NoError(c, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		require.NoError(c, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		require.NoError(c, err)
		assert.Contains(c, []int{http.StatusCreated, http.StatusOK}, response.StatusCode, "%s", answer)
	})
	w.awaitRunning(t, name)
}

// awaitRunning waits until the REST API says that a connector and its one task are running.
func (w *connectWorker) awaitRunning(t *testing.T, name string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		_, body, err := servers.Get(t.Context(), w.address, "/connectors/"+name+"/status")
		require.NoError(c, err)
		var status struct {
			Connector struct{ State string }
			Tasks     []struct{ State string }
		}
		require.NoError(c, json.Unmarshal([]byte(body), &status), body)
		assert.Equal(c, "RUNNING", status.Connector.State, body)
		require.Len(c, status.Tasks, 1, body)
		assert.Equal(c, "RUNNING", status.Tasks[0].State, body)
	})
}
