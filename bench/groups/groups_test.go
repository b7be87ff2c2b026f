// Package groups_test measures share groups, the consumer protocol and quotas on a lone Yarder broker and on one Kafka broker.
// docs/performance.md has the method. Each benchmark prints its own table, so they are meant for -benchtime 1x.
package groups_test

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	runs = flag.Int("runs", 3, "how many backlogs a share group drains, and how many members join a settled group")
	// The default is longer than the 11 s over which Kafka averages a client's rate, and than two of a group's heartbeats.
	warmUp   = flag.Duration("warm-up", 12*time.Second, "how long a load runs before it is measured")
	measured = flag.Duration("measured", 12*time.Second, "how long a client over its quota is measured")
)

const (
	recordSize = 1000

	// These are the columns of a table.
	yarder = "Yarder"
	kafka  = "Kafka"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A system is one running broker, and the table that its figures go to.
type system struct {
	*testing.B
	name    string
	address string
	table   *figures.Table
}

// compare measures Yarder and then Kafka, each on empty directories and while the other is not running.
func compare(b *testing.B, table *figures.Table, measure func(system)) {
	b.Run(yarder, func(b *testing.B) {
		measure(system{B: b, name: yarder, address: rig.Serve(b).Address, table: table})
	})
	b.Run(kafka, func(b *testing.B) {
		measure(system{B: b, name: kafka, address: startKafka(b).Address, table: table})
	})
}

// compareAndPrint is compare for figures whose targets are ratios to Kafka's.
func compareAndPrint(b *testing.B, targets map[string]figures.Target, measure func(system)) {
	var table figures.Table
	compare(b, &table, measure)
	if !b.Failed() {
		table.Print(os.Stdout, targets)
	}
}

func startKafka(b *testing.B) *servers.Kafka {
	// This is Kafka's default, which the package servers lowers so that tests start sooner.
	settings := map[string]string{"share.coordinator.state.topic.num.partitions": "50"}
	broker, err := servers.StartKafka(b.Context(), servers.KafkaConfig{Dir: b.TempDir(), Tuned: true, Settings: settings})
	require.NoError(b, err)
	b.Cleanup(broker.Kill)
	return broker
}

func (s system) add(figure string, value float64) { s.table.Add(s.name, figure, value) }

// client returns a client that does not compress, and is closed when the system's part of the benchmark ends.
func (s system) client(opts ...kgo.Opt) *kgo.Client {
	common := []kgo.Opt{kgo.SeedBrokers(s.address), kgo.ProducerBatchCompression(kgo.NoCompression())}
	client, err := kgo.NewClient(append(common, opts...)...)
	require.NoError(s, err)
	s.Cleanup(client.Close)
	return client
}

func (s system) createTopic(name string, partitions int32) {
	_, err := kadm.NewClient(s.client()).CreateTopic(rig.Patient(s), partitions, 1, nil, name)
	require.NoError(s, err)
}
