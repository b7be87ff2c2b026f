package survey

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	cleanupPolicy = "cleanup.policy"
	// timestampDifference bounds timestamps in both directions. Kafka 3.6 split it in two, and 4.0 removed it.
	timestampDifference = "message.timestamp.difference.max.ms"
	// minSegmentBytes is the least that Kafka 4 and Yarder take. Earlier releases take 14 bytes.
	minSegmentBytes = 1 << 20
)

// Settings returns what each of the named topics must have in Yarder to behave as it does in the source.
// That is the topic's own settings that Yarder knows, and those that it has from the source's brokers, such as
// log.retention.hours, if they have an effect here and differ from yarderDefaults.
//
// A topic that fails is left out of the result and named in the error. The others are returned all the same.
func Settings(ctx context.Context, source *kgo.Client, names []string, yarderDefaults topic.Settings) (map[string]topic.Settings, error) {
	if len(names) == 0 {
		return map[string]topic.Settings{}, nil
	}
	cluster, err := describeCluster(ctx, source)
	if err != nil {
		return nil, err
	}
	described := describeTopicConfigs(ctx, source, cluster.brokers, names)

	all := map[string]topic.Settings{}
	var failures []error
	for _, name := range names {
		translated, err := described[name].translate(yarderDefaults)
		if err != nil {
			failures = append(failures, fmt.Errorf("the settings of topic %s in the source: %w", name, err))
			continue
		}
		all[name] = translated.settings
	}
	return all, errors.Join(failures...)
}

// A translation is a topic's settings in Yarder's terms.
type translation struct {
	settings topic.Settings
	// dropped are the names of the topic's own settings that Yarder does not know, or whose values it refuses.
	dropped []string
	// raisedSegmentBytes says that segment.bytes is larger than in the source.
	raisedSegmentBytes bool
}

// hasEffect reports whether a setting decides what a topic keeps or accepts. Yarder only shows min.insync.replicas.
func hasEffect(name string) bool {
	if name == topic.MinInSyncReplicas {
		return false
	}
	for _, setting := range topic.BrokerDefaults {
		if setting == name {
			return true
		}
	}
	return false
}

// translate goes by the values, and not by where the source says that they come from.
// Kafka may call a value its default that in fact comes from log.retention.hours or log.roll.hours.
func (c configs) translate(yarderDefaults topic.Settings) (translation, error) {
	if c.err != nil {
		return translation{}, c.err
	}
	// To guess at these could delete records that the source keeps.
	for _, name := range []string{cleanupPolicy, topic.RetentionMs, topic.RetentionBytes} {
		if _, isDescribed := c.entries[name]; !isDescribed {
			return translation{}, fmt.Errorf("it does not say what %s is", name)
		}
	}

	t := translation{settings: topic.Settings{}}
	entries := withTimestampBounds(c.entries)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := t.add(name, entries[name], yarderDefaults); err != nil {
			return translation{}, err
		}
	}
	t.dropUnworkableTable()
	return t, nil
}

func (t *translation) add(name string, e entry, yarderDefaults topic.Settings) error {
	if !hasEffect(name) {
		if e.isOwn && t.settings.Set(name, &e.value) != nil {
			t.dropped = append(t.dropped, name)
		}
		return nil
	}

	if name == topic.SegmentBytes && e.isBelow(minSegmentBytes) {
		e.value = strconv.Itoa(minSegmentBytes)
		t.raisedSegmentBytes = true
	}
	if err := t.settings.Set(name, &e.value); err != nil {
		return err
	}
	if !e.isOwn && t.settings[name] == topic.Settings(nil).Get(name, yarderDefaults) {
		delete(t.settings, name)
	}
	return nil
}

// dropUnworkableTable removes the settings of a table that Yarder would refuse to create.
func (t *translation) dropUnworkableTable() {
	candidate := topic.Topic{Settings: t.settings}
	if candidate.CheckTable() == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(t.settings)) {
		if topic.IsTableSetting(name) {
			delete(t.settings, name)
			t.dropped = append(t.dropped, name)
		}
	}
}

// withTimestampBounds replaces message.timestamp.difference.max.ms by the two settings that have taken its place.
// In Kafka 3.6 to 3.9, which have all three, it applies to each direction that has no bound of its own.
func withTimestampBounds(entries map[string]entry) map[string]entry {
	difference, isDescribed := entries[timestampDifference]
	if !isDescribed {
		return entries
	}
	entries = maps.Clone(entries)
	delete(entries, timestampDifference)
	for _, name := range []string{topic.TimestampBeforeMaxMs, topic.TimestampAfterMaxMs} {
		bound := entries[name]
		if !bound.isBelow(math.MaxInt64) {
			entries[name] = entry{value: difference.value, isOwn: difference.isOwn || bound.isOwn}
		}
	}
	return entries
}
