package monitor_test

import (
	"context"
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

func pricesOf(t *testing.T, url, text string) (monitor.Prices, error) {
	t.Helper()
	where, err := location.Parse(url)
	require.NoError(t, err)
	return monitor.DefaultPrices(where).With(text)
}

func TestPricesAreTheCloudsUnlessChanged(t *testing.T) {
	for _, c := range []struct {
		url, text string
		want      monitor.Prices
	}{
		{"/var/bucket", "", monitor.Prices{}},
		{"s3://bucket", "", monitor.Prices{PerMillion: [4]float64{5, 0.4, 5, 0}, GiBMonth: 0.023}},
		{"gs://bucket", "read=1, delete=2", monitor.Prices{PerMillion: [4]float64{5, 1, 5, 2}, GiBMonth: 0.02}},
		{"s3://bucket", "free,gib-month=0.01", monitor.Prices{GiBMonth: 0.01}},
	} {
		prices, err := pricesOf(t, c.url, c.text)
		require.NoError(t, err)
		assert.Equal(t, c.want, prices, "%s with %q", c.url, c.text)
	}
	assert.InDelta(t, 0.25, monitor.Prices{GiBMonth: 0.5}.OfMonth(512<<20), 1e-12)
}

func TestABadPriceIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"aws":       `"aws" is neither a price`,
		"put=5":     `no price is called "put"`,
		"write=$5":  `the price of write must be a number of dollars, 0 or more, not "$5"`,
		"read=-1":   "the price of read must be",
		"list=NaN":  "the price of list must be",
		"list=+Inf": "the price of list must be",
	} {
		_, err := pricesOf(t, "s3://bucket", text)
		assert.ErrorContains(t, err, want)
	}
}

// costs returns the metric's value for each class.
func costs(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	byClass := map[string]float64{}
	for _, family := range families {
		if family.GetName() != "yarder_store_request_cost_dollars_total" {
			continue
		}
		for _, metric := range family.GetMetric() {
			byClass[metric.GetLabel()[0].GetValue()] = metric.GetCounter().GetValue()
		}
	}
	return byClass
}

func TestRequestsThatTheStoreServedAreBilled(t *testing.T) {
	registry := prometheus.NewRegistry()
	s := monitor.NewStore(registry)
	withdrawn, cancel := context.WithCancel(t.Context())
	cancel()

	s.Observe(t.Context(), store.Outcome{Op: store.OpPut})
	s.Observe(t.Context(), store.Outcome{Op: store.OpPart})
	s.Observe(t.Context(), store.Outcome{Op: store.OpPut, Err: errors.New("connection refused")})
	s.Observe(t.Context(), store.Outcome{Op: store.OpHead, Err: &store.Error{Class: store.NotFound}})
	s.Observe(withdrawn, store.Outcome{Op: store.OpGet, Err: context.Canceled})
	s.Observe(t.Context(), store.Outcome{Op: store.OpList})
	assert.Empty(t, costs(t, registry), "a process that was given no prices claims no cost")

	s.Bill.SetPrices(monitor.Prices{PerMillion: [4]float64{1e6, 1e7, 1e8, 1e9}})
	assert.Equal(t, map[string]float64{"write": 2, "read": 20, "list": 100, "delete": 0}, costs(t, registry))
	assert.Equal(t, monitor.Charge{Class: monitor.Read, Requests: 2, Dollars: 20}, s.Bill.Charges()[monitor.Read])
}
