package broker

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
)

// upgradeCheckInterval is how often a broker looks whether the last broker of an older release has gone.
const upgradeCheckInterval = time.Second

// watchUpgrade switches the cluster to this release's formats as soon as it can, and until then says what it waits for.
func (c *clustered) watchUpgrade(work context.Context) {
	pending := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "yarder_upgrade_pending",
		Help: "1 until the cluster has switched to this release's formats. Nothing is rolled, merged or compacted by this broker meanwhile.",
	})
	oldBrokers := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "yarder_upgrade_old_brokers",
		Help: "Brokers of an older release that the switch is waiting for.",
	})
	c.console.Registry.MustRegister(pending, oldBrokers)
	if allowed, err := c.catalog.IsUpgraded(work); err == nil && allowed {
		return
	}

	pending.Set(1)
	c.inBackground(work, func(ctx context.Context) {
		if c.awaitUpgrade(ctx, oldBrokers) {
			pending.Set(0)
			oldBrokers.Set(0)
			c.log.Info("the upgrade is complete: the cluster now writes packs, and refuses brokers of older releases")
		}
	})
}

// awaitUpgrade returns false if ctx ends first. It logs only when what it waits for changes.
func (c *clustered) awaitUpgrade(ctx context.Context, oldBrokers prometheus.Gauge) bool {
	var logged []catalog.Broker
	failing := false
	for ctx.Err() == nil {
		waitingFor, err := c.catalog.CompleteUpgrade(ctx)
		switch {
		case err != nil:
			if !failing && ctx.Err() == nil {
				c.log.Warn("the upgrade cannot be completed yet", "cause", err)
			}
		case len(waitingFor) == 0:
			return true
		case !slices.Equal(waitingFor, logged):
			c.log.Info("the upgrade is waiting for brokers of an older release; until they stop, this broker writes no packs",
				"brokers", waitingFor)
			oldBrokers.Set(float64(len(waitingFor)))
			logged = waitingFor
		}
		failing = err != nil
		_ = deadline.Sleep(ctx, upgradeCheckInterval)
	}
	return false
}
