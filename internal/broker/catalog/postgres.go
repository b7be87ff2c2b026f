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
	// statementTimeout bounds each round trip. SQLite is local, and is never interrupted.
	statementTimeout = 10 * time.Second
	// idleInTransactionTimeout is how long the server lets a broker that has frozen keep its locks.
	idleInTransactionTimeout = 2 * time.Second
)

// A broker's connections to PostgreSQL. With one for its heartbeat and one to listen on, they make 14.
const (
	postgresReaders = 5
	postgresWriters = 5
	// One appender commits frames, and the other reserves WAL files meanwhile.
	postgresAppenders = 2
)

// These are SQLSTATE codes, and the prefixes of their classes, by PostgreSQL's names for them.
const (
	protocolViolation     = "08P01"
	invalidAuthorization  = "28000"
	serializationFailure  = "40001"
	deadlockDetected      = "40P01"
	insufficientPrivilege = "42501"
	programLimitExceeded  = "54000"

	classInvalidAuthorization = "28"
	// The classes that begin with 3 include 3D, for a missing database, and 3F, for a missing schema.
	classesInvalidName = "3"
)

// OpenPostgres opens the catalog in a database, and creates or migrates it.
func OpenPostgres(ctx context.Context, d *Database) (*Catalog, error) {
	if err := d.checkPooler(ctx); err != nil {
		return nil, fmt.Errorf("open the catalog %s: %w", d, err)
	}
	c := &Catalog{
		db:            sql.OpenDB(connector{database: d}),
		database:      d,
		postgres:      true,
		readers:       newPool(postgresReaders),
		writers:       newPool(postgresWriters),
		appenders:     newPool(postgresAppenders),
		heartbeat:     newPool(1),
		offsetWriters: semaphore.NewWeighted(postgresWriters - 1),
		breaker:       newBreaker(),
		notifier:      newNotifier(),
	}
	// The pools above keep the connections, so database/sql must keep none of its own.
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
	return strings.HasPrefix(code, classInvalidAuthorization) ||
		strings.HasPrefix(code, classesInvalidName) ||
		code == insufficientPrivilege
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
		t.scanRow("SELECT current_setting('synchronous_standby_names') <> ''", nil, &replicated)
		return nil
	})
	return replicated, err
}
