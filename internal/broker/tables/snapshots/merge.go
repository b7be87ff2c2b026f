package snapshots

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// After stepTime, a step begins no further group, and cuts short those that it has begun.
	stepTime = 10 * time.Second
	// parallelGroups is lower than parallelFiles, since merging should leave most of the CPU to the broker.
	parallelGroups = 4
)

// Merge takes one bounded step of upkeep, as a snapshot that changes no row. It merges small data files, rewrites those with many
// deleted rows, drops delete files that apply to nothing, and merges small manifests. If nothing is due it returns t,
// and has sent no request unless a manifest was not in the Cache.
func Merge(ctx context.Context, o Options, t *warehouse.Table) (merged *warehouse.Table, err error) {
	err = panics.Catch(func() (err error) {
		merged, err = merge(ctx, o.withCache(), t)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("merge the files of the table %s: %w", t.Name, err)
	}
	return merged, nil
}

func merge(ctx context.Context, o Options, t *warehouse.Table) (*warehouse.Table, error) {
	d, err := newDraft(ctx, o, t, t.Metadata.CurrentSchema())
	if err != nil {
		return nil, err
	}
	digest := digestOf(t, d.previous)
	if _, isSettled := o.Cache.settled.Get(digest); isSettled {
		return t, nil
	}
	if _, err := covered(t.Metadata); err != nil {
		return nil, err
	}
	files, err := o.listFiles(ctx, t, d.previous)
	if err != nil {
		return nil, err
	}

	m := merger{draft: d, deletes: newDeleteIndex(files), deadline: time.Now().Add(stepTime)}
	groups := planner{directory: directoryOf(t), lastSequence: t.Metadata.LastSequenceNumber(), deletes: m.deletes}.plan(files)
	if err := m.rewriteAll(ctx, groups); err != nil {
		return nil, err
	}
	d.remove(danglingDeletes(files, m.deletes, d.removed)...)
	for _, manifest := range planManifests(d.previous) {
		d.rewritten[manifest.FilePath()] = true
	}

	hasChanges := len(d.rewritten) > 0
	switch {
	case !hasChanges && m.failure != nil:
		return nil, m.failure
	case !hasChanges:
		put(o.Cache.settled, digest, struct{}{})
		return t, nil
	case m.failure != nil:
		o.log().Warn("some files of a table could not be merged", "table", t.Name.String(), "error", m.failure)
	}
	snapshot, err := d.finish(ctx, table.OpReplace, nil)
	if err != nil {
		return nil, err
	}
	return d.commit(ctx, snapshot, request{})
}

// digestOf covers all that a plan depends on. Of the sequence number it takes only enough to notice partitions that have gone cold.
func digestOf(t *warehouse.Table, manifests []iceberg.ManifestFile) [sha256.Size]byte {
	hash := sha256.New()
	fmt.Fprintln(hash, t.Metadata.LastSequenceNumber()/coldCommits)
	for _, manifest := range manifests {
		fmt.Fprintln(hash, manifest.FilePath())
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// A merger rewrites groups of data files for a draft.
type merger struct {
	draft    *draft
	deletes  deleteIndex
	deadline time.Time

	mu sync.Mutex
	// failure is the error of some group that was left as it was. One bad file must not keep the others from being merged.
	failure error
}

func (m *merger) rewriteAll(ctx context.Context, groups []fileGroup) error {
	if len(groups) == 0 {
		return nil
	}
	layout, err := layoutOf(m.draft.schema)
	if err != nil {
		return err
	}
	return forEach(ctx, parallelGroups, groups, func(ctx context.Context, group fileGroup) error {
		// The first group is always done, so that every step gets somewhere.
		if group[0] != groups[0][0] && time.Now().After(m.deadline) {
			return nil
		}
		spec, err := specByID(m.draft.base, group[0].partition.spec)
		if err != nil {
			return err
		}

		var written *newFile
		err = panics.Catch(func() (err error) {
			group, written, err = m.rewrite(ctx, layout, group)
			return err
		})
		if err != nil {
			m.noteFailure(err)
			return nil
		}
		m.draft.remove(group...)
		if written == nil {
			return nil
		}
		return m.draft.add(ctx, *spec, *written)
	})
}

func (m *merger) noteFailure(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
}

// rewrite returns the files that it had time for, and the one that takes their place. That is nil if all their rows were deleted.
func (m *merger) rewrite(ctx context.Context, layout *arrow.Schema, group fileGroup) (done fileGroup, written *newFile, err error) {
	out := &output{draft: m.draft, layout: layout, partition: group[0].values}
	defer out.close()
	for _, file := range group {
		if len(done) > 1 && time.Now().After(m.deadline) {
			break
		}
		if err := m.copyRows(ctx, out, file); err != nil {
			return nil, nil, err
		}
		done = append(done, file)
	}

	if out.writer == nil {
		return done, nil, nil
	}
	file, err := out.upload(ctx)
	return done, &file, err
}

func (m *merger) copyRows(ctx context.Context, out *output, file *liveFile) error {
	o := m.draft.options
	deleted, err := o.readDeletes(ctx, file, m.deletes.all(file))
	if err != nil || deleted.count == file.rows {
		return err
	}
	return o.scan(ctx, file, datafile.Scan{}, func(batch arrow.RecordBatch, first int64) error {
		return out.write(datafile.Selection{Batch: batch, Rows: deleted.others(first, batch.NumRows())})
	})
}
