package protocol

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var errUnknownTopicID = kafkaerr.New(kerr.UnknownTopicID, "there is no topic with this id")

// A topicCache is a copy of the catalog's topics. This broker's changes of topics go through it, so that it shows
// them at once. Other brokers' changes arrive by a reload. A cached Topic is never changed, only replaced.
type topicCache struct {
	catalog TopicCatalog
	// readOnly, if set, is the error with which every change is refused.
	readOnly error
	// changes is raised with each change of the cache.
	changes *atomic.Int64
	// traffic has counters for the topics that are in the cache.
	traffic *topicTraffic
	// logs, if set, is told of the topics at each reload, before the cache shows them.
	logs *partitionlog.Logs

	// changeMu and topicMu are held from a change of the catalog until the cache shows it, so that the cache takes
	// changes in the catalog's order. A reload, a creation or a deletion holds changeMu alone. Alterations share it,
	// so that they run side by side, and each also holds the element of topicMu that its topic's number selects.
	changeMu sync.RWMutex
	topicMu  [64]sync.Mutex

	// mu guards the fields below. It is never held while the catalog is asked.
	mu              sync.RWMutex
	names           map[string]*topic.Topic
	ids             map[topic.ID]*topic.Topic
	numbers         map[int64]*topic.Topic
	tables          map[int64]*topic.Topic
	totalPartitions int64
}

// find returns the topic with this id or, if the id is zero, with this name.
func (tc *topicCache) find(name string, id topic.ID) (*topic.Topic, error) {
	tc.mu.RLock()
	defer tc.mu.RUnlock()

	if id != (topic.ID{}) {
		if t, ok := tc.ids[id]; ok {
			return t, nil
		}
		return nil, errUnknownTopicID
	}
	if t, ok := tc.names[name]; ok {
		return t, nil
	}
	return nil, catalog.ErrNoTopic
}

func (tc *topicCache) byName(name string) (*topic.Topic, error) { return tc.find(name, topic.ID{}) }

// byPartition returns a partition's topic, or nil if it has been deleted.
func (tc *topicCache) byPartition(id topic.Partition) *topic.Topic {
	tc.mu.RLock()
	defer tc.mu.RUnlock()
	return tc.numbers[id.Topic()]
}

// appendIfExists appends a partition to ids, if there is such a partition. It checks no ACL.
func (tc *topicCache) appendIfExists(ids []topic.Partition, name string, index int32) []topic.Partition {
	t, err := tc.byName(name)
	if err != nil || !hasPartition(t, index) {
		return ids
	}
	return append(ids, t.Partition(index))
}

func hasPartition(t *topic.Topic, index int32) bool { return index >= 0 && index < t.Partitions }

// all returns every topic, sorted by name.
func (tc *topicCache) all() []*topic.Topic {
	tc.mu.RLock()
	defer tc.mu.RUnlock()
	return slices.SortedFunc(maps.Values(tc.names), func(a, b *topic.Topic) int { return strings.Compare(a.Name, b.Name) })
}

// partitionCount returns the number of partitions of all topics together.
func (tc *topicCache) partitionCount() int64 {
	tc.mu.RLock()
	defer tc.mu.RUnlock()
	return tc.totalPartitions
}

// TableTopics returns the topics that are to be written to tables, in no order.
func (s *Server) TableTopics() []*topic.Topic {
	s.topics.mu.RLock()
	defer s.topics.mu.RUnlock()
	return slices.Collect(maps.Values(s.topics.tables))
}

// ReloadTopics takes in the changes that others have made to the catalog's topics.
func (s *Server) ReloadTopics(ctx context.Context) error {
	s.topics.changeMu.Lock()
	defer s.topics.changeMu.Unlock()
	// Nobody else writes the maps while changeMu is held alone, so they may be read without mu.
	before := s.topics.numbers
	if err := s.topics.reload(ctx); err != nil {
		return err
	}
	for number, t := range before {
		if s.OwnLogs != nil && s.topics.numbers[number] == nil {
			// Another broker has deleted it.
			s.OwnLogs.ForgetTopic(t)
		}
	}
	return nil
}

// reload replaces the cache's contents. The caller holds changeMu.
func (tc *topicCache) reload(ctx context.Context) error {
	topics, err := tc.catalog.Topics(ctx)
	if err != nil {
		return err
	}
	if tc.logs != nil {
		tc.logs.SetTopics(topics)
	}

	tc.mu.Lock()
	defer tc.mu.Unlock()
	before := tc.numbers
	tc.names = map[string]*topic.Topic{}
	tc.ids = map[topic.ID]*topic.Topic{}
	tc.numbers = map[int64]*topic.Topic{}
	tc.tables = map[int64]*topic.Topic{}
	tc.totalPartitions = 0
	tc.changes.Add(1)
	for _, t := range topics {
		tc.putLocked(t)
	}
	for number := range before {
		if tc.numbers[number] == nil {
			tc.traffic.forget(number)
		}
	}
	return nil
}

