package rewrap

import (
	"cmp"
	"context"
	"net/http"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// isConditionFailure reports whether a conditional write was refused because its object has been replaced or deleted.
func isConditionFailure(err error) bool {
	return store.StatusOf(err) == http.StatusPreconditionFailed || store.ClassOf(err) == store.NotFound
}

// EnforcesIfMatch finds out, on a scratch object, whether the store takes a conditional write
// of an object that is unchanged, and refuses one of an object that has been deleted.
func EnforcesIfMatch(ctx context.Context, a *archive.Archive) (enforced bool, err error) {
	key := a.ScratchKey()
	body := store.BytesBody([]byte("a test of conditional writes"))
	put := func() error {
		return a.Do(ctx, "write "+key, func(ctx context.Context) error { return a.Bucket.Put(ctx, key, body) })
	}
	// requireCurrentVersion makes the next put conditional on the version that the object has now.
	requireCurrentVersion := func() error {
		return a.Do(ctx, "read "+key, func(ctx context.Context) error {
			object, err := a.Bucket.Get(ctx, key, 0, store.ToEnd)
			if err != nil {
				return err
			}
			body.Replaces = object.Version
			return object.Close()
		})
	}

	if err := put(); err != nil {
		return false, err
	}
	defer func() {
		deleteErr := a.Delete(context.WithoutCancel(ctx), key)
		err = cmp.Or(err, deleteErr)
	}()

	if err := requireCurrentVersion(); err != nil || body.Replaces == "" {
		return false, err
	}
	if put() != nil {
		return false, nil // The store refuses even a condition that holds.
	}

	readErr := requireCurrentVersion()
	deleteErr := a.Delete(ctx, key)
	if err := cmp.Or(readErr, deleteErr); err != nil {
		return false, err
	}
	return isConditionFailure(put()), nil
}
