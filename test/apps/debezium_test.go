//go:build apps

package apps_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tablescan"
)

func TestDebeziumDeliversEveryRowAtLeastOnce(t *testing.T) {
	t.Parallel()
	postgres := rig.OwnPostgres(t)
	require.NoError(t, postgres.Set(t.Context(), "wal_level", "logical"))
	require.NoError(t, postgres.Restart(t.Context()))
	require.NoError(t, postgres.Exec(t.Context(), "CREATE TABLE orders (id integer PRIMARY KEY)"))

	// The rows that are inserted while the worker starts reach the topic through Debezium's snapshot, and the rest through the WAL.
	database, err := pgx.Connect(t.Context(), postgres.URL("postgres"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close(context.Background()) })
	input := startFeed(t, func(ctx context.Context, number int) error {
		_, err := database.Exec(ctx, "INSERT INTO orders VALUES ($1)", number)
		return err
	})

	broker := rig.Serve(t)
	worker := startWorker(t, broker, map[string]string{
		"plugin.path":                    debeziumPluginPath(t),
		"key.converter":                  "org.apache.kafka.connect.json.JsonConverter",
		"value.converter":                "org.apache.kafka.connect.json.JsonConverter",
		"value.converter.schemas.enable": "false",

		// With the default of a minute, the test would end before the connector had stored a position.
		"offset.flush.interval.ms": "1000",
	})
	host, port, err := net.SplitHostPort(postgres.Address)
	require.NoError(t, err)
	worker.putConnector(t, "shop", map[string]string{
		"connector.class":   "io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name":       "pgoutput",
		"database.hostname": host,
		"database.port":     port,
		"database.user":     "test",
		"database.dbname":   "postgres",
		"topic.prefix":      "shop",
	})
	orders := watchOutput(t, broker.Address, "shop.public.orders", insertedID)

	for range brokerKills {
		orders.awaitProgress(t, input)
		crashBroker(t, broker)
	}

	// A new worker goes on from the position in PostgreSQL's WAL that the old one stored in the broker.
	orders.awaitProgress(t, input)
	awaitStoredPosition(t, worker, "shop")
	beforeKill := input.count()
	orders.awaitProgress(t, input)
	worker.Kill()
	crashBroker(t, broker)
	worker.start(t, worker.properties)
	orders.awaitProgress(t, input)

	// Debezium sends again what it sent after its last stored position, so duplicates are removed before the check.
	count := input.stop(t)
	ids := orders.readAll(t, count)
	slices.Sort(ids)
	assertExactlyOnce(t, numbers(count), slices.Compact(ids))
	worker.awaitRunning(t, "shop")

	// If the position had been lost, a second snapshot would have read the rows that the first worker had sent already.
	events := watchOutput(t, broker.Address, orders.topic, operationAndID).readAll(t, count)
	assert.Contains(t, events, fmt.Sprint("c ", beforeKill))
	assert.NotContains(t, events, fmt.Sprint("r ", beforeKill))

	require.NoError(t, postgres.Exec(t.Context(), "UPDATE orders SET id = id WHERE id = 0"))
	require.NoError(t, postgres.Exec(t.Context(), fmt.Sprint("DELETE FROM orders WHERE id = ", count-1)))
	requireTableOfIDs(t, broker, orders.topic, numbers(count-1))
}

// requireTableOfIDs makes Debezium's topic a table with upserts, which must come to have each id once, in spite of repeated events.
func requireTableOfIDs(t *testing.T, broker *servers.Yarder, topic string, wanted []string) {
	args := []string{"topic", "alter", topic, "--brokers", broker.Address}
	for _, setting := range []string{
		"enable=true", "commit.interval.ms=1000", "convert.key.type=json", "convert.value.type=json",
		"transform.value.type=flatten_debezium", "id.columns=[_from_debezium_key_]", "upsert.enable=true",
	} {
		args = append(args, "--set", "automq.table.topic."+setting)
	}
	rig.Output(t, 0, servers.YarderCommand(args...))

	files := warehousetest.NewFiles(t, location.Location{Dir: filepath.Join(broker.DataDir(), "bucket")})
	rig.Eventually(t, func(c *assert.CollectT) {
		rows, err := tablescan.Rows[struct{ ID int }](t.Context(), broker.HTTP, topic, files)
		require.NoError(c, err)
		var ids []string
		for _, row := range rows {
			ids = append(ids, fmt.Sprint(row.ID))
		}
		assert.ElementsMatch(c, wanted, ids)
	})
}

// awaitStoredPosition waits until the connector has stored a position that lies after its snapshot.
func awaitStoredPosition(t *testing.T, worker *connectWorker, connector string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		_, offsets, err := servers.Get(t.Context(), worker.address, "/connectors/"+connector+"/offsets")
		require.NoError(c, err)
		assert.Contains(c, offsets, `"lsn"`)
		assert.NotContains(c, offsets, `"snapshot"`)
	})
}

// debeziumPluginPath returns a value for plugin.path, which is a directory with a directory for each plugin.
func debeziumPluginPath(t *testing.T) string {
	t.Helper()
	jars, err := servers.DebeziumJars(t.Context())
	require.NoError(t, err)
	plugins := t.TempDir()
	require.NoError(t, os.Symlink(jars, filepath.Join(plugins, "debezium-postgres")))
	return plugins
}

// A changeEvent is what Debezium writes for a row. Op is "r" for one that a snapshot read, and "c" for an insert in the WAL.
type changeEvent struct {
	Op    string
	After struct{ ID int }
}

// parseEvent returns the event in a record. If there is none, the id is -1, which no feed writes.
func parseEvent(record *kgo.Record) changeEvent {
	var event changeEvent
	if err := json.Unmarshal(record.Value, &event); err != nil || event.Op == "" {
		event.After.ID = -1
	}
	return event
}

func insertedID(record *kgo.Record) string { return fmt.Sprint(parseEvent(record).After.ID) }

func operationAndID(record *kgo.Record) string {
	event := parseEvent(record)
	return fmt.Sprint(event.Op, " ", event.After.ID)
}
