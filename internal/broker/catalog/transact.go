package catalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/panics"
)

const maxTries = 5

// A session is a connection with its prepared statements. It connects when it is first used.
type session struct {
	conn       *sql.Conn
	statements map[string]statement

	// Only for PostgreSQL.
	link       *link           // is what conn wraps
	period     context.Context // of the breaker, when it connected
	unanswered *pendingCommit
}

func (s *session) discard() {
	if s.conn == nil {
		return
	}
	for _, statement := range s.statements {
		_ = statement.Close() // the connection goes anyway
	}
	_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // closes it for good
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

func (p pool) close() {
	for range cap(p) {
		(<-p).discard()
	}
	close(p)
}

// read runs work on one snapshot of the catalog.
func (c *Catalog) read(ctx context.Context, work func(*tx) error) error {
	begin := "BEGIN"
	if c.postgres {
		begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	}
	return c.transact(ctx, c.readers, begin, work)
}

// transact may run work more than once, so work must set all of its results anew.
func (c *Catalog) transact(ctx context.Context, sessions pool, begin string, work func(*tx) error) error {
	if err := c.checkSuspension(ctx); err != nil && sessions != c.heartbeat {
		return err
	}
	var period context.Context
	if c.postgres && sessions != c.heartbeat {
		period = c.breaker.current()
		if period.Err() != nil {
			return context.Cause(period)
		}
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(period, func() { cancel(context.Cause(period)) })()
	}
	var s *session
	select {
	case s = <-sessions:
		if s == nil {
			return errors.New("the catalog is closed")
		}
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer c.release(sessions, s)
	if c.outdated(period, s) {
		s.discard()
	}
	for try, began := 1, time.Now(); ; try++ {
		s.period = period
		t := &tx{session: s, postgres: c.postgres, renew: func() {}}
		committing, refused := c.try(ctx, t, begin, work)
		if t.err == nil {
			if refused == nil {
				c.tell(t)
			}
			return refused
		}
		if s.unanswered != nil {
			return fmt.Errorf("catalog: %w", t.err)
		}
		s.discard()
		c.noteDamage(t.err)
		if sqlState(t.err) == "54000" {
			return kafkaerr.New(kerr.InvalidRequest, "the name is too long for PostgreSQL's index, which takes about 2,600 bytes")
		}
		// A broker that was frozen must not go on with what its client has since done elsewhere.
		inDoubt, late := committing && !t.repeatable, time.Since(began) >= idleLimit && !t.repeatable
		if !c.postgres || ctx.Err() != nil || try == maxTries || late || !worthRepeating(t.err, try, inDoubt) {
			return fmt.Errorf("catalog: %w", t.err)
		}
	}
}

// outdated reports whether a session connected before the breaker last opened, or to a host that is no longer the primary.
func (c *Catalog) outdated(period context.Context, s *session) bool {
	if s.link == nil {
		return false
	}
	primary, _ := c.database.lastPrimary()
	return s.period != period || s.link.host != primary
}

func (c *Catalog) tell(t *tx) {
	if t.changed {
		c.changes.Add(1)
	}
	if c.news.add(t.newsworthy, t.moved); len(t.moved) > 0 && !t.unobserved {
		c.observer(t.moved)
	}
}

// worthRepeating allows for a deadlock, and once for a connection that had gone stale.
func worthRepeating(err error, try int, inDoubt bool) bool {
	if code := sqlState(err); code == "40P01" || code == "40001" {
		return true
	}
	return try == 1 && !inDoubt && !errors.Is(err, errSlow)
}

var errSlow = fmt.Errorf("no answer within %s", statementTimeout)

func (c *Catalog) try(ctx context.Context, t *tx, begin string, work func(*tx) error) (committing bool, refused error) {
	t.ctx = context.WithoutCancel(ctx)
	if c.postgres {
		var timeLimit *deadline.Deadline
		t.ctx, timeLimit = deadline.With(ctx, statementTimeout, errSlow)
		t.renew = timeLimit.Renew
		defer timeLimit.Stop()
		defer func() {
			if t.err != nil && t.ctx.Err() != nil {
				t.err = context.Cause(t.ctx)
			}
		}()
	}
	if t.conn == nil {
		c.connect(t)
	}
	if t.err != nil {
		return false, nil
	}
	c.begin(t, begin)
	refused = panics.Catch(func() error { return work(t) })
	if _, panicked := errors.AsType[*panics.PanicError](refused); panicked && t.err == nil {
		t.err = refused
	}
	if refused != nil || t.err != nil {
		t.exec("ROLLBACK")
		return false, refused
	}
	if c.postgres {
		t.commitOnPostgres("COMMIT")
	} else {
		t.exec("COMMIT")
	}
	return true, nil
}

// connect gives t's session its connection.
func (c *Catalog) connect(t *tx) {
	t.conn, t.err = c.db.Conn(t.ctx)
	if t.err != nil {
		return
	}
	t.statements = map[string]statement{}
	if !c.postgres {
		return
	}
	t.err = t.conn.Raw(func(conn any) error {
		t.link = conn.(*link)
		return nil
	})
	// The heartbeat, which is outside the breaker's periods, tells nobody what it has read until its own COMMIT is answered.
	if t.period != nil {
		t.awaitStandby()
	}
}
