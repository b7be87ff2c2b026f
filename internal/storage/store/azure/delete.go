package azure

import (
	"cmp"
	"context"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// maxBatchRequests is Azure's limit on the requests in one Blob Batch.
const maxBatchRequests = 256

// Delete implements store.Bucket.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	_, err := b.container.NewBlobClient(key).Delete(ctx, nil)
	return web.IgnoreMissing(classify(err))
}

// MaxDeleteMany implements store.Bucket.
func (b *Bucket) MaxDeleteMany() int { return maxBatchRequests }

// DeleteMany implements store.Bucket with a Blob Batch.
func (b *Bucket) DeleteMany(ctx context.Context, keys []string) (deleted []string, firstErr error) {
	batch, err := b.container.NewBatchBuilder()
	if err != nil {
		return nil, &store.Error{Class: store.Permanent, Err: err}
	}
	for _, key := range keys {
		if err := batch.Delete(key, nil); err != nil {
			// The SDK's text is left out, since it may hold the URL.
			return nil, store.Errorf(store.Permanent, "the key %q cannot be part of a batch", key)
		}
	}
	reply, err := b.container.SubmitBatch(ctx, batch, nil)
	if err != nil {
		return nil, classify(err)
	}

	for _, answer := range reply.Responses {
		// An answer's ContentID is the index of its request.
		if answer.ContentID == nil {
			firstErr = cmp.Or[error](firstErr, store.Errorf(store.Permanent, "an answer in the batch names no request"))
			continue
		}
		if err := web.IgnoreMissing(classify(answer.Error)); err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		deleted = append(deleted, keys[*answer.ContentID])
	}
	return deleted, firstErr
}
