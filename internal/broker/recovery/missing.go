package recovery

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
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// A backup that is hours old names WAL files that the janitor has since rewritten as segments, and deleted.
// Their records are still in the bucket, in segments that the backup does not know. This file finds those segments.

// partitionsAtOnce is how many partitions are searched in parallel.
const partitionsAtOnce = 16

// A search looks for the records of objects that the bucket lacks.
type search struct {
	*restore
	catalog catalogReader
	// sizes has the size of every object in the bucket, by key.
	sizes map[string]int64
	// missing has the keys of the objects that are absent or cut short, by their id in the catalog.
	missing map[int64]string
	// candidates are the keys of the segments that the catalog does not know, by their partition's folder and in order.
	candidates map[string][]string
}

// A finding is the result of a search in one partition.
type finding struct {
	replacements []catalog.Substitute
	lost         []catalog.Extent
}

// findReplacements returns segments that can take the place of missing WAL files, and reports what is missing after all.
func (r *restore) findReplacements(
	ctx context.Context, c catalogReader, contents inventory, strays []catalog.Object, report *Report,
) (replacements []catalog.Substitute, err error) {
	s := r.newSearch(c, contents, strays)
	if len(s.missing) == 0 {
		return nil, nil
	}

	findings := make([]finding, len(contents.partitions))
	searches, ctx := errgroup.WithContext(ctx)
	searches.SetLimit(partitionsAtOnce)
	for i, p := range contents.partitions {
		searches.Go(func() (err error) {
			folder := fmt.Sprintf("%s/%d", topicFolder(contents.topics[p.ID.Topic()]), p.ID.Index())
			findings[i], err = s.searchPartition(ctx, p, folder, contents.epochs.Of(p.ID))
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
			report.addUnreadable(OffsetRange{
				Topic:     contents.topics[e.Partition.Topic()].Name,
				Partition: e.Partition.Index(),
				First:     e.Base,
				Last:      e.End - 1,
			})
		}
	}
	slices.Sort(report.Missing)
	report.Missing = slices.Compact(report.Missing)
	return replacements, nil
}

func (r *restore) newSearch(c catalogReader, contents inventory, strays []catalog.Object) *search {
	s := &search{
		restore:    r,
		catalog:    c,
		sizes:      map[string]int64{},
		missing:    map[int64]string{},
		candidates: map[string][]string{},
	}
	for _, info := range r.listing {
		s.sizes[info.Key] = info.Size
	}

	for _, o := range contents.objects {
		key := o.Key
		if o.Kind == catalog.Segment {
			key = segment.Name{Key: o.Key}.Log()
		}
		holdsRecords := o.Kind != catalog.Snapshot && o.State != catalog.Garbage
		if holdsRecords && s.sizes[key] < o.Size {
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

// addCandidate passes over a segment without a manifest, since its upload was never finished.
func (s *search) addCandidate(key string) {
	manifest := segment.Name{Key: key}.Manifest()
	if s.sizes[manifest] > 0 {
		folder := path.Dir(key)
		s.candidates[folder] = append(s.candidates[folder], key)
	}
}

func (s *search) isMissing(e catalog.Extent) bool { return s.missing[e.Object] != "" }

// searchPartition goes through a partition's extents and its candidate segments, both in the order of their offsets.
func (s *search) searchPartition(
	ctx context.Context, p catalog.Partition, folder string, epochs batch.EpochHistory,
) (found finding, err error) {
	rest, err := s.catalog.ExtentsFrom(ctx, p.ID, p.LogStartOffset)
	if err != nil || !slices.ContainsFunc(rest, s.isMissing) {
		return found, err
	}

	// kept are the extents that have been passed and that no segment replaces. rest are those still to come.
	var kept []catalog.Extent
	for _, key := range s.candidates[folder] {
		// A segment's name begins with its base offset. A name that does not parse does no harm,
		// since countCovered goes by the manifest.
		digits, _, _ := strings.Cut(path.Base(key), "-")
		base, _ := strconv.ParseInt(digits, 10, 64)
		from := slices.IndexFunc(rest, func(e catalog.Extent) bool { return e.Base == base && e.Base >= p.PackedEnd })
		if from < 0 {
			continue
		}
		count, err := s.countCovered(ctx, key, rest[from:], epochs)
		if err != nil {
			return found, err
		}
		if count > 0 {
			found.replacements = append(found.replacements, catalog.Substitute{Key: key, Extents: rest[from : from+count]})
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

// countCovered returns how many of the extents, from the first on, have their records in a segment.
func (s *search) countCovered(
	ctx context.Context, key string, extents []catalog.Extent, epochs batch.EpochHistory,
) (count int, err error) {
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
	err = s.read(ctx, name.Manifest(), func(object io.Reader) (err error) {
		data, err = io.ReadAll(io.LimitReader(object, segment.MaxManifestSize))
		return err
	})
	return data, err
}
