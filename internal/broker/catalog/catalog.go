package catalog

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// A Catalog is an open SQLite file or PostgreSQL database. It is safe for concurrent use.
type Catalog struct {
	db       *sql.DB
	postgres bool
	readers  pool
	writers  pool
	// offsetWriters bounds the offset commits that use a writer or wait for one.
	offsetWriters *semaphore.Weighted
	observer      func(Change)
	changes       atomic.Int64
	// connections counts those that have been opened for transactions.
	connections atomic.Int64
	suspension  atomic.Pointer[suspension]
	closing     chan struct{}
	gathered    gatherers
	latency     latency

	// Only for SQLite.
	path string
	file os.FileInfo
	// otherWriter is held by the one write, other than appends, that may use the writer or wait for it.
	otherWriter *semaphore.Weighted
	damage      atomic.Pointer[error]
	// captured is set by BeginCapture.
	captured atomic.Pointer[layout]
	// renewal is nil until SetOffsetRetention is called.
	renewal atomic.Pointer[renewal]

	// Only for PostgreSQL. Appends and heartbeats have pools of their own, so that they wait for no other work.
	database  *Database
	appenders pool
	heartbeat pool
	breaker   *breaker
	notifier  *notifier
	clock     atomic.Pointer[clockReading]

	// upgraded says that the cluster is known to use the current format (see formats.go).
	upgraded      atomic.Bool
	fenceFailedAt atomic.Pointer[time.Time]
	// heartbeatsSince is when the present unbroken series of heartbeats began. It is nil if the last one failed.
	heartbeatsSince atomic.Pointer[time.Time]
	// process labels this process's transactions, and suspectsStall says that a backend may be stalled (see stalled.go).
	process       int32
	suspectsStall atomic.Bool
}

// open finishes what OpenSQLite and OpenPostgres begin. It closes the catalog if it fails.
func (c *Catalog) open(ctx context.Context) error {
	c.observer = func(Change) {}
	c.latency = newLatency()
	c.closing = make(chan struct{})
	c.process = 1 + rand.Int32N(math.MaxInt32)
	if err := c.migrate(ctx); err != nil {
		return errors.Join(err, c.Close())
	}
	// An empty transaction reads the clock for Now.
	if err := c.read(ctx, func(*tx) error { return nil }); err != nil {
		return errors.Join(err, c.Close())
	}
	if c.postgres {
		// Neither failure is a reason not to start, and a running broker tries both again.
		_, _ = c.endStalledBackends(ctx)
		_, _ = c.CompleteUpgrade(ctx)
	}
	return nil
}

// Shared reports whether other brokers may use the catalog too.
func (c *Catalog) Shared() bool { return c.postgres }

// Close waits for the calls under way, but not for a COMMIT whose caller has stopped waiting.
func (c *Catalog) Close() error {
	close(c.closing)
	c.readers.close()
	c.writers.close()
	c.appenders.close()
	c.heartbeat.close()
	return c.db.Close()
}

// Observe registers a function that is given the new state of partitions whenever this process changes them.
// Commit is the exception: it returns them instead. Observe must be called before other goroutines use the catalog.
func (c *Catalog) Observe(observer func(Change)) { c.observer = observer }
