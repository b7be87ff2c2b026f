package catalog

// Connections and retries
//
// Every method of the catalog hands a function, its work, to transact, by way of read or one of the writes in
// writers.go. transact takes a session from a pool, and runs the work between BEGIN and COMMIT. The pools have fixed
// sizes, so a broker's connections are bounded however many requests wait.
//
// An attempt can fail in two ways. The work may refuse: it returns an error, such as a Kafka error. The transaction is
// rolled back, and the caller gets that error. Or the database may fail, which sets tx.err. The connection is then
// closed, since its state is unknown.
//
// SQLite is local. Its statements have no deadline, are not interrupted, and are not retried. For PostgreSQL:
//
//   - Each round trip has statementTimeout to answer. While heartbeats fail, the circuit breaker ends all other calls at
//     once (see breaker.go). The next connection looks for the primary among all hosts (see connect.go).
//   - A deadlock or a serialization failure has had no effect, and is retried up to maxAttempts.
//   - Any other failure but a timeout is retried once, since a pooled connection may have gone stale.
//   - A failure during COMMIT leaves the outcome unknown. It is retried only if the work has set tx.idempotent.
//     Otherwise the caller gets an error that is no Kafka error, which clients are told to retry.
//   - A COMMIT that has been sent is never cancelled, even if its caller stops waiting. standby.go explains why.
//
// So work may run more than once, and must set all of its results anew each time.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/panics"
)

const maxAttempts = 5

var errStatementTimeout = fmt.Errorf("no answer within %s", statementTimeout)

const beginRead = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

// read runs work on one consistent view of the catalog. The queries that work leaves queued are sent together with
// COMMIT, so work that only calls scanLater takes one round trip. Their rows have been visited when read returns.
func (c *Catalog) read(ctx context.Context, work func(*tx) error) error {
	defer observeSince(c.latency.reads, time.Now())
	begin := "BEGIN"
	if c.postgres {
		begin = beginRead
	}
	return c.transact(ctx, c.readers, begin, work)
}

// transact runs work in a transaction that starts with the statement begin, on one of the sessions.
func (c *Catalog) transact(ctx context.Context, sessions pool, begin string, work func(*tx) error) error {
	// Heartbeats go through a suspension and an open breaker. It is they that close the breaker again.
	isHeartbeat := sessions == c.heartbeat
	if err := c.checkSuspension(ctx); err != nil && !isHeartbeat {
		return err
	}
	var breakerPeriod context.Context
	if c.postgres && !isHeartbeat {
		breakerPeriod = c.breaker.currentPeriod()
		if breakerPeriod.Err() != nil {
			return context.Cause(breakerPeriod)
		}
		// The call ends as soon as the breaker opens.
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		stopWatching := context.AfterFunc(breakerPeriod, func() { cancel(context.Cause(breakerPeriod)) })
		defer stopWatching()
	}

	s, err := sessions.acquire(ctx)
	if err != nil {
		return err
	}
	defer c.release(sessions, s)
	if c.isOutdated(breakerPeriod, s) {
		s.discard()
	}

	began := time.Now()
	for attempt := 1; ; attempt++ {
		s.breakerPeriod = breakerPeriod
		t := &tx{session: s, postgres: c.postgres, renewDeadline: func() {}}
		reachedCommit, refusal := c.runAttempt(ctx, t, begin, work)
		if t.err == nil {
			if refusal == nil {
				c.announceChanges(t)
			}
			return refusal
		}
		if s.unansweredCommit != nil {
			// The connection stays open for its COMMIT, and release closes it later.
			return fmt.Errorf("catalog: %w", t.err)
		}

		s.discard()
		c.noteDamage(t.err)
		if sqlState(t.err) == programLimitExceeded {
			return kafkaerr.New(kerr.InvalidRequest, "the name is too long for PostgreSQL's index, which takes about 2,600 bytes")
		}
		if ctx.Err() != nil || !shouldRetry(t, attempt, reachedCommit, time.Since(began)) {
			return fmt.Errorf("catalog: %w", t.err)
		}
	}
}

// shouldRetry decides whether the work of a failed attempt runs again. elapsed counts from the first attempt.
func shouldRetry(t *tx, attempt int, reachedCommit bool, elapsed time.Duration) bool {
	code := sqlState(t.err)
	switch {
	case !t.postgres, attempt == maxAttempts:
		return false
	case elapsed >= idleInTransactionTimeout && !t.idempotent:
		// The broker may have been frozen, and its client may since have done the same and more through another.
		return false
	case code == deadlockDetected, code == serializationFailure:
		return true
	case reachedCommit && !t.idempotent:
		// The work may have been committed.
		return false
	case errors.Is(t.err, errStatementTimeout):
		return false
	default:
		// The connection may have gone stale in the pool.
		return attempt == 1
	}
}

// runAttempt runs work once. It returns the work's own error as refusal, and leaves a failure of the database in t.err.
func (c *Catalog) runAttempt(ctx context.Context, t *tx, begin string, work func(*tx) error) (reachedCommit bool, refusal error) {
	t.ctx = context.WithoutCancel(ctx)
	if c.postgres {
		var statementDeadline *deadline.Deadline
		t.ctx, statementDeadline = deadline.With(ctx, statementTimeout, errStatementTimeout)
		t.renewDeadline = statementDeadline.Renew
		defer statementDeadline.Stop()
		defer func() {
			// The driver only reports that the context ended. Its cause says why.
			if t.err != nil && t.ctx.Err() != nil {
				t.err = context.Cause(t.ctx)
			}
		}()
	}
	if t.conn == nil {
		c.connections.Add(1)
		c.connect(t)
	}
	if t.err == nil {
		c.beginCapture(t)
	}
	if t.err != nil {
		return false, nil
	}

	c.begin(t, begin)
	if c.postgres {
		c.label(t)
	}
	readOnly := begin == beginRead
	refusal = panics.Catch(func() error {
		if err := work(t); err != nil {
			return err
		}
		t.recordChange()
		t.saveCaptured()
		switch {
		case readOnly:
			// This COMMIT waits for no standby, and may be cancelled or repeated like any query.
			t.exec("COMMIT")
			t.await()
		case !t.begun, t.hasQueuedQuery():
			// Only writes may go along with COMMIT. BEGIN does not, so that a stale connection fails while the work can be retried.
			t.await()
		}
		return nil
	})
	// A panic may have left the connection in any state, so it counts as a failure of the database.
	if _, panicked := errors.AsType[*panics.PanicError](refusal); panicked && t.err == nil {
		t.err = refusal
	}
	if refusal != nil || t.err != nil {
		t.rollBack()
		return false, refusal
	}

	if readOnly {
		return false, nil
	}
	if c.postgres {
		return t.commitOnPostgres("COMMIT"), nil
	}
	t.exec("COMMIT")
	return true, nil
}

// rollBack does nothing if t.err is set. Closing the connection then rolls back instead.
func (t *tx) rollBack() {
	t.queue = nil
	if t.postgres && !t.begun {
		return
	}
	t.exec("ROLLBACK")
	t.await()
}

// announceChanges tells other brokers and the observer what a committed transaction has changed.
func (c *Catalog) announceChanges(t *tx) {
	if t.counted || t.changedOffsets > 0 {
		c.changes.Add(1)
	}
	if c.postgres {
		c.notifier.add(t.membershipChanged, t.change.Partitions, c.isUpgraded())
	}
	if len(t.change.Partitions) > 0 && !t.skipObserver {
		c.observer(t.change)
	}
}
