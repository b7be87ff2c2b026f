package catalog

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// withHistory returns a partition of so many offsets, each with its own extent and its own abort.
func withHistory(t testing.TB, offsets int64) (*Catalog, topic.Partition) {
	c, err := OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	created, err := c.CreateTopic(t.Context(), topic.Topic{Name: "t", Partitions: 1})
	require.NoError(t, err)
	id := created.Partition(0)
	require.NoError(t, c.write(t.Context(), func(t *tx) error {
		const each = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?) "
		t.exec(each+"INSERT INTO extents SELECT ?, i + 1, i, 1, 0, 100, 0, 0, NULL FROM n", offsets, int64(id))
		t.exec(each+"INSERT INTO aborts SELECT ?, i, i, i + 1, 1 FROM n", offsets, int64(id))
		return nil
	}))
	return c, id
}

// fetch asks what a read_committed fetch of ten extents does.
func fetch(t testing.TB, c *Catalog, id topic.Partition, offset int64) {
	_, err := c.Partition(t.Context(), id)
	require.NoError(t, err)
	extents, err := c.Extents(t.Context(), id, offset, 10)
	require.NoError(t, err)
	aborts, err := c.Aborts(t.Context(), id, offset, offset+10)
	require.NoError(t, err)
	require.Equal(t, []int{10, 10}, []int{len(extents), len(aborts)})
}

func TestTheCostOfAFetchDoesNotGrowWithHistory(t *testing.T) {
	allocations := func(c *Catalog, id topic.Partition, offset int64) float64 {
		return testing.AllocsPerRun(20, func() { fetch(t, c, id, offset) })
	}
	short, id := withHistory(t, 1000)
	long, _ := withHistory(t, 30_000)
	for _, offset := range []int64{500, 29_000} {
		assert.InEpsilon(t, allocations(short, id, 500), allocations(long, id, offset), 0.1)
	}

	// Rows that SQLite passes over cost no allocation, so its plans are looked at too.
	require.NoError(t, long.read(t.Context(), func(tx *tx) error {
		var queries []string
		for query := range tx.statements {
			if strings.HasPrefix(query, "SELECT") || strings.HasPrefix(query, "WITH") {
				queries = append(queries, query)
			}
		}
		assert.GreaterOrEqual(t, len(queries), 3)
		readsTable := regexp.MustCompile(`^(SCAN|SEARCH) (partitions|extents|e|objects|o|aborts|later)\b`)
		const indexSearch = `^SEARCH \w+ USING (INTEGER PRIMARY KEY \(rowid=\?\)|PRIMARY KEY \(partition_id=\? AND \w+_offset>\?)`
		for _, query := range queries {
			var step string
			explain := "EXPLAIN QUERY PLAN " + strings.ReplaceAll(query, "?", "1")
			tx.scanEach(explain, nil, []any{new(any), new(any), new(any), &step}, func() {
				// The other steps go through the query's own arguments.
				if readsTable.MatchString(step) {
					assert.Regexp(t, indexSearch, step, query)
				}
			})
		}
		return nil
	}))
}

func BenchmarkFetch(b *testing.B) {
	for _, history := range []int64{1000, 1_000_000} {
		b.Run(fmt.Sprint(history, " extents"), func(b *testing.B) {
			c, id := withHistory(b, history)
			for b.Loop() {
				fetch(b, c, id, history/2)
			}
		})
	}
}
