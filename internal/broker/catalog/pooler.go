package catalog

import (
	"context"
	"errors"
	"strconv"
)

// poolerRounds is how often each of two connections is asked for its backend. Under a pooler that shares sessions,
// a single round could pass by chance if other clients are busy.
const poolerRounds = 8

var errSharedSessions = errors.New("a pooler shares PostgreSQL's sessions among its clients, as PgBouncer does with pool_mode = " +
	"transaction or statement. A broker needs LISTEN, locks and settings that last for a session: " +
	"use pool_mode = session, or connect to PostgreSQL itself")

// checkPooler refuses a pooler that does not give each connection a backend of its own.
// It sets nothing, so that it leaves nothing behind in a session that others use.
func (d *Database) checkPooler(ctx context.Context) error {
	first, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer first.Close()
	backend, err := first.backendPID(ctx)
	if err != nil {
		return err
	}
	// A pooler makes up the process id that it announces at login. If that is the real one, there is no pooler.
	if backend == strconv.FormatUint(uint64(first.pgx().PgConn().PID()), 10) {
		return nil
	}

	// Behind a pooler, each of two connections must keep a backend of its own.
	second, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer second.Close()
	for range poolerRounds {
		other, err := second.backendPID(ctx)
		if err != nil {
			return err
		}
		again, err := first.backendPID(ctx)
		if err != nil {
			return err
		}
		if other == backend || again != backend {
			return errSharedSessions
		}
	}
	return nil
}

// backendPID returns the id of the server's process that answers on this connection now.
func (c *pgConn) backendPID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	row, err := c.queryRow(ctx, "SELECT pg_backend_pid()")
	if err != nil {
		return "", err
	}
	return string(row[0]), nil
}
