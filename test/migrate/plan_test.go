package migrate_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/survey"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A surveyedKafka has unusual defaults and an authorizer. Its plain listener is a super-user's, and its other one is for User:mover.
type surveyedKafka struct {
	address string
	admin   *kadm.Client
	mover   *kgo.Client
	// here is an empty catalog.
	here *catalog.Catalog
}

func startSurveyedKafka(t *testing.T, version string) *surveyedKafka {
	signedIn := fmt.Sprint("127.0.0.1:", servers.FreePort())
	settings := map[string]string{
		"log.retention.hours":         "8760",
		"log.cleanup.policy":          "compact,delete",
		"message.max.bytes":           "3000000",
		"authorizer.class.name":       "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                 "User:ANONYMOUS",
		"delegation.token.secret.key": "key-of-tokens",
		"sasl.enabled.mechanisms":     "PLAIN",

		"listener.name.sasl_plaintext.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_mover="pw";`,
	}
	if version == servers.ZooKeeperKafka {
		settings["authorizer.class.name"] = "kafka.security.authorizer.AclAuthorizer"
	}
	cluster := rig.StartKafkaCluster(t, servers.KafkaConfig{Version: version, Settings: settings, Listener: "SASL_PLAINTEXT://" + signedIn})

	here, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog.sqlite"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, here.Close()) })
	return &surveyedKafka{
		address: cluster.Brokers(),
		admin:   adminOf(t, cluster.Brokers()),
		mover:   connect(t, signedIn, kgo.SASL(plain.Auth{User: "mover", Pass: "pw"}.AsMechanism())),
		here:    here,
	}
}

func (k *surveyedKafka) allowMover(t *testing.T, acls *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
	results, err := k.admin.CreateACLs(rig.Patient(t), acls.Allow("User:mover").ResourcePatternType(kadm.ACLPatternLiteral).Operations(operations...))
	require.NoError(t, err)
	for _, result := range results {
		require.NoError(t, result.Err)
	}
}

// awaitFindings waits until User:mover's plan has a finding for each regular expression in turn, and no others.
// A finding is written as "[blocks ]SUBJECT: TEXT".
func (k *surveyedKafka) awaitFindings(t *testing.T, topics []string, patterns ...string) (plan migration.Plan) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		var err error
		plan, err = survey.Plan(t.Context(), survey.Options{Source: k.mover, Topics: topics, Catalog: k.here})
		require.NoError(c, err)
		var lines strings.Builder
		for _, f := range plan.Findings {
			if f.Blocks {
				lines.WriteString("blocks ")
			}
			fmt.Fprintf(&lines, "%s: %s\n", f.Subject, f.Text)
		}
		assert.Regexp(c, "^"+strings.Join(patterns, ".*\n")+".*\n$", lines.String())
	})
	return plan
}

func TestKafkaIsSurveyed(t *testing.T) {
	t.Parallel()
	testSurvey(t, servers.KafkaVersion)
}

