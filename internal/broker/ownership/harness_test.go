package ownership

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

var quiet = slog.New(slog.DiscardHandler)

// A broker is a real catalog and its guard. The tests run on synctest's clock.
type broker struct {
	t       *testing.T
	catalog *catalog.Catalog
	path    string
	bucket  store.Bucket
	guard   *Guard
	kill    func()
}

func open(t *testing.T, bucket store.Bucket, path string) *broker {
	c, err := catalog.OpenSQLite(t.Context(), path)
	require.NoError(t, err)
	b := &broker{t: t, catalog: c, path: path, bucket: bucket, kill: func() {}}
	t.Cleanup(func() {
		b.kill()
		require.NoError(t, c.Close())
	})
	return b
}

func newBroker(t *testing.T, bucket store.Bucket) *broker {
	return open(t, bucket, filepath.Join(t.TempDir(), "catalog"))
}

func running(t *testing.T, bucket store.Bucket) *broker {
	b := newBroker(t, bucket)
	require.NoError(t, b.start())
	return b
}

// start does what a broker's start does.
func (b *broker) start() error {
	identity, err := b.catalog.Identity(b.t.Context())
	require.NoError(b.t, err)
	require.NoError(b.t, b.catalog.BeginOwnership(b.t.Context()))
	b.guard = NewGuard(Options{Bucket: NewBucket(b.bucket, quiet), Catalog: b.catalog, Identity: identity, Log: quiet})
	if err := b.guard.Start(b.t.Context()); err != nil {
		return err
	}
	require.NoError(b.t, b.catalog.SetClaimed(b.t.Context(), identity))
	ctx, cancel := context.WithCancel(b.t.Context())
	var guarding sync.WaitGroup
	guarding.Go(func() { b.guard.Run(ctx) })
	b.kill = func() {
		cancel()
		guarding.Wait()
	}
	return nil
}

func (b *broker) stop() {
	b.kill()
	require.NoError(b.t, b.guard.Finish(b.t.Context()))
}

func (b *broker) change() {
	_, err := b.catalog.CreateTopic(b.t.Context(), topic.Topic{Name: rand.Text(), Partitions: 1})
	require.NoError(b.t, err)
}

// clone returns a broker that is not running, on a copy of the catalog's file.
func (b *broker) clone() *broker {
	path := filepath.Join(b.t.TempDir(), "catalog")
	db, err := sql.Open("sqlite", b.path+"?_pragma=busy_timeout(10000)")
	require.NoError(b.t, err)
	defer db.Close()
	_, err = db.ExecContext(b.t.Context(), "VACUUM INTO ?", path)
	require.NoError(b.t, err)
	return open(b.t, b.bucket, path)
}

func isTokenPut(c storetest.Call) bool { return c.Op == "Put" && strings.Contains(c.Key, ".token.") }
