package janitor

import (
	"context"
	"errors"
	"time"

	"github.com/yarder-project/yarder/internal/broker/repack"
)

const (
	segmentsPerStep = 5000
	// segmentSearchPause is the time between two searches through all segments.
	segmentSearchPause = time.Hour
)

// A segmentMerger goes through the segments that earlier releases wrote, a step at a time.
type segmentMerger struct {
	// afterID is the id of the last segment that the search under way has dealt with.
	afterID      int64
	searchBegan  time.Time
	nextSearchAt time.Time
	unreadable   backoff[int64]
}

// mergeSegments puts the next small segments into packs, and those that begin with deleted records.
// Large segments are as cheap to read as packs, and stay until retention deletes them.
func (j *Janitor) mergeSegments(ctx context.Context) error {
	m := &j.segmentMerger
	var failed itemFailures
	if time.Now().Before(m.nextSearchAt) {
		return m.unreadable.outcome(&failed)
	}
	if m.afterID == 0 {
		m.searchBegan = time.Now()
	}
	segments, err := j.Catalog.SegmentsToMerge(ctx, m.afterID, repack.LargeRun, segmentsPerStep)
	if err != nil {
		return err
	}
	if len(segments) == 0 {
		m.unreadable.finishPass(m.searchBegan)
		m.afterID = 0
		m.nextSearchAt = time.Now().Add(min(segmentSearchPause, j.RollAge))
		return m.unreadable.outcome(&failed)
	}

	var ids []int64
	var bytes, lastID int64
	for _, s := range segments {
		if bytes >= stepBytes {
			break
		}
		lastID = s.ID
		if !m.unreadable.waiting(s.ID) {
			ids = append(ids, s.ID)
			bytes += s.Size
		}
	}
	ranges, err := j.Catalog.RangesIn(ctx, ids, 0, lastPartition)
	if err != nil {
		return err
	}
	// Their records have been rewritten once already, like those of level 0.
	packs, err := j.copyStored(ctx, j.packer.NewRound(1), ranges, &m.unreadable, &failed)
	if err != nil {
		return err
	}
	m.afterID = lastID
	if packs > 0 {
		j.Log.Info("merged segments into packs", "segments", len(ids), "packs", packs, "bytes", bytes)
	}
	if failed.count > 0 {
		return &failed
	}
	return errors.Join(errAgain, m.unreadable.outcome(&failed))
}
