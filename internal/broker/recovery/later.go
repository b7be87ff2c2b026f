package recovery

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// indexesAtOnce is how many indexes of packs are read in parallel.
const indexesAtOnce = 32

// A candidate is a later run or segment, which may be able to take the place of some of a partition's extents.
type candidate struct {
	catalog.Substitute
	epochs batch.EpochHistory
	// These are as in pack.Run. They are 0 for a segment.
	logStartOffset, compactedEnd int64
}

// laterObjects are the packs and segments that were finished after the backup. Partitions are named by their folders.
type laterObjects struct {
	// sizes has the size of every object in the bucket, by key.
	sizes map[string]int64
	// runs are in order of their packs' ids, and segments has keys.
	runs     map[string][]candidate
	segments map[string][]string
	// topics has the folders of the topics that each pack holds, by its key.
	topics map[string][]string
}

// readLaterObjects reads the indexes of the packs among the strays, and of those that were being written at the time of the backup.
func (r *restore) readLaterObjects(ctx context.Context, contents inventory, strays []catalog.Object) (*laterObjects, error) {
	later := &laterObjects{
		sizes:    map[string]int64{},
		runs:     map[string][]candidate{},
		segments: map[string][]string{},
		topics:   map[string][]string{},
	}
	for _, info := range r.listing {
		later.sizes[info.Key] = info.Size
	}
	unfinished := slices.DeleteFunc(slices.Clone(contents.objects), func(o catalog.Object) bool { return o.State != catalog.Reserved })
	var packs []catalog.Object
	for _, o := range slices.Concat(unfinished, strays) {
		switch {
		case o.Kind == catalog.Pack && later.sizes[o.Key] > 0:
			packs = append(packs, o)
		case o.Kind == catalog.Segment && later.sizes[segment.Name{Key: o.Key}.Manifest()] > 0:
			// A segment without a manifest is one whose upload was never finished.
			folder := path.Dir(o.Key)
			later.segments[folder] = append(later.segments[folder], o.Key)
		}
	}
	slices.SortFunc(packs, func(a, b catalog.Object) int { return cmp.Compare(a.ID, b.ID) })

	indexes := make([]pack.Index, len(packs))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(indexesAtOnce)
	for i, o := range packs {
		reads.Go(func() (err error) {
			indexes[i], err = r.readIndex(ctx, o.Key, later.sizes[o.Key])
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for i, o := range packs {
		later.addPack(o.Key, indexes[i])
	}
	return later, nil
}

// readIndex returns an empty index for a pack that is damaged, or that a running broker has deleted during a dry run.
func (r *restore) readIndex(ctx context.Context, key string, size int64) (index pack.Index, err error) {
	err = r.retrier.Do(ctx, retry.Request{What: "read " + key, Log: r.log, Send: func(ctx context.Context) (err error) {
		index, err = pack.ReadIndex(ctx, r.bucket, key, size)
		return err
	}})
	if class := store.ClassOf(err); class == store.Corrupt || class == store.NotFound {
		r.log.Warn("passing over a pack whose index cannot be read", "key", key, "cause", err)
		return pack.Index{}, nil
	}
	return index, err
}

func (l *laterObjects) addPack(key string, index pack.Index) {
	var batchBytes int64
	for _, run := range index.Runs {
		batchBytes += run.Size
	}
	for _, run := range index.Runs {
		topicFolder := run.Topic + "-" + run.TopicID
		if !slices.Contains(l.topics[key], topicFolder) {
			l.topics[key] = append(l.topics[key], topicFolder)
		}
		extent := catalog.Extent{
			Base:         run.Base,
			End:          run.End,
			Kind:         catalog.Pack,
			Key:          key,
			Position:     run.Position,
			Size:         run.Size,
			MaxTimestamp: run.MaxTimestamp,
			WrittenAt:    index.WrittenAt,
		}
		folder := fmt.Sprint(topicFolder, "/", run.Partition)
		l.runs[folder] = append(l.runs[folder], candidate{
			Substitute:     catalog.Substitute{Extent: extent, ObjectSize: l.sizes[key], BatchBytes: batchBytes, Aborts: run.AbortedTransactions()},
			epochs:         run.History(),
			logStartOffset: run.LogStartOffset,
			compactedEnd:   run.CompactedEnd,
		})
	}
}

// candidates returns a partition's later segments, and then its later runs.
func (r *restore) candidates(ctx context.Context, later *laterObjects, t *topic.Topic, index int32) (found []candidate, err error) {
	folder := fmt.Sprint(topicFolder(t), "/", index)
	for _, key := range later.segments[folder] {
		name := segment.Name{Key: key}
		var manifest []byte
		err := r.retrier.Read(ctx, r.bucket, name.Manifest(), r.log, func(object io.Reader) (err error) {
			manifest, err = io.ReadAll(io.LimitReader(object, segment.MaxManifestSize))
			return err
		})
		if err != nil {
			return nil, err
		}
		about, damage := segment.Describe(manifest)
		if damage != nil {
			r.log.Warn("passing over a segment whose manifest is damaged", "key", name.Manifest(), "cause", damage)
			continue
		}
		if later.sizes[name.Log()] < about.Size {
			continue
		}
		extent := catalog.Extent{
			Base:         about.Start,
			End:          about.End,
			Kind:         catalog.Segment,
			Key:          key,
			Size:         about.Size,
			MaxTimestamp: about.MaxTimestamp,
			WrittenAt:    about.Copied,
		}
		found = append(found, candidate{Substitute: catalog.Substitute{Extent: extent, ObjectSize: about.Size}, epochs: about.Epochs})
	}
	return append(found, later.runs[folder]...), nil
}
