package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// SessionTimeout is the silence after which a broker counts as gone, unless the database has seen it go earlier.
	SessionTimeout = 2 * time.Second
	// freshMetadataTimeout is how long FreshMetadata waits for the catalog.
	freshMetadataTimeout = time.Second
)

// A Member is this broker's place in its cluster. It is safe for concurrent use.
type Member struct {
	Self catalog.Broker

	// alone says that the catalog is not shared. Such a Member sends no heartbeats, and its Metadata never changes.
	alone    bool
	catalog  Catalog
	log      *slog.Logger
	metadata atomic.Pointer[Metadata]
	left     atomic.Bool
	pauses   pauseDetector

	// Each of these channels holds at most one signal.
	heartbeatWanted chan struct{}
	heartbeatDone   chan struct{}

	mu sync.Mutex // guards the fields below, and changes of metadata
	// metadataAsOf is when the membership behind metadata was asked for.
	metadataAsOf time.Time
	// lastHeartbeat is when the last heartbeat that succeeded was sent.
	lastHeartbeat time.Time
	// heartbeatErr is the result of the last heartbeat.
	heartbeatErr error
	// term rises whenever the others may have counted this broker as gone.
	term int64
	// keepBrokersUntil ends the time after such a gap in which no broker is dropped.
	keepBrokersUntil time.Time
}

// Alone returns the only broker of a catalog.
func Alone(self catalog.Broker) *Member {
	self.ID = 1
	m := &Member{Self: self, alone: true}
	metadata := newMetadata([]catalog.Broker{self})
	metadata.addListenerViews(self)
	m.metadata.Store(metadata)
	return m
}

// Join sends a first heartbeat, which gives the broker its id and has the others send clients to it.
// The caller must then call Run.
func Join(ctx context.Context, c Catalog, self catalog.Broker, log *slog.Logger) (*Member, error) {
	sent := time.Now()
	registration, membership, err := c.Heartbeat(ctx, self, false)
	if err != nil {
		return nil, err
	}

	m := &Member{
		Self:            registration.Broker,
		catalog:         c,
		log:             log,
		heartbeatWanted: make(chan struct{}, 1),
		heartbeatDone:   make(chan struct{}, 1),
		lastHeartbeat:   sent,
	}
	m.pauses.init(sent)
	m.metadata.Store(&Metadata{})
	m.updateMetadata(membership, sent)
	return m, nil
}

// Metadata returns the cluster as it was a moment ago.
func (m *Member) Metadata() *Metadata { return m.metadata.Load() }

// FreshMetadata returns the cluster as it is now. If the catalog does not answer soon, it is the same as Metadata.
func (m *Member) FreshMetadata(ctx context.Context) *Metadata {
	if m.alone {
		return m.Metadata()
	}
	ctx, cancel := context.WithTimeout(ctx, freshMetadataTimeout)
	defer cancel()

	asked := time.Now()
	if membership, err := m.catalog.Membership(ctx); err == nil {
		m.updateMetadata(membership, asked)
	}
	return m.Metadata()
}

// Coordinates reports whether a group or a job is this broker's.
// The term changes whenever it may have been another broker's in the meantime.
func (m *Member) Coordinates(name string) (held bool, term int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.alone:
		return true, m.term
	case m.sessionExpired():
		return false, m.term
	default:
		return m.Metadata().Coordinator(name, "").ID == m.Self.ID, m.term
	}
}

// Leads reports whether this broker is the one to rewrite a partition's records as packs.
func (m *Member) Leads(id topic.Partition) bool {
	return m.Metadata().Leader(id, "").ID == m.Self.ID
}

// sessionExpired reports whether the others may count this broker as gone by now. The caller holds m.mu.
func (m *Member) sessionExpired() bool { return time.Since(m.lastHeartbeat) >= SessionTimeout }

// updateMetadata takes in a membership that was asked for at asOf, unless one that was asked for later has overtaken it.
func (m *Member) updateMetadata(membership catalog.Membership, asOf time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if asOf.Before(m.metadataAsOf) {
		return
	}
	m.metadataAsOf = asOf

	old := m.Metadata()
	next := newMetadata(m.aliveBrokers(membership, old.Brokers))
	next.Settings = membership.Settings
	if slices.Equal(next.Brokers, old.Brokers) {
		next.Changed = old.Changed
	} else {
		m.log.Info("the cluster has changed", "brokers", next.Brokers)
	}
	next.addListenerViews(m.Self)
	m.metadata.Store(next)
}

// aliveBrokers returns the brokers that clients may be sent to, given those that were before. The caller holds m.mu.
func (m *Member) aliveBrokers(membership catalog.Membership, before []catalog.Broker) []catalog.Broker {
	dropNone := m.wasCutOff(membership)
	var alive []catalog.Broker
	for _, b := range membership.Brokers {
		inSession := b.Silence < SessionTimeout && !b.Disconnected
		kept := dropNone && slices.Contains(before, b.Broker)
		if inSession || kept {
			alive = append(alive, b.Broker)
		}
	}
	if len(alive) == 0 {
		// Clients must be told of some broker, even by the last one while it leaves.
		return []catalog.Broker{m.Self}
	}
	return alive
}

// wasCutOff reports whether this broker is or has just been out of touch with the catalog itself,
// so that the others' silence may have the same cause. The caller holds m.mu.
func (m *Member) wasCutOff(membership catalog.Membership) bool {
	if time.Now().Before(m.keepBrokersUntil) || m.sessionExpired() {
		return true
	}
	return slices.ContainsFunc(membership.Brokers, func(b catalog.Registration) bool {
		return b.ID == m.Self.ID && b.Disconnected
	})
}
