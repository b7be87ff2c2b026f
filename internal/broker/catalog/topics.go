package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// ErrNoTopic refuses work on a topic or partition that does not exist.
var ErrNoTopic = kafkaerr.New(kerr.UnknownTopicOrPartition, "there is no such topic or partition")

func (t *tx) topics(where string, args ...any) (topics []*topic.Topic) {
	var row topic.Topic
	var id, settings []byte
	t.while("SELECT number, id, name, partitions, settings FROM topics "+where, args, []any{&row.Number, &id, &row.Name, &row.Partitions, &settings}, func() bool {
		found := row
		copy(found.ID[:], id)
		t.err = json.Unmarshal(settings, &found.Settings)
		topics = append(topics, &found)
		return t.err == nil
	})
	return topics
}

// Topics returns every topic, by name.
func (c *Catalog) Topics(ctx context.Context) (topics []*topic.Topic, err error) {
	err = c.read(ctx, func(t *tx) error {
		topics = t.topics("ORDER BY name")
		return nil
	})
	return topics, err
}

// CreateTopic adds a topic with the name, partitions and settings of wanted.
func (c *Catalog) CreateTopic(ctx context.Context, wanted topic.Topic) (*topic.Topic, error) {
	wanted.ID = topic.NewID()
	return c.addTopic(ctx, wanted, familyOf(wanted.Name))
}

// AdoptTopic adds a topic that Kafka has given its id, and whose name it has checked.
func (c *Catalog) AdoptTopic(ctx context.Context, wanted topic.Topic) (*topic.Topic, error) {
	return c.addTopic(ctx, wanted, wanted.Name)
}

func (c *Catalog) addTopic(ctx context.Context, wanted topic.Topic, family string) (*topic.Topic, error) {
	created := &NewTopic{Topic: wanted}
	err := c.write(ctx, func(t *tx) error { return t.addTopics([]*NewTopic{created}, []string{family}, math.MaxInt64) })
	return &created.Topic, cmp.Or(err, created.Err)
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
		found := t.topics("WHERE number = ?"+forUpdate, number)
		if len(found) == 0 {
			return ErrNoTopic
		}
		altered = found[0]
		had := altered.Partitions
		if err := change(altered); err != nil {
			return err
		}
		if added := int64(altered.Partitions - had); added > 0 {
			if err := CheckPartitionCount(t.lockPartitionCount(), added, maxPartitions); err != nil {
				return err
			}
		}
		return t.saveTopic(altered, had)
	})
	return altered, err
}

func (t *tx) saveTopic(saved *topic.Topic, hadPartitions int32) error {
	if saved.Settings == nil {
		saved.Settings = topic.Settings{}
	}
	settings, err := json.Marshal(saved.Settings)
	t.exec("UPDATE topics SET partitions = ?, settings = ? WHERE number = ?", saved.Partitions, string(settings), saved.Number)
	t.savePartitions(newPartitions(saved, hadPartitions)...)
	t.changeSettings()
	return err
}

// newPartitions returns a topic's partitions from an index on, as they are when empty.
func newPartitions(of *topic.Topic, from int32) (added []*Partition) {
	for index := from; index < of.Partitions; index++ {
		added = append(added, &Partition{ID: of.Partition(index), LastAbort: -1})
	}
	return added
}

// DeleteTopic removes a topic with its records, its producers and its groups' offsets.
func (c *Catalog) DeleteTopic(ctx context.Context, doomed *topic.Topic) error {
	return c.write(ctx, func(t *tx) error {
		if t.exec("DELETE FROM topics WHERE number = ?", doomed.Number) == 0 {
			return ErrNoTopic
		}
		first, last := int64(doomed.Partition(0)), int64(doomed.Partition(topic.MaxPartitions))
		t.exec("DELETE FROM partitions WHERE id BETWEEN ? AND ?", first, last)
		t.releaseSegments("partition_id BETWEEN ? AND ?", first, last)
		for _, table := range []string{"extents", "aborts", "producers", "open_partitions", "offsets"} {
			t.exec("DELETE FROM "+table+" WHERE partition_id BETWEEN ? AND ?", first, last)
		}
		t.forgetProducers(math.MaxInt64) // they go on in the next topic of its name
		t.changeSettings()
		return nil
	})
}
