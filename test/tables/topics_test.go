package tables_test

import (
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/tables/readers"
)

// A tableCheck tests the rows of each table that a scenario has made, by the table's name.
type tableCheck map[string]func(t *testing.T, rows []readers.Row)

func haveValues(want ...readers.Row) func(*testing.T, []readers.Row) {
	return func(t *testing.T, rows []readers.Row) { assert.ElementsMatch(t, want, valuesOf(rows)) }
}

// The readers are told nothing of the store but their credentials, and sign in to the catalog with a password.
func TestEnginesReadTableTopics(t *testing.T) {
	t.Parallel()
	users := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(users, []byte("admin=open-sesame\n"), 0o600))
	store := rig.NewStore(t, rig.Fake)
	broker := rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), promptJournal,
		"--sasl", "PLAIN", "--sasl-users", users, "--super-user", "User:admin", "--http-auth")
	u := newUser(t, broker, kgo.SASL(plain.Auth{User: "admin", Pass: "open-sesame"}.AsMechanism()))
	u.catalog = u.catalog.As("admin", "open-sesame")

	play(u, withHistory, withPartitions, withUpserts, withMerges, withDeadLetters)
}

// play runs the scenarios at once, since they mostly wait for commits. Then each reader reads all their tables.
func play(u *user, scenarios ...func(*user) tableCheck) {
	checks := tableCheck{}
	var mu sync.Mutex
	var running sync.WaitGroup
	for _, scenario := range scenarios {
		running.Go(func() {
			made := scenario(u)
			mu.Lock()
			defer mu.Unlock()
			for name, check := range made {
				checks["default."+name] = check
			}
		})
	}
	running.Wait()
	require.False(u, u.Failed())

	names := slices.Sorted(maps.Keys(checks))
	readers.Each(u.T, func(t *testing.T, read readers.Reader) {
		rows := read(t, u.catalog, names...)
		for _, name := range names {
			t.Run(name, func(t *testing.T) { checks[name](t, rows[name]) })
		}
	})
}

func withHistory(u *user) tableCheck {
	const name = "eu.plain"
	u.createTopic(name, nil)
	records := []*kgo.Record{u.produce(name, "a", "before"), u.produce(name, "b", "also before")}
	u.alterTopic(name, map[string]string{topic.TableEnable: "true", topic.TableCommitInterval: "1000"})
	records = append(records, u.produce(name, "a", "after"))
	u.awaitTable(name)

	var want []readers.Row
	for _, r := range records {
		want = append(want, readers.Row{
			"_kafka_key":      string(r.Key),
			"_kafka_value":    hex.EncodeToString(r.Value),
			"_kafka_header":   map[string]any{"from": hex.EncodeToString([]byte("me"))},
			"_kafka_metadata": map[string]any{"partition": int64(r.Partition), "offset": r.Offset, "timestamp": r.Timestamp.UnixMilli()},
		})
	}
	return tableCheck{name: func(t *testing.T, rows []readers.Row) { assert.ElementsMatch(t, want, rows) }}
}

func withPartitions(u *user) tableCheck {
	const name = "partitioned"
	u.createTopic(name, jsonTable(map[string]string{topic.TablePartitionBy: "[region, bucket(n, 2)]"}))
	var want []readers.Row
	for n, region := range []any{"eu", "us", "../a b?#%", nil, "eu", "us"} {
		value := fmt.Sprintf(`{"n": %d, "region": %q}`, n, region)
		if region == nil {
			value = fmt.Sprintf(`{"n": %d}`, n)
		}
		u.produce(name, fmt.Sprint(n), value)
		want = append(want, readers.Row{"n": int64(n), "region": region})
	}
	spec := u.awaitTable(name).Metadata.PartitionSpec()
	assert.Equal(u, 2, spec.NumFields())
	return tableCheck{name: haveValues(want...)}
}

func withUpserts(u *user) tableCheck {
	const name = "changes"
	u.createTopic(name, jsonTable(map[string]string{topic.TableIDColumns: "[id]", topic.TableCDCField: "op"}))
	change := func(op string, id int, state string) {
		u.produce(name, fmt.Sprint(id), fmt.Sprintf(`{"op": %q, "id": %d, "state": %q}`, op, id, state))
	}
	for id := range 10 {
		change("I", id, "new")
	}
	// The rows are committed first, so that what follows must delete from files that the table has already.
	u.awaitTable(name)
	change("U", 0, "paid")
	change("U", 0, "sent")
	change("D", 1, "gone")
	u.awaitTable(name)

	want := []readers.Row{{"op": "U", "id": int64(0), "state": "sent"}}
	for id := int64(2); id < 10; id++ {
		want = append(want, readers.Row{"op": "I", "id": id, "state": "new"})
	}
	return tableCheck{name: haveValues(want...)}
}

func withMerges(u *user) tableCheck {
	const name = "merged"
	u.createTopic(name, jsonTable())
	isMerge := func(s table.Snapshot) bool { return s.Summary.Operation == table.OpReplace }
	var want []readers.Row
	rig.Eventually(u.T, func(t *assert.CollectT) {
		n := int64(len(want))
		want = append(want, u.produceNumbers(name, n, n+3)...)
		assert.True(t, slices.ContainsFunc(u.loadTable(t, name).Metadata.Snapshots(), isMerge))
	})
	u.awaitTable(name)
	return tableCheck{name: haveValues(want...)}
}

func withDeadLetters(u *user) tableCheck {
	const name = "mixed"
	u.createTopic(name, jsonTable())
	want := u.produceNumbers(name, 0, 2)
	bad := u.produce(name, "0", "not JSON")
	want = append(want, u.produceNumbers(name, 2, 4)...)
	u.awaitTable(name)

	return tableCheck{
		name: haveValues(want...),
		name + "~dlq": func(t *testing.T, rows []readers.Row) {
			require.Len(t, rows, 1)
			assert.Equal(t, hex.EncodeToString(bad.Value), rows[0]["value"])
			assert.Equal(t, bad.Offset, rows[0]["offset"])
			assert.Equal(t, []any{map[string]any{"key": "from", "value": hex.EncodeToString([]byte("me"))}}, rows[0]["headers"])
			assert.Contains(t, rows[0]["reason"], "JSON")
		},
	}
}
