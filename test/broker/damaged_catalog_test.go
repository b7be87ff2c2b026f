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

func TestADamagedCatalogMakesTheBrokerUnreadyAndNamesTheRemedy(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	storeURL := store.StoreURL(store.Proxy.URL, "kafka")
	y := rig.Serve(t, "--store", storeURL)
	orders := kmsg.CreateTopicsRequestTopic{Topic: "orders", NumPartitions: 1, ReplicationFactor: 1}
	create := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{orders}}
	require.Zero(t, rig.Ask[*kmsg.CreateTopicsResponse](t, rig.Dial(t, y.Address), create).Topics[0].ErrorCode)
	y.Stop(rig.Patience)

	path := filepath.Join(y.DataDir(), "catalog.sqlite")
	garble := func(offset int64) {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		copy(data[offset:], bytes.Repeat([]byte{0xff}, 100))
		require.NoError(t, os.WriteFile(path, data, 0o600))
	}
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	var offset int64
	const rootPage = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'aborts'"
	require.NoError(t, db.QueryRowContext(t.Context(), rootPage).Scan(&offset))
	require.NoError(t, db.Close())
	garble(offset)

	require.NoError(t, y.Launch())
	rig.Eventually(t, func(c *assert.CollectT) {
		status, body, _ := servers.Get(t.Context(), y.HTTP, "/readyz")
		assert.Equal(c, http.StatusServiceUnavailable, status)
		assert.Regexp(c, "is damaged: .*yarder restore", body)
	})
	y.Stop(rig.Patience)

	// Damage that keeps it from starting is explained too.
	garble(0)
	require.NoError(t, y.Launch())
	rig.Await(t, y.Ended())
	assert.Regexp(t, "is damaged: file is not a database.*yarder restore", y.Tail(3))

	require.NoError(t, os.Rename(y.DataDir(), y.DataDir()+".damaged"))
	rig.Output(t, 0, servers.YarderCommand("restore", "--store", storeURL, "--data", y.DataDir()))
	require.NoError(t, y.Start(t.Context()))
	again := rig.Ask[*kmsg.CreateTopicsResponse](t, rig.Dial(t, y.Address), create)
	assert.Equal(t, kerr.TopicAlreadyExists.Code, again.Topics[0].ErrorCode)
}
