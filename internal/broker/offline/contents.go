// Package offline reads a broker's prefix of a bucket with no broker at hand, for the commands ls, cat and verify.
//
// Package archive reads the packs and segments. This package adds each partition's newest records, which are still in WAL files,
// as far as the catalog's journal describes them. It never writes to the bucket, and what it cannot account
// for it counts and reports. On a prefix that Kafka tiers to, it finds no WAL and gives the segments alone.
package offline

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/storage/archive"
)

// AllPartitions selects every partition of a topic.
const AllPartitions = -1

// maxNestedPrefixes bounds the requests that look for brokers below the prefix.
const maxNestedPrefixes = 16

// Contents is what a prefix holds, whether the plugin wrote it or the broker.
type Contents struct {
	Topics []*archive.Topic
	WAL    *WAL // nil unless the prefix is a broker's
	// Problems are the packs whose indexes cannot be read. They may hold records of any topic.
	Problems []archive.Problem
	// NestedBrokers are longer prefixes that belong to brokers. Their segments are in Topics, and their WAL files are not in WAL.
	NestedBrokers []string

	archive *archive.Archive
	// packs has the keys of the packs that were listed. It is nil unless all topics were asked for.
	packs map[string]bool
	tails map[*archive.Partition]*Tail // of the partitions that the snapshot knows
}

// Open lists and describes the topics with these names, or all if there are none.
// Of each it keeps one partition, or AllPartitions. The caller must call Close.
func Open(ctx context.Context, a *archive.Archive, partition int32, names ...string) (*Contents, error) {
	// The snapshot comes before the listing, so that the segments reach at least to where it says that the WAL begins.
	w, err := openWAL(ctx, a)
	if err != nil {
		return nil, err
	}
	c := &Contents{WAL: w, archive: a, tails: map[*archive.Partition]*Tail{}}
	if err := c.load(ctx, partition, names); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close removes the local copy of the snapshot.
func (c *Contents) Close() {
	if c.WAL != nil {
		c.WAL.close()
	}
}

func (c *Contents) load(ctx context.Context, partition int32, names []string) error {
	var tails []*Tail
	var err error
	if c.WAL != nil && c.WAL.catalog != nil {
		tails, err = c.WAL.findTails(ctx, names)
		if err != nil {
			return err
		}
	}
	segments, err := c.selectSegments(ctx, names, tails)
	if err != nil {
		return err
	}
	if len(tails) > 0 {
		c.WAL.stateOutlivedListing, err = c.WAL.stateStillHolds(ctx)
		if err != nil {
			return err
		}
	}

	if partition != AllPartitions {
		segments = slices.DeleteFunc(segments, func(s *archive.Segment) bool { return s.Partition != partition })
		tails = slices.DeleteFunc(tails, func(t *Tail) bool { return t.Partition != partition })
	}
	if err := c.archive.Describe(ctx, segments); err != nil {
		return err
	}
	if err := c.group(ctx, segments, tails); err != nil {
		return err
	}
	c.NestedBrokers, err = c.findNestedBrokers(ctx, segments)
	return err
}

// group sets Topics, and joins each tail to its partition's segments.
func (c *Contents) group(ctx context.Context, segments []*archive.Segment, tails []*Tail) error {
	type partitionKey struct {
		topicID string
		index   int32
	}
	var known []archive.KnownPartition
	tailOf := map[partitionKey]*Tail{}
	for _, tail := range tails {
		known = append(known, archive.KnownPartition{Topic: tail.Topic, TopicID: tail.TopicID, Index: tail.Partition, AsOf: c.WAL.AsOf})
		tailOf[partitionKey{topicID: tail.TopicID, index: tail.Partition}] = tail
	}
	c.Topics = archive.Topics(segments, known...)

	for _, t := range c.Topics {
		for _, p := range t.Partitions {
			tail := tailOf[partitionKey{topicID: t.ID, index: p.Index}]
			if tail == nil {
				continue
			}
			p.DeletedBelow = tail.state.LogStartOffset
			if err := tail.load(ctx, p); err != nil {
				return err
			}
			c.tails[p] = tail
			if tail.Bytes > 0 {
				c.WAL.Partitions = append(c.WAL.Partitions, tail)
			}
		}
	}
	return nil
}

// selectSegments finds the topics' segments and runs. It allows a name that has neither if the snapshot knows the topic.
func (c *Contents) selectSegments(ctx context.Context, names []string, tails []*Tail) ([]*archive.Segment, error) {
	selection, err := c.archive.SelectWithPacks(ctx, names...)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		c.packs = map[string]bool{}
	}
	for _, p := range selection.Packs {
		if p.Err != nil {
			c.Problems = append(c.Problems, p.Problem())
		}
		if c.packs != nil {
			c.packs[p.String()] = true
		}
	}

	for _, notFound := range selection.NotFound {
		inSnapshot := slices.ContainsFunc(tails, func(t *Tail) bool { return archive.NamesTopic(notFound.Name, t.Topic, t.TopicID) })
		switch {
		case inSnapshot:
		case len(c.Problems) > 0:
			return nil, fmt.Errorf("%w; it may be in %s, which cannot be read", notFound, c.Problems[0].Object)
		case c.WAL != nil && c.WAL.UnaccountedFiles > 0:
			return nil, fmt.Errorf("%w; it may be in WAL files alone (%s)", notFound, c.WAL.Unaccounted())
		default:
			return nil, notFound
		}
	}
	return selection.Segments, nil
}

func (c *Contents) findNestedBrokers(ctx context.Context, segments []*archive.Segment) ([]string, error) {
	prefixes := map[string]bool{}
	for _, s := range segments {
		if s.Prefix != c.archive.Prefix && len(prefixes) < maxNestedPrefixes {
			prefixes[s.Prefix] = true
		}
	}
	var brokers []string
	for _, prefix := range slices.Sorted(maps.Keys(prefixes)) {
		exists, err := c.archive.Exists(ctx, prefix+ownership.ClusterFileKey)
		if err != nil {
			return nil, err
		}
		if exists {
			brokers = append(brokers, prefix)
		}
	}
	return brokers, nil
}
