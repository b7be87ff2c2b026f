// Package verify reads every object of a bucket's segments and packs, and names what is damaged or missing. It changes nothing.
//
// A problem is a fact about the bucket. A failure of the store ends the run with an error instead,
// and a segment that Kafka deletes during the run is no problem.
package verify

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/yarder-project/yarder/internal/storage/archive"
)

// A Result is what Run found. Its counts leave WAL files out, and take each run of a pack as a segment.
type Result struct {
	Segments int   `json:"segments"`
	Packs    int   `json:"packs,omitempty"`
	Records  int64 `json:"records"` // with aborted ones, and once for each segment that holds them
	Bytes    int64 `json:"bytes"`
	// WithoutChecksums counts segments where only the batches' CRCs and the form of the rest could be checked.
	WithoutChecksums int               `json:"withoutChecksums"`
	Problems         []archive.Problem `json:"problems"`
}

// BrokerData is what a broker keeps in its prefix beside the segments.
type BrokerData interface {
	// VerifyWAL checks the WAL files, so many at once.
	VerifyWAL(ctx context.Context, atOnce int) ([]archive.Problem, error)
	// SegmentOffsets returns the offsets of a partition that must be in its segments, if that is known.
	SegmentOffsets(p *archive.Partition) (from, to int64, ok bool)
}

type verifier struct {
	archive *archive.Archive
	broker  BrokerData

	mu     sync.Mutex
	result Result
}

// Run reads every object of the topics, so many segments at once. broker may be nil.
func Run(ctx context.Context, a *archive.Archive, topics []*archive.Topic, broker BrokerData, atOnce int) (Result, error) {
	v := &verifier{archive: a, broker: broker, result: Result{Problems: []archive.Problem{}}}

	// The WAL files come first, since a running broker soon deletes them.
	if broker != nil {
		problems, err := broker.VerifyWAL(ctx, atOnce)
		v.report(problems...)
		if err != nil {
			return v.result, err
		}
	}

	var partitions []*archive.Partition
	var segments, runs []*archive.Segment
	for _, t := range topics {
		for _, p := range t.Partitions {
			partitions = append(partitions, p)
			for _, s := range p.Segments {
				if s.Pack != nil {
					runs = append(runs, s)
				} else {
					segments = append(segments, s)
				}
			}
		}
	}
	err := archive.Each(ctx, a, "verifying segments", atOnce, segments, v.checkSegment)
	if err == nil {
		err = archive.Each(ctx, a, "verifying packs", atOnce, groupByPack(runs), v.checkPack)
	}
	if err == nil {
		err = archive.Each(ctx, a, "looking for gaps", archive.RequestsAtOnce, partitions, v.checkPartition)
	}

	slices.SortStableFunc(v.result.Problems, func(a, b archive.Problem) int {
		return cmp.Or(strings.Compare(a.Partition, b.Partition), strings.Compare(a.Object, b.Object))
	})
	return v.result, err
}

func (v *verifier) report(problems ...archive.Problem) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.result.Problems = append(v.result.Problems, problems...)
}
