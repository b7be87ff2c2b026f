package monitor

import (
	"context"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Bill estimates what this process's requests to the store have cost. It has no metrics until it has prices.
type Bill struct {
	prices   atomic.Pointer[Prices]
	requests [requestClasses]atomic.Int64
}

// A Charge is the requests of one class since the process started, and their cost.
type Charge struct {
	Class    RequestClass
	Requests int64
	Dollars  float64
}

// SetPrices sets the prices of all requests, including those that have been counted.
func (b *Bill) SetPrices(prices Prices) { b.prices.Store(&prices) }

// Prices returns what SetPrices was given, or else the prices of a free store.
func (b *Bill) Prices() Prices {
	if prices := b.prices.Load(); prices != nil {
		return *prices
	}
	return Prices{}
}

// Charges returns a Charge for each RequestClass, in their order.
func (b *Bill) Charges() []Charge {
	prices := b.Prices()
	var charges []Charge
	for class := range requestClasses {
		requests := b.requests[class].Load()
		charges = append(charges, Charge{Class: class, Requests: requests, Dollars: prices.OfRequests(class, requests)})
	}
	return charges
}

// add counts a request unless the store failed it. One that its sender withdrew, such as the slower of two hedged
// reads, has most likely reached the store, and so it counts.
func (b *Bill) add(ctx context.Context, outcome store.Outcome) {
	if Withdrawn(ctx, outcome) || !isStoreFailure(outcome.Err) {
		b.requests[classOf(outcome.Op)].Add(1)
	}
}

var requestCost = prometheus.NewDesc("yarder_store_request_cost_dollars_total",
	"Estimated cost of the requests to the store, at --store-prices.", []string{"class"}, nil)

// Describe is part of prometheus.Collector.
func (b *Bill) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- requestCost }

// Collect is part of prometheus.Collector.
func (b *Bill) Collect(metrics chan<- prometheus.Metric) {
	if b.prices.Load() == nil {
		return
	}
	for _, charge := range b.Charges() {
		metrics <- prometheus.MustNewConstMetric(requestCost, prometheus.CounterValue, charge.Dollars, charge.Class.String())
	}
}
