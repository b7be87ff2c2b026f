package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/monitor"
)

// page returns the content of the status page.
func (c *Console) page() monitor.Page {
	b := c.broker.Load()
	s := c.status(b)
	page := monitor.Page{
		Title:    "Yarder broker",
		Problems: s.problems(),
		Uploads:  s.Uploads,
		Failures: c.Store.Failures(),
		Caches:   s.Caches,
		Partitions: monitor.Table{
			Title:   "Partitions by lag",
			Empty:   "No consumer group has committed an offset.",
			Columns: []string{"Partition", "Group", "Committed offset", "Lag"},
		},
	}
	if b == nil {
		return page
	}

	page.Facts = [][2]string{{"at", s.Advertised}, {"store", s.Store}, {"cluster", s.Cluster}}
	if b.Catalog.Shared() {
		page.Title = fmt.Sprint(page.Title, " ", s.Broker)
		page.Facts = append(page.Facts, [2]string{"brokers alive", fmt.Sprint(len(s.Brokers))})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Jobs)) {
		if failure := s.Jobs[name].Error; failure != "" {
			page.Problems = append(page.Problems, fmt.Sprintf("the %s job fails: %s", name, failure))
		}
	}

	lags, err := b.lags()
	if err != nil {
		page.Partitions.Empty = err.Error()
	}
	page.Partitions.Rows = lagRows(lags)
	return page
}

// lagRows returns a row for each lag, the largest first.
func lagRows(lags []lag) []monitor.Row {
	slices.SortStableFunc(lags, func(a, b lag) int { return cmp.Compare(b.offsets, a.offsets) })
	var rows []monitor.Row
	for _, l := range lags {
		partition := fmt.Sprint(l.Topic, "-", l.Partition.Index())
		rows = append(rows, monitor.Row{Cells: []any{partition, l.Group, l.Next, l.offsets}})
	}
	return rows
}
