package survey_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/survey"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A source is a Yarder that is surveyed.
type source struct {
	*brokertest.Broker
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

// sourceConfig has Kafka's defaults for topics.
func sourceConfig(t *testing.T) broker.Config {
	config := brokertest.Config(t, t.TempDir())
	config.Broker.Defaults = nil
	return config
}

func startSource(t *testing.T, config broker.Config) *source {
	b := brokertest.Start(t, config)
	client := b.Client()
	t.Cleanup(client.Close)
	return &source{Broker: b, t: t, client: client, admin: kadm.NewClient(client)}
}

func (s *source) create(name string, partitions int32, settings ...string) {
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := s.admin.CreateTopic(s.t.Context(), partitions, 1, configs, name)
	require.NoError(s.t, err)
}

// plan gives the options the source, and an empty catalog if they have none.
func (s *source) plan(options survey.Options) migration.Plan {
	options.Source = s.client
	if options.Catalog == nil {
		options.Catalog = newCatalog(s.t)
	}
	plan, err := survey.Plan(s.t.Context(), options)
	require.NoError(s.t, err)
	return plan
}

func newCatalog(t *testing.T) *catalog.Catalog {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog.sqlite"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// assertFindings takes a regular expression for each finding in turn, which is written as "[blocks ]SUBJECT: TEXT".
func assertFindings(t *testing.T, plan migration.Plan, patterns ...string) {
	t.Helper()
	var lines []string
	for _, f := range plan.Findings {
		line := f.Subject + ": " + f.Text
		if f.Blocks {
			line = "blocks " + line
		}
		lines = append(lines, line)
	}
	require.Len(t, lines, len(patterns), strings.Join(lines, "\n"))
	for i, pattern := range patterns {
		assert.Regexp(t, "^"+pattern, lines[i])
	}
}

func TestATopicKeepsWhatItHasFromTheSourcesBrokers(t *testing.T) {
	config := sourceConfig(t)
	config.Broker.Defaults = topic.Settings{topic.RetentionMs: "-1"}
	s := startSource(t, config)
	raise := []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("5000000")}}
	_, err := s.admin.AlterBrokerConfigs(t.Context(), raise)
	require.NoError(t, err)
	s.create("plain", 1)
	s.create("own", 1, "retention.ms=1000", "segment.ms=604800000")

	// Yarder's default for retention.bytes is stricter than Kafka's here, which the source uses.
	got, err := survey.Settings(t.Context(), s.client, []string{"plain", "missing", "own"}, topic.Settings{topic.RetentionBytes: "100"})
	assert.ErrorIs(t, err, kerr.UnknownTopicOrPartition)
	assert.ErrorContains(t, err, "topic missing")
	assert.Equal(t, map[string]topic.Settings{
		"plain": {"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": "5000000"},
		"own":   {"retention.ms": "1000", "retention.bytes": "-1", "max.message.bytes": "5000000", "segment.ms": "604800000"},
	}, got)

	topics, err := s.admin.ListTopics(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"own", "plain"}, topics.Names(), "asking must not create a topic")
}

func TestAPlainSourceHasNoFindings(t *testing.T) {
	s := startSource(t, sourceConfig(t))
	s.create("empty", 3)
	s.Produce("orders", "a", "b", "c")
	var upTo kadm.Offsets
	upTo.AddOffset("orders", 0, 1, -1)
	_, err := s.admin.DeleteRecords(t.Context(), upTo)
	require.NoError(t, err)

	plan := s.plan(survey.Options{Topics: []string{"orders", "empty"}})
	assert.Equal(t, []migration.PlannedTopic{{Name: "empty", Partitions: 3}, {Name: "orders", Partitions: 1, Offsets: 2}}, plan.Topics)
	assert.NotEmpty(t, plan.Source)
	assertFindings(t, plan)
	assertFindings(t, s.plan(survey.Options{}))
}

