package console

import (
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var tablesTemplate = mustParse("tables")

type tablesPage struct {
	Rows  []tableRow
	Pager pager
}

type tableRow struct {
	catalog.TableProgress
	TopicName string
	Format    topic.Format
	// Lag counts the stable offsets that the table lacks.
	Lag                 int64
	Behind, SinceCommit time.Duration
}

func (v *visit) showTables() error {
	topics := slices.DeleteFunc(v.b.Server.TableTopics(), func(t *topic.Topic) bool { return !v.may(auth.Describe, auth.Topic(t.Name)) })
	slices.SortFunc(topics, func(a, b *topic.Topic) int { return strings.Compare(a.Name, b.Name) })
	var page tablesPage
	topics, page.Pager = pageOf(v, "page", topics)

	progress, err := v.b.Catalog.TableProgress(v.ctx, topics)
	if err != nil {
		return err
	}
	lags, err := v.tableLags(topics, progress)
	if err != nil {
		return err
	}
	for i, t := range topics {
		page.Rows = append(page.Rows, v.describeTable(t, progress[i], lags[t.Number]))
	}
	return v.show(tablesTemplate, "Tables", page)
}

// tableLags returns each table's lag, by its topic's number.
func (v *visit) tableLags(topics []*topic.Topic, progress []catalog.TableProgress) (map[int64]int64, error) {
	byTopic := map[int64]catalog.TableProgress{}
	var ids []topic.Partition
	for i, t := range topics {
		byTopic[t.Number] = progress[i]
		for index := range t.Partitions {
			ids = append(ids, t.Partition(index))
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}

	partitions, err := v.b.Catalog.SomePartitions(v.ctx, ids)
	lags := map[int64]int64{}
	for _, p := range partitions {
		next := max(byTopic[p.ID.Topic()].Offset(p.ID.Index()), p.LogStartOffset)
		lags[p.ID.Topic()] += max(p.LastStableOffset-next, 0)
	}
	return lags, err
}

func (v *visit) describeTable(t *topic.Topic, progress catalog.TableProgress, lag int64) tableRow {
	now := v.b.Catalog.Now()
	row := tableRow{TableProgress: progress, TopicName: t.Name, Format: t.Table().Value.Format, Lag: lag}
	if progress.BehindSince > 0 {
		row.Behind = now.Sub(time.UnixMilli(progress.BehindSince))
	}
	if progress.CommittedAt > 0 {
		row.SinceCommit = now.Sub(time.UnixMilli(progress.CommittedAt))
	}
	// An error may quote a record, or name hosts and objects.
	mayKnowCause := v.may(auth.Read, auth.Topic(t.Name)) && v.mayDescribeCluster()
	if row.Error != "" && !mayKnowCause {
		row.Error = "The cause is in the log of the broker that writes the table."
	}
	return row
}
