package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
)

// maxCopyTime is how long the newest objects of a partition may lack their manifest, which is written last.
const maxCopyTime = time.Hour

// checkPartition finds offsets that no segment holds, and the logs that would hold them if they had a manifest.
func (v *verifier) checkPartition(ctx context.Context, p *archive.Partition) error {
	timeline, err := v.archive.Timeline(ctx, p)
	if archive.IsStoreFailure(ctx, err) {
		return err
	}
	if err != nil {
		return nil //nolint:nilerr // checkSegment has reported it.
	}

	v.checkEnds(p, timeline)
	for _, r := range timeline.Ranges {
		if errors.Is(r.Err, archive.ErrGap) {
			v.reportGap(p, r.From, r.To)
		}
	}

	for _, s := range p.Segments {
		if !mayHaveLostManifest(s, timeline) {
			continue
		}
		// The listing may have caught Kafka copying or deleting the segment, so look again.
		hasManifest, manifestErr := v.archive.Exists(ctx, s.Manifest())
		hasLog, logErr := v.archive.Exists(ctx, s.Log())
		if err := cmp.Or(manifestErr, logErr); err != nil {
			return err
		}
		if hasLog && !hasManifest {
			v.report(archive.Problem{
				Kind:      archive.Missing,
				Partition: p.String(),
				Object:    s.Manifest(),
				Cause:     "its log and indexes are there, and no other segment holds their first offset",
			})
		}
	}
	return nil
}

// mayHaveLostManifest reports whether a segment lacks only its manifest, and that has no harmless explanation.
func mayHaveLostManifest(s *archive.Segment, timeline *archive.Timeline) bool {
	switch {
	case s.ManifestObject.Listed, !s.LogObject.Listed, !s.IndexesObject.Listed:
		return false
	case s.Start >= timeline.LogStartOffset && timeline.SegmentAt(s.Start) != nil:
		return false // Another segment holds its first offset.
	case s.Start >= timeline.HighWatermark && time.Since(s.IndexesObject.Modified) < maxCopyTime:
		return false // Its copy may still be under way.
	}
	return true
}

// checkEnds reports offsets before a partition's first segment or after its last that a broker says are in segments.
// From the segments alone, such a partition only looks shorter.
func (v *verifier) checkEnds(p *archive.Partition, timeline *archive.Timeline) {
	if v.broker == nil {
		return
	}
	from, to, ok := v.broker.SegmentOffsets(p)
	if !ok {
		return
	}
	if firstHeld := min(timeline.LogStartOffset, to); from < firstHeld {
		v.reportGap(p, from, firstHeld)
	}
	if heldUpTo := max(from, timeline.HighWatermark); heldUpTo < to {
		v.reportGap(p, heldUpTo, to)
	}
}

func (v *verifier) reportGap(p *archive.Partition, from, to int64) {
	cause := fmt.Sprintf("no segment holds offsets %d to %d", from, to-1)
	v.report(archive.Problem{Kind: archive.Gap, Partition: p.String(), Cause: cause})
}
