// Package catalog is the broker's record of everything but the records' bytes, in
// SQLite or PostgreSQL. A commit here is what gives records their order.
//
// Each method is one SQL transaction. One that fails with a refusal has had no
// effect; after any other error the outcome is unknown. Rows are locked in one
// order: a transactional id, a group, an object, then partitions by id.
package catalog

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Catalog is safe for concurrent use.
type Catalog struct {
	db               *sql.DB
	postgres         bool
	readers, writers pool
	offsetWriters    *semaphore.Weighted // bounds the offset commits that use writers or wait for them
	observer         func([]Partition)
	changes          atomic.Int64
	suspension       atomic.Pointer[suspension]
	closing          chan struct{}

	// Only for SQLite.
	path        string
	file        os.FileInfo
	otherWriter *semaphore.Weighted // is held by the one write, other than appends, that may ask for the writer
	damage      atomic.Pointer[error]

	// Only for PostgreSQL.
	database  *Database
	appenders pool
	heartbeat pool // for beats, which wait for nothing else
	breaker   *breaker
	news      *news
	clock     atomic.Pointer[clockReading]
}

func (c *Catalog) open(ctx context.Context) error {
	c.observer = func([]Partition) {}
	c.closing = make(chan struct{})
	if err := c.migrate(ctx); err != nil {
		return errors.Join(err, c.Close())
	}
	// An empty transaction reads the clock for Now.
	if err := c.read(ctx, func(*tx) error { return nil }); err != nil {
		return errors.Join(err, c.Close())
	}
	return nil
}

// Shared reports whether other brokers may use the catalog too.
func (c *Catalog) Shared() bool { return c.postgres }

// Close waits for the calls under way, but not for a COMMIT that its caller has left.
func (c *Catalog) Close() error {
	close(c.closing)
	c.readers.close()
	c.writers.close()
	c.appenders.close()
	c.heartbeat.close()
	return c.db.Close()
}

// Observe has observer told the new state of partitions after each change but a
// Commit. It must be called before the catalog is shared.
func (c *Catalog) Observe(observer func([]Partition)) { c.observer = observer }

// An Identity ties a catalog to its prefix in a bucket.
type Identity struct {
	Cluster string
	// Incarnation changes with each restore, which tells an earlier broker to let go.
	Incarnation string
	Claimed     bool // the bucket has been given these
}

// Identity returns the catalog's identity, which the first call makes.
func (c *Catalog) Identity(ctx context.Context) (id Identity, err error) {
	err = c.tidy(ctx, func(t *tx) error {
		t.count("topic", 0) // a lock against another first call
		if !t.row("SELECT cluster, incarnation, marked FROM identity", nil, &id.Cluster, &id.Incarnation, &id.Claimed) {
			id = Identity{Cluster: topic.NewID().String(), Incarnation: topic.NewID().String()}
			t.exec("INSERT INTO identity VALUES (?, ?, 0)", id.Cluster, id.Incarnation)
		}
		return nil
	})
	return id, err
}

// SetClaimed records that the bucket bears id.
func (c *Catalog) SetClaimed(ctx context.Context, id Identity) error {
	return c.tidy(ctx, func(t *tx) error {
		t.count("topic", 0) // a lock against another call
		t.exec("DELETE FROM identity")
		t.exec("INSERT INTO identity VALUES (?, ?, 1)", id.Cluster, id.Incarnation)
		return nil
	})
}
