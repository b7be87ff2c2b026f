package archive

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Packs without their catalog
//
// Each run of a pack is taken as a Segment, so that a partition's Timeline is made of both alike. Only the broker's
// catalog knows which runs are in use. The bucket also has those that merging or compaction has replaced, and those that
// retention has deleted from packs that other runs keep alive. So where runs overlap, the newest pack is read. And the
// offsets before a gap are left out if a newer run says that the log began after them.

// A Pack is an object in which a broker keeps runs of one or many partitions.
type Pack struct {
	// Prefix is that of its broker, and Key follows it.
	Prefix, Key string
	// ID is higher for a pack that was begun later.
	ID   int64
	Size int64
	// DescribePacks sets Runs from the index, or Err if that is damaged.
	Runs []*Segment
	Err  error
}

func (p *Pack) String() string { return p.Prefix + p.Key }

// Problem describes what is wrong with the pack's index.
func (p *Pack) Problem() Problem {
	problem := newProblem(p.String(), p.Err)
	problem.Cause += "; which records it holds is not known"
	return problem
}

// parsePack returns the pack that a listed object is, or nil.
func (a *Archive) parsePack(info store.Info) *Pack {
	at := strings.LastIndex(info.Key, pack.Prefix)
	if at < len(a.Prefix) {
		return nil
	}
	id, ok := pack.ParseKey(info.Key[at:])
	if !ok {
		return nil
	}
	return &Pack{Prefix: info.Key[:at], Key: info.Key[at:], ID: id, Size: info.Size}
}

// DescribePacks reads the indexes of those packs that have no Runs yet, and returns the runs of all.
// A damaged index is its pack's Err. A pack that has been deleted meanwhile has neither.
func (a *Archive) DescribePacks(ctx context.Context, packs []*Pack) (runs []*Segment, err error) {
	unread := slices.DeleteFunc(slices.Clone(packs), func(p *Pack) bool { return p.Runs != nil })
	err = Each(ctx, a, "reading the indexes of packs", RequestsAtOnce, unread, func(ctx context.Context, p *Pack) error {
		var index pack.Index
		err := a.Do(ctx, "read "+p.String(), func(ctx context.Context) (err error) {
			index, err = pack.ReadIndex(ctx, a.Bucket, p.String(), p.Size)
			return err
		})
		p.Err = nil
		switch {
		case IsStoreFailure(ctx, err):
			return err
		case err == nil:
			p.setRuns(index)
		case store.ClassOf(err) != store.NotFound:
			p.Err = err
		}
		return nil
	})
	for _, p := range packs {
		runs = append(runs, p.Runs...)
	}
	return runs, err
}

func (p *Pack) setRuns(index pack.Index) {
	id := strings.TrimSuffix(path.Base(p.Key), path.Ext(p.Key))
	p.Runs = make([]*Segment, len(index.Runs))
	for i, run := range index.Runs {
		p.Runs[i] = &Segment{
			Identity: Identity{
				Name:      segment.Name{Prefix: p.Prefix, Key: p.Key},
				Topic:     run.Topic,
				TopicID:   run.TopicID,
				ID:        id,
				Partition: run.Partition,
				Start:     run.Base,
			},
			About: &segment.Description{
				Start:        run.Base,
				End:          run.End,
				MaxTimestamp: run.MaxTimestamp,
				Copied:       index.WrittenAt,
				Epochs:       run.History(),
				Size:         run.Size,
				HasAborts:    len(run.Aborts) > 0,
				Checksummed:  true,
			},
			Pack: p,
			Run:  &index.Runs[i],
		}
	}
}

// packID orders runs by age. A segment is older than every pack.
func (s *Segment) packID() int64 {
	if s.Pack == nil {
		return -1
	}
	return s.Pack.ID
}

// newestRun returns the partition's run that was written last, or nil if it has only segments.
func (p *Partition) newestRun() *Segment {
	var newest *Segment
	for _, s := range p.Segments {
		if s.Pack != nil && (newest == nil || s.packID() > newest.packID()) {
			newest = s
		}
	}
	return newest
}