func testSurvey(t *testing.T, version string) {
	k := startSurveyedKafka(t, version)
	ctx := rig.Patient(t)
	createTopic(t, k.address, "orders", 2, "cleanup.policy=delete")
	createTopic(t, k.address, "state", 1, "delete.retention.ms=1000")
	produceNumbers(t, k.address, "orders", 0, 10)
	topics := []string{"orders", "state"}

	// At first the user may only see the topics.
	k.allowMover(t, kadm.NewACLs().Topics("*"), kadm.OpDescribe)
	denied := []string{
		"blocks topics orders, state: .*DescribeConfigs",
		"blocks topics orders, state: .*Allow it Read",
		"groups: This user lacks Describe",
		"(groups' settings: .*\n)?brokers' dynamic settings: .*CLUSTER_AUTHORIZATION_FAILED",
		"quotas: .*CLUSTER_AUTHORIZATION_FAILED",
		"SCRAM users: .*CLUSTER_AUTHORIZATION_FAILED",
		"ACLs: .*CLUSTER_AUTHORIZATION_FAILED",
	}
	k.awaitFindings(t, topics, denied...)

	k.allowMover(t, kadm.NewACLs().Topics("*"), kadm.OpRead, kadm.OpDescribeConfigs)
	k.allowMover(t, kadm.NewACLs().Clusters(), kadm.OpDescribe, kadm.OpDescribeConfigs)
	const (
		tombstones = "topic state: .*tombstone"
		defaults   = "brokers' defaults: .*cleanup.policy=compact,delete, max.message.bytes=3000000, .*retention.ms=31536000000"
	)
	plan := k.awaitFindings(t, topics, tombstones, defaults, "ACLs: The source has 5,")
	assert.Equal(t, []migration.PlannedTopic{{Name: "orders", Partitions: 2, Offsets: 10}, {Name: "state", Partitions: 1}}, plan.Topics)

	want := topic.Settings{"cleanup.policy": "delete", "retention.ms": "31536000000", "max.message.bytes": "3000000"}
	if version != servers.KafkaVersion {
		want[topic.TimestampAfterMaxMs] = "9223372036854775807"
	}
	settings, err := survey.Settings(ctx, k.mover, topics, nil)
	require.NoError(t, err)
	assert.Equal(t, want, settings["orders"])
	assert.True(t, settings["state"].Compacted())

	listed, err := k.admin.ListTopicsWithInternal(ctx)
	require.NoError(t, err)
	assert.Equal(t, topics, listed.Names(), "the survey must not make Kafka create an internal topic")

	k.useWhatDoesNotCarryOver(t)
	k.awaitFindings(t, topics, tombstones, defaults,
		`groups: .*"billing"`,
		"transactional ids: ",
		"brokers' dynamic settings: .*log.cleaner.threads",
		`quotas: .*user "bob"`,
		`SCRAM users: .*"ann"`,
		"delegation tokens: .*sees 1 ",
		"ACLs: ",
	)

	if version == servers.ZooKeeperKafka {
		k.testOldMessageFormats(t)
	}
}

func (k *surveyedKafka) useWhatDoesNotCarryOver(t *testing.T) {
	ctx := rig.Patient(t)
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 1, -1)
	rig.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, k.admin.CommitAllOffsets(ctx, "billing", offsets)) })

	k.allowMover(t, kadm.NewACLs().TransactionalIDs("*"), kadm.OpDescribe)
	_, _, err := connect(t, k.address, kgo.TransactionalID("payments")).ProducerID(ctx)
	require.NoError(t, err)
	_, err = k.admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.cleaner.threads", Value: new("1")}})
	require.NoError(t, err)
	_, err = k.admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("bob")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1000}},
	}})
	require.NoError(t, err)
	_, err = k.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "pw"}})
	require.NoError(t, err)
	_, err = kadm.NewClient(k.mover).CreateDelegationToken(ctx, kadm.CreateDelegationToken{})
	require.NoError(t, err)
}

// testOldMessageFormats needs a Kafka before 3.0, since later ones ignore message.format.version.
func (k *surveyedKafka) testOldMessageFormats(t *testing.T) {
	ctx := rig.Patient(t)
	createTopic(t, k.address, "ancient", 1, "cleanup.policy=delete", "message.format.version=0.10.2")
	producer := connect(t, k.address, kgo.DisableIdempotentWrite())
	require.NoError(t, producer.ProduceSync(ctx, &kgo.Record{Topic: "ancient", Value: []byte("old")}).FirstErr())
	const oldRecords = "blocks topic ancient: It begins with records in a format older(?s:.*)"
	k.awaitFindings(t, []string{"ancient"}, "blocks topic ancient: Its message.format.version is 0.10.2", oldRecords)

	// The setting no longer shows it, but the records are as they were.
	_, err := k.admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "message.format.version"}}, "ancient")
	require.NoError(t, err)
	k.awaitFindings(t, []string{"ancient"}, oldRecords)
}
