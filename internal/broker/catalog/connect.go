package catalog

// A connection is made in three levels. Database.connect chooses among the URL's hosts, connectToHost among a
// host's addresses, and connectToAddress between TLS and no TLS. Each level also says whether its failure is
// permanent, so that a broker that starts waits for a database that is down, and stops at a wrong password.

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// headStart is how long one host or address is tried alone before the next is tried beside it.
// pgx would wait out the whole timeout of a silent one, which is longer than a heartbeat may take.
const headStart = 500 * time.Millisecond

// sessionSettings are run on each new connection.
//
//   - The timeouts keep a broker that has frozen from holding up the others.
//   - enable_seqscan keeps plans that were made for small tables from being used once those have grown.
//   - client_min_messages lets through the warning that dial looks for.
//   - DEALLOCATE is for a pooler that does not clean up after its last client.
//   - synchronous_commit is raised if the server's default would acknowledge a commit that can be lost.
var sessionSettings = fmt.Sprintf(`SET idle_in_transaction_session_timeout = %d;
	SET lock_timeout = %d;
	SET enable_seqscan = off;
	SET jit = off;
	SET client_min_messages = warning;
	DEALLOCATE ALL;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local')`,
	idleInTransactionTimeout.Milliseconds(), statementTimeout.Milliseconds())

// A connector gives database/sql its connections.
type connector struct{ database *Database }

func (connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.database.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.pgx().PgConn().Exec(ctx, sessionSettings).Close(); err != nil {
		_ = conn.Close() // The first error is the one to report.
		return nil, fmt.Errorf("set up the session: %w", err)
	}
	return conn, nil
}

// A connectError says why each of several attempts at a connection failed.
type connectError struct {
	causes []error
	// permanent says that trying again will not help.
	permanent bool
}

func (e *connectError) Unwrap() []error { return e.causes }

func (e *connectError) Error() string {
	var texts []string
	for _, cause := range e.causes {
		texts = append(texts, cause.Error())
	}
	return strings.Join(slices.Compact(texts), "; ")
}

// connect returns a connection to the primary. It stays with the host that it found last until that fails.
func (d *Database) connect(ctx context.Context) (*pgConn, error) {
	last, trusted := d.lastPrimary()
	candidates := slices.DeleteFunc(slices.Clone(d.hosts), func(h host) bool { return h == last })
	var causes []error
	if trusted {
		conn, err := d.connectToHost(ctx, last)
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		d.distrustPrimary()
		causes = append(causes, err)
	} else if last != (host{}) {
		// A primary that has failed is tried after all other hosts.
		candidates = append(candidates, last)
	}

	conn, moreCauses := firstToConnect(ctx, candidates, d.connectToHost)
	if conn != nil {
		d.setPrimary(conn.host)
		return conn, nil
	}
	causes = append(causes, moreCauses...)
	// One host's rejection is not final while another, which may be the primary, is only down.
	mayRecover := slices.ContainsFunc(causes, func(err error) bool { return !IsPermanent(err) })
	return nil, &connectError{causes: causes, permanent: !mayRecover}
}

func (d *Database) connectToHost(ctx context.Context, h host) (*pgConn, error) {
	config, err := d.configFor(h)
	if err != nil {
		return nil, fmt.Errorf("read --catalog again: %w", err)
	}
	addresses := []string{h.name}
	if network, _ := pgconn.NetworkAddress(h.name, h.port); network != "unix" {
		addresses, err = config.LookupFunc(ctx, h.name)
		if err != nil {
			return nil, err
		}
	}

	conn, causes := firstToConnect(ctx, addresses, func(ctx context.Context, address string) (*pgConn, error) {
		return connectToAddress(ctx, config, address)
	})
	if conn == nil {
		// A name such as localhost has addresses at which nothing ever listens, so one rejection is final.
		return nil, &connectError{causes: causes, permanent: slices.ContainsFunc(causes, IsPermanent)}
	}
	conn.host = h
	return conn, nil
}

// firstToConnect tries the targets in order, each as soon as the one before has failed or had its headStart.
// It returns the first connection that is made, or else every error.
func firstToConnect[T any](ctx context.Context, targets []T, connect func(context.Context, T) (*pgConn, error)) (*pgConn, []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type result struct {
		conn *pgConn
		err  error
	}
	results := make(chan result)
	decided := make(chan struct{})
	defer close(decided)
	try := func(target T) {
		conn, err := connect(ctx, target)
		select {
		case results <- result{conn: conn, err: err}:
		case <-decided:
			if err == nil {
				_ = conn.Close() // Another target was quicker.
			}
		}
	}

	var causes []error
	started := 0
	for len(causes) < len(targets) {
		var headStartOver <-chan time.Time
		if started < len(targets) {
			go try(targets[started])
			started++
			headStartOver = time.After(headStart)
		}
		select {
		case <-headStartOver:
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			}
			causes = append(causes, r.err)
		}
	}
	return nil, causes
}

// connectToAddress tries with TLS and without, as sslmode allows.
//
// Unlike pgx, it makes no second attempt once the server has shown that the first TLS mode suits it. Under hostssl that
// attempt would be rejected as a wrong identity is, although the server may only be read-only or full for the moment.
func connectToAddress(ctx context.Context, config *pgx.ConnConfig, address string) (*pgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()

	var causes []error
	for tlsMode := range 1 + len(config.Fallbacks) {
		// The TLS settings must be the copy's own, since pgx finds the client's certificate by their address.
		attempt := config.Copy()
		if tlsMode > 0 {
			attempt.TLSConfig = attempt.Fallbacks[tlsMode-1].TLSConfig
		}
		attempt.Fallbacks = nil
		attempt.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }

		conn, err := dial(ctx, attempt)
		if err == nil {
			return conn, nil
		}
		if !mayBeDueToTLSMode(err) {
			return nil, &connectError{causes: []error{err}, permanent: isRejection(err)}
		}
		causes = append(causes, err)
	}

	// A rejection in one mode says nothing of the identity if the other mode failed for a passing reason.
	transient := slices.ContainsFunc(causes, func(err error) bool { return !isRejection(err) && !offersNoTLS(err) })
	rejected := slices.ContainsFunc(causes, isRejection)
	return nil, &connectError{causes: causes, permanent: rejected && !transient}
}

// mayBeDueToTLSMode reports whether a failure to connect may be due to the use of TLS, or to the lack of it.
func mayBeDueToTLSMode(err error) bool {
	if errors.Is(err, errServerUnusable) {
		return false
	}
	switch sqlState(err) {
	case "":
		// The failure is not an answer from the server.
		return true
	case invalidAuthorization, protocolViolation:
		// pg_hba.conf has no line for this mode, or PgBouncer wants the other.
		return true
	default:
		return false
	}
}

// offersNoTLS goes by the text, since pgx has no value for this error.
func offersNoTLS(err error) bool {
	return strings.Contains(err.Error(), "server refused TLS connection")
}
