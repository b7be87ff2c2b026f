package tier

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

func (d *daemon) page() monitor.Page {
	s := d.status()
	p := monitor.Page{
		Title: fmt.Sprint("Yarder plugin on broker ", d.settings.BrokerID), Facts: [][2]string{{"store", s.Store}}, Uploads: s.Uploads, Caches: s.Caches,
		Partitions: monitor.Table{
			Title: "Partitions by lag", Empty: "This broker leads no partition that is known to tier.",
			Columns: []string{"Partition", "State", "Oldest untiered segment has waited", "Last error"},
		},
	}
	if s.StoreError != "" {
		p.Problems = append(p.Problems, s.StoreError)
	}
	slices.SortStableFunc(s.Partitions, func(a, b stall.Status) int { return cmp.Compare(b.Seconds, a.Seconds) })
	late := 0
	for _, status := range s.Partitions {
		if status.State != stall.OK {
			late++
		}
		p.Partitions.Rows = append(p.Partitions.Rows, monitor.Row{Bad: status.State != stall.OK, Cells: []any{
			fmt.Sprint(status.Topic, "-", status.Partition), status.State, time.Duration(status.Seconds) * time.Second, status.LastError,
		}})
	}
	if late > 0 {
		p.Problems = append(p.Problems, fmt.Sprint("partitions that are behind or stalled: ", late))
	}
	for _, v := range s.Verdicts {
		if v.Error != "" {
			p.Failures = append(p.Failures, monitor.Failure{At: v.At, What: v.Op + " of " + v.Partition, Cause: v.Error})
		}
	}
	for _, f := range d.ledger.store.Failures() {
		f.Cause = d.lines.censor.clean(f.Cause)
		p.Failures = append(p.Failures, f)
	}
	slices.SortStableFunc(p.Failures, func(a, b monitor.Failure) int { return b.At.Compare(a.At) })
	return p
}
