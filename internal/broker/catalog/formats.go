package catalog

// The upgrade gate
//
// A cluster is upgraded one broker at a time, and a broker of the last release can neither read packs nor write rows of
// changes. So each heartbeat says which format its broker knows, and the counter 'format' says which one the cluster
// uses. CompleteUpgrade raises the counter once no older broker is running. Nothing lowers it.
//
// Whether a silent broker is still running is a guess, so safety does not rest on it. The transaction that raises the
// counter also changes the schema, so that PostgreSQL itself refuses an older broker that comes back:
//
//   - Its heartbeat breaks a constraint. That opens its circuit breaker for good, which fails all its other calls.
//   - Until then it can save no partition, since a column that it does not know has lost its default. So it cannot
//     append, end a transaction, write a segment or apply retention. The change waits for its transactions under way.
//
// These changes are part of a dump or a backup, as the counter is. A catalog from before the switch, or one that was
// moved from SQLite, has none of them and goes through the gate again. No older broker can start on a migrated catalog.

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// currentFormat has packs, the table changes, the journal, WAL files in the catalog, altered settings, and the newer types of group.
// Format 1 had segments, and partitions' ids in notifications.
const currentFormat = 2

const (
	// oldBrokerPatience is how long a silent broker of an older release is waited for. It is long, because a broker that
	// is given up can never serve again.
	oldBrokerPatience = time.Minute
	// steadyHeartbeats is how long this broker's own heartbeats must have got through before it gives another up.
	// After an outage of the database, every broker looks silent until it has connected again.
	steadyHeartbeats = 5 * time.Second
	// fenceLockTimeout bounds how long the switch holds commits up, if something such as pg_dump keeps it from its locks.
	fenceLockTimeout = 250 * time.Millisecond
	// fenceRetryPause is the time after such a failure in which this broker does not try again.
	fenceRetryPause = 5 * time.Second

	lockNotAvailable = "55P03"
)

// IsUpgraded reports whether every broker that can serve the catalog knows currentFormat. Once that is so, it stays so,
// and the answer costs nothing. Until then it is CompleteUpgrade, called every so often, that changes it.
func (c *Catalog) IsUpgraded(context.Context) (bool, error) { return c.isUpgraded(), nil }

func (c *Catalog) isUpgraded() bool { return !c.postgres || c.upgraded.Load() }

// CompleteUpgrade switches the cluster to the current format, unless brokers of an older release may still be running.
// It returns those. If there are none and it does not fail, IsUpgraded is true.
func (c *Catalog) CompleteUpgrade(ctx context.Context) (waitingFor []Broker, err error) {
	if c.isUpgraded() {
		return nil, nil
	}

	var format int64
	err = c.read(ctx, func(t *tx) error {
		t.counterLater("format", &format)
		waitingFor = t.oldBrokers(c.hasSteadyHeartbeats())
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case format >= currentFormat:
		waitingFor = nil
	case len(waitingFor) == 0:
		waitingFor, err = c.switchFormat(ctx)
	}
	if err == nil && len(waitingFor) == 0 {
		c.upgraded.Store(true)
	}
	return waitingFor, err
}

// counterLater reads a counter, whose value is there after await.
func (t *tx) counterLater(name string, value *int64) {
	t.scanLater("SELECT value FROM counters WHERE name = ?", []any{name}, []any{value}, func() {})
}

// oldBrokers returns the brokers of older releases that may be running. One that has left goes on serving for a while,
// so it counts until its connection closes. One that is only disconnected may be about to connect again.
func (t *tx) oldBrokers(mayGiveUp bool) []Broker {
	const query = `SELECT id, host, port, rack FROM brokers
		WHERE format < ?
			AND (has_left = 0 OR EXISTS (SELECT FROM pg_stat_get_activity(CAST(backend AS INT))))
			AND NOT (? AND seen_at < ` + databaseNow + ` - ?)
		ORDER BY id`
	fields := func(b *Broker) []any { return []any{&b.ID, &b.Host, &b.Port, &b.Rack} }
	return queryAll(t, fields, query, currentFormat, mayGiveUp, oldBrokerPatience.Milliseconds())
}

func (c *Catalog) hasSteadyHeartbeats() bool {
	since := c.heartbeatsSince.Load()
	return since != nil && time.Since(*since) >= steadyHeartbeats
}

// switchFormat raises the counter and fences older brokers, unless it finds some under the lock after all.
func (c *Catalog) switchFormat(ctx context.Context) (waitingFor []Broker, err error) {
	failedAt := c.fenceFailedAt.Load()
	if failedAt != nil && time.Since(*failedAt) < fenceRetryPause {
		return nil, errTablesBusy
	}

	err = c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		waitingFor = nil
		if t.lockCounter("format") >= currentFormat {
			return nil
		}
		t.exec(fmt.Sprintf("SET LOCAL lock_timeout = %d", fenceLockTimeout.Milliseconds()))
		t.exec("LOCK TABLE brokers")
		waitingFor = t.oldBrokers(c.hasSteadyHeartbeats())
		if len(waitingFor) > 0 {
			return nil
		}

		// The constraint's name is what the older broker shows in its log.
		t.exec(fmt.Sprintf(`ALTER TABLE brokers DROP CONSTRAINT IF EXISTS this_broker_must_be_upgraded,
			ADD CONSTRAINT this_broker_must_be_upgraded CHECK (format >= %d) NOT VALID`, currentFormat))
		t.exec("ALTER TABLE partitions ALTER COLUMN compacted_offset DROP DEFAULT")
		t.exec("UPDATE counters SET value = ? WHERE name = 'format'", currentFormat)
		return nil
	})
	if sqlState(err) == lockNotAvailable {
		c.fenceFailedAt.Store(new(time.Now()))
		return nil, errTablesBusy
	}
	return waitingFor, err
}

var errTablesBusy = errors.New("a long transaction, such as pg_dump's, is using the tables brokers and partitions")
