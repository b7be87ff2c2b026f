package group

import (
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// These are the settings of a group that take effect.
const (
	heartbeatIntervalSetting = "consumer.heartbeat.interval.ms"
	sessionTimeoutSetting    = "consumer.session.timeout.ms"
)

// A Definition describes a setting of a group, which is a number of milliseconds.
type Definition struct{ Default, Least, Most int64 }

// Definitions has the settings by name. The defaults are Kafka's. The bounds are wider than its default ones.
var Definitions = map[string]Definition{
	heartbeatIntervalSetting: {Default: 5000, Least: 100, Most: 60_000},
	sessionTimeoutSetting:    {Default: 45_000, Least: 1000, Most: maxSessionTimeout.Milliseconds()},
}

// Settings are those that have been set for one group.
type Settings map[string]string

// Check fails unless every setting is known and valid.
func (s Settings) Check() error {
	for name, value := range s {
		d, isKnown := Definitions[name]
		if !isKnown {
			return kafkaerr.New(kerr.InvalidConfig, "Unknown group config name: %.200s", name)
		}
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < d.Least || n > d.Most {
			return kafkaerr.New(
				kerr.InvalidConfig,
				"Invalid value %.200q for configuration %s: it must be from %d to %d",
				value,
				name,
				d.Least,
				d.Most,
			)
		}
	}
	if s.duration(sessionTimeoutSetting) <= s.duration(heartbeatIntervalSetting) {
		return kafkaerr.New(kerr.InvalidConfig, "%s must be greater than %s", sessionTimeoutSetting, heartbeatIntervalSetting)
	}
	return nil
}

func (s Settings) duration(name string) time.Duration {
	n, err := strconv.ParseInt(s[name], 10, 64)
	if err != nil {
		n = Definitions[name].Default
	}
	return time.Duration(n) * time.Millisecond
}

// Cluster is what groups of the consumer protocol need to know of the cluster. Its answers may be a moment old.
type Cluster interface {
	consumer.Topics
	// WithID returns nil if there is no such topic.
	WithID(id topic.ID) *topic.Topic
	SettingsOf(group string) Settings
}

// SetCluster must be called before the first request.
func (c *Coordinator) SetCluster(cluster Cluster) { c.cluster = cluster }
