package snapshots

import (
	"context"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
)

// deleteReplacedRows adds position deletes for the rows of earlier snapshots whose keys the change has upserted or deleted.
func (c *Change) deleteReplacedRows(ctx context.Context, d *draft) error {
	if len(c.keys.sets) == 0 {
		return nil
	}
	search := keySearch{draft: d, sets: c.keys.sets}
	for _, set := range search.sets {
		filter, err := newKeyFilter(set, d.schema)
		if err != nil {
			return err
		}
		search.filters = append(search.filters, filter)
	}

	candidates, err := search.candidates(ctx)
	if err != nil || len(candidates) == 0 {
		return err
	}
	deleteFiles, err := c.options.listFiles(ctx, c.base, manifestsOf(iceberg.ManifestContentDeletes, d.previous))
	if err != nil {
		return err
	}
	search.deletes = newDeleteIndex(deleteFiles)
	return forEach(ctx, parallelFiles, candidates, search.deleteFrom)
}

// A keySearch looks for changed keys in the data files of a draft's parent.
type keySearch struct {
	draft *draft
	sets  []*keySet
	// filters has an element for each of sets.
	filters []keyFilter
	deletes deleteIndex
}

func (s *keySearch) mayMatch(bounds func(id int, t iceberg.Type) datafile.Bounds) bool {
	for _, filter := range s.filters {
		if filter.mayMatch(bounds) {
			return true
		}
	}
	return false
}

// candidates returns the data files whose bounds may hold a changed key.
func (s *keySearch) candidates(ctx context.Context) (files []*liveFile, err error) {
	var mu sync.Mutex
	manifests := manifestsOf(iceberg.ManifestContentData, s.draft.previous)
	err = forEach(ctx, parallelFiles, manifests, func(ctx context.Context, manifest iceberg.ManifestFile) error {
		spec, err := specByID(s.draft.base, int(manifest.PartitionSpecID()))
		if err != nil {
			return err
		}
		return s.draft.options.readManifest(ctx, manifest, func(entry iceberg.ManifestEntry) error {
			if !s.mayMatch(boundsOf(entry.DataFile())) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			files = append(files, newLiveFile(spec, manifest, entry))
			return nil
		})
	})
	return files, err
}

func boundsOf(file iceberg.DataFile) func(id int, _ iceberg.Type) datafile.Bounds {
	lower := file.LowerBoundValues()
	upper := file.UpperBoundValues()
	nullCounts := file.NullValueCounts()
	return func(id int, _ iceberg.Type) datafile.Bounds {
		nulls, counted := nullCounts[id]
		return datafile.Bounds{
			Lower:     lower[id],
			Upper:     upper[id],
			NoNulls:   counted && nulls == 0,
			OnlyNulls: counted && nulls == file.Count(),
		}
	}
}

// deleteFrom gives a data file a new delete file, if it has a changed key in a row that has not been deleted yet.
func (s *keySearch) deleteFrom(ctx context.Context, file *liveFile) error {
	d := s.draft
	matches, err := s.find(ctx, file)
	if err != nil || matches.count == 0 {
		return err
	}

	// Delete files that are for other data files too are left alone. A row may then be deleted twice, which does no harm.
	own := s.deletes.own(file)
	deleted, err := d.options.readDeletes(ctx, file, own)
	if err != nil {
		return err
	}
	alreadyDeleted := deleted.count
	for position := range matches.all() {
		deleted.add(position)
	}
	if deleted.count == alreadyDeleted {
		return nil
	}

	// A delete file applies only within the spec and the partition of its data file, which need not be the current ones.
	spec, err := specByID(d.base, file.partition.spec)
	if err != nil {
		return err
	}
	written, err := d.writeDeletes(ctx, file, deleted)
	if err != nil {
		return err
	}
	d.remove(own...)
	return d.add(ctx, *spec, written)
}

// find returns the positions of the rows that have a changed key.
func (s *keySearch) find(ctx context.Context, file *liveFile) (*positions, error) {
	scan := datafile.Scan{Wanted: s.mayMatch}
	for _, set := range s.sets {
		scan.Columns = append(scan.Columns, set.fields...)
	}
	matches := newPositions(file.rows)
	err := s.draft.options.scan(ctx, file, scan, func(batch arrow.RecordBatch, first int64) error {
		for _, set := range s.sets {
			if err := set.match(batch, func(row int, _ int64) { matches.add(first + int64(row)) }); err != nil {
				return err
			}
		}
		return nil
	})
	return matches, err
}
