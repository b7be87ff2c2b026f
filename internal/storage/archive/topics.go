package archive

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Topic is the segments that share a topic id.
type Topic struct {
	// Name is Kafka's, unless a topic that was tiered later has the same. Then the id follows it.
	Name, ID   string
	Partitions []*Partition

	lastSeen int64 // when it is last known to have existed, in Unix milliseconds
}

// A Partition is the segments of one of a Topic's partitions.
type Partition struct {
	Topic    *Topic
	Index    int32
	Segments []*Segment // by first offset
	// DeletedBelow is an offset that the log is known to begin at or after, by evidence other than its segments.
	DeletedBelow int64
}

func (p *Partition) String() string { return fmt.Sprint(p.Topic.Name, "-", p.Index) }

// A KnownPartition is one that existed at some time, by evidence other than its segments. It may have none.
type KnownPartition struct {
	Topic, TopicID string
	Index          int32
	AsOf           time.Time
}

// Topics groups segments that have been described, and any other partitions that are known, in the order of names and indexes.
func Topics(segments []*Segment, known ...KnownPartition) []*Topic {
	g := grouping{topics: map[string]*Topic{}, partitions: map[partitionKey]*Partition{}}
	for _, s := range segments {
		p := g.partition(s.Topic, s.TopicID, s.Partition)
		if s.About != nil {
			p.Topic.Name = s.Topic
			p.Topic.lastSeen = max(p.Topic.lastSeen, s.About.Copied)
		}
		p.Segments = append(p.Segments, s)
	}
	for _, k := range known {
		p := g.partition(k.Topic, k.TopicID, k.Index)
		p.Topic.lastSeen = max(p.Topic.lastSeen, k.AsOf.UnixMilli())
	}
	return g.sorted()
}

type partitionKey struct {
	topicID string
	index   int32
}

type grouping struct {
	topics     map[string]*Topic // by id
	partitions map[partitionKey]*Partition
}

// partition finds a partition, and adds it and its topic if they are new.
func (g grouping) partition(topicName, topicID string, index int32) *Partition {
	t := g.topics[topicID]
	if t == nil {
		t = &Topic{Name: topicName, ID: topicID}
		g.topics[topicID] = t
	}
	key := partitionKey{topicID: topicID, index: index}
	p := g.partitions[key]
	if p == nil {
		p = &Partition{Topic: t, Index: index}
		g.partitions[key] = p
		t.Partitions = append(t.Partitions, p)
	}
	return p
}

// sorted puts everything in order. Of topics that share a name, the newest keeps it.
func (g grouping) sorted() []*Topic {
	for _, p := range g.partitions {
		slices.SortStableFunc(p.Segments, func(a, b *Segment) int { return cmp.Compare(a.Start, b.Start) })
	}
	topics := slices.SortedFunc(maps.Values(g.topics), func(a, b *Topic) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(b.lastSeen, a.lastSeen), strings.Compare(a.ID, b.ID))
	})
	taken := map[string]bool{}
	for _, t := range topics {
		slices.SortFunc(t.Partitions, func(a, b *Partition) int { return cmp.Compare(a.Index, b.Index) })
		if taken[t.Name] {
			t.Name += "-" + t.ID
		}
		taken[t.Name] = true
	}
	return topics
}

// NamesTopic reports whether a command's argument names a topic: by its name, or by its name, a hyphen and its id.
func NamesTopic(argument, topic, id string) bool {
	return argument == topic || argument == topic+"-"+id
}

// NoSegmentsError is Select's error for a name that no segment has.
type NoSegmentsError struct {
	bucket string
	Name   string
}

func (e NoSegmentsError) Error() string {
	return fmt.Sprintf("%s holds no segment of a topic named %q; 'yarder ls' shows what it holds", e.bucket, e.Name)
}

// Select lists the segments of the topics with these names (see NamesTopic), or all segments if there are no names.
func (a *Archive) Select(ctx context.Context, names ...string) ([]*Segment, error) {
	if len(names) == 0 {
		return a.List(ctx, "")
	}
	var selected []*Segment
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		found, err := a.listTopic(ctx, name)
		if err != nil {
			return nil, err
		}
		selected = append(selected, found...)
	}
	return selected, nil
}

// listTopic first lists only the keys that begin with the name. If that finds nothing it lists all,
// since the topic may be in a folder below the prefix.
func (a *Archive) listTopic(ctx context.Context, name string) ([]*Segment, error) {
	for _, under := range []string{name, ""} {
		found, err := a.List(ctx, under)
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(found, func(s *Segment) bool { return !NamesTopic(name, s.Topic, s.TopicID) })
		if len(found) > 0 {
			return found, nil
		}
	}
	return nil, NoSegmentsError{bucket: a.Bucket.Name(), Name: name}
}
