package console

import (
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/monitor"
)

var overviewTemplate = mustParse("overview")

type overviewPage struct {
	Title string
	// Status has the details, which the template shows only if Operator says that the visitor may describe the cluster.
	Status   status
	Operator bool
	Healthy  bool
	Serving  bool
	Attached bool
	// Hanging counts transactions.
	Hanging int

	// These count the topics that the visitor may describe. Bytes is unknown unless HasBytes.
	Topics, Partitions, Bytes int64
	HasBytes                  bool
	Rate                      float64

	Plots    []plot
	Jobs     []jobRow
	Activity monitor.Activity
}

type jobRow struct {
	Name string
	janitor.JobStatus
}

func (v *visit) showOverview() error {
	s := v.status(v.b)
	page := overviewPage{
		Title:    "Broker",
		Status:   s,
		Operator: v.mayDescribeCluster(),
		Serving:  v.b != nil,
		Activity: monitor.NewActivity(s.Uploads, v.Store.Failures(), s.Caches),
	}
	if v.b != nil {
		v.describeServing(&page)
	}
	page.Healthy = len(v.problems()) == 0 && len(v.gaps) == 0 && page.Hanging == 0
	return v.show(overviewTemplate, page.Title, page)
}

func (v *visit) describeServing(page *overviewPage) {
	if v.b.Catalog.Shared() {
		page.Title = fmt.Sprint("Broker ", v.b.Member.Self.ID)
	}
	page.Attached = v.b.isAttached()

	totals, err := v.topicTotals()
	page.HasBytes = !v.noteGap("the topics' sizes", err) && !page.Attached
	if err == nil {
		_, page.Hanging, err = v.openTransactions()
		v.noteGap("the transactions", err)
	}

	rates := v.history.latestRates()
	for _, t := range v.visibleTopics() {
		page.Topics++
		page.Partitions += int64(t.Partitions)
		page.Bytes += totals[t.Number].Bytes
		page.Rate += rates[t.Number]
	}

	records, requests, _ := v.history.totals()
	if !page.Attached {
		page.Plots = append(page.Plots, newPlot("Records a second, all brokers", records, monitor.Number))
	}
	page.Plots = append(page.Plots, newPlot("Store requests a second, this broker", requests, monitor.Number))

	for _, name := range slices.Sorted(maps.Keys(page.Status.Jobs)) {
		page.Jobs = append(page.Jobs, jobRow{Name: name, JobStatus: page.Status.Jobs[name]})
	}
}
