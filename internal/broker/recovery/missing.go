package broker

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A backup that is hours old names WAL files that have since been rolled into segments and deleted.
// Their records are still in the bucket, in segments that the backup does not know. This file finds those.

const partitionsAtOnce = 16

// A search looks for the records of objects that the bucket lacks.
type search struct {
	*restore
	catalog *catalog.Catalog
	sizes   map[string]int64 // of every object in the bucket
	missing map[int64]string // keys by object id
	// candidates are the keys of the segments that the catalog does not know, by their partition's folder and in order.
	candidates map[string][]string
}

// A finding is the result of a search in one partition.
type finding struct {
	replacements []catalog.Replacement
	lost         []catalog.Extent
}

// findReplacements returns segments that can take the place of missing WAL files, and reports what is missing after all.
func (r *restore) findReplacements(
	ctx context.Context, c *catalog.Catalog, held inventory, strays []catalog.Object, report *Report,
) (replacements []catalog.Replacement, err error) {
	s := r.newSearch(c, held, strays)
	if len(s.missing) == 0 {
		return nil, nil
	}
	findings := make([]finding, len(held.partitions))
	searches, ctx := errgroup.WithContext(ctx)
	searches.SetLimit(partitionsAtOnce)
	for i, p := range held.partitions {
		searches.Go(func() (err error) {
			folder := fmt.Sprintf("%s/%d", topicFolder(held.topics[p.ID.Topic()]), p.ID.Index())
			findings[i], err = s.searchPartition(ctx, p, folder, held.epochs.Of(p.ID))
			return err
		})
	}
	if err := searches.Wait(); err != nil {
		return nil, err
	}
	for _, found := range findings {
		replacements = append(replacements, found.replacements...)
		for _, e := range found.lost {
			report.Missing = append(report.Missing, s.missing[e.Object])
			report.addUnreadable(OffsetRange{held.topics[e.Partition.Topic()].Name, e.Partition.Index(), e.Base, e.End - 1})
		}
	}
	slices.Sort(report.Missing)
	report.Missing = slices.Compact(report.Missing)
	return replacements, nil
}

// addUnreadable joins a range to the last one if it follows it.
func (r *Report) addUnreadable(next OffsetRange) {
	if n := len(r.Unreadable); n > 0 {
		last := &r.Unreadable[n-1]
		if last.Topic == next.Topic && last.Partition == next.Partition && last.Last+1 == next.First {
			last.Last = next.Last
			return
		}
	}
	r.Unreadable = append(r.Unreadable, next)
}

func (r *restore) newSearch(c *catalog.Catalog, held inventory, strays []catalog.Object) *search {
	s := &search{restore: r, catalog: c, sizes: map[string]int64{}, missing: map[int64]string{}, candidates: map[string][]string{}}
	for _, info := range r.listing {
		s.sizes[info.Key] = info.Size
	}
	for _, o := range held.objects {
		key := o.Key
		if o.Kind == catalog.Segment {
			key = segment.Name{Key: o.Key}.Log()
		}
		if o.Kind != catalog.Snapshot && o.State != catalog.Garbage && s.sizes[key] < o.Size {
			s.missing[o.ID] = key
		}
		// A segment that was being written at the time of the backup may have been finished since.
		if o.Kind == catalog.Segment && o.State == catalog.Reserved {
			s.addCandidate(o.Key)
		}
	}
	for _, o := range strays {
		if o.Kind == catalog.Segment {
			s.addCandidate(o.Key)
		}
	}
	for _, keys := range s.candidates {
		slices.Sort(keys)
	}
	return s
}

func (s *search) addCandidate(key string) {
	if s.sizes[segment.Name{Key: key}.Manifest()] > 0 {
		s.candidates[path.Dir(key)] = append(s.candidates[path.Dir(key)], key)
	}
}

func (s *search) isMissing(e catalog.Extent) bool { return s.missing[e.Object] != "" }

func (s *search) searchPartition(ctx context.Context, p catalog.Partition, folder string, epochs batch.EpochHistory) (found finding, err error) {
	rest, err := s.catalog.ExtentsFrom(ctx, p.ID, p.LogStartOffset)
	if err != nil || !slices.ContainsFunc(rest, s.isMissing) {
		return found, err
	}
	var kept []catalog.Extent
	for _, key := range s.candidates[folder] {
		digits, _, _ := strings.Cut(path.Base(key), "-")
		base, _ := strconv.ParseInt(digits, 10, 64) // The manifest is checked against it below.
		from := slices.IndexFunc(rest, func(e catalog.Extent) bool { return e.Base == base && e.Base >= p.SegmentsEnd })
		if from < 0 {
			continue
		}
		count, err := s.covered(ctx, key, rest[from:], epochs)
		if err != nil {
			return found, err
		}
		if count > 0 {
			found.replacements = append(found.replacements, catalog.Replacement{Key: key, Extents: rest[from : from+count]})
			kept = append(kept, rest[:from]...)
			rest = rest[from+count:]
		}
	}
	for _, e := range slices.Concat(kept, rest) {
		if s.isMissing(e) {
			found.lost = append(found.lost, e)
		}
	}
	return found, nil
}

// covered returns how many of the extents a segment begins with.
func (s *search) covered(ctx context.Context, key string, extents []catalog.Extent, epochs batch.EpochHistory) (count int, err error) {
	name := segment.Name{Key: key}
	manifest, err := s.readManifest(ctx, name)
	if err != nil {
		return 0, err
	}
	described, damage := segment.Describe(manifest)
	if damage != nil {
		s.log.Warn("passing over a segment whose manifest is damaged", "key", name.Manifest(), "cause", damage)
		return 0, nil
	}
	if described.Start != extents[0].Base || s.sizes[name.Log()] < described.Size {
		return 0, nil
	}
	for _, e := range extents {
		// Under another epoch, the offsets were given out again after an earlier restore, to other records.
		if e.End > described.End || described.Epochs.At(e.Base) != epochs.At(e.Base) {
			break
		}
		count++
	}
	return count, nil
}

func (s *search) readManifest(ctx context.Context, name segment.Name) (data []byte, err error) {
	err = s.retrier.Do(ctx, retry.Request{What: "read " + name.Manifest(), Log: s.log, Send: func(ctx context.Context) error {
		object, err := s.bucket.Get(ctx, name.Manifest(), 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		data, err = io.ReadAll(io.LimitReader(object, segment.MaxManifestSize))
		return err
	}})
	return data, err
}
