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

// storeStep wraps a step that asks only the store. Its failure is a finding, after which such steps are skipped.
func (a *auditor) storeStep(step func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if a.StoreError != "" {
			return nil
		}
		if err := step(ctx); err != nil {
			return a.storeFailed(ctx, err)
		}
		return nil
	}
}

// storeFailed notes the store's failure. It returns an error only if the audit itself was interrupted.
func (a *auditor) storeFailed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	a.StoreError = err.Error()
	return nil
}

// probeStore lists a prefix that holds nothing, which takes one request and no permission that the audit does not need.
func (a *auditor) probeStore(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("no success in %s", probeTimeout))
	defer cancel()
	send := func(ctx context.Context, request func(context.Context) error) error {
		return a.Do(ctx, "list "+a.Bucket.Name(), request)
	}
	_, err := store.ListAll(ctx, a.Bucket, a.ScratchKey()+"/", send)
	return err
}

// qualifyRemedies puts the store before any leader change. A copy that waits for the store looks like
// one whose task is dead, and a new leader would wait too.
func (a *auditor) qualifyRemedies() {
	for i := range a.Stalled {
		stall := &a.Stalled[i]
		stall.Remedy = "first see that the brokers can reach the store, since this audit could not; if it stays stalled, " + stall.Remedy
	}
}
