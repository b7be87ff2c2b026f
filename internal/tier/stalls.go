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

func (d *daemon) startWatch(stateDir string) {
	opts := stall.Options{Threshold: d.settings.StallThreshold, Log: d.log, Tiered: func(ctx context.Context, partition segment.Meta) (int64, error) {
		end, err := d.reader.End(ctx, d.log, partition.Name(d.settings.KeyPrefix))
		if err != nil {
			return 0, errors.New(d.lines.censor.clean(err.Error()))
		}
		return end, nil
	}}
	if stateDir != "" {
		opts.File = filepath.Join(stateDir, fmt.Sprint("broker-", d.settings.BrokerID), "topics.json")
	}
	d.stalls = stall.New(opts)
	d.ledger.registry.MustRegister(stallMetrics{d.stalls})
}

// watch answers with the milliseconds until the next call, and the topics whose settings it wants then.
func (c *call) watch(ctx context.Context) []byte {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second) // the plugin waits for thirty
	defer cancel()
	c.stalls.Observe(c.Leaders, c.Report)
	ask := c.stalls.Check(ctx, c.Leaders, c.Meant)
	return fmt.Append(nil, c.stalls.Interval().Milliseconds(), " ", strings.Join(ask[:min(len(ask), 2000)], " "))
}

type stallMetrics struct{ *stall.Watch }

var (
	byPartition = []string{"topic", "partition"}
	ageMetric   = prometheus.NewDesc("yarder_tier_oldest_untiered_age_seconds", "How long the oldest segment that nobody has tiered has waited on this leader.", byPartition, nil)
	behind      = prometheus.NewDesc("yarder_tier_partition_behind", "Whether that is longer than the threshold.", byPartition, nil)
	stalled     = prometheus.NewDesc("yarder_tier_partition_stalled", "Whether it is behind, makes no progress, and is set to be copied at once.", byPartition, nil)
)

func (m stallMetrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{ageMetric, behind, stalled} {
		out <- desc
	}
}

func (m stallMetrics) Collect(out chan<- prometheus.Metric) {
	for _, s := range m.Statuses() {
		for desc, value := range map[*prometheus.Desc]float64{ageMetric: s.Seconds, behind: monitor.Flag(s.State != stall.OK), stalled: monitor.Flag(s.State == stall.Stalled)} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, s.Topic, fmt.Sprint(s.Partition))
		}
	}
}
