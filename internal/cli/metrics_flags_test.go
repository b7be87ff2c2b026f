package cli

import (
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

func configureMetrics(t *testing.T, args ...string) (config broker.Config, err error) {
	config.Store, err = location.Parse("gs://bucket")
	require.NoError(t, err)
	var f metricsFlags
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.define(flags)
	require.NoError(t, flags.Parse(args))
	err = f.check(&config)
	return config, err
}

func TestMetricsFlagsChangeTheStoresDefaultsAndABadOneIsNamed(t *testing.T) {
	config, err := configureMetrics(t, "--store-prices=write=7", "--metrics-max-topics=3")
	require.NoError(t, err)
	assert.Equal(t, monitor.Prices{PerMillion: [4]float64{7, 0.4, 5, 0}, GiBMonth: 0.02}, config.Prices)
	assert.Equal(t, 3, config.Broker.MetricsMaxTopics)

	_, err = configureMetrics(t, "--store-prices=put=7")
	require.ErrorContains(t, err, `--store-prices: no price is called "put"`)
	_, err = configureMetrics(t, "--metrics-max-topics=-1")
	require.ErrorContains(t, err, "--metrics-max-topics must be 0 or more")
}
