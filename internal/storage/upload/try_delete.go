package upload

import (
	"context"
	"log/slog"
	"slices"
	"time"
)

// TryDelete is Delete for a caller that keeps its own list of what to delete, and decides anew before
// each try whether it still may. A failure is not journalled, so nothing finishes it behind the caller's back.
func (e *Engine) TryDelete(ctx context.Context, log *slog.Logger, first string, rest ...string) error {
	c := newChore(record{Delete: append([]string{first}, rest...)}, log)
	if err := e.deleteAll(ctx, c, e.deletes.Do); err != nil {
		return err
	}
	unfinished := slices.ContainsFunc(c.Delete, func(key string) bool { return len(e.journal.about(key)) > 0 })
	if unfinished || time.Now().Before(e.crashDoubt) {
		// A write that was never answered may still land, and Delete sees to that.
		return e.Delete(ctx, log, first, rest...)
	}
	return nil
}
