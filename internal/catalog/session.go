package catalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	// postgresTimeout bounds one try at a transaction. SQLite is local, and is never interrupted.
	postgresTimeout = 10 * time.Second
	maxTries        = 5
)

// A session is a connection with its prepared statements. It connects when it is first used.
type session struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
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
	for try := 1; ; try++ {
		t := &tx{session: s, postgres: c.postgres, now: time.Now().UnixMilli()}
		committing, refused := c.try(ctx, t, begin, work)
		if t.err == nil {
			if refused == nil && len(t.moved) > 0 {
				c.observer(t.moved)
			}
			return refused
		}
		s.discard()
		if !c.postgres || ctx.Err() != nil || try == maxTries || !worthRepeating(t.err, try, committing && !t.repeatable) {
			return fmt.Errorf("catalog: %w", t.err)
		}
	}
}

// worthRepeating allows for a deadlock, and once for a connection that had gone stale.
func worthRepeating(err error, try int, inDoubt bool) bool {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code == "40P01" || failure.Code == "40001") {
		return true
	}
	return try == 1 && !inDoubt && !errors.Is(err, context.DeadlineExceeded)
}

func (c *Catalog) try(ctx context.Context, t *tx, begin string, work func(*tx) error) (committing bool, refused error) {
	t.ctx = context.WithoutCancel(ctx)
	if c.postgres {
		var cancel func()
		t.ctx, cancel = context.WithTimeout(ctx, postgresTimeout)
		defer cancel()
	}
	if t.conn == nil {
		if t.conn, t.err = c.db.Conn(t.ctx); t.err != nil {
			return false, nil
		}
		t.statements = map[string]*sql.Stmt{}
	}
	t.exec(begin)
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
