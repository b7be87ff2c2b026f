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

// A world is a partition with segments at offsets 0, 10, 20 and 30, of which the first was tiered before a restart.
type world struct {
	*stall.Watch
	dir     string
	tiered  int64
	leaders []stall.Leader
	meant   map[string]bool
	each    func() // before each check
}

func (w *world) copy(end int64, failure string) {
	w.Copying(segment.Meta{Topic: "t", TopicID: "id", EndOffset: end - 1}, filepath.Join(w.dir, "any.log"))(failure)
}

func TestOnlyAPartitionThatIsMeantToTierAndDoesNotIsStalled(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world) error
		want   string
	}{
		"no call arrives":         {func(*world) error { return nil }, "stalled.*lastError=none.*leadership"},
		"every copy fails":        {func(w *world) error { w.each = func() { w.copy(20, "403") }; return nil }, "stalled.*lastError=403"},
		"nobody confirms":         {func(w *world) error { w.meant = nil; return nil }, "behind"},
		"copying is switched off": {func(w *world) error { w.meant["t"] = false; return nil }, "behind"},
		"a slow copy":             {func(w *world) error { w.Copying(segment.Meta{Topic: "t", TopicID: "id"}, w.dir+"/a"); return nil }, "behind"},
		"a follower":              {func(w *world) error { w.leaders = nil; return nil }, ""},
		"another leader tiered":   {func(w *world) error { w.tiered = 30; return nil }, ""},
		"an open transaction":     {func(w *world) error { w.leaders[0].Stable = 19; return nil }, ""},
		"a deleted topic":         {func(w *world) error { return os.Rename(w.dir, w.dir+".x-delete") }, ""},
		"a topic made anew": {func(w *world) error {
			return os.WriteFile(w.dir+"/partition.metadata", []byte("topic_id: other"), 0o600)
		}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			w := &world{dir: filepath.Join(t.TempDir(), "t-0"), tiered: 10, leaders: []stall.Leader{{Topic: "t", Stable: 35}}, meant: map[string]bool{"t": true}, each: func() {}}
			require.NoError(t, os.Mkdir(w.dir, 0o700))
			require.NoError(t, os.WriteFile(w.dir+"/partition.metadata", []byte("version: 0\ntopic_id: id"), 0o600))
			for base := range 4 {
				require.NoError(t, os.WriteFile(fmt.Sprintf("%s/%020d.log", w.dir, 10*base), nil, 0o600))
			}
			opts := stall.Options{
				Threshold: 10 * time.Minute, File: filepath.Join(t.TempDir(), "topics.json"), Log: slog.New(slog.NewTextHandler(&log, nil)),
				Tiered: func(context.Context, segment.Meta) (int64, error) { return w.tiered, nil },
			}
			w.Watch = stall.New(opts)
			w.copy(10, "")
			w.Watch = stall.New(opts)
			require.NoError(t, c.change(w))
			pass := func(d time.Duration) string {
				for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(w.Interval()) {
					w.each()
					w.Check(t.Context(), w.leaders, w.meant)
				}
				return log.String()
			}
			assert.Empty(t, pass(9*time.Minute), name)
			assert.Regexp(t, c.want, pass(2*time.Minute), name)
			assert.Equal(t, c.want == "", log.Len() == 0, name)
			assert.Equal(t, strings.HasPrefix(c.want, "stalled"), strings.Contains(log.String(), "WARN"), name)
			if w.each = func() {}; c.want != "" {
				w.copy(30, "")
				assert.Contains(t, pass(time.Minute), "caught up", name)
			}
		})
	}
}
