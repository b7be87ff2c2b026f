package segment

import (
	"context"
	"log/slog"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// folder returns what the keys of all segments of n's partition begin with.
func (n Name) folder() string { return n.String()[:strings.LastIndex(n.String(), "/")+1] }

// lastUnder returns the segment with the greatest key that begins with prefix, or a Name with no Key. Each request gets one try.
func (r *Reader) lastUnder(ctx context.Context, keyPrefix, prefix string) (Name, error) {
	once := func(ctx context.Context, request func(context.Context) error) error {
		return r.retrier.Once(ctx, retry.Request{Send: request})
	}
	last := ""
	err := store.Walk(ctx, r.bucket, prefix, once, func(page []store.Info) {
		for _, info := range page {
			if key, ok := strings.CutSuffix(info.Key, manifestSuffix); ok {
				last = max(last, key)
			}
		}
	})
	if err != nil || last == "" {
		return Name{}, err
	}
	return Name{keyPrefix, strings.TrimPrefix(last, keyPrefix)}, nil
}

// End returns the offset after the last that the bucket holds of a segment's partition, or 0.
func (r *Reader) End(ctx context.Context, log *slog.Logger, sibling Name) (int64, error) {
	last, err := r.lastUnder(ctx, sibling.Prefix, sibling.folder())
	if err != nil || last.Key == "" {
		return 0, err
	}
	l, err := r.layout(ctx, log, last)
	if err != nil {
		return 0, err
	}
	return l.endOffset + 1, nil
}
