package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/monitor"
)

func (n *node) page() monitor.Page {
	s := n.status()
	p := monitor.Page{
		Title: "Yarder broker", Uploads: s.Uploads, Failures: n.health.Failures(), Caches: s.Caches,
		Partitions: monitor.Table{
			Title: "Partitions by lag", Empty: "No consumer group has committed an offset.", Columns: []string{"Partition", "Group", "Committed offset", "Lag"},
		},
	}
	if _, p.Problems = n.ready(); !n.serving.Load() {
		return p
	}
	p.Facts = [][2]string{{"at", s.Advertised}, {"store", s.Store}, {"cluster", s.Cluster}}
	if n.Database != nil {
		p.Title, p.Facts = fmt.Sprint(p.Title, " ", s.Broker), append(p.Facts, [2]string{"brokers alive", fmt.Sprint(len(s.Brokers))})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Jobs)) {
		if s.Jobs[name].Error != "" {
			p.Problems = append(p.Problems, fmt.Sprintf("the %s job fails: %s", name, s.Jobs[name].Error))
		}
	}
	lags, err := n.lags()
	if err != nil {
		p.Partitions.Empty = err.Error()
	}
	slices.SortStableFunc(lags, func(a, b lag) int { return cmp.Compare(b.offsets, a.offsets) })
	for _, l := range lags {
		p.Partitions.Rows = append(p.Partitions.Rows, monitor.Row{Cells: []any{fmt.Sprint(l.Topic, "-", l.Partition.Index()), l.Group, l.Next, l.offsets}})
	}
	return p
}

// A lag is how many offsets of a partition a group has yet to consume.
type lag struct {
	catalog.Position
	offsets int64
}

func (n *node) lags() (lags []lag, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	positions, err := n.catalog.Positions(ctx)
	for _, p := range positions {
		if n.attached != nil { // its catalog has no records
			state, _ := n.attached.Offsets(ctx, p.Partition)
			p.LogStartOffset, p.HighWatermark = state.LogStartOffset, state.HighWatermark
		}
		lags = append(lags, lag{p, max(0, p.HighWatermark-max(p.LogStartOffset, p.Next))})
	}
	return lags, err
}
