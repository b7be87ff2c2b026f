package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/semaphore"
)

const (
	// statementTimeout bounds each statement. SQLite is local, and is never interrupted.
	statementTimeout = 10 * time.Second
	// idleLimit is how long the server lets a broker that has frozen keep its locks.
	idleLimit = 2 * time.Second
)

// A broker's connections to PostgreSQL. With one for its heartbeat and one to listen on, they make 14.
const (
	postgresReaders   = 5
	postgresWriters   = 5
	postgresAppenders = 2 // one to commit frames, and one to reserve WAL files meanwhile
)

// OpenPostgres opens the catalog in a database, and creates or migrates it.
func OpenPostgres(ctx context.Context, d *Database) (*Catalog, error) {
	if err := d.checkPooler(ctx); err != nil {
		return nil, fmt.Errorf("open the catalog %s: %w", d, err)
	}
	c := &Catalog{
		db:            sql.OpenDB(connector{d}),
		database:      d,
		postgres:      true,
		readers:       newPool(postgresReaders),
		writers:       newPool(postgresWriters),
		appenders:     newPool(postgresAppenders),
		heartbeat:     newPool(1),
		offsetWriters: semaphore.NewWeighted(postgresWriters - 1),
		breaker:       newBreaker(),
		news:          newNews(),
	}
	c.db.SetMaxIdleConns(0)
	if err := c.open(ctx); err != nil {
		return nil, fmt.Errorf("open the catalog %s: %w", d, err)
	}
	return c, nil
}

// IsPermanent reports whether waiting will not help after OpenPostgres has failed.
func IsPermanent(err error) bool {
	if failure, ok := errors.AsType[*connectError](err); ok {
		return failure.permanent
	}
	return errors.Is(err, errNewerSchema) || errors.Is(err, errSharedSessions) || isRejection(err)
}

// isRejection recognises a wrong identity, a missing database or schema, and a missing right.
func isRejection(err error) bool {
	code := sqlState(err)
	return strings.HasPrefix(code, "28") || strings.HasPrefix(code, "3") || code == "42501"
}

// sqlState returns the code of an error that PostgreSQL sent, or "".
func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// Replicated reports whether the database waits for a standby before it commits.
func (c *Catalog) Replicated(ctx context.Context) (replicated bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.row("SELECT current_setting('synchronous_standby_names') <> ''", nil, &replicated)
		return nil
	})
	return replicated, err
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
