package torture

import (
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A member is one server of a pair, with the proxy through which brokers reach it.
type member struct {
	*servers.Postgres
	proxy *faultproxy.SQL
}

// A pair is a primary and its synchronous standby. After a failover the old primary's proxy leads to the new standby,
// so that the brokers' two hosts stay the same.
type pair struct {
	t *testing.T
	// database is the catalog's URL on the first primary.
	database string

	// mu is held throughout each fault and each dump, because a failover changes primary and standby.
	mu               sync.Mutex
	primary, standby member
}

// startPair returns a pair and a cluster on it, which has no brokers yet.
func startPair(t *testing.T, flags ...string) (*pair, *rig.Cluster) {
	primary := rig.OwnPostgres(t)
	database, err := primary.NewDatabase(t.Context())
	require.NoError(t, err)
	standby := rig.SynchronousStandby(t, primary)
	cluster := rig.NewCluster(t, rig.Seaweed, database, flags...)

	p := &pair{
		t:        t,
		database: database,
		primary:  member{Postgres: primary, proxy: cluster.SQL},
		standby:  member{Postgres: standby, proxy: faultproxy.StartSQL(standby.SameDatabase(database))},
	}
	t.Cleanup(p.standby.proxy.Close)
	cluster.Catalog = servers.WithHosts(p.primary.proxy.URL, p.standby.proxy.URL)
	return p, cluster
}

func (p *pair) faults() map[string]fault {
	ctx := p.t.Context()
	faults := map[string]fault{}
	add := func(name string, f func(time.Duration)) {
		faults[name] = func(d time.Duration, _ *servers.Yarder) {
			p.mu.Lock()
			defer p.mu.Unlock()
			f(d)
		}
	}

	add("database crashed", func(time.Duration) { assert.NoError(p.t, p.primary.Crash(ctx)) })
	add("database silent", func(d time.Duration) {
		p.primary.proxy.Silent.Store(true)
		time.Sleep(d)
		p.primary.proxy.Silent.Store(false)
	})
	add("replies to COMMIT lost", func(d time.Duration) {
		p.primary.proxy.LoseEvery.Store(7)
		time.Sleep(d)
		p.primary.proxy.LoseEvery.Store(0)
	})
	add("standby cut off", func(d time.Duration) {
		assert.NoError(p.t, p.standby.Disconnect(ctx))
		time.Sleep(d)
		assert.NoError(p.t, p.standby.Reconnect(ctx))
	})
	add("standby cut off and promoted, beside a primary that runs on", func(d time.Duration) {
		assert.NoError(p.t, p.standby.Disconnect(ctx))
		time.Sleep(brokersGiveUp + d/2)
		p.failOver(d / 2)
	})
	add("standby cut off and promoted, after the primary has restarted", func(d time.Duration) {
		assert.NoError(p.t, p.standby.Disconnect(ctx))
		time.Sleep(d / 2)
		assert.NoError(p.t, p.primary.Crash(ctx))
		time.Sleep(d / 2)
		p.primary.Shutdown()
		p.failOver(0)
	})
	add("standby promoted, as the primary has fallen silent", func(d time.Duration) {
		silent := p.primary.proxy
		silent.Silent.Store(true)
		p.failOver(brokersGiveUp + d/2)
		silent.Silent.Store(false)
	})
	return faults
}

// brokersGiveUp is a little longer than a broker waits for its heartbeat.
const brokersGiveUp = 4 * time.Second

// failOver promotes the standby, leaves the old primary as it is for a while, and then replaces it by a new standby.
func (p *pair) failOver(delay time.Duration) {
	ctx := p.t.Context()
	require.NoError(p.t, p.standby.Promote(ctx))
	time.Sleep(delay)

	old := p.primary
	old.Shutdown()
	assert.NotContains(p.t, old.Log(), "canceling wait for synchronous replication")
	assert.NoError(p.t, os.RemoveAll(old.Dir))

	p.primary = p.standby
	p.standby = member{Postgres: rig.SynchronousStandby(p.t, p.primary.Postgres), proxy: old.proxy}
	p.standby.proxy.Redirect(p.standby.Address)
	// What was committed while there was no standby must be there before the next failover.
	assert.NoError(p.t, p.standby.CatchUp(ctx))
}

// destroy ends both servers at once, and removes their files.
func (p *pair) destroy() {
	for _, m := range []member{p.primary, p.standby} {
		m.Shutdown()
		assert.NoError(p.t, os.RemoveAll(m.Dir))
	}
}

// replace starts two new servers behind the proxies, with an empty database. It returns that database's URL.
func (p *pair) replace() string {
	p.primary.Postgres = rig.OwnPostgres(p.t)
	require.NoError(p.t, p.primary.Exec(p.t.Context(), "CREATE DATABASE "+path.Base(strings.Split(p.database, "?")[0])))
	p.standby.Postgres = rig.SynchronousStandby(p.t, p.primary.Postgres)
	for _, m := range []member{p.primary, p.standby} {
		m.proxy.Redirect(m.Address)
	}
	return p.primary.SameDatabase(p.database)
}

// dump returns the URL of a copy of the catalog, in a database of another server.
func (p *pair) dump() (copied string, drop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()

	elsewhere := rig.SharedPostgres(p.t)
	// Just after a restore, brokers alter several tables in one transaction, with which pg_dump can deadlock.
	// These servers look for deadlocks sooner than the brokers give up their locks.
	file, err := elsewhere.Dump(p.t.Context(), p.primary.SameDatabase(p.database))
	for err != nil && strings.Contains(err.Error(), "deadlock detected") {
		file, err = elsewhere.Dump(p.t.Context(), p.primary.SameDatabase(p.database))
	}
	require.NoError(p.t, err)
	defer os.Remove(file)
	copied, err = elsewhere.RestoreDump(p.t.Context(), file)
	require.NoError(p.t, err)

	var name string
	require.NoError(p.t, servers.SQL(p.t.Context(), copied, "SELECT current_database()", &name))
	drop = func() { assert.NoError(p.t, elsewhere.Exec(p.t.Context(), "DROP DATABASE "+name+" WITH (FORCE)")) }
	return copied, drop
}

func (p *pair) lostReplies() int64 { return p.primary.proxy.Lost.Load() + p.standby.proxy.Lost.Load() }
