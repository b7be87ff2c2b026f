package catalog

// Stalled backends
//
// PostgreSQL ends a transaction whose client has been silent for idleInTransactionTimeout, which frees the locks of a
// broker that froze between two round trips. But statements travel in batches (see pipeline.go). If a broker is cut off
// in the middle of one, or while it is sent the results, its backend counts as active and no limit applies. It would
// keep its locks until TCP gives up, and every commit to its partitions would wait. So brokers end such backends.
//
// Each transaction begins by taking a shared advisory lock that excludes nobody. It is only a label, which names the
// catalog and the broker's process. A backend is stalled if it has this catalog's label, is waiting for its client, and
//
//   - has been at its statement for idleInTransactionTimeout, while its broker has sent no heartbeat for as long; or
//   - has waited for more of its batch for statementTimeout, after which even a live broker has given the connection up.
//
// Ending it rolls its transaction back, which is always safe. A backend that is committing waits for its disk or its
// standby, and not for its client, so it is never ended: that would show a commit which the standby lacks (see standby.go).

import (
	"context"
	"fmt"
)

// catalogLabel tells this catalog from another in the same database.
const catalogLabel = "CAST('brokers' AS regclass)"

// label marks a transaction as this process's. It costs no round trip.
func (c *Catalog) label(t *tx) {
	t.exec("SELECT pg_advisory_xact_lock_shared(CAST("+catalogLabel+" AS INT), ?)", c.process)
}

// waitsForClient is a condition on a row of pg_stat_get_activity. The server hides these columns of other roles' backends.
var waitsForClient = fmt.Sprintf(`state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
	AND state_change < clock_timestamp() - INTERVAL '%d milliseconds'`, idleInTransactionTimeout.Milliseconds())

// selectSuspects is cheap enough for every heartbeat, since it does not look at the server's locks.
var selectSuspects = `SELECT EXISTS (SELECT FROM pg_stat_get_activity(NULL)
	WHERE datid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND ` + waitsForClient + ")"

// endStalled looks at what a backend waits for last of all, just before it sends the signal.
var endStalled = fmt.Sprintf(`WITH labelled AS MATERIALIZED (
		SELECT pid, EXISTS (
			SELECT FROM brokers WHERE process = CAST(objid AS BIGINT) AND seen_at > %s - %d
		) AS broker_is_alive
		FROM pg_locks
		WHERE locktype = 'advisory' AND objsubid = 2 AND classid = %s
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	)
	SELECT pg_terminate_backend(pid) FROM labelled WHERE EXISTS (
		SELECT FROM pg_stat_get_activity(labelled.pid)
		WHERE %s AND (NOT broker_is_alive OR wait_event = 'ClientRead' AND state_change < clock_timestamp() - INTERVAL '%d milliseconds')
	)`, databaseNow, idleInTransactionTimeout.Milliseconds(), catalogLabel, waitsForClient, statementTimeout.Milliseconds())

// endStalledBackends returns how many it has ended. It uses the heartbeat's connection, which works while the breaker is
// open, because the lock that a stalled backend holds may be the one that this broker's heartbeat needs.
func (c *Catalog) endStalledBackends(ctx context.Context) (ended int, err error) {
	err = c.transact(ctx, c.heartbeat, "BEGIN", func(t *tx) error {
		t.idempotent = true
		ended = len(queryColumn[bool](t, endStalled))
		return nil
	})
	return ended, err
}
