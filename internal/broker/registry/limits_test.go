package registry_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
)

func TestAFullRegistryRefusesWhatIsNewAndGoesOnAnswering(t *testing.T) {
	// The rows are made by SQL, since so many requests would take minutes.
	copies := func(count int, subject, version string) string {
		return fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
			INSERT INTO subject_versions SELECT CAST(%s AS BLOB), %s, 1, 0, 0 FROM n`, count, subject, version)
	}
	for _, each := range []struct{ fill, subject, want string }{
		{copies(10_000, "'s'", "i"), "s", "10000 versions of one subject"},
		{copies(20_000, "i", "1"), "new", "20000 subjects"},
		{copies(100_000, "'other'", "i"), "s", "100000 versions"},
		{"UPDATE counters SET value = 2147483647 WHERE name = 'schema'", "s", "31 bits"},
	} {
		path := filepath.Join(t.TempDir(), "catalog.sqlite")
		withRegistry := func(use func(api)) {
			c, err := catalog.OpenSQLite(t.Context(), path)
			require.NoError(t, err)
			use(newAPI(t, c, registry.Options{}))
			require.NoError(t, c.Close())
		}
		withRegistry(func(a api) { a.register("s", order("a:int")) })
		db, err := sql.Open("sqlite", path)
		require.NoError(t, err)
		_, err = db.ExecContext(t.Context(), each.fill)
		require.NoError(t, err)
		require.NoError(t, db.Close())

		withRegistry(func(a api) {
			assert.Contains(t, a.refuses("POST /subjects/"+each.subject+"/versions", order("a:long"), 42205), each.want)
			assert.Equal(t, 1, a.register("s", order("a:int")).ID)
		})
	}
}
