package tables_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/test/tablescan"
)

const flatten = "transform.value.type=flatten"

func TestATableTakesInTheHistoryAndGoesOnAfterARestart(t *testing.T) {
	h := start(t)
	h.produce(0, "a", "b")
	h.produce(1, "c")
	h.enable("string")
	h.awaitValues("a", "b", "c")
	h.awaitPage("/metrics", `yarder_table_rows_total\{topic="orders"\} 3\n`)

	h.restart()
	_, err := h.admin().CreatePartitions(h.Context(), 1, orders)
	require.NoError(t, err)
	h.produceBy(h.connect(), 2, "d")
	h.produce(0, "e")
	h.awaitValues("a", "b", "c", "d", "e")
	h.awaitPage("/metrics", `yarder_table_lag_offsets\{topic="orders"\} 0\n`)
}

func TestATableHasOnlyCommittedRecords(t *testing.T) {
	h := start(t)
	h.enable("string")
	writer := h.connect(kgo.TransactionalID("writer"), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(t, writer.BeginTransaction())
	h.produceBy(writer, 0, "aborted")
	require.NoError(t, writer.EndTransaction(h.Context(), kgo.TryAbort))
	require.NoError(t, writer.BeginTransaction())
	h.produceBy(writer, 0, "open")
	h.produce(0, "behind it")
	h.produce(1, "elsewhere")
	h.awaitValues("elsewhere")

	require.NoError(t, writer.EndTransaction(h.Context(), kgo.TryCommit))
	h.awaitValues("elsewhere", "open", "behind it")
}

func TestATableTakesNoRecordThatTheBucketLacks(t *testing.T) {
	// This broker keeps its WAL on the disk until it stops, and its journal waits 30 s for that.
	h := start(t, func(config *broker.Config) { config.WAL = broker.DiskWAL })
	require.Eventually(t, func() bool {
		snapshots, _ := filepath.Glob(filepath.Join(h.config.Store.Dir, "snapshots", "*"))
		return len(snapshots) > 0
	}, patience, 10*time.Millisecond)
	h.produce(0, "a")
	h.enable("string")
	h.awaitPage("/metrics", `yarder_table_lag_offsets\{topic="orders"\} 1\n`)
	time.Sleep(time.Second)

	dataFiles, _ := filepath.Glob(filepath.Join(h.config.Store.Dir, "tables", "*", "*", "data", "*"))
	walFiles, _ := filepath.Glob(filepath.Join(h.config.Store.Dir, "wal", "*"))
	assert.True(t, len(dataFiles) == 0 || len(walFiles) > 0, "the table has a record that is only on the broker's disk")
	h.restart()
	h.awaitValues("a")
}

func TestATopicThatIsMadeAnewAddsToItsTable(t *testing.T) {
	h := start(t)
	h.produce(0, "old")
	h.enable("string")
	h.awaitValues("old")

	_, err := h.admin().DeleteTopic(h.Context(), orders)
	require.NoError(t, err)
	h.client = h.connect()
	h.createTopic()
	h.produce(0, "new")
	h.enable("string")
	h.awaitValues("old", "new")
}

func TestABadRecordBecomesADeadLetterOnceThoughItsRoundFails(t *testing.T) {
	h := start(t)
	h.produce(0, `{"n": 1}`, `not JSON`, `{"n": 2}`)
	h.enable("json", flatten)
	h.awaitNumbers(1, 2)

	// Rounds now fail after they have committed their dead letters.
	h.sql(`CREATE TRIGGER broken BEFORE UPDATE ON warehouse_tables WHEN CAST(OLD.name AS TEXT) = 'orders'
		BEGIN SELECT RAISE(FAIL, 'a bad page'); END`)
	h.produce(1, `{"n": 3}`, `{`)
	h.awaitPage("/metrics", `yarder_table_failures_total\{topic="orders"\} [2-9]`)
	h.sql("DROP TRIGGER broken")
	h.awaitNumbers(1, 2, 3)

	letters := scan[tablescan.DeadLetter](h, t, orders+"~dlq")
	values := map[tablescan.Place]string{}
	for _, letter := range letters {
		values[letter.Place] = string(letter.Value)
		assert.Contains(t, letter.Reason, "JSON")
	}
	assert.Len(t, letters, 2)
	assert.Equal(t, map[tablescan.Place]string{{Partition: 0, Offset: 1}: "not JSON", {Partition: 1, Offset: 1}: "{"}, values)
}

func TestATopicThatToleratesNothingStopsAtTheBadRecordAndSaysSo(t *testing.T) {
	h := start(t)
	h.produce(0, `{"n": 1}`, `<b>not JSON`, `{"n": 2}`)
	h.produce(1, `{"n": 3}`)
	h.enable("json", flatten, "errors.tolerance=none")
	h.awaitNumbers(1, 3)
	h.awaitPage("/tables", `(?s)behind for.*offset 1 of partition 0.*errors.tolerance is none`)
	h.awaitPage("/metrics", `yarder_table_behind_seconds\{topic="orders"\} [1-9]`)

	h.configure("errors.tolerance=invalid_data")
	h.awaitNumbers(1, 2, 3)
	h.awaitPage("/metrics", `yarder_table_behind_seconds\{topic="orders"\} 0\n`)
}

func TestARecordThatDoesNotFitTheTableStopsItUnlessAllIsTolerated(t *testing.T) {
	h := start(t)
	h.produce(0, `{"n": 1}`, `{"n": {"deep": true}}`, `{"n": 2}`)
	h.enable("json", flatten)
	h.awaitPage("/tables", `offset 1 of partition 0`)
	h.awaitNumbers(1)

	h.configure("errors.tolerance=all")
	h.awaitNumbers(1, 2)
	assert.Len(t, scan[tablescan.DeadLetter](h, t, orders+"~dlq"), 1)
}

func TestRecordsThatWereDeletedBeforeTheTableHadThemAreReported(t *testing.T) {
	h := start(t)
	deleteBelow := func(offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset(orders, 0, offset, -1)
		deleted, err := h.admin().DeleteRecords(h.Context(), offsets)
		require.NoError(t, err)
		require.NoError(t, deleted.Error())
	}
	h.produce(0, "deleted before there was a table", "a")
	deleteBelow(1)
	h.enable("string")
	h.awaitValues("a")

	h.configure("enable=false")
	h.restart()
	h.produce(0, "missed", "missed too", "b")
	deleteBelow(4)
	h.enable("string")
	h.awaitValues("a", "b")
	h.awaitPage("/tables", `missed 2 offsets`)
	h.broker.AwaitLog("records were deleted from the topic before the table had them")
}

func TestSmallFilesAreMergedAndOrphansGo(t *testing.T) {
	h := start(t, func(config *broker.Config) { config.Janitor.Grace = time.Second })
	h.enable("string", "partition.by=[bucket(_kafka_value, 1)]")
	var values []string
	hasMerged := func() bool {
		loaded, err := tablescan.Load(h.Context(), h.broker.HTTP(), orders, h.files)
		require.NoError(t, err)
		return loaded.CurrentSnapshot().Summary.Properties["total-data-files"] != fmt.Sprint(len(values))
	}
	for len(values) == 0 || !hasMerged() {
		require.Less(t, len(values), 30, "no files were merged")
		values = append(values, fmt.Sprint(len(values)))
		h.produce(0, values[len(values)-1])
		h.awaitValues(values...)
	}

	// This is what a round leaves that failed after an upload.
	directories, err := filepath.Glob(filepath.Join(h.config.Store.Dir, "tables", "default", "orders-*", "data"))
	require.NoError(t, err)
	orphan := filepath.Join(directories[0], "yarder-0000000001-aaaaaaaaaaaaaaaaaaaa-data.parquet")
	require.NoError(t, os.WriteFile(orphan, nil, 0o600))
	h.produce(0, "last")
	h.eventually(func(c *assert.CollectT) { assert.NoFileExists(c, orphan) })
	h.awaitValues(append(values, "last")...)
}

func TestSettingsThatCannotWorkTogetherAreRefusedAndOnlyATableDescribesThem(t *testing.T) {
	h := start(t)
	refusal := h.tryConfigure("enable=true", "upsert.enable=true")
	require.ErrorIs(t, refusal.Err, kerr.InvalidConfig)
	assert.Contains(t, refusal.ErrMessage, "id.columns")

	describe := func() string {
		described, err := h.admin().DescribeTopicConfigs(h.Context(), orders)
		require.NoError(t, err)
		return fmt.Sprint(described[0].Configs)
	}
	assert.NotContains(t, describe(), "automq")
	h.enable("raw")
	assert.Contains(t, describe(), "automq.table.topic.errors.tolerance")
}
