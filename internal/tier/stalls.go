package tier

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

const (
	// stallCheckTimeout is shorter than the 30 s for which StallReporter.java waits.
	stallCheckTimeout = 20 * time.Second
	// maxTopicsInReply keeps the reply under the plugin's limit for a frame.
	maxTopicsInReply = 2000
)

func (d *daemon) openStallDetector(stateDir string) {
	opts := stall.Options{Threshold: d.settings.StallThreshold, Log: d.log, TieredEnd: d.tieredEnd}
	if stateDir != "" {
		opts.File = filepath.Join(stateDir, fmt.Sprint("broker-", d.settings.BrokerID), "topics.json")
	}
	d.stalls = stall.New(opts)
	d.metrics.registry.MustRegister(stallMetrics{detector: d.stalls})
}

// tieredEnd returns the offset after the last one that the bucket holds of a partition.
func (d *daemon) tieredEnd(ctx context.Context, partition segment.Meta) (int64, error) {
	end, err := d.reader.End(ctx, d.log, partition.Name(d.settings.KeyPrefix))
	if err != nil {
		return 0, errors.New(d.redact(err.Error()))
	}
	return end, nil
}

// checkStalls serves a watch request. Its reply is words separated by spaces: the milliseconds until the next request,
// and then the topics whose configs the plugin should send with it.
func (c *call) checkStalls(ctx context.Context) []byte {
	ctx, cancel := context.WithTimeout(ctx, stallCheckTimeout)
	defer cancel()

	c.stalls.Observe(c.Leaders, c.Report)
	topics := c.stalls.Check(ctx, c.Leaders, c.CopiesAtOnce)
	topics = topics[:min(len(topics), maxTopicsInReply)]
	return fmt.Append(nil, c.stalls.Interval().Milliseconds(), " ", strings.Join(topics, " "))
}

// stallMetrics is a Prometheus collector of the detector's statuses.
type stallMetrics struct{ detector *stall.Detector }

var (
	partitionLabels = []string{"topic", "partition"}

	ageDesc = prometheus.NewDesc("yarder_tier_oldest_untiered_age_seconds",
		"How long the oldest segment that nobody has tiered has waited on this leader.", partitionLabels, nil)
	behindDesc = prometheus.NewDesc("yarder_tier_partition_behind",
		"Whether that is longer than the threshold.", partitionLabels, nil)
	stalledDesc = prometheus.NewDesc("yarder_tier_partition_stalled",
		"Whether it is behind, makes no progress, and is set to be copied at once.", partitionLabels, nil)
)

func (m stallMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- ageDesc
	out <- behindDesc
	out <- stalledDesc
}

func (m stallMetrics) Collect(out chan<- prometheus.Metric) {
	for _, s := range m.detector.Statuses() {
		gauge := func(desc *prometheus.Desc, value float64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, s.Topic, fmt.Sprint(s.Partition))
		}
		gauge(ageDesc, s.Seconds)
		gauge(behindDesc, monitor.Flag(s.State != stall.OK))
		gauge(stalledDesc, monitor.Flag(s.State == stall.Stalled))
	}
}
