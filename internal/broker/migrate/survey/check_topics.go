package survey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	messageFormat = "message.format.version"
	remoteStorage = "remote.storage.enable"
	// shortTombstones is a delete.retention.ms that a first copy, or an outage, may well outlast.
	shortTombstones = time.Hour
)

// checkRoom finds the topics whose names are taken in Yarder, or for whose partitions it has no room.
func (s *survey) checkRoom(ctx context.Context, f *findings) error {
	here, err := s.Catalog.Topics(ctx)
	if err != nil {
		return err
	}
	var total, added int64
	byFamily := map[string]*topic.Topic{}
	for _, t := range here {
		total += int64(t.Partitions)
		byFamily[catalog.FamilyOf(t.Name)] = t
	}

	for _, name := range s.Topics {
		partitions := int64(len(s.inSource[name].Partitions))
		m := s.migrated[name]
		taken := byFamily[catalog.FamilyOf(name)]
		switch {
		case m != nil && m.Deleted:
			f.noteTopic(name, "It has been moved before and then deleted in Yarder. `migrate start` copies it again, "+
				"and its settings and producers have not been checked.")
		case m != nil && m.State == migration.Stopped:
			f.noteTopic(name, "It is no longer followed, and `migrate status` says why. To copy it afresh, run `migrate abort` for it first.")
		case m != nil && m.State == migration.CutOver:
		case m != nil:
			added += max(partitions-int64(m.Partitions), 0)
		case taken != nil && taken.Name == name:
			f.blockTopic(name, "Yarder has a topic of this name that does not come from this source. Delete that one, "+
				"or leave this one out of --topics.")
		case taken != nil:
			f.blockTopic(name, "Its name collides with that of Yarder's topic %s. Delete that one, or leave this one out of --topics.", taken.Name)
		case partitions > topic.MaxPartitions:
			f.blockTopic(name, "It has more than the %d partitions that a topic may have in Yarder. Leave it out of --topics.", topic.MaxPartitions)
		default:
			added += partitions
		}
	}
	if s.MaxPartitions > 0 && catalog.CheckPartitionCount(total, added, s.MaxPartitions) != nil {
		f.block("partitions", "Yarder has %d, and %d more would pass its limit of %d. Raise --max-partitions, or select fewer topics.",
			total, added, s.MaxPartitions)
	}
	return nil
}

// checkSettings goes through each topic's settings.
func (s *survey) checkSettings(_ context.Context, f *findings) error {
	var inherited []string
	for _, name := range s.toCopy {
		described := s.configs[name]
		translated, err := described.translate(s.Defaults)
		switch {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			f.blockTopic(name, "The source does not let this user read its settings. Allow it DescribeConfigs on the topic.")
			continue
		case err != nil:
			f.blockTopic(name, "Its settings cannot be taken over: %s.", reason(err))
			continue
		}
		s.checkTopicSettings(f, name, described, translated)
		s.checkTiering(f, name, described, translated.settings)

		for setting, value := range translated.settings {
			if !described.entries[setting].isOwn {
				inherited = append(inherited, setting+"="+value)
			}
		}
	}
	if len(inherited) > 0 {
		f.note("brokers' defaults", "The source's differ from Yarder's: %s. Each moved topic gets them as settings of its own, "+
			"but a topic that is created in Yarder does not.", someOf(inherited))
	}
	return nil
}

func (s *survey) checkTopicSettings(f *findings, name string, described configs, t translation) {
	format := described.entries[messageFormat].value
	if isBeforeBatches(format) {
		f.blockTopic(name, "Its %s is %s, and Yarder stores only the format of Kafka 0.11 and later. "+
			"Raise that, and wait until the older records have been deleted.", messageFormat, format)
	}
	if len(t.dropped) > 0 {
		f.noteTopic(name, "These settings are left out, since Yarder lacks them or refuses their values: %s.", someOf(t.dropped))
	}
	if ignored := ignoredSettings(t.settings); len(ignored) > 0 {
		f.noteTopic(name, "These settings are copied, and have no effect in Yarder: %s.", someOf(ignored))
	}
	if t.raisedSegmentBytes {
		f.noteTopic(name, "Its segment.bytes is raised to %d, the least that Yarder takes.", minSegmentBytes)
	}

	largest := t.settings.Number(topic.MaxMessageBytes, s.Defaults)
	isRaised := largest > topic.Settings(nil).Number(topic.MaxMessageBytes, nil)
	if isRaised && s.MaxRequestBytes > 0 && largest > s.MaxRequestBytes {
		f.noteTopic(name, "Its max.message.bytes is %d, and Yarder takes requests of up to %d bytes. If batches are that large, "+
			"raise --max-request-bytes.",
			largest, s.MaxRequestBytes)
	}

	tombstones := t.settings.Number(topic.DeleteRetentionMs, s.Defaults)
	if t.settings.CompactedOver(s.Defaults) && tombstones < shortTombstones.Milliseconds() {
		f.noteTopic(name, "Its delete.retention.ms is %d. If the copy falls further behind than that, the source may remove a tombstone "+
			"whose key has been copied already, and the key would live on in Yarder. Raise it in the source for the move.", tombstones)
	}
	if t.settings.IsTable() {
		f.noteTopic(name, "It is a table topic. Its table is not copied: Yarder writes one from the records that the topic still has. "+
			"Do not let both clusters write to one Iceberg catalog.")
	}
}

// isBeforeBatches reports whether a message.format.version, such as 0.10.2-IV0, is older than Kafka 0.11.
func isBeforeBatches(format string) bool {
	return slices.ContainsFunc([]string{"0.8.", "0.9.", "0.10."}, func(release string) bool { return strings.HasPrefix(format, release) })
}

// ignoredSettings leaves out remote.storage.enable, of which checkTiering has more to say.
func ignoredSettings(settings topic.Settings) (names []string) {
	for name := range settings {
		if !hasEffect(name) && !topic.IsTableSetting(name) && name != remoteStorage {
			names = append(names, name)
		}
	}
	return names
}

func (c configs) isTiered() bool { return strings.EqualFold(c.entries[remoteStorage].value, "true") }

func (s *survey) checkTiering(f *findings, name string, described configs, settings topic.Settings) {
	keepsAll := settings.Number(topic.RetentionMs, s.Defaults) < 0 && settings.Number(topic.RetentionBytes, s.Defaults) < 0
	switch {
	case !described.isTiered():
	case s.Start.Tiered == nil:
		f.noteTopic(name, "It is tiered, so its history is copied through Kafka, which downloads all of it. "+
			"With --kafka-config, the tiered segments are served where they lie.")
	case !keepsAll:
		f.noteTopic(name, "Kafka's retention goes on deleting the tiered segments that Yarder adopts. "+
			"Set retention.ms=-1 and retention.bytes=-1 in the source once it has been adopted: `migrate finish` refuses while Yarder needs them.")
	}
}
