package tier

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

// page returns the status page for a browser.
func (d *daemon) page() monitor.Page {
	s := d.status()
	partitions, late := partitionTable(s.Partitions)

	var problems []string
	if s.StoreError != "" {
		problems = append(problems, s.StoreError)
	}
	if late > 0 {
		problems = append(problems, fmt.Sprint("partitions that are behind or stalled: ", late))
	}

	return monitor.Page{
		Title:      fmt.Sprint("Yarder plugin on broker ", d.settings.BrokerID),
		Facts:      [][2]string{{"store", s.Store}},
		Problems:   problems,
		Uploads:    s.Uploads,
		Caches:     s.Caches,
		Partitions: partitions,
		Failures:   d.recentFailures(s.RecentCalls),
	}
}

// partitionTable lists the partitions that have waited longest first, and counts those that are behind or stalled.
func partitionTable(partitions []stall.Status) (table monitor.Table, late int) {
	table = monitor.Table{
		Title:   "Partitions by lag",
		Empty:   "This broker leads no partition that is known to tier.",
		Columns: []string{"Partition", "State", "Oldest untiered segment has waited", "Last error"},
	}
	slices.SortStableFunc(partitions, func(a, b stall.Status) int { return cmp.Compare(b.Seconds, a.Seconds) })

	for _, p := range partitions {
		isLate := p.State != stall.OK
		if isLate {
			late++
		}
		waited := time.Duration(p.Seconds) * time.Second
		table.Rows = append(table.Rows, monitor.Row{
			Bad:   isLate,
			Cells: []any{fmt.Sprint(p.Topic, "-", p.Partition), p.State, waited, p.LastError},
		})
	}
	return table, late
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
