// Package cluster keeps a broker's place among those that share a catalog.
//
// Brokers never talk to each other, and may disagree for a moment on who is alive.
// That only decides who is asked to do what; the catalog keeps it safe for anyone to.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	beatEvery = 400 * time.Millisecond
	// SessionTimeout is the silence after which a broker counts as gone, unless the database has seen it go.
	SessionTimeout = 2 * time.Second
	// beatTimeout is how long the database may take over a beat before it counts as unreachable.
	beatTimeout = 3 * time.Second
	lookTimeout = time.Second
)

// A Member is this broker. It is safe for concurrent use.
type Member struct {
	Self          catalog.Broker
	catalog       *catalog.Catalog // nil if it is alone
	log           *slog.Logger
	view          atomic.Pointer[Metadata]
	hurry, beaten chan struct{}
	left          atomic.Bool

	mu      sync.Mutex
	asked   time.Time // when the view's roster was asked for
	heard   time.Time // when the last beat that succeeded began
	doubt   time.Time // until then, the others' silence may have had the same cause as its own
	term    int64
	trouble error

	ticked, woke atomic.Pointer[time.Time]
}

// Alone returns the only broker of a catalog.
func Alone(self catalog.Broker) *Member {
	self.ID = 1
	m := &Member{Self: self}
	m.view.Store(newView([]catalog.Broker{self}))
	return m
}

// Join gives a broker its id, and sends clients to it. The caller must call Run.
func Join(ctx context.Context, c *catalog.Catalog, self catalog.Broker, log *slog.Logger) (*Member, error) {
	asked := time.Now()
	was, roster, err := c.Heartbeat(ctx, self, false)
	if err != nil {
		return nil, err
	}
	m := &Member{Self: was.Broker, catalog: c, log: log, hurry: make(chan struct{}, 1), beaten: make(chan struct{}, 1), heard: asked}
	m.view.Store(&Metadata{})
	m.woke.Store(&asked)
	m.ticked.Store(new(time.Now()))
	m.adopt(roster, asked)
	return m, nil
}

// Run keeps the broker registered until ctx ends.
func (m *Member) Run(ctx context.Context) {
	var ticking sync.WaitGroup
	defer ticking.Wait()
	ticking.Go(func() { m.tick(ctx) })
	for ctx.Err() == nil {
		m.beat(ctx)
		signal(m.beaten)
		select {
		case <-ctx.Done():
		case <-m.hurry:
		case <-time.After(beatEvery):
		}
	}
}

// AwaitHeartbeat is for one caller, who acts on each new view. It returns false once ctx has ended.
func (m *Member) AwaitHeartbeat(ctx context.Context) bool {
	select {
	case <-m.beaten:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// HeartbeatNow has the view brought up to date soon.
func (m *Member) HeartbeatNow() { signal(m.hurry) }

// Leave sends clients elsewhere, and reports whether there is anywhere else.
func (m *Member) Leave(ctx context.Context) bool {
	if m.catalog == nil {
		return false
	}
	m.left.Store(true)
	m.beat(ctx)
	return !slices.Contains(m.Metadata().Brokers, m.Self)
}

func (m *Member) beat(running context.Context) {
	ctx, cancel := context.WithTimeoutCause(running, beatTimeout, errors.New("no answer within "+beatTimeout.String()))
	defer cancel()
	asked := time.Now()
	was, roster, err := m.catalog.Heartbeat(ctx, m.Self, m.left.Load())
	if running.Err() != nil {
		return
	}
	m.mu.Lock()
	if err != nil && m.trouble == nil {
		m.log.Error("the catalog does not answer, and clients are told to retry", "cause", err)
	} else if err == nil && m.trouble != nil {
		m.log.Info("the catalog answers again")
	}
	if m.trouble = err; err == nil {
		if was.Disconnected || max(was.Silence, time.Since(m.heard)) >= SessionTimeout {
			m.term, m.doubt = m.term+1, time.Now().Add(SessionTimeout)
		}
		m.heard = asked
	}
	m.mu.Unlock()
	if err == nil {
		m.adopt(roster, asked)
	}
}

func (m *Member) adopt(roster catalog.Membership, asked time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if asked.Before(m.asked) {
		return
	}
	old, doubting := m.Metadata(), time.Now().Before(m.doubt) || time.Since(m.heard) >= SessionTimeout ||
		slices.ContainsFunc(roster.Brokers, func(b catalog.Registration) bool { return b.ID == m.Self.ID && b.Disconnected })
	var alive []catalog.Broker
	for _, b := range roster.Brokers {
		if b.Silence < SessionTimeout && !b.Disconnected || doubting && slices.Contains(old.Brokers, b.Broker) {
			alive = append(alive, b.Broker)
		}
	}
	if len(alive) == 0 {
		alive = append(alive, m.Self)
	}
	v := newView(alive)
	if m.asked, v.Settings = asked, roster.Settings; slices.Equal(alive, old.Brokers) {
		v.Changed = old.Changed
	} else {
		m.log.Info("the cluster has changed", "brokers", alive)
	}
	m.view.Store(v)
}

// Metadata returns the cluster as it was a moment ago.
func (m *Member) Metadata() *Metadata { return m.view.Load() }

// FreshMetadata returns the cluster as it is now, if the catalog says so soon.
func (m *Member) FreshMetadata(ctx context.Context) *Metadata {
	if m.catalog != nil {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		asked := time.Now()
		if roster, err := m.catalog.Membership(ctx); err == nil {
			m.adopt(roster, asked)
		}
	}
	return m.Metadata()
}

// HeartbeatError returns why the last beat failed, or nil.
func (m *Member) HeartbeatError() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.trouble
}

// Coordinates reports whether a group or a job is this broker's. The term changes whenever it may have been another's meanwhile.
func (m *Member) Coordinates(name string) (held bool, term int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.catalog == nil || time.Since(m.heard) < SessionTimeout && m.Metadata().Coordinator(name, "").ID == m.Self.ID, m.term
}

// Leads reports whether a partition is this broker's to put into segments.
func (m *Member) Leads(id topic.Partition) bool { return m.Metadata().Leader(id, "").ID == m.Self.ID }

// tick notices when the process has stood still.
func (m *Member) tick(ctx context.Context) {
	for deadline.Sleep(ctx, beatEvery/2) == nil {
		now := time.Now()
		if still := now.Sub(*m.ticked.Load()); still >= SessionTimeout {
			m.woke.Store(&now)
			m.log.Warn("this process stood still, so it drops its connections and their stale requests", "for", still.Round(time.Millisecond))
		}
		m.ticked.Store(&now)
	}
}

// PausedSince reports whether the process has been frozen for long enough that clients may have gone elsewhere.
func (m *Member) PausedSince(t time.Time) bool {
	return m.catalog != nil && (time.Since(*m.ticked.Load()) >= SessionTimeout || m.woke.Load().After(t))
}
