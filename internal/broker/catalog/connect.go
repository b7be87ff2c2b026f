package catalog

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// headStart is how long one host or address is tried alone before the next is tried beside it.
// pgx would wait out the whole timeout of a silent one, which is longer than a heartbeat may take.
const headStart = 500 * time.Millisecond

// sessionSettings also keep plans that were made for small tables from outlasting them.
// DEALLOCATE is for a pooler that does not clean up after its last client.
var sessionSettings = fmt.Sprintf(`SET idle_in_transaction_session_timeout = %d; SET lock_timeout = %d;
	SET enable_seqscan = off; SET jit = off; SET client_min_messages = warning; DEALLOCATE ALL;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local')`,
	idleLimit.Milliseconds(), statementTimeout.Milliseconds())

// A link is a connection to PostgreSQL. standby.go explains its flags.
type link struct {
	*stdlib.Conn
	host host

	cancellable  atomic.Bool // pgx may ask the server to cancel what it is running
	unreplicated atomic.Bool // the server has stopped waiting for its standby
}

func (l *link) pgx() *pgx.Conn { return l.Conn.Conn() }

// query runs statements in one round trip, prepares nothing, and returns the last one's only row.
func (l *link) query(ctx context.Context, statements string) ([][]byte, error) {
	return queryRow(ctx, l.pgx().PgConn(), statements)
}

func queryRow(ctx context.Context, conn *pgconn.PgConn, statements string) ([][]byte, error) {
	results, err := conn.Exec(ctx, statements).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) == 0 || len(results[len(results)-1].Rows) != 1 {
		return nil, fmt.Errorf("%q did not give one row", statements)
	}
	return results[len(results)-1].Rows[0], nil
}

// A connector gives database/sql its connections.
type connector struct{ database *Database }

func (connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	l, err := c.database.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.pgx().PgConn().Exec(ctx, sessionSettings).Close(); err != nil {
		_ = l.Close() // it is of no use
		return nil, fmt.Errorf("set up the session: %w", err)
	}
	return l, nil
}

// A connectError says why each of several tries at a connection failed.
type connectError struct {
	causes    []error
	permanent bool // trying again will not help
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
func (d *Database) connect(ctx context.Context) (*link, error) {
	last, trusted := d.lastPrimary()
	hosts := slices.DeleteFunc(slices.Clone(d.hosts), func(h host) bool { return h == last })
	var causes []error
	if trusted {
		l, err := d.connectToHost(ctx, last)
		if err == nil || ctx.Err() != nil {
			return l, err
		}
		d.distrust()
		causes = append(causes, err)
	} else if last != (host{}) {
		hosts = append(hosts, last)
	}
	l, more := firstToConnect(ctx, hosts, d.connectToHost)
	if l != nil {
		d.trust(l.host)
		return l, nil
	}
	causes = append(causes, more...)
	// One host's rejection settles nothing while another, which may be the primary, is only down.
	mayHeal := slices.ContainsFunc(causes, func(err error) bool { return !IsPermanent(err) })
	return nil, &connectError{causes: causes, permanent: !mayHeal}
}

func (d *Database) connectToHost(ctx context.Context, h host) (*link, error) {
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
	l, causes := firstToConnect(ctx, addresses, func(ctx context.Context, address string) (*link, error) {
		return connectToAddress(ctx, config, address)
	})
	if l == nil {
		// A name such as localhost has addresses at which nothing ever listens, so one rejection settles it.
		return nil, &connectError{causes: causes, permanent: slices.ContainsFunc(causes, IsPermanent)}
	}
	l.host = h
	return l, nil
}

// firstToConnect tries the targets in order, each as soon as the one before has failed or had its headStart.
// It returns the first connection that is made, or else every error.
func firstToConnect[T any](ctx context.Context, targets []T, connect func(context.Context, T) (*link, error)) (*link, []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		link *link
		err  error
	}
	results := make(chan result)
	decided := make(chan struct{})
	defer close(decided)
	try := func(target T) {
		l, err := connect(ctx, target)
		select {
		case results <- result{l, err}:
		case <-decided:
			if err == nil {
				_ = l.Close() // another was quicker
			}
		}
	}
	var causes []error
	for started := 0; len(causes) < len(targets); {
		var next <-chan time.Time
		if started < len(targets) {
			go try(targets[started])
			started++
			next = time.After(headStart)
		}
		select {
		case <-next:
		case r := <-results:
			if r.err == nil {
				return r.link, nil
			}
			causes = append(causes, r.err)
		}
	}
	return nil, causes
}

