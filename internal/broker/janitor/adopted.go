package janitor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
)

const (
	adoptedPerStep = 1000
	// adoptedPieceBytes is about the most of an adopted segment that is copied as one extent. It leaves room for the last batch in one pack.
	adoptedPieceBytes = 48 << 20
	// unusedStoreAge is how long an adopted store is kept for a migration that is being started.
	unusedStoreAge = 10 * time.Minute
)

// Adopted is what the janitor needs from *adopt.History, which documents the methods.
type Adopted interface {
	repack.Adopted
	FindCut(ctx context.Context, e *catalog.Extent, size int64) (*catalog.Cut, error)
}

// An adoptedCopier goes through the adopted extents, a step at a time. Each broker copies those of the partitions that it leads.
type adoptedCopier struct {
	// afterID is the id of the last object that the pass under way has dealt with.
	afterID    int64
	passBegan  time.Time
	unreadable backoff[int64]
}

// copyAdopted puts the next adopted extents into packs, if an operator has asked for that.
func (j *Janitor) copyAdopted(ctx context.Context) error {
	c := &j.adoptedCopier
	copying, err := j.storesToCopy(ctx)
	if err != nil || len(copying) == 0 {
		return err
	}
	if c.afterID == 0 {
		c.passBegan = time.Now()
	}
	extents, err := j.Catalog.AdoptedExtents(ctx, c.afterID, adoptedPerStep)
	if err != nil {
		return err
	}
	var failed itemFailures
	if len(extents) == 0 {
		c.unreadable.finishPass(c.passBegan)
		c.afterID = 0
		return c.unreadable.outcome(&failed)
	}

	step := adoptedStep{afterID: c.afterID}
	for _, e := range extents {
		store, _ := catalog.ParseAdoptedKey(e.Key)
		if copying[store] && j.Cluster.Leads(e.Partition) && !c.unreadable.waiting(e.Object) {
			if err := j.addToStep(ctx, &step, e, &failed); err != nil {
				return err
			}
		} else {
			step.afterID = e.Object
		}
		if step.bytes >= stepBytes {
			break
		}
	}
	if err := j.copyAdoptedStep(ctx, step, &failed); err != nil {
		return err
	}
	c.afterID = step.afterID
	if failed.count > 0 {
		return &failed
	}
	return errors.Join(errAgain, c.unreadable.outcome(&failed))
}

func (j *Janitor) storesToCopy(ctx context.Context) (map[int64]bool, error) {
	stores, err := j.Catalog.AdoptedStores(ctx)
	copying := map[int64]bool{}
	for _, s := range stores {
		if s.Copying {
			copying[s.ID] = true
		}
	}
	return copying, err
}

// An adoptedStep is the extents that are copied together.
type adoptedStep struct {
	extents []catalog.Extent
	bytes   int64
	// afterID is where the next step begins.
	afterID int64
}

// addToStep adds an extent, or as many pieces of a large one as the step has room for. The rest is left for the next step.
func (j *Janitor) addToStep(ctx context.Context, step *adoptedStep, e catalog.Extent, failed *itemFailures) error {
	for e.Size > adoptedPieceBytes {
		cut, err := j.Adopted.FindCut(ctx, &e, adoptedPieceBytes)
		if err != nil {
			j.adoptedCopier.unreadable.fail(e.Object)
			failed.add(err)
			step.afterID = e.Object
			return context.Cause(ctx)
		}
		if cut == nil {
			break
		}
		parts, err := j.Catalog.CutAdopted(ctx, e, *cut)
		if err != nil || parts == nil {
			// The next pass finds what has become of the extent.
			step.afterID = e.Object
			return err
		}
		step.add(parts[0])
		if step.bytes >= stepBytes {
			return nil
		}
		e = parts[1]
	}
	step.add(e)
	step.afterID = e.Object
	return nil
}

func (s *adoptedStep) add(e catalog.Extent) {
	s.extents = append(s.extents, e)
	s.bytes += e.Size
}

func (j *Janitor) copyAdoptedStep(ctx context.Context, step adoptedStep, failed *itemFailures) error {
	if len(step.extents) == 0 {
		return nil
	}
	slices.SortFunc(step.extents, func(a, b catalog.Extent) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Base, b.Base))
	})
	ranges, err := j.Catalog.Ranges(ctx, step.extents)
	if err != nil {
		return err
	}
	// A step has consecutive segments of a few partitions, so merging its packs would gain little.
	packs, err := j.copyStored(ctx, j.packer.NewRound(repack.FinalLevel), ranges, &j.adoptedCopier.unreadable, failed)
	if packs > 0 && err == nil {
		j.Log.Info("copied adopted segments into packs", "extents", len(step.extents), "packs", packs, "bytes", step.bytes)
	}
	return err
}

func (j *Janitor) forgetAdoptedStores(ctx context.Context) error {
	return j.Catalog.ForgetUnusedAdoptedStores(ctx, unusedStoreAge)
}
