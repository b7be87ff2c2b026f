package broker_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// runTool runs one of Kafka's tools, which must succeed, and returns what it printed.
func runTool(t *testing.T, broker *servers.Yarder, line string) string {
	t.Helper()
	return rig.KafkaTool(t, "", line+" --bootstrap-server "+broker.Address)
}

// serveJobs starts a broker whose topic "jobs" has three records in one partition.
func serveJobs(t *testing.T) *servers.Yarder {
	broker := rig.Serve(t)
	producer := connect(t, broker, kgo.DefaultProduceTopic("jobs"))
	records := []*kgo.Record{kgo.StringRecord("one"), kgo.StringRecord("two"), kgo.StringRecord("three")}
	require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())
	return broker
}

func TestKafkasToolsDescribeTheBroker(t *testing.T) {
	t.Parallel()
	broker := serveJobs(t)
	metadata, err := admin(t, broker).BrokerMetadata(rig.Patient(t))
	require.NoError(t, err)

	assert.Contains(t, runTool(t, broker, "ClusterTool cluster-id"), "Cluster ID: "+metadata.Cluster)
	assert.Regexp(t, `Fetch\(1\): 4 to \d+ \[usable`, runTool(t, broker, "BrokerApiVersionsCommand"))
	assert.Regexp(t, `"partition":"jobs-0","size":[1-9]`, runTool(t, broker, "LogDirsCommand --describe --topic-list jobs"))
}

func TestKafkasToolsConsumeAndAdministerAShareGroup(t *testing.T) {
	t.Parallel()
	broker := serveJobs(t)
	const (
		groups  = "consumer.group.ShareGroupCommand "
		consume = "consumer.ConsoleShareConsumer --topic jobs --group workers --max-messages 3 --formatter-property print.delivery=true"
	)

	runTool(t, broker, groups+"--reset-offsets --group workers --topic jobs --to-earliest --execute")
	assert.Regexp(t, `workers +jobs +0 +0 +3\s`, runTool(t, broker, groups+"--describe --group workers"))
	assert.Equal(t, "Delivery:1\tone\nDelivery:1\ttwo\nDelivery:1\tthree\n", runTool(t, broker, consume))
	assert.Regexp(t, `workers +jobs +0 +3 +0\s`, runTool(t, broker, groups+"--describe --group workers"))
	assert.Equal(t, "workers\n", runTool(t, broker, groups+"--list"))
}

func TestKafkasToolsSayWhatTheBrokerLacks(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	reasons := map[string]string{
		"DelegationTokenCommand --describe --command-config " + os.DevNull: "does not support DESCRIBE_DELEGATION_TOKEN",
		"streams.StreamsGroupCommand --describe --group app":               "does not support STREAMS_GROUP_DESCRIBE",
		"ClientMetricsCommand --alter --name all --interval 1000":          "only the settings of a topic, of a group and of all brokers",
		"ClusterTool unregister --id 1":                                    "does not support the broker unregistration API",
		"AclCommand --list":                                                "ACLs need a broker with --sasl, --tls-client-ca or --acls",
	}
	for line, reason := range reasons {
		// The tools differ in their exit status and in where they print. One that hangs is killed, and has then given no reason.
		_, stdout, stderr := rig.Run(t, rig.KafkaCommand(t, line+" --bootstrap-server "+broker.Address))
		assert.Contains(t, stdout+stderr, reason, strings.Fields(line)[0])
	}
}
