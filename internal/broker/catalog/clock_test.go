package catalog_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/test/rig"
)

// A synctest bubble is a process with a wrong clock: it starts in the year 2000, and jumps when it sleeps.
func TestTimesComeFromPostgresWhateverTheBrokersClockSays(t *testing.T) {
	url := rig.NewDatabase(t)
	realTime := time.Now()
	synctest.Test(t, func(t *testing.T) {
		c, err := onPostgres(t, url)
		h := newHarness(t, c, err)
		assert.WithinDuration(t, realTime, c.Now(), time.Hour)
		reserved := h.reserve(catalog.Segment)
		assert.WithinDuration(t, realTime, time.UnixMilli(reserved.Since), time.Hour)

		time.Sleep(time.Until(realTime.Add(8 * 24 * time.Hour)))
		require.NoError(t, c.Abandon(t.Context(), 24*time.Hour))
		assert.Len(t, must(c.Objects(t.Context(), catalog.Segment, catalog.Reserved, 10))(t), 1)
		assert.WithinDuration(t, realTime, c.Now(), time.Hour)
	})
}
