package broker

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/deadline"
)

// startGuard waits for the store, and fails unless the catalog may own the bucket. The guard then goes on checking.
func (n *node) startGuard(ctx context.Context, identity catalog.Identity) error {
	n.guard = ownership.NewGuard(ownership.Options{
		Bucket: ownership.NewBucket(n.bucket, n.log), Catalog: n.catalog, Identity: identity, Log: n.log,
	})
	for {
		err := n.guard.Start(ctx)
		if err == nil {
			break
		}
		if ownership.IsRefusal(err) || ctx.Err() != nil {
			return err
		}
		n.log.Warn("waiting for the store", "store", n.bucket.Name(), "cause", err)
		_ = deadline.Sleep(ctx, 2*time.Second)
	}
	if !identity.Claimed {
		if err := n.persist(ctx, func(ctx context.Context) error { return n.catalog.SetClaimed(ctx, identity) }); err != nil {
			return err
		}
	}
	// It outlasts ctx, since the last snapshot may have to wait for it.
	n.stopGuard = n.inBackground(context.WithoutCancel(ctx), n.guard.Run)
	return nil
}

// finishGuard leaves a token for the broker's last changes, if the store takes it soon.
func (n *node) finishGuard(ctx context.Context) {
	n.stopGuard()
	ctx, cancel := context.WithTimeout(ctx, 2*ownership.Period)
	defer cancel()
	if err := n.guard.Finish(ctx); err != nil && !ownership.IsRefusal(err) {
		n.log.Warn("cannot write a last token, so a backup from the last few seconds would pass for current", "cause", err)
	}
}
