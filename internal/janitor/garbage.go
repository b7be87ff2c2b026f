package janitor

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/segment"
	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	garbageAtOnce = 512
	deletesAtOnce = 8
)

// collect finds garbage, and deletes what has served its time.
func (j *Janitor) collect(ctx context.Context) error {
	if err := errors.Join(j.Catalog.ReleaseWAL(ctx), j.Catalog.Abandon(ctx, reservationAge), j.retireSnapshots(ctx)); err != nil {
		return err
	}
	for {
		garbage, err := j.Catalog.Deletable(ctx, j.Grace, garbageAtOnce)
		if err != nil || len(garbage) == 0 {
			return err
		}
		if err := j.Owns(ctx); err != nil {
			return err
		}
		var mu sync.Mutex
		var deleted []catalog.Object
		deletes, deleting := errgroup.WithContext(ctx)
		deletes.SetLimit(deletesAtOnce)
		for _, o := range garbage {
			deletes.Go(func() error {
				if deleting.Err() != nil {
					return context.Cause(deleting)
				}
				err := verdict.Catch(func() error { return j.delete(deleting, o) })
				if err == nil {
					mu.Lock()
					deleted = append(deleted, o)
					mu.Unlock()
				}
				return err
			})
		}
		if err := errors.Join(deletes.Wait(), j.Catalog.Forget(ctx, deleted...)); err != nil {
			return err
		}
		j.Log.Debug("deleted garbage", "objects", len(deleted))
	}
}

func (j *Janitor) delete(ctx context.Context, o catalog.Object) error {
	if o.Kind == catalog.Segment {
		return j.writer.Delete(ctx, j.Log, segment.Name{Key: o.Key})
	}
	return j.Engine.Delete(ctx, j.Log, o.Key)
}
