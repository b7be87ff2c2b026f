package tier

import (
	"cmp"
	"embed"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

// maxPartitionRows bounds the page's table of partitions. /status has them all.
const maxPartitionRows = 100

//go:embed page.html
var pageFile embed.FS

var pageTemplate = monitor.MustParse(pageFile, "page.html")

// pageContent is what page.html shows.
type pageContent struct {
	Broker  string
	Store   string
	Healthy bool
	// Led, Stalled and Behind count partitions, and Waiting counts their segments that are not in the bucket yet.
	Led, Stalled, Behind, Waiting int
	Partitions                    []partitionRow
	Activity                      monitor.Activity
}

type partitionRow struct {
	stall.Status
	Waited time.Duration
	// Tone is the style of the partition's state.
	Tone string
}

// servePage answers a browser.
func (d *daemon) servePage(w http.ResponseWriter, _ *http.Request) {
	s := d.status()
	content := pageContent{
		Broker:   fmt.Sprint(d.settings.BrokerID),
		Store:    s.Store,
		Activity: monitor.NewActivity(s.Uploads, d.recentFailures(s.RecentCalls), s.Caches),
	}
	content.addPartitions(s.Partitions)

	var problems []string
	if s.StoreError != "" {
		problems = append(problems, s.StoreError)
	}
	if late := content.Stalled + content.Behind; late > 0 {
		problems = append(problems, fmt.Sprint("partitions that are behind or stalled: ", late))
	}
	content.Healthy = len(problems) == 0

	pageTemplate.Write(w, http.StatusOK, monitor.Page{
		Title:    "Broker " + content.Broker,
		Program:  "plugin",
		Problems: problems,
		Content:  content,
	})
}

// addPartitions counts the partitions, and lists the stalled ones first and then those that have waited longest.
func (c *pageContent) addPartitions(partitions []stall.Status) {
	var stalled, others []partitionRow
	slices.SortStableFunc(partitions, func(a, b stall.Status) int { return cmp.Compare(b.Seconds, a.Seconds) })
	for _, p := range partitions {
		c.Led++
		c.Waiting += p.Segments
		row := partitionRow{Status: p, Waited: time.Duration(p.Seconds) * time.Second, Tone: "good"}
		switch p.State {
		case stall.Stalled:
			c.Stalled++
			row.Tone = "bad"
			stalled = append(stalled, row)
			continue
		case stall.Behind:
			c.Behind++
			row.Tone = "warn"
		}
		others = append(others, row)
	}
	rows := slices.Concat(stalled, others)
	c.Partitions = rows[:min(len(rows), maxPartitionRows)]
}

// recentFailures merges the failed calls with the failed requests to the store, the newest first.
func (d *daemon) recentFailures(calls []callOutcome) []monitor.Failure {
	var failures []monitor.Failure
	for _, outcome := range calls {
		if outcome.Error != "" {
			what := outcome.Op + " of " + outcome.Partition
			failures = append(failures, monitor.Failure{At: outcome.At, What: what, Cause: outcome.Error})
		}
	}
	for _, failure := range d.metrics.store.Failures() {
		failure.Cause = d.redact(failure.Cause)
		failures = append(failures, failure)
	}
	slices.SortStableFunc(failures, func(a, b monitor.Failure) int { return b.At.Compare(a.At) })
	return failures
}