func (tc *topicCache) putLocked(t *topic.Topic) {
	if old, ok := tc.numbers[t.Number]; ok {
		tc.totalPartitions -= int64(old.Partitions)
	}
	tc.totalPartitions += int64(t.Partitions)
	tc.names[t.Name] = t
	tc.ids[t.ID] = t
	tc.numbers[t.Number] = t
	delete(tc.tables, t.Number)
	if t.Settings.IsTable() {
		tc.tables[t.Number] = t
	}
	tc.traffic.track(t)
	tc.changes.Add(1)
}

func (tc *topicCache) removeLocked(t *topic.Topic) {
	if old, ok := tc.numbers[t.Number]; ok {
		tc.totalPartitions -= int64(old.Partitions)
	}
	delete(tc.names, t.Name)
	delete(tc.ids, t.ID)
	delete(tc.numbers, t.Number)
	delete(tc.tables, t.Number)
	tc.traffic.forget(t.Number)
	tc.changes.Add(1)
}

// create adds topics in one transaction of the catalog, and sets the Err of each.
func (tc *topicCache) create(ctx context.Context, wanted []*catalog.NewTopic, maxPartitions int64) {
	tc.changeMu.Lock()
	defer tc.changeMu.Unlock()

	err := tc.readOnly
	if err == nil {
		err = tc.catalog.CreateTopics(ctx, wanted, maxPartitions)
	}

	stale := false
	tc.mu.Lock()
	for _, newTopic := range wanted {
		newTopic.Err = cmp.Or(err, newTopic.Err)
		if newTopic.Err == nil {
			tc.putLocked(&newTopic.Topic)
		}
		if suggestsStaleCache(newTopic.Err) {
			stale = true
		}
	}
	tc.mu.Unlock()

	if stale {
		// If the reload fails too, the client's next attempt leads to another.
		_ = tc.reload(ctx)
	}
}

// remove deletes topics in few transactions of the catalog, and returns an error, or nil, for each.
func (tc *topicCache) remove(ctx context.Context, targets []*topic.Topic) []error {
	if tc.readOnly != nil {
		return slices.Repeat([]error{tc.readOnly}, len(targets))
	}
	tc.changeMu.Lock()
	defer tc.changeMu.Unlock()

	errs := tc.catalog.DeleteTopics(ctx, targets)
	tc.mu.Lock()
	for i, t := range targets {
		if errs[i] == nil {
			tc.removeLocked(t)
		}
	}
	tc.mu.Unlock()

	if slices.ContainsFunc(errs, suggestsStaleCache) {
		// If the reload fails too, the client's next attempt leads to another.
		_ = tc.reload(ctx)
	}
	return errs
}

// A topicWrite alters one existing topic in the catalog, and returns the topic as it now is.
type topicWrite func() (*topic.Topic, error)

// alter runs a write that alters a topic, and caches the result.
func (tc *topicCache) alter(ctx context.Context, number int64, write topicWrite) (*topic.Topic, error) {
	if tc.readOnly != nil {
		return nil, tc.readOnly
	}

	t, err := tc.writeThrough(number, write)
	if suggestsStaleCache(err) {
		tc.changeMu.Lock()
		defer tc.changeMu.Unlock()
		// If the reload fails too, the client's next attempt leads to another.
		_ = tc.reload(ctx)
	}
	return t, err
}

// writeThrough changes the catalog with write, and then the cache.
func (tc *topicCache) writeThrough(number int64, write topicWrite) (*topic.Topic, error) {
	tc.changeMu.RLock()
	defer tc.changeMu.RUnlock()
	topicMu := &tc.topicMu[number%int64(len(tc.topicMu))]
	topicMu.Lock()
	defer topicMu.Unlock()

	t, err := write()
	if err != nil {
		return nil, err
	}

	tc.mu.Lock()
	defer tc.mu.Unlock()
	tc.putLocked(t)
	return t, nil
}

// suggestsStaleCache reports whether the error of a change suggests that the catalog's topics differ from the cache's,
// because the change may have been made, now or by an earlier attempt. Other refusals are not worth a reload.
func suggestsStaleCache(err error) bool {
	return isUnknownOutcome(err) ||
		errors.Is(err, kerr.TopicAlreadyExists) ||
		errors.Is(err, kerr.UnknownTopicOrPartition) ||
		errors.Is(err, kerr.InvalidPartitions)
}
