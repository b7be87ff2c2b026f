package catalog

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// A pgConn is a connection to PostgreSQL. standby.go explains what its flags are for.
type pgConn struct {
	*stdlib.Conn
	host host

	// cancellable says that pgx may ask the server to cancel the statement that is running.
	cancellable atomic.Bool
	// unreplicated says that the server has given up waiting for its standby during a commit.
	unreplicated atomic.Bool
}

func (c *pgConn) pgx() *pgx.Conn { return c.Conn.Conn() }

// queryRow runs statements in one round trip, prepares nothing, and returns the last one's only row.
func (c *pgConn) queryRow(ctx context.Context, statements string) ([][]byte, error) {
	return queryRawRow(ctx, c.pgx().PgConn(), statements)
}

func queryRawRow(ctx context.Context, conn *pgconn.PgConn, statements string) ([][]byte, error) {
	results, err := conn.Exec(ctx, statements).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) == 0 || len(results[len(results)-1].Rows) != 1 {
		return nil, fmt.Errorf("%q did not give one row", statements)
	}
	return results[len(results)-1].Rows[0], nil
}

// errServerUnusable marks the failure of a server that has accepted the login.
var errServerUnusable = errors.New("the server cannot be used now")

// dial makes one attempt at a connection. It changes config.
func dial(ctx context.Context, config *pgx.ConnConfig) (*pgConn, error) {
	conn := new(pgConn)

	// Once it is connected, pgx dials only to send a cancel request. So refusing to dial is how those are held back.
	conn.cancellable.Store(true)
	dialServer := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !conn.cancellable.Load() {
			return nil, errors.New("a COMMIT is never cancelled")
		}
		return dialServer(ctx, network, address)
	}

	// When its wait for the standby is cancelled, the server reports success, and only warns from this routine.
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == "SyncRepWaitForLSN" {
			conn.unreplicated.Store(true)
		}
	}

	checkTargetSessionAttrs := config.ValidateConnect
	config.ValidateConnect = func(ctx context.Context, raw *pgconn.PgConn) error {
		err := checkCanCommit(ctx, raw)
		if err == nil && checkTargetSessionAttrs != nil {
			err = checkTargetSessionAttrs(ctx, raw)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errServerUnusable, err)
		}
		return nil
	}

	connected, err := stdlib.GetConnector(*config).Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn.Conn = connected.(*stdlib.Conn)
	conn.cancellable.Store(false)
	return conn, nil
}

// checkCanCommit refuses a standby, and a primary whose synchronous standby has been away for a while.
// That standby may have been promoted. If not, more commits would only take more of the server's connections.
func checkCanCommit(ctx context.Context, conn *pgconn.PgConn) error {
	const query = `SELECT current_setting('transaction_read_only'), EXISTS (
		SELECT FROM pg_stat_get_activity(NULL)
		WHERE wait_event = 'SyncRep'
			AND application_name = current_setting('application_name')
			AND state_change < clock_timestamp() - INTERVAL '2 seconds')`
	row, err := queryRawRow(ctx, conn, query)
	switch {
	case pgconn.Timeout(err):
		return fmt.Errorf("it took the login and answers no query, as a pooler does whose pool is too small: %w", err)
	case err != nil:
		return err
	case string(row[0]) == "on":
		return errors.New("it is read-only")
	case string(row[1]) == "t":
		return errors.New("its commits are waiting for a synchronous standby")
	}
	return nil
}
