package catalog

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// withGarbledExtents returns a catalog that has not read the damaged page yet.
func withGarbledExtents(t *testing.T) (*Catalog, topic.Partition) {
	path := filepath.Join(t.TempDir(), "catalog")
	c, err := OpenSQLite(t.Context(), path)
	require.NoError(t, err)
	created, err := c.CreateTopic(t.Context(), topic.Topic{Name: "t", Partitions: 1})
	require.NoError(t, err)
	var offset int64
	const rootPage = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'extents'"
	require.NoError(t, c.db.QueryRowContext(t.Context(), rootPage).Scan(&offset))
	require.NoError(t, c.Close())
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	copy(data[offset:], bytes.Repeat([]byte{0xff}, 100))
	require.NoError(t, os.WriteFile(path, data, 0o600))

	c, err = OpenSQLite(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	require.NoError(t, c.Damage())
	return c, created.Partition(0)
}

func TestDamageThatAQueryMeetsIsRememberedAndStopsChanges(t *testing.T) {
	c, id := withGarbledExtents(t)
	_, err := c.Extents(t.Context(), id, 0, 16)
	require.Error(t, err)
	assert.ErrorContains(t, c.Damage(), "malformed")
	_, err = c.CreateTopic(t.Context(), topic.Topic{Name: "later", Partitions: 1})
	assert.ErrorContains(t, err, "yarder restore")
}

func TestCheckFileFindsWhatNoQueryHasMet(t *testing.T) {
	garbled, _ := withGarbledExtents(t)
	assert.ErrorContains(t, garbled.CheckFile(t.Context()), "is damaged")

	removed, _ := withHistory(t, 10)
	require.NoError(t, removed.CheckFile(t.Context()))
	require.NoError(t, os.Remove(removed.path))
	assert.ErrorContains(t, removed.CheckFile(t.Context()), "removed or replaced")
}