// connectToAddress tries with TLS and without, as sslmode allows.
//
// Unlike pgx, it makes no second try once the server has shown that the first way suits it. Under hostssl that try
// is rejected as a wrong identity is, although the server may only be read-only or full for the moment.
func connectToAddress(ctx context.Context, config *pgx.ConnConfig, address string) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	var causes []error
	for way := range 1 + len(config.Fallbacks) {
		// The TLS settings must be the copy's own, since pgx finds the client's certificate by their address.
		attempt := config.Copy()
		if way > 0 {
			attempt.TLSConfig = attempt.Fallbacks[way-1].TLSConfig
		}
		attempt.Fallbacks = nil
		attempt.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
		l, err := dial(ctx, attempt)
		if err == nil {
			return l, nil
		}
		if !anotherWayMayDo(err) {
			return nil, &connectError{causes: []error{err}, permanent: isRejection(err)}
		}
		causes = append(causes, err)
	}
	// A rejection says nothing of the identity if the other way failed by accident.
	accident := slices.ContainsFunc(causes, func(err error) bool { return !isRejection(err) && !offersNoTLS(err) })
	return nil, &connectError{causes: causes, permanent: !accident && slices.ContainsFunc(causes, isRejection)}
}

// anotherWayMayDo reports whether a failure to connect may be due to the use of TLS, or to the lack of it.
func anotherWayMayDo(err error) bool {
	if errors.Is(err, errUnfit) {
		return false
	}
	switch sqlState(err) {
	case "":
		return true
	case "28000", "08P01": // pg_hba.conf has no line for it, or PgBouncer wants the other way
		return true
	default:
		return false
	}
}

// offersNoTLS goes by the text, since pgx has no value for this error.
func offersNoTLS(err error) bool {
	return strings.Contains(err.Error(), "server refused TLS connection")
}

// errUnfit marks the failure of a server that has accepted the login.
var errUnfit = errors.New("the server cannot be used now")

// dial makes one try at a connection, and changes config.
func dial(ctx context.Context, config *pgx.ConnConfig) (*link, error) {
	l := new(link)
	l.cancellable.Store(true)
	dialServer := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		// Once it is connected, pgx dials only to send a cancel request.
		if !l.cancellable.Load() {
			return nil, errors.New("a COMMIT is never cancelled")
		}
		return dialServer(ctx, network, address)
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == "SyncRepWaitForLSN" {
			l.unreplicated.Store(true)
		}
	}
	targetSessionAttrs := config.ValidateConnect
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		err := checkCanCommit(ctx, conn)
		if err == nil && targetSessionAttrs != nil {
			err = targetSessionAttrs(ctx, conn)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errUnfit, err)
		}
		return nil
	}
	conn, err := stdlib.GetConnector(*config).Connect(ctx)
	if err != nil {
		return nil, err
	}
	l.Conn = conn.(*stdlib.Conn)
	l.cancellable.Store(false)
	return l, nil
}

// checkCanCommit passes over a standby, and over a primary whose synchronous standby has been away for a while.
// That standby may have been promoted. If not, more commits would only take more of the server's connections.
func checkCanCommit(ctx context.Context, conn *pgconn.PgConn) error {
	row, err := queryRow(ctx, conn, `SELECT current_setting('transaction_read_only'), EXISTS (
		SELECT FROM pg_stat_get_activity(NULL) WHERE wait_event = 'SyncRep' AND application_name = current_setting('application_name')
		AND state_change < clock_timestamp() - INTERVAL '2 seconds')`)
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
