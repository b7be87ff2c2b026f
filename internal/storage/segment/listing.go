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

// sendOnce sends a request with no retry, for work that is only a hint or a sample.
func (r *Reader) sendOnce(ctx context.Context, request func(context.Context) error) error {
	return r.retrier.Once(ctx, retry.Request{Send: request})
}

// lastUnder returns the segment with the greatest key that begins with prefix, or a Name with no Key.
// namePrefix is the part of prefix that becomes the Name's Prefix. Each request gets one try.
func (r *Reader) lastUnder(ctx context.Context, namePrefix, prefix string) (Name, error) {
	last := ""
	err := store.Walk(ctx, r.bucket, prefix, r.sendOnce, func(page []store.Info) {
		for _, info := range page {
			if key, ok := strings.CutSuffix(info.Key, manifestSuffix); ok {
				last = max(last, key)
			}
		}
	})
	if err != nil || last == "" {
		return Name{}, err
	}
	return Name{Prefix: namePrefix, Key: strings.TrimPrefix(last, namePrefix)}, nil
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
