package catalog

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A NewTopic is a topic to create, and then the outcome.
type NewTopic struct {
	topic.Topic
	Err error // a refusal that concerns this topic alone
}

// familyOf returns what names have in common that Kafka takes for the same.
func familyOf(name string) string { return strings.ReplaceAll(name, ".", "_") }

// CreateTopics is CreateTopic for many topics, in one transaction. It refuses those
// that would bring the partitions of all topics together above maxPartitions.
func (c *Catalog) CreateTopics(ctx context.Context, wanted []*NewTopic, maxPartitions int64) error {
	families := make([]string, len(wanted))
	for i, w := range wanted {
		w.ID = topic.NewID()
		families[i] = familyOf(w.Name)
	}
	return c.write(ctx, func(t *tx) error { return t.addTopics(wanted, families, maxPartitions) })
}

func (t *tx) addTopics(wanted []*NewTopic, families []string, maxPartitions int64) error {
	total := t.lockPartitionCount()
	nameByFamily := map[string]string{}
	var family, name string
	condition, arg := among(t, families)
	t.each("SELECT family, name FROM topics WHERE family"+condition, []any{arg}, []any{&family, &name}, func() {
		nameByFamily[family] = name
	})

	var accepted []int
	for i, w := range wanted {
		switch other, taken := nameByFamily[families[i]]; {
		case taken && other == w.Name:
			w.Err = kafkaerr.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", w.Name)
		case taken:
			w.Err = kafkaerr.New(kerr.InvalidTopicException, "Topic '%s' collides with existing topic: %s", w.Name, other)
		default:
			w.Err = CheckPartitionCount(total, int64(w.Partitions), maxPartitions)
		}
		if w.Err == nil {
			nameByFamily[families[i]] = w.Name
			total += int64(w.Partitions)
			accepted = append(accepted, i)
		}
	}
	t.idle = len(accepted) == 0
	if t.idle {
		return nil
	}

	number := t.count("topic", int64(len(accepted))) - int64(len(accepted))
	var rows []any
	var partitions []*Partition
	for _, i := range accepted {
		w := wanted[i]
		number++
		w.Number = number
		if w.Settings == nil {
			w.Settings = topic.Settings{}
		}
		settings, err := json.Marshal(w.Settings)
		if err != nil {
			return err
		}
		rows = append(rows, w.Number, w.ID[:], w.Name, families[i], w.Partitions, string(settings))
		partitions = append(partitions, newPartitions(&w.Topic, 0)...)
	}
	t.insert("topics", 6, rows, "")
	t.savePartitions(partitions...)
	t.changeSettings()
	return nil
}

// lockPartitionCount returns the partitions of all topics together, and keeps other brokers from adding any.
func (t *tx) lockPartitionCount() (total int64) {
	t.count("topic", 0)
	t.row("SELECT CAST(COALESCE(SUM(partitions), 0) AS BIGINT) FROM topics", nil, &total)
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
