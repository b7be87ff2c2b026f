package broker

import (
	"cmp"
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/deadline"
)

// This file ties the ownership guard into a broker's start, its appends and its stop. Package ownership explains it.

// checkOwnership waits for the store, and fails unless the catalog may own the bucket.
func (s *storage) checkOwnership(ctx context.Context) error {
	s.guard = ownership.NewGuard(ownership.Options{
		Bucket:   ownership.NewBucket(s.bucket, s.log),
		Catalog:  s.catalog,
		Identity: s.identity,
		Log:      s.log,
	})
	for {
		err := s.guard.Start(ctx)
		if err == nil || ownership.IsRefusal(err) || ctx.Err() != nil {
			return err
		}
		s.log.Warn("waiting for the store", "store", s.bucket.Name(), "cause", err)
		_ = deadline.Sleep(ctx, storeRetryPause)
	}
}

// finishGuard stops the guard, and leaves a token for the broker's last changes if the store takes it soon.
func (s *storage) finishGuard(ctx context.Context) {
	s.stopGuard()

	ctx, cancel := context.WithTimeout(ctx, 2*ownership.Period)
	defer cancel()
	if err := s.guard.Finish(ctx); err != nil && !ownership.IsRefusal(err) {
		s.log.Warn("cannot write a last token, so a backup from the last few seconds would pass for current", "cause", err)
	}
}

// A guardedWAL takes no appends while the guard has suspended the catalog, because the bucket is another catalog's.
type guardedWAL struct {
	// Log takes the appends.
	wal.Log
	// all also has the disk of a lone broker with another --wal, since that may hold files from an earlier run.
	all       []wal.Log
	suspended func() error
}

func (g guardedWAL) Append(ctx context.Context, flush wal.Flush) (catalog.Frame, error) {
	if err := g.suspended(); err != nil {
		return catalog.Frame{}, err
	}
	return g.Log.Append(ctx, flush)
}

func (g guardedWAL) Drain(ctx context.Context) error {
	for _, log := range g.all {
		if err := log.Drain(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (g guardedWAL) Status() wal.Status {
	total := wal.Status{Refusing: cmp.Or(g.suspended(), g.Log.Status().Refusing)}
	for _, log := range g.all {
		status := log.Status()
		total.Files += status.Files
		total.Bytes += status.Bytes
		// An earlier run's files come last, and are the oldest.
		total.Oldest = cmp.Or(status.Oldest, total.Oldest)
	}
	return total
}
