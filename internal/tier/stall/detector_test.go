package stall_test

import (
	"context"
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

// A scenario is a partition with segments at offsets 0, 10, 20 and 30, of which the first was tiered before a restart.
type scenario struct {
	*stall.Detector
	t            *testing.T
	dir          string
	tiered       int64
	leaders      []stall.Leader
	copiesAtOnce map[string]bool
	beforeCheck  func()
}

// newScenario returns a scenario whose detector has been restarted since the first copy.
func newScenario(t *testing.T, log *slog.Logger) *scenario {
	s := &scenario{
		t:            t,
		dir:          filepath.Join(t.TempDir(), "t-0"),
		tiered:       10,
		leaders:      []stall.Leader{{Topic: "t", LastStableOffset: 35}},
		copiesAtOnce: map[string]bool{"t": true},
		beforeCheck:  func() {},
	}
	require.NoError(t, os.Mkdir(s.dir, 0o700))
	require.NoError(t, os.WriteFile(s.dir+"/partition.metadata", []byte("version: 0\ntopic_id: id"), 0o600))
	for base := range 4 {
		require.NoError(t, os.WriteFile(fmt.Sprintf("%s/%020d.log", s.dir, 10*base), nil, 0o600))
	}

	opts := stall.Options{
		Threshold: 10 * time.Minute,
		File:      filepath.Join(t.TempDir(), "topics.json"),
		Log:       log,
		TieredEnd: func(context.Context, segment.Meta) (int64, error) { return s.tiered, nil },
	}
	s.Detector = stall.New(opts)
	s.copy(10, "")
	s.Detector = stall.New(opts)
	return s
}

// copy reports a copy of the segment that stops before the offset end.
func (s *scenario) copy(end int64, failure string) {
	ended := s.CopyStarted(segment.Meta{Topic: "t", TopicID: "id", EndOffset: end - 1}, filepath.Join(s.dir, "any.log"))
	ended(failure)
}

func TestOnlyAPartitionThatIsMeantToTierAndDoesNotIsStalled(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scenario)
		want   string // It is a pattern for the log, or empty if nothing is to be logged.
	}{
		"no call arrives": {
			change: func(*scenario) {},
			want:   "stalled.*lastError=none.*leadership",
		},
		"every copy fails": {
			change: func(s *scenario) { s.beforeCheck = func() { s.copy(20, "403") } },
			want:   "stalled.*lastError=403",
		},
		"nobody confirms":         {change: func(s *scenario) { s.copiesAtOnce = nil }, want: "behind"},
		"copying is switched off": {change: func(s *scenario) { s.copiesAtOnce["t"] = false }, want: "behind"},
		"a slow copy": {
			change: func(s *scenario) { s.CopyStarted(segment.Meta{Topic: "t", TopicID: "id"}, s.dir+"/a") },
			want:   "behind",
		},
		"a follower":            {change: func(s *scenario) { s.leaders = nil }},
		"another leader tiered": {change: func(s *scenario) { s.tiered = 30 }},
		"an open transaction":   {change: func(s *scenario) { s.leaders[0].LastStableOffset = 19 }},
		"a deleted topic":       {change: func(s *scenario) { require.NoError(s.t, os.Rename(s.dir, s.dir+".x-delete")) }},
		"a topic made anew": {change: func(s *scenario) {
			require.NoError(s.t, os.WriteFile(s.dir+"/partition.metadata", []byte("topic_id: other"), 0o600))
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			s := newScenario(t, slog.New(slog.NewTextHandler(&log, nil)))
			c.change(s)
			pass := func(d time.Duration) string {
				for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(s.Interval()) {
					s.beforeCheck()
					s.Check(t.Context(), s.leaders, s.copiesAtOnce)
				}
				return log.String()
			}

			assert.Empty(t, pass(9*time.Minute), name)
			assert.Regexp(t, c.want, pass(2*time.Minute), name)
			assert.Equal(t, c.want == "", log.Len() == 0, name)
			assert.Equal(t, strings.HasPrefix(c.want, "stalled"), strings.Contains(log.String(), "WARN"), name)

			s.beforeCheck = func() {}
			if c.want != "" {
				s.copy(30, "")
				assert.Contains(t, pass(time.Minute), "caught up", name)
			}
		})
	}
}
