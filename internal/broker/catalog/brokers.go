package catalog

import (
	"cmp"
	"context"
	"time"
)

// A Broker is one of a cluster's, as clients are told of it.
type Broker struct {
	ID   int32
	Host string
	Port int32
	Rack string
}

// A Membership is a cluster at one time.
type Membership struct {
	Brokers []Registration // by id, without those that have left
	// Settings rises with each change of topics, ACLs or users.
	Settings int64
}

// A Registration is a broker, and how long ago it was last heard of.
type Registration struct {
	Broker
	Silence time.Duration
	// Disconnected says that the connection of its last beat has closed, as it does at once when a process is killed.
	Disconnected bool
}

// idLife is how long an address keeps its id after its broker has gone.
const idLife = 7 * 24 * time.Hour

func (t *tx) roster() (r Membership) {
	r.Brokers = all(t, func(p *Registration) []any {
		return []any{&p.ID, &p.Host, &p.Port, &p.Rack, &p.Silence, &p.Disconnected}
	},
		"SELECT id, host, port, rack, ("+databaseNow+" - seen_at) * 1000000, NOT EXISTS (SELECT FROM pg_stat_get_activity(CAST(backend AS INT)))"+
			" FROM brokers WHERE has_left = 0 ORDER BY id")
	t.row("SELECT value FROM counters WHERE name = 'settings'", nil, &r.Settings)
	return r
}

// Membership returns the cluster as it is now.
func (c *Catalog) Membership(ctx context.Context) (r Membership, err error) {
	err = c.read(ctx, func(t *tx) error {
		r = t.roster()
		return nil
	})
	return r, err
}

// Heartbeat records that a broker is there, or has left. It returns the broker with its id and the silence that this ends.
func (c *Catalog) Heartbeat(ctx context.Context, b Broker, left bool) (self Registration, r Membership, err error) {
	err = c.transact(ctx, c.heartbeat, "BEGIN", func(t *tx) error {
		var hadLeft bool
		self, t.repeatable = Registration{Broker: b, Silence: idLife}, true
		if !t.row("SELECT id, ("+databaseNow+" - seen_at) * 1000000, backend <> pg_backend_pid(), has_left FROM brokers WHERE host = ? AND port = ?"+forUpdate,
			[]any{b.Host, b.Port}, &self.ID, &self.Silence, &self.Disconnected, &hadLeft) {
			self.ID = cmp.Or(b.ID, int32(t.count("broker", 1)))
			t.exec("DELETE FROM brokers WHERE seen_at < "+databaseNow+" - ?", idLife.Milliseconds())
		}
		t.exec("INSERT INTO brokers VALUES (?, ?, ?, ?, "+databaseNow+", ?, pg_backend_pid())"+replaceBroker, self.ID, b.Host, b.Port, b.Rack, map[bool]int{true: 1}[left])
		r, t.newsworthy = t.roster(), b.ID == 0 || hadLeft != left
		return nil
	})
	if err != nil {
		c.database.distrust()
		c.breaker.open(err)
	} else {
		c.breaker.close()
	}
	return self, r, err
}

var replaceBroker = replacing("id", "rack", "seen_at", "has_left", "backend")

// changeSettings ends a change that every broker must load.
func (t *tx) changeSettings() {
	t.count("settings", 1)
	t.newsworthy = true
}