func TestWhatDoesNotCarryOverIsListed(t *testing.T) {
	config := sourceConfig(t)
	config.Security.AnonymousACLs = true
	config.Security.SuperUsers = []string{"User:ANONYMOUS"}
	s := startSource(t, config)
	ctx := t.Context()
	s.create("_schemas", 1)
	s.create("big", 1, "max.message.bytes=9000000")
	s.create("flushed", 1, "flush.ms=10")
	s.create("state", 1, "cleanup.policy=compact", "delete.retention.ms=1000")
	s.create("tiered", 1, "remote.storage.enable=true")

	_, err := s.admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("-1")}})
	require.NoError(t, err)
	_, err = s.admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:ann").Topics("big").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead))
	require.NoError(t, err)
	_, err = s.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "secret"}})
	require.NoError(t, err)
	_, err = s.admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("bob")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1000}},
	}})
	require.NoError(t, err)
	transactional := s.Client(kgo.TransactionalID("billing"))
	defer transactional.Close()
	_, _, err = transactional.ProducerID(ctx)
	require.NoError(t, err)
	join := &kmsg.ShareGroupHeartbeatRequest{GroupID: "workers", MemberID: "first", SubscribedTopicNames: []string{"big"}}
	joined, err := join.RequestWith(ctx, s.client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(joined.ErrorCode))
	_, err = (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig,
		ResourceName: "readers",
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "consumer.session.timeout.ms", Value: new("50000")}},
	}}}).RequestWith(ctx, s.client)
	require.NoError(t, err)

	assertFindings(t, s.plan(survey.Options{Topics: []string{"big", "flushed", "state", "tiered"}, MaxRequestBytes: 2 << 20}),
		"topic big: .*--max-request-bytes",
		"topic flushed: .*no effect.*flush.ms",
		"topic state: .*tombstone",
		"topic tiered: .*--kafka-config",
		"brokers' defaults: .*retention.ms=-1",
		`share groups: .*"workers"`,
		`groups' settings: .*"readers"`,
		`transactional ids: .*"billing"`,
		"brokers' dynamic settings: .*log.retention.ms",
		`quotas: .*user "bob"`,
		`SCRAM users: .*"ann"`,
		"ACLs: The source has 1, .*--acls",
		"schemas: .*--source-schema-registry",
	)

	s.create("expiring", 1, "remote.storage.enable=true", "retention.ms=1000")
	adopting := s.plan(survey.Options{Topics: []string{"expiring", "tiered"}, Start: migration.Start{Tiered: &migration.Tiered{}}})
	assert.Equal(t, "topic expiring", adopting.Findings[0].Subject)
	assert.Contains(t, adopting.Findings[0].Text, "retention.ms=-1")
}

func TestWhatYarderHasAlreadyCanBlock(t *testing.T) {
	s := startSource(t, sourceConfig(t))
	ctx := t.Context()
	s.create("a.b", 1)
	s.create("moved", 1)
	s.create("wide", 10)
	s.Produce("orders", "a")
	sourceID := s.plan(survey.Options{}).Source

	here := newCatalog(t)
	for _, name := range []string{"a_b", "orders"} {
		_, err := here.CreateTopic(ctx, topic.Topic{Name: name, Partitions: 1})
		require.NoError(t, err)
	}

	require.NoError(t, here.AlterSource(ctx, sourceID, func(source *catalog.Source) error {
		source.Settings = []byte("{}")
		return nil
	}))
	moved := &catalog.MigratedTopic{Topic: topic.Topic{ID: topic.NewID(), Name: "moved", Partitions: 1}, State: migration.Following}
	refusals, err := here.AddMigratedTopics(ctx, catalog.Source{ID: sourceID, Settings: []byte("{}")}, []*catalog.MigratedTopic{moved}, 100)
	require.NoError(t, errors.Join(err, errors.Join(refusals...)))

	assertFindings(t, s.plan(survey.Options{Catalog: here, Topics: []string{"a.b", "moved", "orders", "wide"}, MaxPartitions: 12}),
		"blocks topic a.b: .*collides.*a_b",
		"blocks topic orders: Yarder has a topic of this name",
		"blocks partitions: Yarder has 3, and 10 more",
	)
}

