package catalog

import (
	"cmp"
	"context"
	"time"
)

// A Broker is one of a cluster's brokers, as clients are told of it.
type Broker struct {
	ID int32
	// Host and Port are those of the first listener. A broker is known by them, and earlier releases read no others.
	Host string
	Port int32
	Rack string
	// Listeners is what Endpoints returns, as text so that brokers can be compared. It is "" for an earlier release.
	Listeners string
}

// A Membership is a cluster at one time.
type Membership struct {
	// Brokers are in order of id, without those that have left.
	Brokers []Registration
	// Settings rises with each change of topics, ACLs or users.
	Settings int64
	// EndedBackends is how many stalled backends a Heartbeat has ended (see stalled.go).
	EndedBackends int
}

// A Registration is a broker, and what is known of its last heartbeat.
type Registration struct {
	Broker
	// Silence is how long ago that was.
	Silence time.Duration
	// Disconnected says that the heartbeat's connection has closed, as it does at once when a process is killed.
	Disconnected bool
}

func (r *Registration) fields() []any {
	return []any{&r.ID, &r.Host, &r.Port, &r.Rack, &r.Listeners, (*int64)(&r.Silence), &r.Disconnected}
}

// brokerIDRetention is how long an address keeps its id after its broker has gone.
const brokerIDRetention = 7 * 24 * time.Hour

// silenceNanos is the time since a broker's last heartbeat, in the unit of time.Duration.
const silenceNanos = "(" + databaseNow + " - seen_at) * 1000000"

func (t *tx) membership() Membership {
	const query = `SELECT id, host, port, rack, listeners, ` + silenceNanos + `,
			NOT EXISTS (SELECT FROM pg_stat_get_activity(CAST(backend AS INT)))
		FROM brokers WHERE has_left = 0 ORDER BY id`
	var membership Membership
	t.counterLater("settings", &membership.Settings)
	membership.Brokers = queryAll(t, (*Registration).fields, query)
	return membership
}

// Membership returns the cluster as it is now. It is only for PostgreSQL.
func (c *Catalog) Membership(ctx context.Context) (membership Membership, err error) {
	err = c.read(ctx, func(t *tx) error {
		membership = t.membership()
		return nil
	})
	return membership, err
}

// Heartbeat records that a broker is running, or has left. A broker that has no id yet is given one.
// self is the broker as it was before this heartbeat, so its Silence is the gap that this heartbeat ends.
//
// The result also opens or closes the circuit breaker. Heartbeat is only for PostgreSQL.
func (c *Catalog) Heartbeat(ctx context.Context, b Broker, left bool) (self Registration, membership Membership, err error) {
	var ended int
	if c.suspectsStall.Load() {
		// If the database is at fault, the heartbeat fails too. No other failure must keep it from being sent.
		ended, _ = c.endStalledBackends(ctx)
	}

	var suspects bool
	err = c.transact(ctx, c.heartbeat, "BEGIN", func(t *tx) error {
		t.idempotent = true
		var hadLeft bool
		self, hadLeft = t.lockRegistration(b)
		t.saveHeartbeat(self.Broker, left, c.process)
		t.scanLater(selectSuspects, nil, []any{&suspects}, func() {})
		membership = t.membership()
		t.membershipChanged = b.ID == 0 || hadLeft != left
		return nil
	})
	c.suspectsStall.Store(suspects || err != nil)
	if err != nil {
		c.heartbeatsSince.Store(nil)
		c.database.distrustPrimary()
		c.breaker.open(err)
		return self, membership, err
	}

	if c.heartbeatsSince.Load() == nil || self.Disconnected || self.Silence >= steadyHeartbeats {
		c.heartbeatsSince.Store(new(time.Now()))
	}
	c.breaker.close()
	membership.EndedBackends = ended
	return self, membership, nil
}

// lockRegistration finds a broker by its address. For a new address it draws an id, and deletes brokers that are long gone.
func (t *tx) lockRegistration(b Broker) (self Registration, hadLeft bool) {
	const query = `SELECT id, ` + silenceNanos + `, backend <> pg_backend_pid(), has_left <> 0
		FROM brokers WHERE host = ? AND port = ?` + forUpdate
	self = Registration{Broker: b, Silence: brokerIDRetention}
	if t.scanRow(query, []any{b.Host, b.Port}, &self.ID, (*int64)(&self.Silence), &self.Disconnected, &hadLeft) {
		return self, hadLeft
	}

	newID := int32(t.addToCounter("broker", 1))
	self.ID = cmp.Or(b.ID, newID)
	t.exec("DELETE FROM brokers WHERE seen_at < "+databaseNow+" - ?", brokerIDRetention.Milliseconds())
	return self, false
}

var upsertBroker = onConflictUpdate("id", "rack", "seen_at", "has_left", "backend", "format", "process", "listeners")

func (t *tx) saveHeartbeat(b Broker, left bool, process int32) {
	hasLeft := 0
	if left {
		hasLeft = 1
	}
	t.exec("INSERT INTO brokers VALUES (?, ?, ?, ?, "+databaseNow+", ?, pg_backend_pid(), ?, ?, ?)"+upsertBroker,
		b.ID, b.Host, b.Port, b.Rack, hasLeft, currentFormat, process, b.Listeners)
}

// markSettingsChanged has every broker load the topics, ACLs and users again.
func (t *tx) markSettingsChanged() {
	t.addToCounter("settings", 1)
	t.membershipChanged = true
}

// LastUse is how a cluster's brokers left its catalog.
type LastUse struct {
	// At is the time of the last heartbeat, or zero if no broker has served it.
	At time.Time
	// Stopped says that every broker that was running then has left, as it does at SIGTERM.
	Stopped bool
}

// LastUse returns how the brokers left the catalog. One that had been silent for lapse by then does not count as running.
func (c *Catalog) LastUse(ctx context.Context, lapse time.Duration) (use LastUse, err error) {
	err = c.read(ctx, func(t *tx) error {
		use = LastUse{}
		var lastSeen int64
		if t.scanRow("SELECT seen_at FROM brokers ORDER BY seen_at DESC LIMIT 1", nil, &lastSeen) {
			use.At = time.UnixMilli(lastSeen).UTC()
			use.Stopped = !t.exists("SELECT 1 FROM brokers WHERE has_left = 0 AND seen_at > ?", lastSeen-lapse.Milliseconds())
		}
		return nil
	})
	return use, err
}

// HasConnectedBrokers reports whether a broker is connected to the catalog's database.
func (c *Catalog) HasConnectedBrokers(ctx context.Context) (connected bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		connected = t.hasConnectedBrokers()
		return nil
	})
	return connected, err
}

// hasConnectedBrokers compares the database's name too, so that a copy does not count the brokers of its original.
func (t *tx) hasConnectedBrokers() bool {
	const query = `SELECT 1 FROM brokers JOIN pg_stat_activity ON pid = backend
		WHERE has_left = 0 AND datname = current_database() AND pid <> pg_backend_pid() LIMIT 1`
	return t.postgres && t.exists(query)
}
