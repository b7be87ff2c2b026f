package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
)

func TestKafkasToolsAdministerTheBroker(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	tool := func(line string) string {
		class, rest, _ := strings.Cut(line, " ")
		return rig.KafkaTool(t, "", class+" --bootstrap-server "+broker.Address+" "+rest)
	}
	const configs = "kafka.admin.ConfigCommand"
	producer := connect(t, broker, kgo.DefaultProduceTopic("orders"))
	require.NoError(t, producer.ProduceSync(rig.Patient(t), kgo.StringRecord("first")).FirstErr())

	consumed := tool("consumer.ConsoleConsumer --topic orders --group g --from-beginning --max-messages 1 " +
		"--command-property group.protocol=consumer")
	assert.Contains(t, consumed, "first")
	assert.Regexp(t, `g +Consumer`, tool("GroupsCommand --list"))
	assert.Regexp(t, `g +orders +0 +1 +1 +0`, tool("consumer.group.ConsumerGroupCommand --describe --group g"))

	tool(configs + " --alter --entity-type users --entity-name alice --add-config producer_byte_rate=1024")
	assert.Contains(t, tool(configs+" --describe --entity-type users"), "producer_byte_rate=1024")
	assert.Contains(t, tool("FeatureCommand describe"), "group.version")
	assert.Regexp(t, `LeaderId: +1`, tool("MetadataQuorumCommand describe --status"))
	assert.Contains(t, tool("LeaderElectionCommand --election-type preferred --topic orders --partition 0"), "already elected")

	plan := filepath.Join(t.TempDir(), "plan.json")
	require.NoError(t, os.WriteFile(plan, []byte(`{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[1]}]}`), 0o600))
	const reassign = "reassign.ReassignPartitionsCommand"
	assert.Contains(t, tool(reassign+" --execute --throttle 1000000 --reassignment-json-file "+plan), "Successfully started")
	assert.Contains(t, tool(reassign+" --verify --reassignment-json-file "+plan), "is completed")

	tool(configs + " --alter --entity-type brokers --entity-default --add-config message.max.bytes=1000")
	assert.Contains(t, tool(configs+" --describe --entity-type brokers --entity-default"), "message.max.bytes=1000")
	assert.ErrorIs(t, producer.ProduceSync(rig.Patient(t), kgo.SliceRecord(make([]byte, 2000))).FirstErr(), kerr.MessageTooLarge)
}

func TestARefusedSettingOfOneBrokerGetsAdviceThatWorks(t *testing.T) {
	t.Parallel()
	settings := admin(t, rig.Serve(t))
	for name, advice := range map[string]string{
		"message.max.bytes":  "use --entity-default",
		"background.threads": "background.threads cannot be altered",
	} {
		results, err := settings.AlterBrokerConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: name, Value: new("9")}}, 1)
		require.NoError(t, err)
		require.Len(t, results, 1)
		assert.ErrorIs(t, results[0].Err, kerr.InvalidRequest)
		assert.Contains(t, results[0].ErrMessage, advice)
	}
}

func TestAlteredDefaultsApplyToTheTopicsThatDoNotSetTheirOwn(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, eager...)
	topics := admin(t, broker)
	producer := connect(t, broker)
	_, err := topics.CreateTopic(rig.Patient(t), 1, 1, map[string]*string{"retention.ms": new("-1")}, "kept")
	require.NoError(t, err)
	for _, name := range []string{"kept", "expiring"} {
		require.NoError(t, producer.ProduceSync(rig.Patient(t), &kgo.Record{Topic: name}).FirstErr())
	}

	altered, err := topics.AlterBrokerConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("1")}})
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	rig.Eventually(t, func(c *assert.CollectT) {
		starts, err := topics.ListStartOffsets(t.Context(), "kept", "expiring")
		require.NoError(c, err)
		assert.EqualValues(c, 1, starts["expiring"][0].Offset)
		assert.EqualValues(c, 0, starts["kept"][0].Offset)
	})
}
