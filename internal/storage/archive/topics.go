package archive

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Topic is the segments that share a topic id.
type Topic struct {
	// Name is Kafka's, unless a topic that was tiered later has the same. Then the id follows it.
	Name, ID   string
	Partitions []*Partition

	copied int64
}

// A Partition is one of a Topic's that has objects in the bucket.
type Partition struct {
	Topic    *Topic
	Index    int32
	Segments []*Segment // by first offset
	Tail     *Tail      // nil unless a broker's snapshot knows the partition
}

func (p *Partition) String() string { return fmt.Sprint(p.Topic.Name, "-", p.Index) }

// Topics groups segments that have been described, in the order of names and indexes.
func Topics(segments []*Segment) []*Topic { return groupTopics(segments, nil) }

func groupTopics(segments []*Segment, tails []*Tail) []*Topic {
	type partitionKey struct {
		topic string
		index int32
	}
	topics, partitions := map[string]*Topic{}, map[partitionKey]*Partition{}
	partitionOf := func(name, id string, index int32) *Partition {
		t := topics[id]
		if t == nil {
			t = &Topic{Name: name, ID: id}
			topics[id] = t
		}
		p := partitions[partitionKey{id, index}]
		if p == nil {
			p = &Partition{Topic: t, Index: index}
			partitions[partitionKey{id, index}] = p
			t.Partitions = append(t.Partitions, p)
		}
		return p
	}
	for _, s := range segments {
		p := partitionOf(s.Topic, s.TopicID, s.Partition)
		if s.About != nil {
			p.Topic.Name = s.Topic
			p.Topic.copied = max(p.Topic.copied, s.About.Copied)
		}
		p.Segments = append(p.Segments, s)
	}
	for _, tail := range tails {
		p := partitionOf(tail.Topic, tail.TopicID, tail.Partition)
		p.Topic.copied = max(p.Topic.copied, tail.wal.AsOf.UnixMilli())
		p.Tail = tail
	}
	for _, p := range partitions {
		slices.SortStableFunc(p.Segments, func(a, b *Segment) int { return cmp.Compare(a.Start, b.Start) })
	}
	sorted := slices.SortedFunc(maps.Values(topics), func(a, b *Topic) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(b.copied, a.copied), strings.Compare(a.ID, b.ID))
	})
	taken := map[string]bool{}
	for _, t := range sorted {
		slices.SortFunc(t.Partitions, func(a, b *Partition) int { return cmp.Compare(a.Index, b.Index) })
		if taken[t.Name] {
			t.Name += "-" + t.ID
		}
		taken[t.Name] = true
	}
	return sorted
}

// Survey lists and describes the topics with these names, or all if there are none.
// A name may have its topic's id after a hyphen.
func (a *Archive) Survey(ctx context.Context, names ...string) ([]*Topic, error) {
	segments, err := a.Select(ctx, names...)
	if err == nil {
		err = a.Describe(ctx, segments)
	}
	return Topics(segments), err
}

// isNamed reports whether a command's argument names a topic.
func isNamed(topic, id, argument string) bool { return argument == topic || argument == topic+"-"+id }

// noSegments is the error for a name that no segment has.
type noSegments struct{ bucket, name string }

func (e noSegments) Error() string {
	return fmt.Sprintf("%s holds no segment of a topic named %q; 'yarder ls' shows what it holds", e.bucket, e.name)
}

// Select lists the segments of topics named as for Survey.
func (a *Archive) Select(ctx context.Context, names ...string) (selected []*Segment, err error) {
	if len(names) == 0 {
		return a.List(ctx, "")
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		var found []*Segment
		for _, under := range []string{name, ""} { // the topic may be in a folder below the prefix
			if len(found) == 0 && err == nil {
				found, err = a.List(ctx, under)
				found = slices.DeleteFunc(found, func(s *Segment) bool { return !isNamed(s.Topic, s.TopicID, name) })
			}
		}
		if err != nil {
			return nil, err
		} else if len(found) == 0 {
			return nil, noSegments{a.Bucket.Name(), name}
		}
		selected = append(selected, found...)
	}
	return selected, nil
}
