package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/monitor"
)

// costliestTopics is how many topics the page lists.
const costliestTopics = 10

var costTemplate = mustParse("cost")

type costPage struct {
	Prices  monitor.Prices
	Free    bool
	Brokers int
	// HasStorage is false if the catalog has failed, or does not know the bucket's objects.
	HasStorage bool
	Places     places
	Topics     []topicCost

	Started  time.Time
	Requests []requestCost
	// RequestsMonthly is what this broker's requests would cost in a month at their average rate so far.
	RequestsMonthly float64
	Plot            plot
}

type topicCost struct {
	Name  string
	Bytes int64
}

type requestCost struct {
	monitor.Charge
	PerMillion, Monthly float64
}

func (v *visit) showCost() error {
	if err := v.authorize(auth.Describe, auth.Cluster); err != nil {
		return err
	}
	_, _, dollars := v.history.totals()
	page := costPage{
		Prices:  v.Store.Bill.Prices(),
		Brokers: len(v.b.Member.Metadata().Brokers),
		Started: v.started,
		Plot:    newPlot("Requests, as dollars a month", dollars, monitor.Dollars),
	}
	page.Free = page.Prices == monitor.Prices{}

	for _, charge := range v.Store.Bill.Charges() {
		monthly := charge.Dollars * month.Seconds() / time.Since(v.started).Seconds()
		page.Requests = append(page.Requests, requestCost{Charge: charge, PerMillion: page.Prices.PerMillion[charge.Class], Monthly: monthly})
		page.RequestsMonthly += monthly
	}
	if !v.b.isAttached() {
		page.HasStorage = !v.noteGap("the bucket's size", v.describeStorage(&page))
	}
	return v.show(costTemplate, "Cost", page)
}

func (v *visit) describeStorage(page *costPage) error {
	usage, err := v.surveys.usage.get(v.ctx, v.b.Catalog.Usage)
	if err != nil {
		return err
	}
	page.Places = placesOf(slices.DeleteFunc(slices.Clone(usage), func(u catalog.Usage) bool {
		return u.State == catalog.Reserved || u.State.AwaitsUpload()
	}))

	totals, err := v.topicTotals()
	for _, t := range v.visibleTopics() {
		if bytes := totals[t.Number].Bytes; bytes > 0 {
			page.Topics = append(page.Topics, topicCost{Name: t.Name, Bytes: bytes})
		}
	}
	slices.SortStableFunc(page.Topics, func(a, b topicCost) int { return cmp.Compare(b.Bytes, a.Bytes) })
	page.Topics = page.Topics[:min(len(page.Topics), costliestTopics)]
	return err
}