// withProducer is a catalog in which one producer id is in use.
type withProducer struct {
	survey.Catalog
	id int64
}

func (c withProducer) CollidingProducers(_ context.Context, ids []int64) ([]int64, error) {
	return slices.DeleteFunc(ids, func(id int64) bool { return id != c.id }), nil
}

func TestAProducerIDThatBothClustersUseBlocks(t *testing.T) {
	s := startSource(t, sourceConfig(t))
	s.create("orders", 2)
	s.Produce("other", "a")
	require.NoError(t, s.client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
	id, _, err := s.client.ProducerID(t.Context())
	require.NoError(t, err)

	here := withProducer{Catalog: newCatalog(t), id: id}
	assertFindings(t, s.plan(survey.Options{Catalog: here, Topics: []string{"orders"}}), fmt.Sprintf(`blocks producers: .*: %d\.`, id))
	assertFindings(t, s.plan(survey.Options{Catalog: here, Topics: []string{"other"}}))
}

// sameCluster is a catalog with a given cluster id.
type sameCluster struct {
	survey.Catalog
	id string
}

func (c sameCluster) Identity(context.Context) (catalog.Identity, error) {
	return catalog.Identity{Cluster: c.id}, nil
}

func TestAClusterCannotBeItsOwnSource(t *testing.T) {
	s := startSource(t, sourceConfig(t))
	self := sameCluster{id: s.plan(survey.Options{}).Source}
	assertFindings(t, s.plan(survey.Options{Catalog: self}), "blocks the source: .*this very cluster")
}

func TestOnlyTheRightsThatAreNeededBlock(t *testing.T) {
	config := sourceConfig(t)
	config.Security.AnonymousACLs = true
	config.Security.SuperUsers = []string{"User:ANONYMOUS"}
	s := startSource(t, config)
	for name, operations := range map[string][]kadm.ACLOperation{
		"allowed":     {kadm.OpRead, kadm.OpDescribeConfigs},
		"no-read":     {kadm.OpDescribe, kadm.OpDescribeConfigs},
		"no-settings": {kadm.OpRead},
	} {
		s.create(name, 1)
		acls := kadm.NewACLs().Allow("User:ANONYMOUS").Topics(name).ResourcePatternType(kadm.ACLPatternLiteral).Operations(operations...)
		_, err := s.admin.CreateACLs(t.Context(), acls)
		require.NoError(t, err)
	}
	s.Stop()
	config.Security.SuperUsers = nil
	s = startSource(t, config)

	assertFindings(t, s.plan(survey.Options{Topics: []string{"allowed", "no-read", "no-settings"}, Start: migration.Start{ACLs: true}}),
		"blocks topic no-settings: .*DescribeConfigs",
		"blocks topic no-read: .*Allow it Read",
		"blocks ACLs: .*Describe on the cluster",
		"groups: This user lacks Describe",
		"groups' settings: .*CLUSTER_AUTHORIZATION_FAILED",
		"brokers' dynamic settings: .*CLUSTER_AUTHORIZATION_FAILED",
		"quotas: .*CLUSTER_AUTHORIZATION_FAILED",
		"SCRAM users: .*CLUSTER_AUTHORIZATION_FAILED",
	)
}

func TestWhatWasAskedForAndCannotBeReadBlocks(t *testing.T) {
	s := startSource(t, sourceConfig(t))
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		http.Error(w, "wrong password "+password, http.StatusUnauthorized)
	}))
	defer registry.Close()

	address := strings.Replace(registry.URL, "://", "://ann:hunter2@", 1)
	plan := s.plan(survey.Options{Start: migration.Start{ACLs: true, Registry: &migration.Registry{URL: address}}})
	assertFindings(t, plan, "blocks ACLs: .*no authorizer", "blocks schemas: .*401 Unauthorized")
	assert.NotContains(t, fmt.Sprint(plan), "hunter2")
}
