package console

import (
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var topicsTemplate = mustParse("topics")

type topicsPage struct {
	Search, Sort string
	Columns      map[string]column
	Rows         []topicRow
	Pager        pager
	// HasTotals is false if the catalog has failed.
	HasTotals, Attached, MayCreate bool
}

type topicRow struct {
	*topic.Topic
	catalog.TopicTotal
	Rate  float64
	Spark string
}

var topicNumbers = map[string]func(topicRow) float64{
	"Partitions": func(r topicRow) float64 { return float64(r.Partitions) },
	"Offsets":    func(r topicRow) float64 { return float64(r.Offsets) },
	"Size":       func(r topicRow) float64 { return float64(r.Bytes) },
	"Records/s":  func(r topicRow) float64 { return r.Rate },
}

func (v *visit) showTopics() error {
	totals, err := v.topicTotals()
	page := topicsPage{
		Search:    v.r.Form.Get("q"),
		Sort:      v.r.Form.Get("sort"),
		HasTotals: !v.noteGap("the topics' sizes", err),
		Attached:  v.b.isAttached(),
		// A right to create only some names cannot be known before the name is.
		MayCreate: v.options.Writes && v.restriction == "" && v.b.takesRecords(),
	}

	var rows []topicRow
	rates := v.history.latestRates()
	isWanted := v.nameFilter()
	for _, t := range v.visibleTopics() {
		if isWanted(t.Name) {
			rows = append(rows, topicRow{Topic: t, TopicTotal: totals[t.Number], Rate: rates[t.Number]})
		}
	}
	page.Columns = sortRows(v, rows, topicNumbers)
	page.Rows, page.Pager = pageOf(v, "page", rows)
	for i, row := range page.Rows {
		page.Rows[i].Spark = sparkline(v.history.topicRate(row.Number))
	}
	return v.show(topicsTemplate, "Topics", page)
}

// takesRecords is false for --attach, with or without --at.
func (b *Broker) takesRecords() bool {
	_, ok := b.Logs.(OwnLogs)
	return ok
}
