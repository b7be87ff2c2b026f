package adopt

// Twins
//
// If Kafka counts a copy as failed, it tiers the same offsets again under a new id, and later deletes the first copy. That
// copy may have been complete all the same, and nothing in the bucket tells it from the good one. So when an adopted segment
// turns out to be gone, its partition is listed again, and other segments with the same records are read in its place.
//
// Two segments have the same record at an offset if they have it under the same leader epoch, as Kafka's replicas do.

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	twinCacheBytes = 4 << 20
	bytesPerTwin   = 512
	// twinSearchPause keeps the retries of consumers from listing a partition over and over.
	twinSearchPause = 2 * time.Second
	// maxTwinCandidates bounds the manifests that a search reads.
	maxTwinCandidates = 256
)

// A twinSearch is what was found in the place of a segment that is gone.
type twinSearch struct {
	twins []holder
	at    time.Time
}

type twinCache = cache.Cache[segment.Name, twinSearch]

func newTwinCache() *twinCache {
	return cache.New[segment.Name](twinCacheBytes, func(s twinSearch) int64 { return bytesPerTwin * int64(1+len(s.twins)) })
}

// knownTwin returns the twin that leads furthest from an offset, of those that the last search found.
func (s *openStore) knownTwin(e *catalog.Extent, gone segment.Name, offset int64) (best holder, ok bool) {
	search, _ := s.twins.Get(gone)
	for _, twin := range search.twins {
		if twin.Start <= offset && twin.end > max(offset, best.end) {
			best = twin
			ok = true
		}
	}
	best.end = min(best.end, e.End)
	return best, ok
}

// findTwins searches the partition of a segment that is gone, unless that has just been done.
func (h *History) findTwins(ctx context.Context, s *openStore, e *catalog.Extent, gone archive.Identity) error {
	if last, ok := s.twins.Get(gone.Name); ok && time.Since(last.at) < twinSearchPause {
		return nil
	}
	epochs, err := h.Catalog.SourceEpochs(ctx, []topic.Partition{e.Partition})
	if err != nil {
		return err
	}
	segments, err := s.List(ctx, path.Dir(gone.Key)+"/")
	if err != nil {
		return err
	}
	segments = slices.DeleteFunc(segments, func(other *archive.Segment) bool {
		return other.Name == gone.Name || other.Start >= e.End || !other.Complete()
	})
	segments = segments[max(len(segments)-maxTwinCandidates, 0):]
	if err := s.Describe(ctx, segments); err != nil {
		return err
	}

	search := twinSearch{at: time.Now()}
	history := batch.EpochHistory(epochs[e.Partition])
	for _, other := range segments {
		if other.About == nil || len(history) == 0 {
			continue
		}
		if end := archive.DivergenceOffset(other.About, history); end > gone.Start {
			search.twins = append(search.twins, holder{Identity: other.Identity, end: end})
		}
	}
	s.twins.Forget(gone.Name)
	if entry, isNew := s.twins.Claim(gone.Name); isNew {
		entry.Fill(search, nil)
	}
	return nil
}
