package janitor

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// emptyDirectory deletes every file of a table that has been purged, and then counts the directory's own key as gone.
// No other table has this directory, since its name has a random part.
func (d *deleter) emptyDirectory(ctx context.Context, key string) {
	var failure error
	lists := retry.New(retry.Policy{Total: deleteTimeout})
	send := func(ctx context.Context, request func(context.Context) error) error {
		if d.stopErr != nil {
			return d.stopErr
		}
		return lists.Do(ctx, retry.Request{What: "list " + key, Log: d.Log, Send: request})
	}
	err := store.Walk(ctx, d.Bucket, key+"/", send, func(page []store.Info) {
		keys := make([]string, len(page))
		for i, info := range page {
			keys[i] = info.Key
		}
		d.deleteKeys(ctx, keys)
		if _, err := d.outcomeOf(keys); err != nil {
			failure = err
		}
		for _, key := range keys {
			delete(d.outcomes, key)
		}
	})

	switch {
	case d.stopErr != nil:
		// Some files were not tried, so the directory has no outcome.
	case err != nil:
		d.outcomes[key] = fmt.Errorf("purge %s: %w", key, err)
	default:
		d.outcomes[key] = failure
	}
}
