package catalog

import (
	"context"
	"encoding/json"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// ErrNoTopic refuses work on a topic or partition that does not exist.
var ErrNoTopic = kafkaerr.New(kerr.UnknownTopicOrPartition, "there is no such topic or partition")

// loadTopics returns the topics that the clauses select.
func (t *tx) loadTopics(clauses string, args ...any) (topics []*topic.Topic) {
	query := "SELECT number, id, name, partitions, settings, epoch_base, following = 1 FROM topics " + clauses
	var row topic.Topic
	var id, settings []byte
	dest := []any{&row.Number, &id, &row.Name, &row.Partitions, &settings, &row.EpochBase, &row.Following}
	t.scanWhile(query, args, dest, func() bool {
		found := row
		copy(found.ID[:], id)
		t.err = json.Unmarshal(settings, &found.Settings)
		topics = append(topics, &found)
		return t.err == nil
	})
	return topics
}

// Topics returns every topic, in order of name.
func (c *Catalog) Topics(ctx context.Context) (topics []*topic.Topic, err error) {
	err = c.read(ctx, func(t *tx) error {
		topics = t.loadTopics("ORDER BY name")
		return nil
	})
	return topics, err
}

// AlterTopic lets change set a topic's settings or raise its number of partitions.
func (c *Catalog) AlterTopic(ctx context.Context, number int64, change func(*topic.Topic) error) (*topic.Topic, error) {
	return c.AlterTopicWithin(ctx, number, math.MaxInt64, change)
}

// AlterTopicWithin is AlterTopic, but refuses to bring the partitions of all topics together above maxPartitions.
func (c *Catalog) AlterTopicWithin(
	ctx context.Context, number, maxPartitions int64, change func(*topic.Topic) error,
) (altered *topic.Topic, err error) {
	err = c.write(ctx, func(t *tx) error {
		found := t.loadTopics("WHERE number = ?"+forUpdate, number)
		if len(found) == 0 {
			return ErrNoTopic
		}
		altered = found[0]
		oldCount := altered.Partitions
		if err := change(altered); err != nil {
			return err
		}
		if added := int64(altered.Partitions - oldCount); added > 0 {
			if err := CheckPartitionCount(t.lockPartitionCount(), added, maxPartitions); err != nil {
				return err
			}
		}
		return t.saveTopic(altered, oldCount)
	})
	return altered, err
}

// saveTopic stores a topic that has been altered, and adds the partitions that it has gained.
func (t *tx) saveTopic(altered *topic.Topic, oldCount int32) error {
	settings, err := encodeSettings(altered)
	if err != nil {
		return err
	}
	t.exec("UPDATE topics SET partitions = ?, settings = ? WHERE number = ?", altered.Partitions, settings, altered.Number)
	t.savePartitions(newPartitions(altered, oldCount)...)
	t.markSettingsChanged()
	return nil
}

// encodeSettings returns a topic's settings as JSON. It first gives the topic an empty map if it has none.
func encodeSettings(of *topic.Topic) (string, error) {
	if of.Settings == nil {
		of.Settings = topic.Settings{}
	}
	settings, err := json.Marshal(of.Settings)
	return string(settings), err
}

// newPartitions returns a topic's partitions from an index on, as they are when empty.
func newPartitions(of *topic.Topic, from int32) (added []*Partition) {
	for index := from; index < of.Partitions; index++ {
		added = append(added, &Partition{ID: of.Partition(index), LastAbort: noOffset})
	}
	return added
}
