// Package tables_test measures table topics on a lone broker. docs/performance.md has the method.
// Each benchmark prints its own table, so they are meant for -benchtime 1x.
package tables_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	runs     = flag.Int("runs", 3, "how many times each figure is measured")
	measured = flag.Duration("measured", 20*time.Second, "how long a steady load is measured")
)

const (
	mebibyte  = 1 << 20
	topicName = "orders"
	yarder    = "Yarder"
	rowsTotal = `yarder_table_rows_total\{.*`
)

func TestMain(m *testing.M) { rig.Main(m) }

// A broker has a topic for Avro records, which is not a table yet.
type broker struct {
	*testing.B
	*servers.Yarder
	client *kgo.Client
	// values are sent in turn.
	values [][]byte
}

func startBroker(b *testing.B, partitions int32) *broker {
	registry := fmt.Sprint("127.0.0.1:", servers.FreePort())
	server := rig.Serve(b, "--schema-registry", registry)

	schemas, err := sr.NewClient(sr.URLs("http://" + registry))
	require.NoError(b, err)
	registered, err := schemas.CreateSchema(rig.Patient(b), topicName+"-value", sr.Schema{Schema: orderSchema})
	require.NoError(b, err)

	client, err := kgo.NewClient(kgo.SeedBrokers(server.Address), kgo.DefaultProduceTopic(topicName), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	require.NoError(b, err)
	b.Cleanup(client.Close)
	_, err = kadm.NewClient(client).CreateTopic(rig.Patient(b), partitions, 1, nil, topicName)
	require.NoError(b, err)
	return &broker{B: b, Yarder: server, client: client, values: orders(b, registered.ID)}
}

// enableTable makes the topic a table whose columns are the records' fields.
func (b *broker) enableTable(more map[string]string) {
	settings := rig.Merge(more, map[string]string{
		topic.TableEnable:    "true",
		topic.TableValueType: string(topic.FormatSchemaID),
		topic.TableTransform: string(topic.TransformFlatten),
	})
	var changes []kadm.AlterConfig
	for name, value := range settings {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	altered, err := kadm.NewClient(b.client).AlterTopicConfigs(rig.Patient(b.B), changes, topicName)
	require.NoError(b, err)
	require.NoError(b, altered[0].Err)
}

// fill produces a history, and then restarts the broker, so that the records are in the bucket and in no cache.
func (b *broker) fill(records int) (bytes int64) {
	for i := range records {
		value := b.values[i%len(b.values)]
		bytes += int64(len(value))
		b.client.Produce(b.Context(), kgo.SliceRecord(value), func(_ *kgo.Record, err error) { assert.NoError(b, err) })
	}
	require.NoError(b, b.client.Flush(rig.Patient(b.B)))
	b.Stop(rig.Patience)
	require.NoError(b, b.Start(b.Context()))
	return bytes
}

func (b *broker) metric(name string) float64 {
	value, err := servers.Metric(b.Context(), b.HTTP, name)
	require.NoError(b, err)
	return value
}

func (b *broker) awaitRows(records int) {
	hasAll := func() bool { return int(b.metric(rowsTotal)) == records }
	require.Eventually(b, hasAll, 3*time.Minute, 200*time.Millisecond)
}

// peakResident returns the most memory that the broker has had since its start, in MiB. It needs Linux.
func (b *broker) peakResident() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.PID()))
	require.NoError(b, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	return kibibytes / 1024
}
