// Package tables_test writes table topics through a broker, and reads them with Iceberg's own libraries.
package tables_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tables/readers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, rig.Parallel(4)) }

// promptJournal shortens the wait of a table's commit for the bucket's journal.
const promptJournal = "--wal-file-age=100ms"

// A user produces to a broker, and watches its tables in the namespace "default".
type user struct {
	*testing.T
	client  *kgo.Client
	admin   *kadm.Client
	catalog readers.Catalog
}

func newUser(t *testing.T, broker *servers.Yarder, opts ...kgo.Opt) *user {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(broker.Address),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(10*time.Millisecond),
	)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &user{T: t, client: client, admin: kadm.NewClient(client), catalog: readers.Of(broker)}
}

// jsonTable returns the settings of a table that has a column for each field of a JSON value.
func jsonTable(more ...map[string]string) map[string]string {
	return rig.Merge(map[string]string{
		topic.TableEnable:         "true",
		topic.TableCommitInterval: "1000",
		topic.TableValueType:      "json",
		topic.TableTransform:      "flatten",
	}, rig.Merge(more...))
}

func (u *user) createTopic(name string, settings map[string]string) {
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	_, err := u.admin.CreateTopic(rig.Patient(u), 3, 1, configs, name)
	require.NoError(u, err)
}

func (u *user) alterTopic(name string, settings map[string]string) {
	var changes []kadm.AlterConfig
	for key, value := range settings {
		changes = append(changes, kadm.AlterConfig{Name: key, Value: &value})
	}
	results, err := u.admin.AlterTopicConfigs(rig.Patient(u), changes, name)
	require.NoError(u, err)
	require.NoError(u, results[0].Err)
}

func (u *user) produce(name, key, value string) *kgo.Record {
	record := kgo.KeyStringRecord(key, value)
	record.Topic = name
	record.Headers = []kgo.RecordHeader{{Key: "from", Value: []byte("me")}}
	require.NoError(u, u.client.ProduceSync(rig.Patient(u), record).FirstErr())
	return record
}

// produceNumbers produces {"n": N} for each number from first up to end, and returns the column that they make.
func (u *user) produceNumbers(name string, first, end int64) (rows []readers.Row) {
	for n := first; n < end; n++ {
		u.produce(name, fmt.Sprint(n), fmt.Sprintf(`{"n": %d}`, n))
		rows = append(rows, readers.Row{"n": n})
	}
	return rows
}

// ask sends a request about a table to the catalog.
func (u *user) ask(t require.TestingT, method, name string) (status int, body string) {
	request, err := http.NewRequestWithContext(rig.Patient(u), method, u.catalog["uri"]+"/v1/namespaces/default/tables/"+name, nil)
	require.NoError(t, err)
	if u.catalog["user"] != "" {
		request.SetBasicAuth(u.catalog["user"], u.catalog["password"])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func (u *user) loadTable(t require.TestingT, name string) *warehouse.Table {
	status, body := u.ask(t, http.MethodGet, name)
	require.Equal(t, http.StatusOK, status, body)
	var answer struct{ Metadata json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(body), &answer))
	metadata, err := table.ParseMetadataBytes(answer.Metadata)
	require.NoError(t, err)
	return &warehouse.Table{Metadata: metadata}
}

// awaitTable returns a topic's table once that covers every record.
func (u *user) awaitTable(name string) (loaded *warehouse.Table) {
	u.Helper()
	ends, err := u.admin.ListEndOffsets(rig.Patient(u), name)
	require.NoError(u, err)
	var want int64
	ends.Each(func(end kadm.ListedOffset) { want += end.Offset })

	rig.Eventually(u.T, func(t *assert.CollectT) {
		loaded = u.loadTable(t, name)
		covered, err := snapshots.Covered(loaded)
		require.NoError(t, err)
		var got int64
		for _, offsets := range covered {
			for _, offset := range offsets {
				got += offset
			}
		}
		assert.Equal(t, want, got)
	})
	return loaded
}

// dropTable tries again, since a commit that was under way when the topic was changed makes a drop fail.
func (u *user) dropTable(nameAndQuery string) {
	rig.Eventually(u.T, func(t *assert.CollectT) {
		status, body := u.ask(t, http.MethodDelete, nameAndQuery)
		assert.Equal(t, http.StatusNoContent, status, body)
	})
}

// valuesOf returns the rows without the columns that the broker adds.
func valuesOf(rows []readers.Row) (values []readers.Row) {
	for _, row := range rows {
		value := readers.Row{}
		for column := range row {
			if !strings.HasPrefix(column, "_kafka_") {
				value[column] = row[column]
			}
		}
		values = append(values, value)
	}
	return values
}
