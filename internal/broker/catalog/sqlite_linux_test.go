package catalog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// SQLite unlinks a temporary file as soon as it has opened it, so only /proc shows where it is.
func TestSQLiteSpillsIntoTheCatalogsDirectory(t *testing.T) {
	t.Setenv("SQLITE_TMPDIR", "")
	dir := filepath.Join(t.TempDir(), "it's here")
	require.NoError(t, os.Mkdir(dir, 0o700))
	c, err := OpenSQLite(t.Context(), filepath.Join(dir, "catalog"))
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.writeUncounted(t.Context(), func(t *tx) error {
		t.exec("CREATE TEMP TABLE large AS SELECT randomblob(20 << 20)")
		return nil
	}))

	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	var places []string
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // It may have been closed.
		if strings.HasSuffix(target, " (deleted)") {
			places = append(places, filepath.Base(filepath.Dir(target)))
		}
	}
	assert.Contains(t, places, "it's here")
}
