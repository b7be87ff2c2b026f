package catalog

import (
	"cmp"
	"context"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A NewTopic is a topic to create, and then the outcome.
type NewTopic struct {
	topic.Topic
	// Err is a Kafka error that concerns this topic alone.
	Err error
}

// FamilyOf returns the key by which names collide. Kafka refuses two names that differ only in '.' and '_'.
func FamilyOf(name string) string { return strings.ReplaceAll(name, ".", "_") }

// CreateTopic adds a topic with the name, partitions and settings of wanted.
func (c *Catalog) CreateTopic(ctx context.Context, wanted topic.Topic) (*topic.Topic, error) {
	wanted.ID = topic.NewID()
	return c.addTopic(ctx, wanted, FamilyOf(wanted.Name))
}

// AdoptTopic adds a topic of a Kafka cluster, with the id that it has there. Its name collides only with the same name.
func (c *Catalog) AdoptTopic(ctx context.Context, wanted topic.Topic) (*topic.Topic, error) {
	return c.addTopic(ctx, wanted, wanted.Name)
}

func (c *Catalog) addTopic(ctx context.Context, wanted topic.Topic, family string) (*topic.Topic, error) {
	created := &NewTopic{Topic: wanted}
	err := c.write(ctx, func(t *tx) error {
		return t.addTopics([]*NewTopic{created}, []string{family}, math.MaxInt64)
	})
	return &created.Topic, cmp.Or(err, created.Err)
}

// CreateTopics is CreateTopic for many topics, in one transaction. It refuses those
// that would bring the partitions of all topics together above maxPartitions.
func (c *Catalog) CreateTopics(ctx context.Context, wanted []*NewTopic, maxPartitions int64) error {
	families := make([]string, len(wanted))
	for i, w := range wanted {
		w.ID = topic.NewID()
		families[i] = FamilyOf(w.Name)
	}
	return c.write(ctx, func(t *tx) error { return t.addTopics(wanted, families, maxPartitions) })
}

// addTopics sets the Err of each topic, and adds those that have none. families[i] is the family of wanted[i].
func (t *tx) addTopics(wanted []*NewTopic, families []string, maxPartitions int64) error {
	accepted := t.checkNewTopics(wanted, families, maxPartitions)
	if len(accepted) == 0 {
		t.unchanged = true
		return nil
	}

	lastNumber := t.addToCounter("topic", int64(len(accepted)))
	number := lastNumber - int64(len(accepted))
	var rows []any
	var partitions []*Partition
	for _, i := range accepted {
		added := &wanted[i].Topic
		number++
		added.Number = number
		settings, err := encodeSettings(added)
		if err != nil {
			return err
		}
		following := 0
		if added.Following {
			following = 1
		}
		rows = append(rows, added.Number, added.ID[:], added.Name, families[i], added.Partitions, settings, added.EpochBase, following)
		partitions = append(partitions, newPartitions(added, 0)...)
	}
	t.insert("topics", 8, rows, "")
	t.savePartitions(partitions...)
	t.markSettingsChanged()
	return nil
}

// checkNewTopics sets the Err of each topic, and returns the indexes of those that have none.
func (t *tx) checkNewTopics(wanted []*NewTopic, families []string, maxPartitions int64) (accepted []int) {
	totalPartitions := t.lockPartitionCount()

	nameByFamily := map[string]string{}
	var family, name string
	isWanted, arg := inList(t, families)
	t.scanEach("SELECT family, name FROM topics WHERE family"+isWanted, []any{arg}, []any{&family, &name}, func() {
		nameByFamily[family] = name
	})

	for i, w := range wanted {
		existing, taken := nameByFamily[families[i]]
		switch {
		case taken && existing == w.Name:
			w.Err = kafkaerr.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", w.Name)
		case taken:
			w.Err = kafkaerr.New(kerr.InvalidTopicException, "Topic '%s' collides with existing topic: %s", w.Name, existing)
		default:
			w.Err = CheckPartitionCount(totalPartitions, int64(w.Partitions), maxPartitions)
		}
		if w.Err == nil {
			nameByFamily[families[i]] = w.Name
			totalPartitions += int64(w.Partitions)
			accepted = append(accepted, i)
		}
	}
	return accepted
}

// lockPartitionCount returns the partitions of all topics together, and keeps other brokers from adding any.
func (t *tx) lockPartitionCount() (total int64) {
	t.lockCounter("topic")
	t.scanRow("SELECT CAST(COALESCE(SUM(partitions), 0) AS BIGINT) FROM topics", nil, &total)
	return total
}

// CheckPartitionCount refuses to add partitions to a total that would then be above limit.
func CheckPartitionCount(total, added, limit int64) error {
	if added > 0 && added > limit-total {
		return kafkaerr.New(kerr.PolicyViolation,
			"all topics together have %d partitions, and %d more would pass the limit of %d; delete topics or raise --max-partitions",
			total, added, limit)
	}
	return nil
}
