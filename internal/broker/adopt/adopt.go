package adopt

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/archive"
)

const (
	topicsAtOnce     = 4
	partitionsAtOnce = 8
	// extentsPerStep bounds the extents that one transaction of the catalog adds.
	extentsPerStep = 1000
)

// A Topic is one that follows a source, under the id that it has there.
type Topic struct {
	*topic.Topic
	// SourceStarts has each partition's log start offset in the source. It is nil if no Kafka is left.
	SourceStarts []int64
	// Source, if set, is asked whether the tiered segments are part of its log.
	Source *kgo.Client
}

// Adopt appends to the topics' partitions what a store has of them. It returns an error or nil for each topic.
// It goes on from each partition's high watermark, so it may be called again after any failure.
//
// With a source, it adopts what the store has from the source's log start up to the first gap, and leaves the rest to be
// fetched. With none, a gap is an error.
func (h *History) Adopt(ctx context.Context, storeID int64, topics []Topic) []error {
	errs := make([]error, len(topics))
	var adoptions errgroup.Group
	adoptions.SetLimit(topicsAtOnce)
	for i, t := range topics {
		adoptions.Go(func() error {
			errs[i] = panics.Catch(func() error {
				return h.use(ctx, storeID, func(s *openStore) error { return h.adoptTopic(ctx, s, t) })
			})
			return nil
		})
	}
	_ = adoptions.Wait() // The errors are in errs.
	return errs
}

func (h *History) adoptTopic(ctx context.Context, s *openStore, t Topic) error {
	// History.Topics gives an older topic of one name its folder's name.
	suffix := "-" + t.ID.String()
	segments, err := s.List(ctx, strings.TrimSuffix(t.Name, suffix)+suffix+"/")
	if err != nil || len(segments) == 0 {
		return err
	}
	if err := s.Describe(ctx, segments); err != nil {
		return err
	}

	partitions := archive.Topics(segments)[0].Partitions
	return archive.Each(ctx, s.Archive, "adopting partitions", partitionsAtOnce, partitions, func(ctx context.Context, p *archive.Partition) error {
		// The source may have added a partition since the topic was described. That one is fetched.
		if p.Index >= t.Partitions || (t.SourceStarts != nil && int(p.Index) >= len(t.SourceStarts)) {
			return nil
		}
		if err := h.adoptPartition(ctx, s, t, p); err != nil {
			return fmt.Errorf("adopt %s from %s: %w", p, s.name, err)
		}
		return nil
	})
}

var errPartitionChanged = errors.New("the partition has changed meanwhile")

func (h *History) adoptPartition(ctx context.Context, s *openStore, t Topic, p *archive.Partition) error {
	id := t.Partition(p.Index)
	states, err := h.Catalog.ImportedPartitions(ctx, []topic.Partition{id})
	if err != nil {
		return err
	}
	state := states[id]
	if state == nil {
		return catalog.ErrNoTopic
	}
	plan, err := planPartition(ctx, s, t, p, state)
	if err != nil {
		return err
	}

	from := state.HighWatermark
	var bytes int64
	for ranges := plan.ranges; len(ranges) > 0; {
		step := nextStep(ranges)
		ranges = ranges[len(step):]
		adopted, err := plan.describe(ctx, step, from)
		if err != nil {
			return err
		}
		adopted.After.CaughtUpAt = state.Position.CaughtUpAt
		if err := h.Catalog.Adopt(ctx, adopted); err != nil {
			return err
		}
		if !adopted.Applied {
			return errPartitionChanged
		}
		from = adopted.After.End
		for _, e := range adopted.Extents {
			bytes += e.Size
		}
	}
	h.Log.Info("adopted tiered segments", "partition", p.String(), "segments", len(plan.ranges), "bytes", bytes, "upTo", from)
	return nil
}

// nextStep returns the ranges for one transaction. They end with a whole segment, whose producer snapshot then applies.
func nextStep(ranges []archive.OffsetRange) []archive.OffsetRange {
	count := min(len(ranges), extentsPerStep)
	for !endsWithSegment(ranges[count-1]) {
		count++
	}
	return ranges[:count]
}

func endsWithSegment(r archive.OffsetRange) bool { return r.To == r.Segment.About.End }
