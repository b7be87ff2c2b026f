package retry

import (
	"context"
	"io"
	"log/slog"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Read passes a whole object's body to consume. After a failure it starts again, with another call of consume.
func (r *Retrier) Read(ctx context.Context, bucket store.Bucket, key string, log *slog.Logger, consume func(io.Reader) error) error {
	send := func(ctx context.Context) error {
		object, err := bucket.Get(ctx, key, 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		return consume(object)
	}
	return r.Do(ctx, Request{What: "read " + key, Log: log, Send: send})
}
