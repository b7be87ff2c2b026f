package console

import (
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// keptFindings is how many findings of damage the console shows.
const keptFindings = 20

// damage keeps the last few findings of records that cannot be read.
type damage struct {
	log   *slog.Logger
	count prometheus.Counter

	mu       sync.Mutex
	findings []string
}

func newDamage(log *slog.Logger, registry prometheus.Registerer) *damage {
	count := promauto.With(registry).NewCounter(prometheus.CounterOpts{
		Name: "yarder_damage_total",
		Help: "Times that stored records were found damaged or missing.",
	})
	return &damage{log: log, count: count}
}

// report counts every finding but logs each only once, since consumers ask for the same records again and again.
func (d *damage) report(err error) {
	d.count.Inc()
	finding := err.Error()

	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Contains(d.findings, finding) {
		return
	}
	if len(d.findings) == keptFindings {
		d.findings = d.findings[1:]
	}
	d.findings = append(d.findings, finding)
	d.log.Error("stored records are damaged; they are neither served nor skipped", "cause", err)
}

// recent returns the findings, the oldest first. The result is never nil, so that /status shows an empty list.
func (d *damage) recent() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return append([]string{}, d.findings...)
}
