package audit

import (
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// probeTimeout is how long the store may take to give its first answer. An operator who
// runs an audit during an outage wants the stalled partitions, and those need only Kafka.
const probeTimeout = 10 * time.Second

// inStore wraps a step that asks only the store. Its failure is a finding, after which such steps are skipped.
func (u *auditor) inStore(step func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if u.StoreError != "" {
			return nil
		}
		if err := step(ctx); err != nil {
			return u.storeFailed(ctx, err)
		}
		return nil
	}
}

// storeFailed notes the store's failure. It returns an error only if the audit itself was interrupted.
func (u *auditor) storeFailed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	u.StoreError = err.Error()
	return nil
}

// probeStore lists a prefix that holds nothing, which takes one request and no permission that the audit does not need.
func (u *auditor) probeStore(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("no success in %s", probeTimeout))
	defer cancel()
	send := func(ctx context.Context, request func(context.Context) error) error {
		return u.Do(ctx, "list "+u.Bucket.Name(), request)
	}
	_, err := store.ListAll(ctx, u.Bucket, u.ScratchKey()+"/", send)
	return err
}

// blameStore qualifies the leader changes. A copy that waits for the store looks like
// one whose task is dead, and a new leader would wait too.
func (u *auditor) blameStore() {
	for i := range u.Stalled {
		stall := &u.Stalled[i]
		stall.Remedy = "first see that the brokers can reach the store, since this audit could not; if it stays stalled, " + stall.Remedy
	}
}
