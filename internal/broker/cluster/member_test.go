package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

var (
	self = catalog.Broker{ID: 1, Host: "self"}
	peer = catalog.Broker{ID: 2, Host: "peer"}
)

// A fakeCatalog has two brokers. The peer's heartbeats are made by the test.
type fakeCatalog struct {
	mu       sync.Mutex
	peerSeen time.Time
	outage   error
}

func (c *fakeCatalog) peerHeartbeat() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peerSeen = time.Now()
}

func (c *fakeCatalog) setOutage(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outage = err
}

func (c *fakeCatalog) Membership(context.Context) (catalog.Membership, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	brokers := []catalog.Registration{{Broker: self}, {Broker: peer, Silence: time.Since(c.peerSeen)}}
	return catalog.Membership{Brokers: brokers}, c.outage
}

func (c *fakeCatalog) Heartbeat(ctx context.Context, _ catalog.Broker, _ bool) (catalog.Registration, catalog.Membership, error) {
	membership, err := c.Membership(ctx)
	return catalog.Registration{Broker: self}, membership, err
}

func joinAndRun(t *testing.T) (*Member, *fakeCatalog) {
	c := &fakeCatalog{peerSeen: time.Now()}
	m, err := Join(t.Context(), c, self, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	go m.Run(t.Context())
	return m, c
}

func TestASilentBrokerIsDroppedAndComesBackWithItsNextHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, c := joinAndRun(t)
		time.Sleep(SessionTimeout - heartbeatInterval)
		assert.Equal(t, []catalog.Broker{self, peer}, m.Metadata().Brokers)

		time.Sleep(2 * heartbeatInterval)
		assert.Equal(t, []catalog.Broker{self}, m.Metadata().Brokers)

		c.peerHeartbeat()
		assert.Equal(t, []catalog.Broker{self, peer}, m.FreshMetadata(t.Context()).Brokers)
	})
}

func TestAfterAnOutageOfTheCatalogANewTermBeginsAndPeersGetTimeToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, c := joinAndRun(t)
		_, termBefore := m.Coordinates("group")
		c.setOutage(errors.New("down"))
		time.Sleep(2 * SessionTimeout)
		require.Error(t, m.HeartbeatError())
		for i := range 10 {
			held, _ := m.Coordinates(fmt.Sprint("group", i))
			assert.False(t, held)
		}

		c.setOutage(nil)
		time.Sleep(SessionTimeout / 2)
		require.NoError(t, m.HeartbeatError())
		_, term := m.Coordinates("group")
		assert.Greater(t, term, termBefore)
		assert.Equal(t, []catalog.Broker{self, peer}, m.Metadata().Brokers)

		time.Sleep(SessionTimeout)
		assert.Equal(t, []catalog.Broker{self}, m.Metadata().Brokers)
	})
}
