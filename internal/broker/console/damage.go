package broker

import (
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const keptDamage = 20

// damage keeps the last few findings of records that cannot be read.
type damage struct {
	log   *slog.Logger
	count prometheus.Counter

	mu       sync.Mutex
	findings []string
}

func newDamage(log *slog.Logger, registry prometheus.Registerer) *damage {
	return &damage{log: log, count: promauto.With(registry).NewCounter(prometheus.CounterOpts{
		Name: "yarder_damage_total", Help: "Times that stored records were found damaged or missing.",
	})}
}

// report logs each finding once, since consumers come back to it.
func (d *damage) report(err error) {
	d.count.Inc()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.findings, err.Error()) {
		d.findings = append(d.findings[max(0, len(d.findings)-keptDamage+1):], err.Error())
		d.log.Error("stored records are damaged; they are neither served nor skipped", "cause", err)
	}
}

func (d *damage) found() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return append([]string{}, d.findings...)
}
