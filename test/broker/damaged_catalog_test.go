package broker_test

import (
	"bytes"
	"database/sql"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	_ "modernc.org/sqlite" // registers "sqlite"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// garble overwrites a hundred bytes of a file.
func garble(t *testing.T, path string, position int64) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	copy(data[position:], bytes.Repeat([]byte{0xff}, 100))
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

// rootPagePosition returns where a table's root page begins in an SQLite file.
func rootPagePosition(t *testing.T, path, table string) int64 {
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	var position int64
	const query = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = ?"
	require.NoError(t, db.QueryRowContext(t.Context(), query, table).Scan(&position))
	require.NoError(t, db.Close())
	return position
}

func TestADamagedCatalogMakesTheBrokerUnreadyAndNamesTheRemedy(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	storeURL := store.StoreURL(store.Proxy.URL, "kafka")
	broker := rig.Serve(t, "--store", storeURL)
	orders := kmsg.CreateTopicsRequestTopic{Topic: "orders", NumPartitions: 1, ReplicationFactor: 1}
	create := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{orders}}
	require.Zero(t, rig.Ask[*kmsg.CreateTopicsResponse](t, rig.Dial(t, broker.Address), create).Topics[0].ErrorCode)
	broker.Stop(rig.Patience)

	path := filepath.Join(broker.DataDir(), "catalog.sqlite")
	garble(t, path, rootPagePosition(t, path, "aborts"))
	require.NoError(t, broker.Launch())
	rig.Eventually(t, func(c *assert.CollectT) {
		status, body, _ := servers.Get(t.Context(), broker.HTTP, "/readyz")
		assert.Equal(c, http.StatusServiceUnavailable, status)
		assert.Regexp(c, "is damaged: .*yarder restore", body)
	})
	broker.Stop(rig.Patience)

	// Damage that keeps it from starting is explained too.
	garble(t, path, 0)
	require.NoError(t, broker.Launch())
	rig.Await(t, broker.Ended())
	assert.Regexp(t, "is damaged: file is not a database.*yarder restore", broker.Tail(3))

	// The remedy that the message names brings the topic back.
	require.NoError(t, os.Rename(broker.DataDir(), broker.DataDir()+".damaged"))
	rig.Output(t, 0, servers.YarderCommand("restore", "--store", storeURL, "--data", broker.DataDir()))
	require.NoError(t, broker.Start(t.Context()))
	again := rig.Ask[*kmsg.CreateTopicsResponse](t, rig.Dial(t, broker.Address), create)
	assert.Equal(t, kerr.TopicAlreadyExists.Code, again.Topics[0].ErrorCode)
}
