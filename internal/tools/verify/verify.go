package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// copyTime is how long the newest objects of a partition may lack their manifest.
const copyTime = time.Hour

// A Problem is an object that is damaged or missing, or offsets that no segment holds.
type Problem struct {
	Kind      string `json:"kind"` // damaged, missing, unreadable or gap
	Partition string `json:"partition"`
	Object    string `json:"object,omitempty"`
	Cause     string `json:"cause"`
}

// Problem describes what is wrong with one of the segment's objects.
func (s *Segment) Problem(key string, err error) Problem {
	kind := cmp.Or(map[store.Class]string{store.Corrupt: "damaged", store.NotFound: "missing"}[store.ClassOf(err)], "unreadable")
	return Problem{kind, s.PartitionName(), key, strings.NewReplacer("read "+key+": ", "", key+": ", "", key+", ", "", "damaged: ", "").Replace(err.Error())}
}

// A Verification is the result of Verify.
type Verification struct {
	Segments int   `json:"segments"`
	Records  int64 `json:"records"` // with aborted ones, and once for each segment that holds them
	Bytes    int64 `json:"bytes"`
	// WithoutChecksums counts segments where only the batches' CRCs and the form of the rest could be checked.
	WithoutChecksums int       `json:"withoutChecksums"`
	Problems         []Problem `json:"problems"`
	// WAL is set for a broker's prefix. The counts above are of segments alone.
	WAL *WAL `json:"wal,omitempty"`
}

type verifier struct {
	*Archive
	mu sync.Mutex
	Verification
}

// Verify reads every object of the topics, so many segments at once.
func (a *Archive) Verify(ctx context.Context, topics []*Topic, atOnce int) (Verification, error) {
	return a.VerifyContents(ctx, &Contents{Topics: topics}, atOnce)
}

// VerifyContents is Verify, and also reads a broker's WAL files.
func (a *Archive) VerifyContents(ctx context.Context, c *Contents, atOnce int) (Verification, error) {
	v := &verifier{Archive: a, Verification: Verification{Problems: []Problem{}, WAL: c.WAL}}
	if c.WAL != nil { // These come first, since a running broker soon deletes them.
		if err := v.walFiles(ctx, c.WAL, atOnce); err != nil {
			return v.Verification, err
		}
	}
	var partitions []*Partition
	var segments []*Segment
	for _, t := range c.Topics {
		for _, p := range t.Partitions {
			partitions, segments = append(partitions, p), append(segments, p.Segments...)
		}
	}
	err := Each(ctx, a, "verifying segments", atOnce, segments, v.segment)
	if err == nil {
		err = Each(ctx, a, "looking for gaps", RequestsAtOnce, partitions, v.gaps)
	}
	slices.SortStableFunc(v.Problems, func(a, b Problem) int {
		return cmp.Or(strings.Compare(a.Partition, b.Partition), strings.Compare(a.Object, b.Object))
	})
	return v.Verification, err
}

func (v *verifier) report(p ...Problem) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.Problems = append(v.Problems, p...)
}

// failing reports whether err is the store's trouble, and says nothing of an object.
func failing(ctx context.Context, err error) bool {
	class := store.ClassOf(err)
	return err != nil && (ctx.Err() != nil || class == store.Transient || class == store.Throttled || class == store.Denied)
}

func (v *verifier) segment(ctx context.Context, s *Segment) error {
	if !s.ManifestObject.Listed {
		return nil
	}
	faults, records := map[string]error{s.Manifest(): s.Err}, int64(0)
	if s.Err == nil {
		_, faults[s.Manifest()] = v.Reader.Open(ctx, v.Log, s.Name, 0, 0)
	}
	if faults[s.Manifest()] == nil {
		var starts map[int64]int64
		starts, records, faults[s.Log()] = v.log(ctx, s)
		faults[s.Indexes()] = v.indexes(ctx, s, starts)
	}
	var problems []Problem
	for key, err := range faults {
		if failing(ctx, err) {
			return err
		} else if err != nil {
			problems = append(problems, s.Problem(key, err))
		}
	}
	if len(problems) > 0 {
		if there, err := v.Exists(ctx, s.Manifest()); !there { // Kafka has deleted it meanwhile
			return err
		}
	}
	v.report(problems...)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.Segments, v.Records, v.Bytes = v.Segments+1, v.Records+records, v.Bytes+s.Stored(); s.About != nil && !s.About.Checksummed {
		v.WithoutChecksums++
	}
	return nil
}

