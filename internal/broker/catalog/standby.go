package catalog

// Why a COMMIT is never cancelled
//
// The invariant is that nothing is read before the synchronous standby has it. Otherwise a consumer could read a
// record, and a failover could then give its offset to another record.
//
// PostgreSQL commits on its own disk first, and then hides the transaction until the standby confirms it. Three things
// end that wait early, and show the transaction to everybody:
//
//   - A cancel request, which pgx sends whenever a context ends or a connection fails. So a pgConn lets those out only
//     before the round trip that carries COMMIT. Closing the socket is safe, since a waiting backend does not look at it.
//   - A restart of the server. So a new connection waits for one commit of its own before it is used; see awaitStandby.
//   - An administrator's pg_cancel_backend. That cannot be undone, but such a commit is not reported as done.
//
// A caller whose context ends during COMMIT gets an error at once, and the outcome is unknown to it. The COMMIT goes
// on, and still occupies a backend. Its session stays out of the pool until it is answered (see release), so that
// a long outage of the standby cannot use up the server's connections.

import (
	"context"
	"errors"
	"slices"
)

var errUnreplicated = errors.New("PostgreSQL was told to stop waiting for its standby, so a failover may undo the commit")

// A pendingCommit has been sent to PostgreSQL.
type pendingCommit struct {
	done chan struct{}
	// succeeded and err are the results of sendStatements, and are set before done is closed.
	succeeded int
	err       error
	// disconnect closes the connection if the commit is still running. It sends no cancel request.
	disconnect func()
}

// commitOnPostgres sends the queued writes and a statement that commits, and reports whether that statement may have run.
// If t's context ends first, they go on as t.unansweredCommit.
func (t *tx) commitOnPostgres(statement string) (mayHaveRun bool) {
	if t.err == nil {
		t.err = context.Cause(t.ctx)
	}
	if t.err != nil {
		return false
	}

	t.renewDeadline()
	writes := len(t.queue)
	statements := slices.Concat(t.queue, []queuedStatement{{text: statement}})
	t.queue = nil
	pg := t.pgConn
	pg.cancellable.Store(false)
	ctx, disconnect := context.WithCancel(context.Background())
	pending := &pendingCommit{done: make(chan struct{}), disconnect: disconnect}
	go func() {
		defer close(pending.done)
		defer disconnect()
		pending.succeeded, pending.err = sendStatements(ctx, pg.pgx(), statements)
		if pending.err == nil && pg.unreplicated.Load() {
			pending.err = errUnreplicated
		}
	}()

	select {
	case <-pending.done:
		t.err = pending.err
		writeWasRefused := pending.succeeded < writes && sqlState(t.err) != ""
		return !writeWasRefused
	case <-t.ctx.Done():
		t.err = context.Cause(t.ctx)
		t.unansweredCommit = pending
		return true
	}
}

// awaitStandby returns once the standby has all that the server had committed before.
//
// Locking a row changes nothing, but is written to PostgreSQL's own WAL, so its commit waits for the standby
// like any other. While one connection waits, the others queue for the lock, where they can time out.
func (t *tx) awaitStandby() {
	t.commitOnPostgres("SELECT FROM counters WHERE name = 'saved' FOR UPDATE")
}

// release gives a session back to its pool. If its COMMIT is unanswered, that happens later, in the background.
func (c *Catalog) release(sessions pool, s *session) {
	pending := s.unansweredCommit
	if pending == nil {
		sessions <- s
		return
	}
	if sessions == c.heartbeat {
		// The heartbeat must go on looking for a primary. Its backends cannot pile up, since the next heartbeat
		// waits for this one's row lock, where it can be cancelled.
		pending.disconnect()
	}

	// A heartbeat that succeeds shows that commits go through, so this one's answer has been lost with its host.
	recovered := c.breaker.nextHeartbeat()
	go func() {
		select {
		case <-pending.done:
		case <-recovered:
		case <-c.closing:
		}
		pending.disconnect()
		<-pending.done
		s.discard()
		sessions <- s
	}()
}
