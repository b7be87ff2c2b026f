package janitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	maxConcurrentBatches = 4
	// maxConcurrentDeletes lets a store without batches, and 50 ms away, delete more than a thousand objects a second.
	maxConcurrentDeletes = 64
	// deleteTimeout bounds one batch, or the delete of one key with its retries.
	deleteTimeout = 15 * time.Second
	// batchPause is how long only single deletes are sent after the store has refused a batch.
	batchPause = 10 * time.Minute
	// ownershipCheckInterval is how long deletes may begin on one answer of MayDelete.
	ownershipCheckInterval = 2 * time.Second
)

var errDeleteTimeout = fmt.Errorf("not finished within %s", deleteTimeout)

// A deleter deletes the keys of one page of garbage. It sends them in batches, and then sends each key that no batch has
// confirmed on its own. So a store that lacks batches, or fails some keys, needs no handling of its own, and every
// failure that is reported names its key.
//
// No failed delete is finished in the background. The catalog still lists the object, and the next try must ask again
// whether the bucket is this catalog's.
type deleter struct {
	*Janitor
	ownershipChecked time.Time
	// stopErr says why no more requests may be sent.
	stopErr error

	mu sync.Mutex // guards outcomes and collector.batchesResumeAt while requests run
	// outcomes has nil for a key that is gone. It lacks the keys that were not tried.
	outcomes map[string]error
}

func (d *deleter) deleteKeys(ctx context.Context, keys []string) {
	batchSize := d.Engine.MaxDeleteMany()
	if len(keys) > 1 && batchSize > 1 && !time.Now().Before(d.collector.batchesResumeAt) {
		batches := slices.Collect(slices.Chunk(keys, batchSize))
		d.inParallel(ctx, len(batches), maxConcurrentBatches, func(ctx context.Context, i int) { d.deleteBatch(ctx, batches[i]) })
	}

	rest := slices.DeleteFunc(slices.Clone(keys), d.isGone)
	d.inParallel(ctx, len(rest), maxConcurrentDeletes, func(ctx context.Context, i int) { d.deleteOne(ctx, rest[i]) })
}

// inParallel begins n requests, limit at a time, for as long as the bucket is this catalog's. It waits for those that it began.
func (d *deleter) inParallel(ctx context.Context, n, limit int, request func(ctx context.Context, i int)) {
	var requests sync.WaitGroup
	defer requests.Wait()
	slots := make(chan struct{}, limit)
	for i := range n {
		slots <- struct{}{}
		d.stopErr = cmp.Or(d.stopErr, context.Cause(ctx))
		if d.stopErr == nil && time.Since(d.ownershipChecked) > ownershipCheckInterval {
			d.stopErr = d.MayDelete(ctx)
			d.ownershipChecked = time.Now()
		}
		if d.stopErr != nil {
			return
		}

		requests.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeoutCause(ctx, deleteTimeout, errDeleteTimeout)
			defer cancel()
			request(ctx, i)
		})
	}
}

func (d *deleter) deleteBatch(ctx context.Context, keys []string) {
	deleted, err := d.Engine.TryDeleteMany(ctx, keys)

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range deleted {
		d.outcomes[key] = nil
	}
	class := store.ClassOf(err)
	if err != nil && len(deleted) == 0 && class != store.Transient && class != store.Throttled {
		d.Log.Info("the store refused a batch delete; deleting one object at a time", "for", batchPause, "cause", err)
		d.collector.batchesResumeAt = time.Now().Add(batchPause)
	}
}

func (d *deleter) deleteOne(ctx context.Context, key string) {
	err := panics.Catch(func() error { return d.Engine.TryDelete(ctx, d.Log, key) })

	d.mu.Lock()
	defer d.mu.Unlock()
	d.outcomes[key] = err
}

func (d *deleter) isGone(key string) bool {
	err, tried := d.outcomes[key]
	return tried && err == nil
}

// outcomeOf reports whether all of an object's keys are gone, and otherwise the first failure if there was one.
func (d *deleter) outcomeOf(keys []string) (gone bool, err error) {
	gone = true
	for _, key := range keys {
		gone = gone && d.isGone(key)
		err = cmp.Or(err, d.outcomes[key])
	}
	return gone, err
}
