package rig

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
)

// A Cluster is a set of Yarder brokers that reach their store and their database through fault proxies.
type Cluster struct {
	Store   *Store
	SQL     *faultproxy.SQL
	Brokers []*servers.Yarder
	// Catalog is what new brokers are given as --catalog.
	Catalog string

	t     testing.TB
	flags []string
}

// NewCluster returns a cluster that has no brokers yet. Grow starts them, each with these flags.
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
		broker := NewYarder(c.t, slices.Concat(c.flags, []string{"--catalog", c.Catalog, "--rack", rack})...)
		require.NoError(c.t, broker.Launch())
		c.Brokers = append(c.Brokers, broker)
	}

	for _, broker := range c.Brokers {
		require.NoError(c.t, broker.AwaitReady(c.t.Context()))
		Eventually(c.t, func(t *assert.CollectT) {
			alive, _ := servers.Metric(c.t.Context(), broker.HTTP, "yarder_cluster_brokers")
			assert.EqualValues(t, len(c.Brokers), alive)
		})
	}
	return c
}

// Addresses returns the address at which each broker serves Kafka's protocol.
func (c *Cluster) Addresses() []string {
	var addresses []string
	for _, broker := range c.Brokers {
		addresses = append(addresses, broker.Address)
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
	tool, err := servers.Start(cmd, filepath.Join(c.t.TempDir(), "log"))
	require.NoError(c.t, err)
	c.t.Cleanup(tool.Kill)
	return tool
}
