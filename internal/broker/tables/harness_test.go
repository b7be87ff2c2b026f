package tables_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/test/tablescan"
)

const (
	orders   = "orders"
	patience = 2 * time.Minute
)

// A harness is a lone broker with the topic orders, which has two partitions and is not a table yet.
type harness struct {
	*testing.T
	config broker.Config
	broker *brokertest.Broker
	client *kgo.Client
	files  *warehouse.Files
}

func start(t *testing.T, change ...func(*broker.Config)) *harness {
	t.Parallel()
	h := &harness{T: t, config: brokertest.Config(t, t.TempDir())}
	h.config.WAL = broker.BucketWAL
	for _, each := range change {
		each(&h.config)
	}
	h.launch()
	h.files = warehousetest.NewFiles(t, h.config.Store)
	h.createTopic()
	return h
}

func (h *harness) launch() {
	h.broker = brokertest.Start(h.T, h.config)
	h.client = h.connect()
}

func (h *harness) restart() {
	h.client.Close()
	h.broker.Stop()
	h.launch()
}

func (h *harness) connect(more ...kgo.Opt) *kgo.Client {
	client := h.broker.Client(append(more, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	h.Cleanup(client.Close)
	return client
}

func (h *harness) admin() *kadm.Client { return kadm.NewClient(h.client) }

func (h *harness) createTopic() {
	_, err := h.admin().CreateTopic(h.Context(), 2, 1, nil, orders)
	require.NoError(h, err)
}

// tryConfigure takes settings as NAME=VALUE, without AutoMQ's prefix.
func (h *harness) tryConfigure(settings ...string) kadm.AlterConfigsResponse {
	var changes []kadm.AlterConfig
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		changes = append(changes, kadm.AlterConfig{Name: "automq.table.topic." + name, Value: &value})
	}
	altered, err := h.admin().AlterTopicConfigs(h.Context(), changes, orders)
	require.NoError(h, err)
	return altered[0]
}

func (h *harness) configure(settings ...string) { require.NoError(h, h.tryConfigure(settings...).Err) }

func (h *harness) enable(format string, more ...string) {
	h.configure(append(more, "enable=true", "commit.interval.ms=1", "convert.value.type="+format)...)
}

func (h *harness) produce(partition int32, values ...string) {
	h.produceBy(h.client, partition, values...)
}

func (h *harness) produceBy(client *kgo.Client, partition int32, values ...string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: orders, Partition: partition, Value: []byte(value)})
	}
	require.NoError(h, client.ProduceSync(h.Context(), records...).FirstErr())
}

// sql changes the broker's catalog behind its back.
func (h *harness) sql(statement string) {
	db, err := sql.Open("sqlite", datadir.CatalogFile(h.config.Data)+"?_pragma=busy_timeout(60000)")
	require.NoError(h, err)
	defer db.Close()
	_, err = db.ExecContext(h.Context(), statement)
	require.NoError(h, err)
}

func (h *harness) eventually(check func(*assert.CollectT)) {
	h.Helper()
	require.EventuallyWithT(h, check, patience, 100*time.Millisecond)
}

func scan[T any](h *harness, t require.TestingT, name string) []T {
	rows, err := tablescan.Rows[T](h.Context(), h.broker.HTTP(), name, h.files)
	require.NoError(t, err)
	return rows
}

// awaitValues waits until a table of strings has exactly these values.
func (h *harness) awaitValues(wanted ...string) {
	h.Helper()
	h.eventually(func(c *assert.CollectT) {
		var values []string
		for _, row := range scan[tablescan.Record](h, c, orders) {
			values = append(values, *row.Value)
		}
		assert.ElementsMatch(c, wanted, values)
	})
}

// awaitNumbers is awaitValues for a table of flattened JSON with the field n.
func (h *harness) awaitNumbers(wanted ...int) {
	h.Helper()
	h.eventually(func(c *assert.CollectT) {
		var numbers []int
		for _, row := range scan[struct{ N int }](h, c, orders) {
			numbers = append(numbers, row.N)
		}
		assert.ElementsMatch(c, wanted, numbers)
	})
}

// awaitPage waits until a route of the console matches a regular expression.
func (h *harness) awaitPage(path, pattern string) {
	h.Helper()
	h.eventually(func(c *assert.CollectT) {
		_, body := h.broker.Get(path)
		assert.Regexp(c, pattern, body)
	})
}
