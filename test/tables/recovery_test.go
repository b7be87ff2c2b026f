package tables_test

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tablescan"
)

var disabled = map[string]string{topic.TableEnable: "false"}

// filesUnder returns the paths of the files below a directory, which need not exist.
func filesUnder(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// restoreAndServe restores a bucket into a new data directory.
func restoreAndServe(t *testing.T, bucket string, flags ...string) *servers.Yarder {
	broker := rig.NewYarder(t, append(flags, "--store", bucket, promptJournal)...)
	rig.Output(t, 0, servers.YarderCommand("restore", "--store", bucket, "--data", broker.DataDir()))
	require.NoError(t, broker.Start(t.Context()))
	return broker
}

func TestATableOutlivesItsBroker(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	first := rig.Serve(t, "--store", bucket, promptJournal)
	u := newUser(t, first)
	u.createTopic("orders", jsonTable())
	u.produceNumbers("orders", 0, 3)
	before := u.awaitTable("orders")
	first.Stop(rig.Patience)
	stopped := time.Now()

	// The tools that list the bucket take nothing in a table for records.
	listing, _ := rig.Output(t, 0, servers.YarderCommand("ls", "--store", bucket))
	assert.Contains(t, listing, "orders")
	assert.NotContains(t, listing, "tables")
	rig.Output(t, 0, servers.YarderCommand("verify", "--store", bucket))

	past := newUser(t, rig.Serve(t, "--store", bucket, "--attach", "--at", stopped.Format(time.RFC3339Nano)))
	assert.Equal(t, before.Metadata.CurrentSnapshot().SnapshotID, past.loadTable(t, "orders").Metadata.CurrentSnapshot().SnapshotID)

	restored := restoreAndServe(t, bucket)
	u = newUser(t, restored)
	u.produceNumbers("orders", 3, 6)
	assert.Equal(t, before.Metadata.TableUUID(), u.awaitTable("orders").Metadata.TableUUID())

	type row struct{ N int }
	rows, err := tablescan.Rows[row](t.Context(), restored.HTTP, "orders", warehousetest.NewFiles(t, location.Location{Dir: bucket}))
	require.NoError(t, err)
	assert.ElementsMatch(t, []row{{0}, {1}, {2}, {3}, {4}, {5}}, rows)
}

func TestACopyOfTheBucketLeavesTheOriginalsTablesAlone(t *testing.T) {
	t.Parallel()
	original := t.TempDir()
	first := rig.Serve(t, "--store", original, promptJournal)
	u := newUser(t, first)
	u.createTopic("orders", jsonTable())
	u.produceNumbers("orders", 0, 3)
	u.awaitTable("orders")
	first.Stop(rig.Patience)
	files := filesUnder(original)

	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(original)))
	second := restoreAndServe(t, copied, "--console-writes")
	u = newUser(t, second)
	u.produceNumbers("orders", 3, 6)
	const cause = "outside this broker's tables"
	_, body := u.ask(t, http.MethodGet, "orders")
	assert.Contains(t, body, cause)
	rig.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, second.Log(), cause) })

	// Once it has been dropped, the table is made again from the topic.
	u.alterTopic("orders", disabled)
	status, _ := u.ask(t, http.MethodDelete, "orders?purgeRequested=true")
	assert.Equal(t, http.StatusBadRequest, status)
	u.dropTable("orders")
	u.alterTopic("orders", jsonTable())
	assert.Contains(t, u.awaitTable("orders").Metadata.Location(), copied)
	assert.Equal(t, files, filesUnder(original))
}

func TestAPurgeDeletesOnlyItsOwnTable(t *testing.T) {
	t.Parallel()
	u := newUser(t, rig.Serve(t, promptJournal, "--console-writes", "--garbage-grace=1s"))
	directories := map[string]string{}
	for _, name := range []string{"orders", "orders-kept"} {
		u.createTopic(name, jsonTable())
		u.produceNumbers(name, 0, 1)
		directories[name] = strings.TrimPrefix(u.awaitTable(name).Metadata.Location(), "file://")
		u.alterTopic(name, disabled)
	}
	kept := filesUnder(directories["orders-kept"])
	require.NotEmpty(t, kept)
	require.NotEmpty(t, filesUnder(directories["orders"]))

	u.dropTable("orders-kept")
	u.dropTable("orders?purgeRequested=true")
	rig.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, filesUnder(directories["orders"])) })
	assert.Equal(t, kept, filesUnder(directories["orders-kept"]))
}
