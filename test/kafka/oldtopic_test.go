package kafka_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// newUntieredTopic returns a topic that has closed segments, and for which tiering is off.
func newUntieredTopic(t *testing.T, broker *servers.Kafka, name string) *workload.Topic {
	topic, err := workload.NewUntieredTopic(rig.Patient(t), broker, name, mib)
	require.NoError(t, err)
	t.Cleanup(topic.Close)
	require.NoError(t, topic.Produce(rig.Patient(t), 3*mib))
	return topic
}

func setConfigs(t *testing.T, topic *workload.Topic, settings ...string) {
	var changes []kadm.AlterConfig
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	responses, err := topic.Admin.AlterTopicConfigs(rig.Patient(t), changes, topic.Name)
	require.NoError(t, err)
	require.NoError(t, responses[0].Err, responses[0].ErrMessage)
}

func TestTheAlarmNamesAnOldTopicThatKafkaCannotCopy(t *testing.T) {
	t.Parallel()
	store, http := rig.NewStore(t, rig.Fake), fmt.Sprint("127.0.0.1:", servers.FreePort())
	settings := store.Settings(t, map[string]string{"yarder.stall.threshold.ms": "1000", "yarder.http.address": http})
	broker := rig.StartKafka(t, servers.KafkaConfig{}, settings)
	old, paused := newUntieredTopic(t, broker, "old"), newUntieredTopic(t, broker, "paused")
	newUntieredTopic(t, broker, "plain")
	metric := func(series string) float64 {
		value, err := servers.Metric(t.Context(), http, "yarder_tier_partition_"+series)
		require.NoError(t, err)
		return value
	}

	// Before 2.8, Kafka kept no producer snapshot for a closed segment.
	broker.Stop(rig.Patience)
	segments := old.LocalSegments(broker, 0)
	require.NoError(t, os.Remove(filepath.Join(broker.DataDir, "old-0", fmt.Sprintf("%020d.snapshot", segments[1]))))
	require.NoError(t, broker.Restart(t.Context()))
	setConfigs(t, old, "remote.storage.enable=true")
	setConfigs(t, paused, "remote.storage.enable=true", "remote.log.copy.disable=true")
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, broker.Log(), "java.lang.NullPointerException") })

	// With no way to ask Kafka, the plugin learns of the topic from Kafka's own metrics.
	rig.AwaitLines(t, broker.Process, 1, "INFO tiering is behind", "partition=old-0", "producer snapshot")
	assert.EqualValues(t, 1, metric(`behind\{.*"old"\}`))
	assert.Empty(t, rig.Lines(broker.Process, "copy started"))

	// With a client to ask for the topics' configs, it can tell a stall from a pause.
	broker.Stop(rig.Patience)
	properties, err := os.ReadFile(broker.Properties())
	require.NoError(t, err)
	properties = fmt.Appendf(properties, "rsm.config.yarder.kafka.bootstrap.servers=%s\n", broker.Address)
	require.NoError(t, os.WriteFile(broker.Properties(), properties, 0o600))
	require.NoError(t, broker.Restart(t.Context()))
	rig.AwaitLines(t, broker.Process, 1, "WARN tiering has stalled", "partition=old-0", fmt.Sprint("before offset ", segments[1]))
	rig.AwaitLines(t, broker.Process, 1, "INFO tiering is behind", "partition=paused-0")
	assert.EqualValues(t, 1, metric(`stalled\{.*"old"\}`))
	assert.EqualValues(t, 0, metric(`stalled\{.*"paused"\}`))
	assert.Empty(t, rig.Lines(broker.Process, "plain-0"))

	t.Run("audit names it while the store is down", func(t *testing.T) { auditWithoutTheStore(t, broker) })

	// The remedy that the alarm names works.
	deleted, err := old.Admin.DeleteRecords(rig.Patient(t), kadm.Offsets{"old": {0: {Topic: "old", At: segments[1]}}})
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
	rig.AwaitLines(t, broker.Process, 1, "tiering has caught up", "partition=old-0")
	rig.Eventually(t, func(c *assert.CollectT) {
		_, status, err := servers.Get(t.Context(), http, "/status")
		require.NoError(c, err)
		assert.NotContains(c, status, "lastError")
	})
}

func auditWithoutTheStore(t *testing.T, broker *servers.Kafka) {
	down := rig.NewStore(t, rig.Fake)
	down.Proxy.Add(faultproxy.Status(503, "ServiceUnavailable"))
	audit := servers.YarderCommand("audit", "--json", "--stall-after=2s",
		"--brokers", broker.Address, "--store", down.StoreURL(down.Proxy.URL, ""))
	stdout, stderr := rig.Output(t, 1, audit)

	var report struct {
		StoreError       string
		Stalled, Missing []struct{ Topic string }
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &report), stderr)
	assert.Contains(t, report.StoreError, "503")
	assert.Equal(t, []struct{ Topic string }{{"old"}}, report.Stalled)
	assert.Empty(t, report.Missing)
}
