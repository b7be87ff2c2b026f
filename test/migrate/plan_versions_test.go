//go:build migrate

package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/migrate/survey"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestEarlierKafkasAreSurveyed(t *testing.T) {
	for _, version := range []string{servers.ZooKeeperKafka, servers.OldestKafka} {
		t.Run(version, func(t *testing.T) { testSurvey(t, version) })
	}
}

func TestBrokersWhoseDefaultsDisagreeAreNamed(t *testing.T) {
	kafka := rig.StartKafkaCluster(t,
		servers.KafkaConfig{Settings: map[string]string{"log.retention.hours": "1"}},
		servers.KafkaConfig{Settings: map[string]string{"log.retention.hours": "2"}},
	)
	yarder := rig.Serve(t)
	createTopic(t, kafka.Brokers(), "orders", 2)
	rig.Eventually(t, func(c *assert.CollectT) {
		plan := migrate(c, 0, yarder.Address, "start", "--source", kafka.Brokers(), "--topics", "orders", "--dry-run")
		assert.Regexp(c, `disagree\s+on\s+log.retention.hours`, plan)
	})

	// The client itself would ask one broker after the other.
	source := connect(t, kafka.Brokers())
	for range 6 {
		settings, err := survey.Settings(rig.Patient(t), source, []string{"orders"}, nil)
		require.NoError(t, err)
		assert.Equal(t, "3600000", settings["orders"][topic.RetentionMs])
	}
}
