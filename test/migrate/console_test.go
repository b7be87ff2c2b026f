package migrate_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestTheConsoleAndTheMetricsShowWhatNeedsAnOperator(t *testing.T) {
	t.Parallel()
	source := rig.Serve(t)
	for _, topic := range []string{"calm", "quiet", "stray", "vanishes"} {
		createTopic(t, source.Address, topic, 1)
		produceNumbers(t, source.Address, topic, 0, 3)
	}
	yarder := rig.Serve(t, "--metrics-max-topics", "2")
	const link = `href="/migrations"`
	assert.NotContains(t, pageOf(t, yarder, "/"), link)
	assert.JSONEq(t, "[]", pageOf(t, yarder, "/migrations.json"))

	migrate(t, 0, yarder.Address, "start", "--source", source.Address, "--topics", ".*")
	migrate(t, 0, yarder.Address, "finish", "--topics", "stray")
	produceNumbers(t, source.Address, "stray", 3, 7)
	makeAnew(t, source.Address, "vanishes")

	// The two topics in trouble have series of their own.
	rig.Eventually(t, func(c *assert.CollectT) {
		for pattern, want := range map[string]float64{
			`yarder_migration_stray_offsets\{.*topic="stray"\}`:               7,
			`yarder_migration_state\{.*state="finished",topic="stray"\}`:      1,
			`yarder_migration_state\{.*state="stopped",topic="vanishes"\}`:    1,
			`yarder_migration_state\{.*state="following",topic="\(other\)"\}`: 2,
			`yarder_migration_state\{.*`:                                      4,
			`yarder_migration_problems\{.*`:                                   1,
		} {
			got, err := servers.Metric(t.Context(), yarder.HTTP, pattern)
			require.NoError(c, err)
			assert.Equal(c, want, got, pattern)
		}
	})
	assert.Contains(t, pageOf(t, yarder, "/metrics"), "\nyarder_migration_source_silent_seconds{")

	assert.Contains(t, pageOf(t, yarder, "/"), link)
	assert.Regexp(t, `(?s)1 of 4.*>stray<.*>finished<.*missing here: 7.*>vanishes<.*>stopped<.*class="bad".*>calm<.*>following<.*</html>`,
		pageOf(t, yarder, "/migrations"))
	var served []migration.Status
	require.NoError(t, json.Unmarshal([]byte(pageOf(t, yarder, "/migrations.json")), &served))
	require.Len(t, served, 1)
	assert.Len(t, served[0].Topics, 4)
}

// makeAnew deletes a topic, and creates an empty one of the same name.
func makeAnew(t *testing.T, brokers, topic string) {
	_, err := adminOf(t, brokers).DeleteTopic(rig.Patient(t), topic)
	require.NoError(t, err)
	createTopic(t, brokers, topic, 1)
}
