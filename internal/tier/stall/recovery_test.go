package stall_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

// A broker leads t-0, which has segments at offsets 0, 10, 20 and 30.
type broker struct {
	*stall.Detector
	logDir     string
	log        strings.Builder
	tiered     int64
	storeError error
}

func newBroker(t *testing.T) *broker {
	b := &broker{logDir: t.TempDir()}
	require.NoError(t, os.Mkdir(filepath.Join(b.logDir, "t-0"), 0o700))
	require.NoError(t, os.WriteFile(b.path("partition.metadata"), []byte("version: 0\ntopic_id: id"), 0o600))
	for base := range 4 {
		require.NoError(t, os.WriteFile(b.path(fmt.Sprintf("%020d.log", 10*base)), nil, 0o600))
	}
	b.Detector = stall.New(stall.Options{
		Threshold: 10 * time.Minute,
		Log:       slog.New(slog.NewTextHandler(&b.log, nil)),
		TieredEnd: func(context.Context, segment.Meta) (int64, error) { return b.tiered, b.storeError },
	})
	return b
}

func (b *broker) path(name string) string { return filepath.Join(b.logDir, "t-0", name) }

// copy reports a copy of the segment that stops before the offset end.
func (b *broker) copy(end int64, failure string) {
	ended := b.CopyStarted(segment.Meta{Topic: "t", TopicID: "id", EndOffset: end - 1}, b.path("any.log"))
	ended(failure)
}

// pass checks the partition for a while, and returns its last error.
func (b *broker) pass(t *testing.T, d time.Duration) string {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(b.Interval()) {
		b.Check(t.Context(), []stall.Leader{{Topic: "t", LastStableOffset: 35}}, map[string]bool{"t": true})
	}
	require.Len(t, b.Statuses(), 1)
	return b.Statuses()[0].LastError
}

func TestTheLastErrorGoesWhenThePartitionIsWellAgain(t *testing.T) {
	t.Run("the store answers again", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBroker(t)
			b.copy(10, "")
			b.storeError = errors.New("503")
			assert.Equal(t, "503", b.pass(t, time.Minute))
			b.storeError = nil
			assert.Empty(t, b.pass(t, 6*time.Minute))
		})
	})
	t.Run("another leader tiered the segments", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBroker(t)
			b.copy(10, "403")
			assert.Equal(t, "403", b.pass(t, 20*time.Minute))
			b.tiered = 30
			assert.Empty(t, b.pass(t, 6*time.Minute))
		})
	})
	t.Run("retention removed the segments", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBroker(t)
			b.copy(10, "403")
			for base := range 3 {
				require.NoError(t, os.Remove(b.path(fmt.Sprintf("%020d.log", 10*base))))
			}
			assert.Empty(t, b.pass(t, time.Minute))
		})
	})
}
