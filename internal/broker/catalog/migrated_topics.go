package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A MigratedTopic is a topic that has come from a source.
type MigratedTopic struct {
	topic.Topic
	// Deleted says that the topic has been deleted here. Of the Topic, only Name and Number are then set.
	Deleted bool
	// SourceID is its id in the source, which is zero if that gives none.
	SourceID topic.ID
	// SourceSettings are the source's settings, as they were last copied.
	SourceSettings   topic.Settings
	State            migration.State
	Problem, Warning string
	// Forced says that it was cut over as it was. The source may have other records at its later offsets.
	Forced bool
}

// PartitionIDs returns the ids of all its partitions.
func (m *MigratedTopic) PartitionIDs() []topic.Partition {
	ids := make([]topic.Partition, m.Partitions)
	for index := range m.Partitions {
		ids[index] = m.Partition(index)
	}
	return ids
}

// MigratedTopics returns a source's topics, in order of name.
func (c *Catalog) MigratedTopics(ctx context.Context, source string) (topics []*MigratedTopic, err error) {
	err = c.read(ctx, func(t *tx) error {
		topics = t.loadMigratedTopics("source = ?", []byte(source))
		return nil
	})
	return topics, err
}

func (t *tx) loadMigratedTopics(condition string, args ...any) (topics []*MigratedTopic) {
	existing := map[int64]*topic.Topic{}
	for _, each := range t.loadTopics("WHERE number IN (SELECT topic FROM migrated_topics WHERE "+condition+")", args...) {
		existing[each.Number] = each
	}

	query := "SELECT topic, name, source_id, source_settings, state, forced = 1, problem, warning FROM migrated_topics WHERE " +
		condition + " ORDER BY name"
	var row MigratedTopic
	var id, settings []byte
	dest := []any{&row.Number, &row.Name, &id, &settings, (*string)(&row.State), &row.Forced, &row.Problem, &row.Warning}
	t.scanWhile(query, args, dest, func() bool {
		found := row
		copy(found.SourceID[:], id)
		t.err = json.Unmarshal(settings, &found.SourceSettings)
		found.Deleted = existing[row.Number] == nil
		if !found.Deleted {
			found.Topic = *existing[row.Number]
		}
		topics = append(topics, &found)
		return t.err == nil
	})
	return topics
}

var errSourceChanged = errors.New("the migration has been changed meanwhile")

// AddMigratedTopics creates topics that follow a source, with the ids that they are given. It returns a Kafka error, or nil,
// for each. It fails if the source's Settings are no longer those by which the topics were chosen.
func (c *Catalog) AddMigratedTopics(ctx context.Context, source Source, wanted []*MigratedTopic, maxPartitions int64) ([]error, error) {
	errs := make([]error, len(wanted))
	err := c.write(ctx, func(t *tx) error {
		// The source's producers may go on here at any sequence number, in a partition that has forgotten them.
		t.markProducersForgotten(t.newProducerID())
		// The counters are locked in the order in which creating and deleting topics lock them.
		t.lockCounter("topic")
		t.lockCounter("settings")
		var settings []byte
		t.scanRow("SELECT settings FROM sources WHERE id = ?", []any{[]byte(source.ID)}, &settings)
		if !bytes.Equal(settings, source.Settings) {
			return errSourceChanged
		}

		added := make([]*NewTopic, len(wanted))
		families := make([]string, len(wanted))
		for i, w := range wanted {
			added[i] = &NewTopic{Topic: w.Topic}
			added[i].Following = true
			families[i] = FamilyOf(w.Name)
		}
		if err := t.addTopics(added, families, maxPartitions); err != nil {
			return err
		}

		var rows []any
		for i, w := range wanted {
			errs[i] = added[i].Err
			if errs[i] != nil {
				continue
			}
			copied, err := json.Marshal(w.SourceSettings)
			if err != nil {
				return err
			}
			rows = append(rows, added[i].Number, w.Name, []byte(source.ID), w.SourceID[:], copied, string(w.State), 0, []byte{}, []byte{})
		}
		t.insert("migrated_topics", 9, rows, "")
		return nil
	})
	return errs, err
}

// errNotFollowing refuses a change that is only for a topic that still follows its source.
var errNotFollowing = kafkaerr.New(kerr.UnknownTopicOrPartition, "the topic has been cut over or removed meanwhile")

// AlterMigratedTopic lets change set the settings, partitions, state, problem and warning of a topic that still follows its source.
func (c *Catalog) AlterMigratedTopic(ctx context.Context, number, maxPartitions int64, change func(*MigratedTopic)) error {
	return c.write(ctx, func(t *tx) error {
		m := t.lockFollowingTopic(number)
		if m == nil {
			return errNotFollowing
		}
		oldCount := m.Partitions
		change(m)
		if added := int64(m.Partitions - oldCount); added > 0 {
			if err := CheckPartitionCount(t.lockPartitionCount(), added, maxPartitions); err != nil {
				return err
			}
		}

		settings, err := json.Marshal(m.SourceSettings)
		if err != nil {
			return err
		}
		t.exec("UPDATE migrated_topics SET source_settings = ?, state = ?, problem = ?, warning = ? WHERE topic = ?",
			settings, string(m.State), []byte(m.Problem), []byte(m.Warning), number)
		return t.saveTopic(&m.Topic, oldCount)
	})
}

// lockFollowingTopic returns nil unless the topic exists and follows its source.
func (t *tx) lockFollowingTopic(number int64) *MigratedTopic {
	if !t.exists("SELECT 1 FROM topics WHERE number = ? AND following = 1"+forUpdate, number) {
		return nil
	}
	found := t.loadMigratedTopics("topic = ?", number)
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

// RemoveMigratedTopic deletes a topic unless it has been cut over, and forgets that it was ever copied.
// It reports whether it did. For a topic that has been deleted here, it does only the latter.
func (c *Catalog) RemoveMigratedTopic(ctx context.Context, m *MigratedTopic) (removed bool, err error) {
	err = c.write(ctx, func(t *tx) error {
		removed = m.Deleted || t.lockFollowingTopic(m.Number) != nil
		if removed {
			t.deleteTopics([]*topic.Topic{&m.Topic})
			t.exec("DELETE FROM migrated_topics WHERE topic = ?", m.Number)
		}
		return nil
	})
	return removed, err
}
