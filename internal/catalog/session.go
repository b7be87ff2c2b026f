package catalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/refusal"
	"github.com/yarder-project/yarder/internal/verdict"
)

const maxTries = 5

// A session is a connection with its prepared statements. It connects when it is first used.
type session struct {
	conn       *sql.Conn
	statements map[string]statement
	line       context.Context // that it was made on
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

// write runs work, and leaves the catalog in need of a snapshot unless work says that it was idle.
func (c *Catalog) write(ctx context.Context, work func(*tx) error) error {
	return c.tidy(ctx, func(t *tx) error {
		err := work(t)
		if err == nil && !t.idle && !c.postgres {
			t.exec("UPDATE counters SET value = value + 1 WHERE name = 'changes'")
		}
		return err
	})
}

// tidy runs work whose effect a restore can do without.
func (c *Catalog) tidy(ctx context.Context, work func(*tx) error) error {
	begin := "BEGIN IMMEDIATE"
	if c.postgres {
		begin = "BEGIN"
	}
	return c.transact(ctx, c.writers, begin, work)
}

// transact may run work more than once, so work must set all of its results anew.
func (c *Catalog) transact(ctx context.Context, sessions pool, begin string, work func(*tx) error) error {
	var line context.Context
	if c.postgres && sessions != c.pulse {
		if line = c.line.current(); line.Err() != nil {
			return context.Cause(line)
		}
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(line, func() { cancel(context.Cause(line)) })()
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
	defer func() { sessions <- s }()
	if s.line != line {
		s.discard()
	}
	for try, began := 1, time.Now(); ; try++ {
		s.line = line
		t := &tx{session: s, postgres: c.postgres, renew: func() {}}
		committing, refused := c.try(ctx, t, begin, work)
		if t.err == nil {
			if refused == nil {
				c.tell(t)
			}
			return refused
		}
		s.discard()
		if failure, ok := errors.AsType[*pgconn.PgError](t.err); ok && failure.Code == "54000" {
			return refusal.New(kerr.InvalidRequest, "the name is too long for PostgreSQL's index, which takes about 2,600 bytes")
		}
		// A broker that was frozen must not go on with what its client has since done elsewhere.
		inDoubt, late := committing && !t.repeatable, time.Since(began) >= idleLimit && !t.repeatable
		if !c.postgres || ctx.Err() != nil || try == maxTries || late || !worthRepeating(t.err, try, inDoubt) {
			return fmt.Errorf("catalog: %w", t.err)
		}
	}
}

func (c *Catalog) tell(t *tx) {
	if c.news.add(t.newsworthy, t.moved); len(t.moved) > 0 && !t.unobserved {
		c.observer(t.moved)
	}
}

// worthRepeating allows for a deadlock, and once for a connection that had gone stale.
func worthRepeating(err error, try int, inDoubt bool) bool {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code == "40P01" || failure.Code == "40001") {
		return true
	}
	return try == 1 && !inDoubt && !errors.Is(err, errSlow)
}

var errSlow = fmt.Errorf("no answer within %s", statementTimeout)

func (c *Catalog) try(ctx context.Context, t *tx, begin string, work func(*tx) error) (committing bool, refused error) {
	t.ctx = context.WithoutCancel(ctx)
	if c.postgres {
		var deadline *verdict.Deadline
		t.ctx, deadline = verdict.WithDeadline(ctx, statementTimeout, errSlow)
		t.renew = deadline.Renew
		defer deadline.Stop()
		defer func() {
			if t.err != nil && t.ctx.Err() != nil {
				t.err = context.Cause(t.ctx)
			}
		}()
	}
	if t.conn == nil {
		if t.conn, t.err = c.db.Conn(t.ctx); t.err != nil {
			return false, nil
		}
		t.statements = map[string]statement{}
	}
	c.begin(t, begin)
	refused = verdict.Catch(func() error { return work(t) })
	if _, panicked := errors.AsType[*verdict.PanicError](refused); panicked && t.err == nil {
		t.err = refused
	}
	if refused != nil || t.err != nil {
		t.exec("ROLLBACK")
		return false, refused
	}
	t.exec("COMMIT")
	return true, nil
}
