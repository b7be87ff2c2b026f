package cli

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/monitor"
)

// metricsFlags are the flags of serve that shape its metrics.
type metricsFlags struct {
	prices    string
	maxTopics int
}

func (f *metricsFlags) define(flags *pflag.FlagSet) {
	flags.IntVar(&f.maxTopics, "metrics-max-topics", 500,
		"how many of the busiest topics have metrics of their own; the rest are summed as (other)")
	flags.StringVar(&f.prices, "store-prices", "",
		"the store's `prices` in dollars, for a million requests and for a GiB-month: write=5,read=0.4,list=5,delete=0,gib-month=0.023; "+
			"or s3, gcs, azure or free (default: the list prices of the cloud of --store)")
}

// check fills in the Config, whose Store must have been set.
func (f *metricsFlags) check(config *broker.Config) (err error) {
	if f.maxTopics < 0 {
		return fmt.Errorf("--metrics-max-topics must be 0 or more, not %d", f.maxTopics)
	}
	config.Broker.MetricsMaxTopics = f.maxTopics

	config.Prices, err = monitor.DefaultPrices(config.Store).With(f.prices)
	if err != nil {
		return fmt.Errorf("--store-prices: %w", err)
	}
	return nil
}