// mergeEpochs pieces a partition's history together from the epochs that each segment or run has for its own offsets.
func mergeEpochs(segments []*Segment) (history batch.EpochHistory) {
	starts := map[int32]int64{}
	for _, s := range segments {
		if s.About == nil {
			continue
		}
		for _, epoch := range s.About.Epochs {
			if start, isKnown := starts[epoch.Number]; !isKnown || epoch.Start < start {
				starts[epoch.Number] = epoch.Start
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(starts)) {
		// A restore has given up all that was written from its first offset on.
		history = slices.DeleteFunc(history, func(earlier batch.Epoch) bool { return earlier.Start >= starts[number] })
		history = append(history, batch.Epoch{Number: number, Start: starts[number]})
	}
	return history
}

// choosePackedRanges sets the history and the ranges of a partition that has runs.
func (t *Timeline) choosePackedRanges(p *Partition, newest *Segment) {
	t.History = mergeEpochs(p.Segments)
	t.Ranges = t.chooseRanges(p.Segments)

	deletedBelow := max(p.DeletedBelow, newest.Run.LogStartOffset)
	for i, r := range slices.Backward(t.Ranges) {
		if r.Segment != nil || r.From >= deletedBelow {
			continue
		}
		t.Ranges = t.Ranges[i+1:]
		if r.To > deletedBelow {
			t.Ranges = slices.Insert(t.Ranges, 0, t.unreadableRange(deletedBelow, r.To, nil))
		}
		return
	}
}

// Current returns the partition's segments, less what newer packs have taken the place of.
func (p *Partition) Current() []*Segment {
	newest := p.newestRun()
	if newest == nil {
		return p.Segments
	}
	t := &Timeline{name: p.String()}
	t.choosePackedRanges(p, newest)
	isRead := map[*Segment]bool{}
	for _, r := range t.Ranges {
		isRead[r.Segment] = true
	}
	return slices.DeleteFunc(slices.Clone(p.Segments), func(s *Segment) bool { return !isRead[s] && s.Err == nil })
}

// A Selection is the segments and the runs of some topics.
type Selection struct {
	// Segments have yet to be described, except for the runs among them.
	Segments []*Segment
	// Packs are all that were listed, whichever topics they hold.
	Packs []*Pack
	// NotFound has an error for each name that no segment or run has.
	NotFound []NoSegmentsError
}

// SelectWithPacks is Select, and also finds the topics' runs in packs.
func (a *Archive) SelectWithPacks(ctx context.Context, names ...string) (Selection, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > 0 {
		// Listing everything is needed only for a topic in a folder below the prefix.
		selection, err := a.selectUnder(ctx, append(slices.Clone(names), pack.Prefix), names)
		if err != nil || len(selection.NotFound) == 0 {
			return selection, err
		}
	}
	return a.selectUnder(ctx, []string{""}, names)
}

// selectUnder selects from the objects whose keys begin with any of unders after the prefix.
func (a *Archive) selectUnder(ctx context.Context, unders, names []string) (selection Selection, err error) {
	listed := map[string]bool{}
	for _, under := range unders {
		segments, packs, err := a.ListWithPacks(ctx, under)
		if err != nil {
			return Selection{}, err
		}
		// One name may be the beginning of another, and then both find the same objects.
		selection.Segments = appendNew(selection.Segments, segments, listed)
		selection.Packs = appendNew(selection.Packs, packs, listed)
	}
	runs, err := a.DescribePacks(ctx, selection.Packs)
	selection.Segments = append(selection.Segments, runs...)
	if err != nil || len(names) == 0 {
		return selection, err
	}

	found := map[string]bool{}
	selection.Segments = slices.DeleteFunc(selection.Segments, func(s *Segment) bool {
		isNamed := false
		for _, name := range names {
			if NamesTopic(name, s.Topic, s.TopicID) {
				found[name] = true
				isNamed = true
			}
		}
		return !isNamed
	})
	for _, name := range names {
		if !found[name] {
			selection.NotFound = append(selection.NotFound, NoSegmentsError{bucket: a.Bucket.Name(), Name: name})
		}
	}
	return selection, nil
}

func appendNew[T fmt.Stringer](all, more []T, seen map[string]bool) []T {
	for _, item := range more {
		if key := item.String(); !seen[key] {
			seen[key] = true
			all = append(all, item)
		}
	}
	return all
}