// log returns the relative offset of the batch at each position that the offset index names.
func (v *verifier) log(ctx context.Context, s *Segment) (starts map[int64]int64, records int64, err error) {
	index, _ := v.Reader.Index(ctx, v.Log, s.Name, segment.OffsetIndex) // its faults are found with the other indexes
	starts = map[int64]int64{}
	for position := range batch.Positions(index) {
		starts[position] = -1
	}
	c, err := v.Reader.Seek(ctx, v.Log, s.Name, 0, s.About.Size)
	for next := s.Start; err == nil; {
		var b batch.Batch
		position := c.Position()
		if b, err = c.Header(ctx); b == nil {
			break
		} else if b, err = c.Checked(ctx, b); err != nil {
			break
		} else if b.BaseOffset() < next || b.EndOffset() > s.About.End {
			return nil, 0, outOfPlace(s, b, position)
		}
		if next = b.EndOffset(); starts[position] < 0 {
			starts[position] = b.BaseOffset() - s.Start
		}
		if !b.Control() {
			records += b.Count()
		}
	}
	if err != nil {
		return nil, 0, err
	}
	return starts, records, nil
}

// indexes holds the offset index against starts, unless that is nil.
func (v *verifier) indexes(ctx context.Context, s *Segment, starts map[int64]int64) error {
	offsets := s.About.End - s.Start
	for index, check := range [segment.IndexCount]func([]byte) (any, error){
		segment.OffsetIndex: func(data []byte) (any, error) {
			return nil, batch.CheckOffsetIndex(data, offsets, func(position int64) (int64, bool) { return starts[position], starts[position] >= 0 })
		},
		segment.TimeIndex:        func(data []byte) (any, error) { return nil, batch.CheckTimeIndex(data, offsets, s.About.MaxTimestamp) },
		segment.ProducerSnapshot: func(data []byte) (any, error) { return batch.LastStableOffset(data, 0) },
		segment.LeaderEpochIndex: func(data []byte) (any, error) { return batch.ParseHistory(data) },
		segment.TransactionIndex: func(data []byte) (any, error) {
			aborts, err := batch.ParseAborts(data)
			if slices.ContainsFunc(aborts, func(a batch.AbortedTransaction) bool {
				return a.Last < s.Start || a.Last >= s.About.End || a.First > a.Last
			}) {
				err = errors.New("it lists a transaction that does not end in this segment")
			}
			return nil, err
		},
	} {
		if _, err := parsed(ctx, v.Archive, s, segment.Index(index), check); err != nil {
			return err
		}
	}
	return nil
}

// gaps finds offsets that no segment holds, and the logs that would hold them if they had a manifest.
func (v *verifier) gaps(ctx context.Context, p *Partition) error {
	t, err := v.Timeline(ctx, p)
	if failing(ctx, err) {
		return err
	} else if err != nil {
		return nil //nolint:nilerr // it has been reported of the segment
	}
	v.lostEnds(p, t)
	for _, piece := range t.Pieces {
		if errors.Is(piece.Err, ErrGap) {
			v.report(Problem{Kind: "gap", Partition: p.String(), Cause: fmt.Sprintf("no segment holds offsets %d to %d", piece.From, piece.To-1)})
		}
	}
	for _, s := range p.Segments {
		i := t.At(s.Start)
		held := s.Start >= t.LogStartOffset && i < len(t.Pieces) && t.Pieces[i].Segment != nil
		if held || s.ManifestObject.Listed || !s.LogObject.Listed || !s.IndexesObject.Listed || s.Start >= t.HighWatermark && time.Since(s.IndexesObject.Modified) < copyTime {
			continue
		}
		hasManifest, manifestErr := v.Exists(ctx, s.Manifest())
		hasLog, logErr := v.Exists(ctx, s.Log())
		if err := cmp.Or(manifestErr, logErr); err != nil {
			return err
		} else if hasLog && !hasManifest {
			v.report(Problem{"missing", p.String(), s.Manifest(), "its log and indexes are there, and no other segment holds their first offset"})
		}
	}
	return nil
}
