package cluster

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
)

// tickInterval is how often a pauseDetector reads the clock.
const tickInterval = heartbeatInterval / 2

// A pauseDetector notices when the whole process has stood still for a SessionTimeout, as after SIGSTOP or in a
// suspended virtual machine. Its clients may have gone on through other brokers meanwhile, so the requests that still
// wait in its sockets would be carried out after later ones.
type pauseDetector struct {
	lastTick atomic.Pointer[time.Time]
	// resumed is when the last pause ended, or when the broker joined if there has been none.
	resumed atomic.Pointer[time.Time]
}

func (d *pauseDetector) init(joined time.Time) {
	d.resumed.Store(&joined)
	d.lastTick.Store(new(time.Now()))
}

// watch reads the clock until ctx ends. A long gap between two readings is a pause.
func (d *pauseDetector) watch(ctx context.Context, log *slog.Logger) {
	for deadline.Sleep(ctx, tickInterval) == nil {
		now := time.Now()
		if gap := now.Sub(*d.lastTick.Load()); gap >= SessionTimeout {
			d.resumed.Store(&now)
			log.Warn("this process stood still, so it drops its connections and their stale requests",
				"for", gap.Round(time.Millisecond))
		}
		d.lastTick.Store(&now)
	}
}

// PausedSince reports whether the process has stood still, after t, for long enough that clients may have gone elsewhere.
func (m *Member) PausedSince(t time.Time) bool {
	if m.alone {
		return false
	}
	// Right after a pause, the caller may run before watch has noticed it.
	if time.Since(*m.pauses.lastTick.Load()) >= SessionTimeout {
		return true
	}
	return m.pauses.resumed.Load().After(t)
}
