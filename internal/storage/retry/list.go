package retry

import (
	"context"
	"log/slog"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// List returns every object under prefix, sorted by key. The request for each page is retried on its own.
func (r *Retrier) List(ctx context.Context, log *slog.Logger, bucket store.Bucket, prefix string) ([]store.Info, error) {
	return store.ListAll(ctx, bucket, prefix, func(ctx context.Context, request func(context.Context) error) error {
		return r.Do(ctx, Request{What: "list " + bucket.Name(), Log: log, Send: request})
	})
}
