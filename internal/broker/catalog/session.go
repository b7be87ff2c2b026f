package catalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// A session is a connection with its prepared statements. It connects when it is first used.
type session struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt // only for SQLite
	capture    *capture             // only for SQLite, and nil unless its changes are captured

	// The rest is only for PostgreSQL.

	// pgConn is the connection that conn wraps.
	pgConn *pgConn
	// breakerPeriod is the breaker's period in which the session connected. It is nil for the heartbeat's.
	breakerPeriod context.Context
	// unansweredCommit is a COMMIT that is still running, although its caller has stopped waiting.
	unansweredCommit *pendingCommit
}

// discard closes the connection. The session makes a new one when it is next used.
func (s *session) discard() {
	if s.conn == nil {
		return
	}
	for _, statement := range s.statements {
		_ = statement.Close() // The connection is closed in any case.
	}
	// ErrBadConn makes database/sql close the connection, where Close would keep it for reuse.
	_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	*s = session{}
}

// A pool hands out sessions in the order of asking.
type pool chan *session

func newPool(size int) pool {
	p := make(pool, size)
	for range size {
		p <- new(session)
	}
	return p
}

// acquire waits for a session, which must be given back with Catalog.release.
func (p pool) acquire(ctx context.Context) (*session, error) {
	select {
	case s, open := <-p:
		if !open {
			return nil, errors.New("the catalog is closed")
		}
		return s, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// close waits until every session has been given back.
func (p pool) close() {
	for range cap(p) {
		s := <-p
		s.discard()
	}
	close(p)
}

// connect gives t's session its connection.
func (c *Catalog) connect(t *tx) {
	t.conn, t.err = c.db.Conn(t.ctx)
	if t.err != nil {
		return
	}
	t.statements = map[string]*sql.Stmt{}
	if !c.postgres {
		return
	}

	t.err = t.conn.Raw(func(conn any) error {
		t.pgConn = conn.(*pgConn)
		return nil
	})
	// The heartbeat need not wait for the standby here. It tells nobody what it has read until its own COMMIT is answered.
	isHeartbeat := t.breakerPeriod == nil
	if !isHeartbeat {
		t.awaitStandby()
	}
}

// isOutdated reports whether a session connected before the breaker last opened, or to a host that is no longer the primary.
func (c *Catalog) isOutdated(breakerPeriod context.Context, s *session) bool {
	if s.pgConn == nil {
		return false
	}
	primary, _ := c.database.lastPrimary()
	return s.breakerPeriod != breakerPeriod || s.pgConn.host != primary
}
