package rig

import (
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
)

// A Cluster is brokers that reach their store and their database through fault proxies.
type Cluster struct {
	Store   *Store
	SQL     *faultproxy.SQL
	Brokers []*servers.Yarder
	// Catalog is what new brokers are given as --catalog.
	Catalog string

	t     testing.TB
	flags []string
}

// NewCluster returns one with no brokers yet.
func NewCluster(t testing.TB, server Server, database string, flags ...string) *Cluster {
	c := &Cluster{Store: NewStore(t, server), SQL: faultproxy.StartSQL(database), t: t}
	t.Cleanup(c.SQL.Close)
	c.Catalog = c.SQL.URL
	c.flags = slices.Concat(flags, []string{"--store", c.Store.StoreURL(c.Store.Proxy.URL, "kafka")})
	return c
}

// Grow starts a broker in each of the racks, all at once, and waits until every broker knows of all.
func (c *Cluster) Grow(racks ...string) *Cluster {
	c.t.Helper()
	for _, rack := range racks {
		y := NewYarder(c.t, slices.Concat(c.flags, []string{"--catalog", c.Catalog, "--rack", rack})...)
		require.NoError(c.t, y.Launch())
		c.Brokers = append(c.Brokers, y)
	}
	for _, y := range c.Brokers {
		require.NoError(c.t, y.AwaitReady(c.t.Context()))
		Eventually(c.t, func(t *assert.CollectT) {
			alive, _ := servers.Metric(c.t.Context(), y.HTTP, "yarder_cluster_brokers")
			assert.EqualValues(t, len(c.Brokers), alive)
		})
	}
	return c
}

// Addresses returns the brokers'.
func (c *Cluster) Addresses() (addresses []string) {
	for _, y := range c.Brokers {
		addresses = append(addresses, y.Address)
	}
	return addresses
}

// Client returns a client on franz-go's defaults, which is closed when the test ends.
func (c *Cluster) Client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(c.Addresses()...)}, opts...)...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// StartTool runs a KafkaCommand on a topic of the cluster, until the test ends.
func (c *Cluster) StartTool(topic, line string) *servers.Process {
	cmd := KafkaCommand(c.t, line+" --topic "+topic+" --bootstrap-server "+strings.Join(c.Addresses(), ","))
	p, err := servers.Start(cmd, filepath.Join(c.t.TempDir(), "log"))
	require.NoError(c.t, err)
	c.t.Cleanup(p.Kill)
	return p
}

// A Wire is one connection to a broker, with no client's retries or routing.
type Wire struct {
	net.Conn
	ClientID string
}

// Dial returns a Wire that is closed when the test ends.
func Dial(t testing.TB, address string) *Wire {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &Wire{Conn: conn}
}

// Send writes a request in the version that it has.
func (w *Wire) Send(request kmsg.Request) error {
	_, err := w.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(w.ClientID)).AppendRequest(nil, request, 1))
	return err
}

// Receive returns the next answer, after its size.
func (w *Wire) Receive() ([]byte, error) {
	var size uint32
	_ = w.SetReadDeadline(time.Now().Add(Patience))
	if err := binary.Read(w, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	answer := make([]byte, size)
	_, err := io.ReadFull(w, answer)
	return answer, err
}

// Answer decodes the next answer, which is to this request.
func Answer[R kmsg.Response](t require.TestingT, w *Wire, request kmsg.Request) R {
	data, err := w.Receive()
	require.NoError(t, err)
	if data = data[4:]; request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		data = data[1:]
	}
	response := request.ResponseKind()
	require.NoError(t, response.ReadFrom(data))
	return response.(R)
}

// Ask sends a request and returns its answer.
func Ask[R kmsg.Response](t require.TestingT, w *Wire, request kmsg.Request) R {
	require.NoError(t, w.Send(request))
	return Answer[R](t, w, request)
}
