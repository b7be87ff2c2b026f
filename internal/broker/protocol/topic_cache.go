package protocol

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// topics is the catalog's list of topics, in memory.
type topics struct {
	catalog *catalog.Catalog
	frozen  error // refuses every change

	// These are held from a change of the catalog until it is reflected here. Changes of topics that
	// exist share changing, so that they run side by side, and take one of changingTopic by the topic's number.
	changing      sync.RWMutex
	changingTopic [64]sync.Mutex

	mu         sync.RWMutex
	byName     map[string]*topic.Topic
	byID       map[topic.ID]*topic.Topic
	byNumber   map[int64]*topic.Topic
	partitions int64 // of all topics together
}

// ReloadTopics takes in changes that others have made to the catalog's topics.
func (b *Server) ReloadTopics(ctx context.Context) error {
	b.topics.changing.Lock()
	defer b.topics.changing.Unlock()
	return b.topics.reload(ctx)
}

func (ts *topics) reload(ctx context.Context) error {
	all, err := ts.catalog.Topics(ctx)
	if err != nil {
		return err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byName, ts.byID, ts.byNumber = map[string]*topic.Topic{}, map[topic.ID]*topic.Topic{}, map[int64]*topic.Topic{}
	ts.partitions = 0
	for _, t := range all {
		ts.put(t)
	}
	return nil
}

func (ts *topics) put(t *topic.Topic) {
	if old := ts.byNumber[t.Number]; old != nil {
		ts.partitions -= int64(old.Partitions)
	}
	ts.partitions += int64(t.Partitions)
	ts.byName[t.Name], ts.byID[t.ID], ts.byNumber[t.Number] = t, t, t
}

// change runs a change of one topic in the catalog, which returns the topic as it now is, or as it was if it is deleted.
func (ts *topics) change(ctx context.Context, number int64, deleted bool, work func() (*topic.Topic, error)) (*topic.Topic, error) {
	if ts.frozen != nil {
		return nil, ts.frozen
	}
	t, err := ts.apply(number, deleted, work)
	if mayBeStale(err) {
		ts.changing.Lock()
		defer ts.changing.Unlock()
		_ = ts.reload(ctx) // if this fails too, so will the client's next try
	}
	return t, err
}

func (ts *topics) apply(number int64, deleted bool, work func() (*topic.Topic, error)) (*topic.Topic, error) {
	ts.changing.RLock()
	defer ts.changing.RUnlock()
	lock := &ts.changingTopic[number%int64(len(ts.changingTopic))]
	lock.Lock()
	defer lock.Unlock()
	t, err := work()
	if err != nil {
		return nil, err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.put(t); deleted {
		delete(ts.byName, t.Name)
		delete(ts.byID, t.ID)
		delete(ts.byNumber, t.Number)
		ts.partitions -= int64(t.Partitions)
	}
	return t, nil
}

// create adds topics in one transaction of the catalog, and sets the outcome of each.
func (ts *topics) create(ctx context.Context, wanted []*catalog.NewTopic, maxPartitions int64) {
	ts.changing.Lock()
	defer ts.changing.Unlock()
	err := ts.frozen
	if err == nil {
		err = ts.catalog.CreateTopics(ctx, wanted, maxPartitions)
	}
	stale := false
	ts.mu.Lock()
	for _, w := range wanted {
		w.Err = cmp.Or(err, w.Err)
		if w.Err == nil {
			ts.put(&w.Topic)
		}
		stale = stale || mayBeStale(w.Err)
	}
	ts.mu.Unlock()
	if stale {
		_ = ts.reload(ctx) // if this fails too, so will the client's next try
	}
}

// mayBeStale reports whether the outcome of a change suggests that the catalog's topics differ from those in memory.
// The change may have been made, now or by an earlier try. Other refusals are not worth reading every topic again.
func mayBeStale(err error) bool {
	unknownOutcome := err != nil && kafkaerr.CodeOf(err) == nil
	return unknownOutcome || errors.Is(err, kerr.TopicAlreadyExists) || errors.Is(err, kerr.UnknownTopicOrPartition) ||
		errors.Is(err, kerr.InvalidPartitions)
}

func (ts *topics) partitionCount() int64 {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return ts.partitions
}

var errNoTopicID = kafkaerr.New(kerr.UnknownTopicID, "there is no topic with this id")

// find returns the topic with this id, or if there is no id, with this name.
func (ts *topics) find(name string, id topic.ID) (*topic.Topic, error) {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	t, missing := ts.byName[name], catalog.ErrNoTopic
	if id != (topic.ID{}) {
		t, missing = ts.byID[id], errNoTopicID
	}
	if t == nil {
		return nil, missing
	}
	return t, nil
}

func (ts *topics) named(name string) (*topic.Topic, error) { return ts.find(name, topic.ID{}) }

// of returns a partition's topic, or nil if it has been deleted.
func (ts *topics) of(id topic.Partition) *topic.Topic {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return ts.byNumber[id.Topic()]
}

func (ts *topics) all() []*topic.Topic {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return slices.SortedFunc(maps.Values(ts.byName), func(a, b *topic.Topic) int { return strings.Compare(a.Name, b.Name) })
}
