package console

import (
	"slices"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var groupsTemplate = mustParse("groups")

type groupsPage struct {
	Search, Sort string
	Columns      map[string]column
	Rows         []groupRow
	Pager        pager
}

type groupRow struct {
	ID   string
	Type catalog.GroupType
	// Topics are those that the visitor may describe, and Lag is that in them.
	Topics  []groupTopic
	Lag     int64
	Spark   string
	Members int
	State   groupState
}

// A groupState is a badge.
type groupState struct{ Text, Tone string }

func stateOf(inspection group.Inspection, err error) groupState {
	switch {
	case err != nil:
		return groupState{Text: "Unknown", Tone: "bad"}
	case len(inspection.Members) == 0:
		return groupState{Text: "Empty", Tone: "faint"}
	case inspection.Rebalancing:
		return groupState{Text: "Rebalancing", Tone: "warn"}
	default:
		return groupState{Text: "Stable", Tone: "good"}
	}
}

var groupNumbers = map[string]func(groupRow) float64{
	"Topics": func(r groupRow) float64 { return float64(len(r.Topics)) },
	"Lag":    func(r groupRow) float64 { return float64(r.Lag) },
}

func (v *visit) showGroups() error {
	rows, err := v.groupRows()
	if err != nil {
		return err
	}
	page := groupsPage{Search: v.r.Form.Get("q"), Sort: v.r.Form.Get("sort")}
	page.Columns = sortRows(v, rows, groupNumbers)
	page.Rows, page.Pager = pageOf(v, "page", rows)

	// One group may have megabytes of members, so only a few are in memory at a time.
	const groupsAtOnce = 10
	for some := range slices.Chunk(page.Rows, groupsAtOnce) {
		if err := v.addMembers(some); err != nil {
			return err
		}
	}
	for i, row := range page.Rows {
		page.Rows[i].Spark = sparkline(v.history.groupLag(row.Topics))
	}
	return v.show(groupsTemplate, "Groups", page)
}

// groupRows returns the groups that the visitor has searched for and may describe, in the order of their ids.
func (v *visit) groupRows() (rows []groupRow, err error) {
	groups, err := v.surveys.groups.get(v.ctx, v.b.Catalog.Groups)
	if err != nil {
		return nil, err
	}
	lags, err := v.allLags()
	if err != nil {
		return nil, err
	}

	places := map[string]int{}
	isWanted := v.nameFilter()
	for _, g := range groups {
		if isWanted(g.ID) && v.may(auth.Describe, auth.Group(g.ID)) {
			places[g.ID] = len(rows)
			rows = append(rows, groupRow{ID: g.ID, Type: g.Type})
		}
	}
	for of, lag := range lags {
		if i, ok := places[of.group]; ok && v.visibleTopic(of.topic) != nil {
			rows[i].Topics = append(rows[i].Topics, of)
			rows[i].Lag += lag
		}
	}
	return rows, nil
}

func (v *visit) addMembers(rows []groupRow) error {
	var ids []string
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	groups, err := v.b.Catalog.PeekGroups(v.ctx, ids)
	if err != nil {
		return err
	}
	for i, row := range rows {
		inspection, err := group.Inspect(groups[row.ID], func(topic.ID) string { return "" })
		rows[i].Members = len(inspection.Members)
		rows[i].State = stateOf(inspection, err)
	}
	return nil
}
