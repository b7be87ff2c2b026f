package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	garbageAtOnce = 512
	deletesAtOnce = 8
	// deleteTimeout bounds the delete of one object, with its retries.
	deleteTimeout = 15 * time.Second
	// ownershipLife is how long deletes may begin on one answer of MayDelete.
	ownershipLife = 2 * time.Second
	// snapshotPatience is how long an old snapshot that cannot be deleted keeps the garbage that it refers to.
	snapshotPatience = 10 * time.Minute
)

// A collector is the state of a pass over the garbage. A run that is cut short leaves it
// for the next, so that many objects that fail slowly cannot hide those that follow them.
type collector struct {
	passStarted time.Time
	passedUpTo  catalog.Object // zero between passes
	undeleted   backoff[int64] // by the object's id
}

// collect finds garbage, and deletes what has served its time. Either goes on when the other fails.
func (j *Janitor) collect(ctx context.Context) error {
	finding := errors.Join(j.Catalog.ReleaseWAL(ctx), j.Catalog.Abandon(ctx, reservationAge), j.retireSnapshots(ctx))
	deleting := j.deleteGarbage(ctx)
	return cmp.Or(finding, deleting)
}

func (j *Janitor) deleteGarbage(ctx context.Context) error {
	if j.passedUpTo.ID == 0 {
		j.passStarted = time.Now()
	}
	var failed itemFailures
	for {
		page, err := j.Catalog.DeletableAfter(ctx, j.passedUpTo, j.Grace, garbageAtOnce)
		if err != nil {
			return err
		}
		if len(page) == 0 {
			break
		}
		last := page[len(page)-1]
		page = slices.DeleteFunc(page, func(o catalog.Object) bool { return j.undeleted.waiting(o.ID) })
		deleted, err := j.deleteAll(ctx, page, &failed)
		if len(deleted) > 0 {
			j.Log.Debug("deleted garbage", "objects", len(deleted))
			err = cmp.Or(j.Catalog.ForgetDeleted(ctx, deleted...), err)
		}
		if err != nil {
			return err
		}
		j.passedUpTo = last
	}
	j.passedUpTo = catalog.Object{}
	j.undeleted.finishPass(j.passStarted)
	return j.undeleted.outcome(&failed)
}

// deleteAll deletes objects side by side for as long as the bucket is this catalog's, and returns those that are gone.
func (j *Janitor) deleteAll(ctx context.Context, objects []catalog.Object, failed *itemFailures) ([]catalog.Object, error) {
	var (
		mu      sync.Mutex
		deleted []catalog.Object
		deletes sync.WaitGroup
		owned   time.Time
		err     error
	)
	slots := make(chan struct{}, deletesAtOnce)
	for _, o := range objects {
		slots <- struct{}{}
		err = context.Cause(ctx)
		if err == nil && time.Since(owned) > ownershipLife {
			err = j.MayDelete(ctx)
			owned = time.Now()
		}
		if err != nil {
			break
		}
		deletes.Go(func() {
			defer func() { <-slots }()
			if err := panics.Catch(func() error { return j.delete(ctx, o) }); err != nil {
				failed.add(j.putOff(ctx, o, err))
				return
			}
			mu.Lock()
			defer mu.Unlock()
			deleted = append(deleted, o)
		})
	}
	deletes.Wait()
	return deleted, err
}

// delete leaves nothing in the engine's journal when it fails. The catalog still lists
// the object, and the next try must ask again whether the bucket is this catalog's.
func (j *Janitor) delete(ctx context.Context, o catalog.Object) error {
	ctx, cancel := context.WithTimeoutCause(ctx, deleteTimeout, fmt.Errorf("not finished within %s", deleteTimeout))
	defer cancel()
	if o.Kind == catalog.Segment {
		name := segment.Name{Key: o.Key}
		return j.Engine.TryDelete(ctx, j.Log, name.Manifest(), name.Log(), name.Indexes())
	}
	return j.Engine.TryDelete(ctx, j.Log, o.Key)
}

// putOff notes that an object could not be deleted, and returns the failure to report.
func (j *Janitor) putOff(ctx context.Context, o catalog.Object, cause error) error {
	failing := j.undeleted.fail(o.ID)
	if o.Kind == catalog.Snapshot && failing > snapshotPatience {
		return errors.Join(cause, j.Catalog.Unpin(ctx, o))
	}
	return cause
}
