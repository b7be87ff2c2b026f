package migrate_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func readingOrders(principals ...string) *kadm.ACLBuilder {
	return kadm.NewACLs().Allow(principals...).AllowHosts().Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
}

// awaitReaders waits until a cluster's ACLs let just these principals read the topic orders.
func awaitReaders(t *testing.T, admin *kadm.Client, want ...string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		results, err := admin.DescribeACLs(t.Context(), readingOrders())
		require.NoError(c, err)
		var got []string
		for _, acl := range results[0].Described {
			got = append(got, acl.Principal)
		}
		assert.ElementsMatch(c, want, got)
	})
}

func TestKafkasACLsAndDefaultsFollowItsTopics(t *testing.T) {
	t.Parallel()
	kafka := startKafka(t, servers.KafkaConfig{Settings: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS",
		"log.retention.hours":   "-1",
	}})
	yarder := rig.Serve(t, "--acls", "--super-user", "User:ANONYMOUS")
	there := adminOf(t, kafka.Address)
	here := adminOf(t, yarder.Address)
	ctx := rig.Patient(t)
	createTopic(t, kafka.Address, "orders", 1)
	_, err := there.CreateACLs(ctx, readingOrders("User:ann", "User:bob", "User:cat"))
	require.NoError(t, err)
	awaitReaders(t, there, "User:ann", "User:bob", "User:cat")

	start := []string{"start", "--source", kafka.Address, "--topics", "orders"}
	assert.Contains(t, migrate(t, 0, yarder.Address, append(start, "--dry-run")...), "The source has 3")
	assert.Contains(t, migrate(t, 1, yarder.Address, "start", "--source", yarder.Address, "--topics", ".*"), "this very cluster")

	// To copy the others without this denial would allow more than Kafka does.
	tooLong := kadm.NewACLs().Deny("User:ann").DenyHosts().Groups(strings.Repeat("g", 2000)).
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	awaitDenials := func(want int) {
		rig.Eventually(t, func(c *assert.CollectT) {
			results, err := there.DescribeACLs(ctx, tooLong)
			require.NoError(c, err)
			assert.Len(c, results[0].Described, want)
		})
	}
	_, err = there.CreateACLs(ctx, tooLong)
	require.NoError(t, err)
	awaitDenials(1)
	assert.Contains(t, migrate(t, 1, yarder.Address, append(start, "--acls")...), "cannot hold DENY")
	_, err = there.DeleteACLs(ctx, tooLong)
	require.NoError(t, err)
	awaitDenials(0)

	migrate(t, 0, yarder.Address, append(start, "--acls")...)
	awaitStatus(t, yarder.Address, func(c *assert.CollectT, status migration.Status) { assert.Equal(c, new(3), status.ACLs) })
	awaitReaders(t, here, "User:ann", "User:bob", "User:cat")

	// One is revoked in each cluster, and the cut-over brings Yarder up to date.
	_, err = here.DeleteACLs(ctx, readingOrders("User:ann"))
	require.NoError(t, err)
	_, err = there.DeleteACLs(ctx, readingOrders("User:bob"))
	require.NoError(t, err)
	awaitReaders(t, there, "User:ann", "User:cat")
	migrate(t, 0, yarder.Address, "finish", "--topics", "orders")
	awaitReaders(t, here, "User:cat")

	described, err := here.DescribeTopicConfigs(ctx, "orders")
	require.NoError(t, err)
	settings := map[string]string{}
	for _, config := range described[0].Configs {
		settings[config.Key] = config.MaybeValue()
	}
	assert.Equal(t, "-1", settings["retention.ms"])
}
