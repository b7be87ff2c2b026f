package group

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// These are the settings of a group.
const (
	heartbeatIntervalSetting      = "consumer.heartbeat.interval.ms"
	sessionTimeoutSetting         = "consumer.session.timeout.ms"
	shareHeartbeatIntervalSetting = "share.heartbeat.interval.ms"
	shareSessionTimeoutSetting    = "share.session.timeout.ms"
	shareLockDurationSetting      = "share.record.lock.duration.ms"
	shareDeliveryLimitSetting     = "share.delivery.count.limit"
	shareMaxLocksSetting          = "share.partition.max.record.locks"
	shareOffsetResetSetting       = "share.auto.offset.reset"
	shareIsolationSetting         = "share.isolation.level"
)

// A Definition describes a setting of a group.
type Definition struct {
	Default  string
	IsNumber bool
	// check returns what is wrong with a value, or nil.
	check func(value string) error
}

// Definitions has the settings by name. The defaults are Kafka's. The bounds are wider than its default ones.
var Definitions = map[string]Definition{
	heartbeatIntervalSetting:      number(5000, 100, 60_000),
	sessionTimeoutSetting:         number(45_000, 1000, maxSessionTimeout.Milliseconds()),
	shareHeartbeatIntervalSetting: number(5000, 100, 60_000),
	shareSessionTimeoutSetting:    number(45_000, 1000, maxSessionTimeout.Milliseconds()),
	shareLockDurationSetting:      number(30_000, 1000, time.Hour.Milliseconds()),
	shareDeliveryLimitSetting:     number(5, 2, 1000),
	shareMaxLocksSetting:          number(2000, 100, 100_000),
	shareOffsetResetSetting:       {Default: resetToLatest, check: checkOffsetReset},
	shareIsolationSetting:         oneOf("read_uncommitted", readCommitted),
}

func number(byDefault, least, most int64) Definition {
	check := func(value string) error {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return fmt.Errorf("it must be from %d to %d", least, most)
		}
		return nil
	}
	return Definition{Default: strconv.FormatInt(byDefault, 10), IsNumber: true, check: check}
}

// oneOf defines a setting whose default is the first of its values.
func oneOf(values ...string) Definition {
	check := func(value string) error {
		if !slices.Contains(values, value) {
			return fmt.Errorf("it must be %s", strings.Join(values, " or "))
		}
		return nil
	}
	return Definition{Default: values[0], check: check}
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
		if err := d.check(value); err != nil {
			return kafkaerr.New(kerr.InvalidConfig, "Invalid value %.200q for configuration %s: %v", value, name, err)
		}
	}

	intervals := map[string]string{
		sessionTimeoutSetting:      heartbeatIntervalSetting,
		shareSessionTimeoutSetting: shareHeartbeatIntervalSetting,
	}
	for timeout, interval := range intervals {
		if s.number(timeout) <= s.number(interval) {
			return kafkaerr.New(kerr.InvalidConfig, "%s must be greater than %s", timeout, interval)
		}
	}
	return nil
}

func (s Settings) value(name string) string {
	if value, isSet := s[name]; isSet {
		return value
	}
	return Definitions[name].Default
}

func (s Settings) number(name string) int64 {
	n, _ := strconv.ParseInt(s.value(name), 10, 64) // It was checked when it was set.
	return n
}

func (s Settings) duration(name string) time.Duration {
	return time.Duration(s.number(name)) * time.Millisecond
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
