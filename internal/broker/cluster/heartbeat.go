package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

const (
	heartbeatInterval = 400 * time.Millisecond
	// heartbeatTimeout is how long the database may take over a heartbeat before it counts as unreachable.
	heartbeatTimeout = 3 * time.Second
)

// Run sends heartbeats until ctx ends.
func (m *Member) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { m.pauses.watch(ctx, m.log) })

	for ctx.Err() == nil {
		m.heartbeat(ctx)
		signal(m.heartbeatDone)
		select {
		case <-ctx.Done():
		case <-m.heartbeatWanted:
		case <-time.After(heartbeatInterval):
		}
	}
}

// AwaitHeartbeat returns true after the next heartbeat, whether or not that succeeds, and false once ctx has ended.
// Only one goroutine may call it.
func (m *Member) AwaitHeartbeat(ctx context.Context) bool {
	select {
	case <-m.heartbeatDone:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// HeartbeatNow has Run send the next heartbeat at once, which brings the Metadata up to date. It does not wait.
func (m *Member) HeartbeatNow() { signal(m.heartbeatWanted) }

// HeartbeatError returns why the last heartbeat failed, or nil.
func (m *Member) HeartbeatError() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.heartbeatErr
}

// Leave has clients sent to the other brokers, and reports whether there are any.
func (m *Member) Leave(ctx context.Context) bool {
	if m.alone {
		return false
	}
	m.left.Store(true)
	m.heartbeat(ctx)
	return !slices.Contains(m.Metadata().Brokers, m.Self)
}

func (m *Member) heartbeat(ctx context.Context) {
	noAnswer := errors.New("no answer within " + heartbeatTimeout.String())
	try, cancel := context.WithTimeoutCause(ctx, heartbeatTimeout, noAnswer)
	defer cancel()

	sent := time.Now()
	previous, membership, err := m.catalog.Heartbeat(try, m.Self, m.left.Load())
	if ctx.Err() != nil {
		// The broker is stopping, so a failure says nothing about the catalog.
		return
	}
	if err != nil {
		m.heartbeatFailed(err)
		return
	}
	if membership.EndedBackends > 0 {
		m.log.Warn("ended PostgreSQL backends that held locks for a broker that was cut off", "backends", membership.EndedBackends)
	}
	m.heartbeatSucceeded(previous, sent)
	m.updateMetadata(membership, sent)
}

func (m *Member) heartbeatFailed(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.heartbeatErr == nil {
		m.log.Error("the catalog does not answer, and clients are told to retry", "cause", err)
	}
	m.heartbeatErr = err
}

// heartbeatSucceeded is given this broker's registration as the heartbeat found it, which is how the others have seen it.
func (m *Member) heartbeatSucceeded(previous catalog.Registration, sent time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.heartbeatErr != nil {
		m.log.Info("the catalog answers again")
	}
	m.heartbeatErr = nil

	lookedGone := previous.Disconnected || previous.Silence >= SessionTimeout
	if lookedGone || m.sessionExpired() {
		m.term++
		m.keepBrokersUntil = time.Now().Add(SessionTimeout)
	}
	m.lastHeartbeat = sent
}

// signal leaves a signal in a channel, unless one is waiting there already.
func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
