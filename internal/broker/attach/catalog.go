package attach

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
)

// Catalog is what this package needs of the broker's catalog, in which it mirrors the bucket's topics.
type Catalog interface {
	Topics(ctx context.Context) ([]*topic.Topic, error)
	AdoptTopic(ctx context.Context, wanted topic.Topic) (*topic.Topic, error)
	AlterTopic(ctx context.Context, number int64, change func(*topic.Topic) error) (*topic.Topic, error)
	DeleteTopic(ctx context.Context, t *topic.Topic) error
}

// mirrorTopics gives the catalog each of the bucket's topics under Kafka's id, and returns the catalog's topic for each.
// One that has left the bucket stays, with its groups' offsets, until another takes its name.
func (l *Logs) mirrorTopics(ctx context.Context, topics []*archive.Topic) (map[*archive.Topic]*topic.Topic, error) {
	existing, err := l.Catalog.Topics(ctx)
	if err != nil {
		return nil, err
	}
	byName := map[string]*topic.Topic{}
	byID := map[topic.ID]*topic.Topic{}
	for _, t := range existing {
		byName[t.Name] = t
		byID[t.ID] = t
	}

	mirrored := map[*archive.Topic]*topic.Topic{}
	for _, t := range topics {
		id, ok := topic.ParseID(t.ID)
		if !ok {
			continue
		}
		lastPartition := t.Partitions[len(t.Partitions)-1]
		wanted := topic.Topic{ID: id, Name: t.Name, Partitions: lastPartition.Index + 1}

		found := byID[id]
		switch {
		case found == nil, found.Name != t.Name:
			found, err = l.replaceTopics(ctx, wanted, found, byName[t.Name])
		case found.Partitions < wanted.Partitions:
			found, err = l.Catalog.AlterTopic(ctx, found.Number, func(t *topic.Topic) error {
				t.Partitions = wanted.Partitions
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
		mirrored[t] = found
	}
	return mirrored, nil
}

// replaceTopics deletes the topics that have the wanted one's id or name, which may be nil, and then adds it.
func (l *Logs) replaceTopics(ctx context.Context, wanted topic.Topic, conflicting ...*topic.Topic) (*topic.Topic, error) {
	for _, other := range conflicting {
		if other == nil {
			continue
		}
		if err := l.Catalog.DeleteTopic(ctx, other); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		}
	}
	return l.Catalog.AdoptTopic(ctx, wanted)
}
