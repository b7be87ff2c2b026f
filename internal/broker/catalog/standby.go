package catalog

import (
	"context"
	"errors"
)

// Nothing may be read before the synchronous standby has it, or a failover gives its offsets to other records.
//
// PostgreSQL commits on its own disk first, and then hides the transaction until the standby confirms it. Three things
// end that wait early, and show the transaction to everybody:
//
//   - A cancel request, which pgx sends whenever a context ends or a connection fails. So a link lets those out only
//     between BEGIN and COMMIT. Closing the socket is safe, since a waiting backend does not look at it.
//   - A restart of the server. So a new connection waits for one commit of its own before it is used; see awaitStandby.
//   - An administrator's pg_cancel_backend. That cannot be undone, but such a commit is not reported as done.
//
// A COMMIT whose caller has stopped waiting still occupies a backend. Its session stays out of the pool until it is
// answered, so that a long outage of the standby cannot use up the server's connections.

var errUnreplicated = errors.New("PostgreSQL was told to stop waiting for its standby, so a failover may undo the commit")

// A pendingCommit has been sent to PostgreSQL.
type pendingCommit struct {
	done   chan struct{}
	err    error  // is set before done is closed
	hangUp func() // closes the connection, and cancels nothing
}

// commitOnPostgres runs a statement that commits. If t's context ends first, the statement goes on as t.unanswered.
func (t *tx) commitOnPostgres(statement string) {
	if t.err == nil {
		t.err = context.Cause(t.ctx)
	}
	if t.err != nil {
		return
	}
	t.renew()
	conn, link := t.conn, t.link
	link.cancellable.Store(false)
	ctx, hangUp := context.WithCancel(context.Background())
	pending := &pendingCommit{done: make(chan struct{}), hangUp: hangUp}
	go func() {
		defer close(pending.done)
		defer hangUp()
		_, pending.err = conn.ExecContext(ctx, statement)
		if pending.err == nil && link.unreplicated.Load() {
			pending.err = errUnreplicated
		}
	}()
	select {
	case <-pending.done:
		t.err = pending.err
	case <-t.ctx.Done():
		t.err = context.Cause(t.ctx)
		t.unanswered = pending
	}
}

// awaitStandby returns once the standby has all that the server had committed before. Locking a row changes nothing,
// but is written to the WAL, so its commit waits like any other. While one waits, the rest queue for the lock and time out.
func (t *tx) awaitStandby() {
	t.commitOnPostgres("SELECT FROM counters WHERE name = 'saved' FOR UPDATE")
}

// release gives a session back to its pool, or has that done once its COMMIT is settled.
func (c *Catalog) release(sessions pool, s *session) {
	pending := s.unanswered
	if pending == nil {
		sessions <- s
		return
	}
	if sessions == c.heartbeat {
		// The heartbeat must go on looking for a primary. Its backends cannot pile up, since the next beat
		// waits for this one's row lock, where it can be cancelled.
		pending.hangUp()
	}
	// A heartbeat that succeeds shows that commits go through, so this one's answer has been lost with its host.
	recovered := c.breaker.nextBeat()
	go func() {
		select {
		case <-pending.done:
		case <-recovered:
		case <-c.closing:
		}
		pending.hangUp()
		<-pending.done
		s.discard()
		sessions <- s
	}()
}
