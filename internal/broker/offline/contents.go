package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// AllPartitions selects every partition of a topic.
const AllPartitions = -1

// maxNestedPrefixes bounds the requests that look for brokers below the prefix.
const maxNestedPrefixes = 16

// Contents is what a prefix holds, whether the plugin wrote it or the broker.
type Contents struct {
	Topics []*Topic
	WAL    *WAL // nil unless the prefix is a broker's
	// NestedBrokers are longer prefixes that belong to brokers. Their segments are in Topics, and their WAL files are not in WAL.
	NestedBrokers []string
}

// Close frees what reading the WAL needs.
func (c *Contents) Close() { c.WAL.Close() }

// Contents is Survey for a prefix that may be a broker's, and for one partition of each topic or AllPartitions. The caller must call Close.
func (a *Archive) Contents(ctx context.Context, partition int32, names ...string) (*Contents, error) {
	// The snapshot comes before the listing, so that the segments reach at least to where it says that the WAL begins.
	w, err := a.openWAL(ctx)
	if err != nil {
		return nil, err
	}
	c := &Contents{WAL: w}
	if err := c.fill(ctx, a, partition, names); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Contents) fill(ctx context.Context, a *Archive, partition int32, names []string) error {
	tails, err := c.WAL.tails(ctx, names)
	if err != nil {
		return err
	}
	segments, err := c.selectSegments(ctx, a, names, tails)
	if err != nil {
		return err
	}
	if len(tails) > 0 {
		c.WAL.coversListing, err = a.Exists(ctx, c.WAL.Snapshot)
		if err != nil {
			return err
		}
	}
	if partition != AllPartitions {
		segments = slices.DeleteFunc(segments, func(s *Segment) bool { return s.Partition != partition })
		tails = slices.DeleteFunc(tails, func(t *Tail) bool { return t.Partition != partition })
	}
	if err := a.Describe(ctx, segments); err != nil {
		return err
	}
	c.Topics = groupTopics(segments, tails)
	for _, t := range c.Topics {
		for _, p := range t.Partitions {
			if err := p.Tail.load(ctx, p); err != nil {
				return err
			}
		}
	}
	c.NestedBrokers, err = a.nestedBrokers(ctx, segments)
	return err
}

// selectSegments is Select, but allows a name that has no segment if the snapshot knows the topic.
func (c *Contents) selectSegments(ctx context.Context, a *Archive, names []string, tails []*Tail) ([]*Segment, error) {
	if len(names) == 0 {
		return a.Select(ctx)
	}
	var segments []*Segment
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		found, err := a.Select(ctx, name)
		_, none := errors.AsType[noSegments](err)
		switch {
		case none && slices.ContainsFunc(tails, func(t *Tail) bool { return isNamed(t.Topic, t.TopicID, name) }):
		case none && c.WAL != nil && c.WAL.UnaccountedFiles > 0:
			return nil, fmt.Errorf("%w; it may be in WAL files alone (%s)", err, c.WAL.Unaccounted())
		case err != nil:
			return nil, err
		}
		segments = append(segments, found...)
	}
	return segments, nil
}

// tails returns the snapshot's partitions that hold any offsets, of the topics with these names or of all.
func (w *WAL) tails(ctx context.Context, names []string) ([]*Tail, error) {
	if w == nil || w.catalog == nil {
		return nil, nil
	}
	topics, topicsErr := w.catalog.Topics(ctx)
	partitions, partitionsErr := w.catalog.Partitions(ctx)
	if err := errors.Join(topicsErr, partitionsErr); err != nil {
		return nil, fmt.Errorf("read %s: %w", w.Snapshot, err)
	}
	wanted := map[int64]*topic.Topic{}
	for _, t := range topics {
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return isNamed(t.Name, t.ID.String(), name) }) {
			wanted[t.Number] = t
		}
	}
	var tails []*Tail
	for _, p := range partitions {
		if t := wanted[p.ID.Topic()]; t != nil && p.LogStartOffset < p.HighWatermark {
			tails = append(tails, &Tail{Topic: t.Name, TopicID: t.ID.String(), Partition: p.ID.Index(), wal: w, state: p})
		}
	}
	return tails, nil
}

// Unaccounted says, for people, how many files may hold records that the tools cannot show, and why.
func (w *WAL) Unaccounted() string {
	files := "1 WAL file"
	if w.UnaccountedFiles != 1 {
		files = fmt.Sprint(w.UnaccountedFiles, " WAL files")
	}
	return fmt.Sprintf("%s of %d bytes may hold records that are in no segment yet: %s", files, w.UnaccountedBytes, w.UnaccountedReason)
}

func (a *Archive) nestedBrokers(ctx context.Context, segments []*Segment) (brokers []string, err error) {
	prefixes := map[string]bool{}
	for _, s := range segments {
		if s.Prefix != a.Prefix && len(prefixes) < maxNestedPrefixes {
			prefixes[s.Prefix] = true
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(prefixes)) {
		there, err := a.Exists(ctx, prefix+clusterFile)
		if err != nil {
			return nil, err
		}
		if there {
			brokers = append(brokers, prefix)
		}
	}
	return brokers, nil
}
