package migrate_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// statusInterval is the pause between two runs of `migrate status`, each of which starts a process.
const statusInterval = 250 * time.Millisecond

// migrate runs `yarder migrate ARGS --brokers YARDER`, which must end with this exit status.
// It returns the standard output, followed by the standard error.
func migrate(t require.TestingT, status int, yarder string, args ...string) string {
	stdout, stderr := runMigrate(t, status, yarder, args...)
	return stdout + stderr
}

func runMigrate(t require.TestingT, status int, yarder string, args ...string) (stdout, stderr string) {
	line := slices.Concat([]string{"migrate"}, args, []string{"--brokers", yarder})
	return rig.Output(t, status, servers.YarderCommand(line...))
}

// migrations returns what `migrate status --json` prints.
func migrations(t require.TestingT, yarder string, flags ...string) []migration.Status {
	stdout, _ := runMigrate(t, 0, yarder, append([]string{"status", "--json"}, flags...)...)
	var all []migration.Status
	require.NoError(t, json.Unmarshal([]byte(stdout), &all), stdout)
	return all
}

// awaitStatus repeats check on the status of the only migration, until it passes.
func awaitStatus(t *testing.T, yarder string, check func(*assert.CollectT, migration.Status)) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		all := migrations(c, yarder)
		require.Len(c, all, 1)
		check(c, all[0])
	}, rig.Patience, statusInterval)
}

// awaitTopic is awaitStatus for one topic's part.
func awaitTopic(t *testing.T, yarder, topic string, check func(*assert.CollectT, migration.TopicStatus)) {
	t.Helper()
	awaitStatus(t, yarder, func(c *assert.CollectT, status migration.Status) {
		index := slices.IndexFunc(status.Topics, func(s migration.TopicStatus) bool { return s.Name == topic })
		require.NotEqual(c, -1, index, "the status lacks %s: %+v", topic, status)
		check(c, status.Topics[index])
	})
}

// awaitCopied waits until each partition of the topics ends in Yarder where it ends in the source.
func awaitCopied(t *testing.T, source, yarder string, topics ...string) {
	t.Helper()
	sourceAdmin := adminOf(t, source)
	yarderAdmin := adminOf(t, yarder)
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, highWatermarks(t.Context(), c, sourceAdmin, topics...), highWatermarks(t.Context(), c, yarderAdmin, topics...))
	})
}
