package tables_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tables/readers"
)

// storeProperties are what a client of Iceberg needs to be told of the store, where its catalog does not say.
func storeProperties(store *rig.Store) map[string]string {
	return map[string]string{
		"s3.endpoint":          store.URL,
		"s3.path-style-access": "true",
		"s3.region":            servers.Region,
		"client.region":        servers.Region,
	}
}

// startOutsideCatalog runs Iceberg's own REST catalog, over a JdbcCatalog, until the test ends.
func startOutsideCatalog(t *testing.T, port int, store *rig.Store) {
	dir := t.TempDir()
	args := []string{
		fmt.Sprint(port),
		"uri=jdbc:sqlite:" + filepath.Join(dir, "catalog.db"),
		"clients=1",
		"warehouse=s3://" + store.Name + "/unused",
		"io-impl=org.apache.iceberg.aws.s3.S3FileIO",
		// gofakes3 would store the framing of a chunked upload, and its checksum, as content.
		"s3.chunked-encoding-enabled=false",
	}
	for name, value := range storeProperties(store) {
		args = append(args, name+"="+value)
	}
	cmd := readers.JavaCommand(t, filepath.Join("testdata", "OutsideCatalog.java"), "OutsideCatalog", args...)
	cmd.Env = append(cmd.Env, "AWS_REQUEST_CHECKSUM_CALCULATION=when_required")
	process, err := servers.Start(cmd, filepath.Join(dir, "catalog.log"))
	require.NoError(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the catalog's log ends:\n%s", process.Tail(40))
		}
	})
	rig.Eventually(t, func(c *assert.CollectT) {
		status, _, err := servers.Get(t.Context(), fmt.Sprint("127.0.0.1:", port), "/v1/config")
		require.NoError(c, err)
		assert.Equal(c, http.StatusOK, status)
	})
}

func TestTablesGoToAnotherCatalog(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	port := servers.FreePort()
	url := fmt.Sprint("http://127.0.0.1:", port)

	// The broker serves while the catalog is down, and its tables catch up later.
	broker := rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), promptJournal, "--iceberg-catalog", url)
	u := newUser(t, broker)
	u.createTopic("orders", jsonTable(map[string]string{topic.TablePartitionBy: "[bucket(n, 2)]"}))
	want := u.produceNumbers("orders", 0, 5)
	status, body := u.ask(t, http.MethodGet, "orders")
	assert.Equal(t, http.StatusNotFound, status)
	assert.Contains(t, body, url)

	startOutsideCatalog(t, port, store)
	u.catalog = rig.Merge(readers.At(url), storeProperties(store))
	assert.Contains(t, u.awaitTable("orders").Metadata.Location(), "s3://"+store.Name+"/kafka/tables/default/orders-")
	withEarlierRecords := func(*user) tableCheck { return tableCheck{"orders": haveValues(want...)} }
	play(u, withEarlierRecords, withUpserts, withMerges, withDeadLetters)

	t.Run("contract", func(t *testing.T) {
		where, err := location.Parse(store.StoreURL(store.URL, "contract"))
		require.NoError(t, err)
		place, err := warehouse.PlaceOf(where)
		require.NoError(t, err)
		// The catalog writes the metadata files, so these Files only name locations.
		files := warehouse.NewFiles(warehouse.FilesOptions{Place: place})
		outside := warehouse.NewOutside(warehouse.OutsideConfig{URL: url}, files, func() error { return nil })
		defer outside.Close()
		warehousetest.Contract(t, &warehouse.Warehouse{Catalog: outside, Files: files})
	})
}
