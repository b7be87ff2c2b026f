package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	// statementTimeout bounds each statement. SQLite is local, and is never interrupted.
	statementTimeout = 10 * time.Second
	// idleLimit is how long the server lets a broker that has frozen keep its locks.
	idleLimit = 2 * time.Second
)

// sessionSettings also keep plans that were made for small tables from outlasting them.
var sessionSettings = fmt.Sprintf(`SET idle_in_transaction_session_timeout = %d; SET lock_timeout = %d; SET enable_seqscan = off; SET jit = off;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local')`,
	idleLimit.Milliseconds(), statementTimeout.Milliseconds())

// A Database says how to reach PostgreSQL.
type Database struct{ config *pgx.ConnConfig }

// ParseDatabase reads a URL, and the PG* environment variables for what it leaves out.
func ParseDatabase(url string) (*Database, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, errors.New("it must be a URL such as postgres://user@host/database")
	}
	config, err := pgx.ParseConfig(url)
	if err != nil { // whose text may hold the password
		return nil, errors.New("it is not a URL that PostgreSQL takes; check its port and its options, and percent-encode its password")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, statementTimeout/2)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "yarder")
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error { return conn.Exec(ctx, sessionSettings).Close() }
	if config.ValidateConnect == nil { // of several hosts, the primary
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return &Database{config}, nil
}

// String leaves the password out.
func (d *Database) String() string {
	return fmt.Sprintf("postgres://%s:%d/%s", d.config.Host, d.config.Port, d.config.Database)
}

// OpenPostgres opens the catalog in a database, and creates or migrates it.
func OpenPostgres(ctx context.Context, d *Database) (*Catalog, error) {
	c := &Catalog{db: stdlib.OpenDB(*d.config), database: d, postgres: true, readers: newPool(6), writers: newPool(6), pulse: newPool(1), news: newNews()}
	c.db.SetMaxIdleConns(0)
	c.line.mend()
	if err := c.open(ctx); err != nil {
		return nil, fmt.Errorf("open the catalog %s: %w", d, err)
	}
	return c, nil
}

// Hopeless reports whether waiting will not help after OpenPostgres has failed.
func Hopeless(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	// A wrong identity, no such database or schema, or no right to create tables.
	return errors.Is(err, errNewerSchema) || ok && (strings.HasPrefix(failure.Code, "28") || strings.HasPrefix(failure.Code, "3") || failure.Code == "42501")
}

// Replicated reports whether the database waits for a standby before it commits.
func (c *Catalog) Replicated(ctx context.Context) (replicated bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.row("SELECT current_setting('synchronous_standby_names') <> ''", nil, &replicated)
		return nil
	})
	return replicated, err
}

// ErrUnreachable fails every call at once, from a Beat that has failed until one succeeds.
var ErrUnreachable = errors.New("the catalog does not answer")

// A line is the life of the connections to a database. Once it is cut, none that was made before is used again.
type line struct {
	mu    sync.Mutex
	alive context.Context
	end   context.CancelCauseFunc
}

func (l *line) current() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.alive
}

func (l *line) cut(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(fmt.Errorf("%w: %s", ErrUnreachable, cause.Error()))
}

func (l *line) mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive == nil || l.alive.Err() != nil {
		l.alive, l.end = context.WithCancelCause(context.Background())
	}
}

// direct is a statement that pgx prepares and keeps by itself.
type direct struct {
	conn *sql.Conn
	text string
}

func (d direct) ExecContext(ctx context.Context, args ...any) (sql.Result, error) {
	return d.conn.ExecContext(ctx, d.text, args...)
}

func (d direct) QueryContext(ctx context.Context, args ...any) (*sql.Rows, error) {
	return d.conn.QueryContext(ctx, d.text, args...)
}

func (direct) Close() error { return nil }
