package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/monitor"
)

var topicTemplate = mustParse("topic")

// A topicHeading is the top of each of a topic's pages.
type topicHeading struct {
	*topic.Topic
	Tabs []monitor.Link
}

func (v *visit) headingOf(t *topic.Topic, current string) topicHeading {
	heading := topicHeading{Topic: t}
	add := func(text, path string) {
		heading.Tabs = append(heading.Tabs, monitor.Link{Text: text, URL: topicURL(t) + path, Current: text == current})
	}
	add("Summary", "")
	add("Records", "/records")
	add("Settings", "/settings")
	if v.mayWrite(auth.Write, auth.Topic(t.Name)) && v.b.takesRecords() {
		add("Produce", "/produce")
	}
	return heading
}

// topicURL escapes nothing, since Kafka allows a topic's name only what a path may have.
func topicURL(t *topic.Topic) string { return "/topics/" + t.Name }

type topicPage struct {
	Heading   topicHeading
	Attached  bool
	Total     catalog.TopicTotal
	HasTotals bool
	// Complete is false if the catalog has failed.
	Complete  bool
	Rate      float64
	Plot      plot
	Places    places
	Consumers []consumerRow
	// ConsumerPager and Pager are those of Consumers and of Partitions.
	ConsumerPager, Pager pager
	Partitions           []partitionRow
}

type consumerRow struct {
	Group string
	Lag   int64
}

type partitionRow struct {
	catalog.Partition
	Leader int32
}

func (v *visit) showTopic() error {
	t, err := v.topicFor(auth.Describe)
	if err != nil {
		return err
	}
	v.history.follow(t.Number)
	totals, err := v.topicTotals()
	page := topicPage{
		Heading:   v.headingOf(t, "Summary"),
		Attached:  v.b.isAttached(),
		Total:     totals[t.Number],
		HasTotals: err == nil,
		Rate:      v.history.latestRates()[t.Number],
		Plot:      newPlot("Records a second", v.history.topicRate(t.Number), monitor.Number),
	}
	if err == nil {
		err = v.describeTopic(t, &page)
	}
	page.Complete = !v.noteGap("the topic", err)
	return v.show(topicTemplate, t.Name, page)
}

func (v *visit) describeTopic(t *topic.Topic, page *topicPage) error {
	var ids []topic.Partition
	ids, page.Pager = pageOf(v, "page", partitionsOf(t))
	partitions, err := v.b.partitions(v.ctx, ids)
	if err != nil {
		return err
	}
	slices.SortFunc(partitions, func(a, b catalog.Partition) int { return cmp.Compare(a.ID, b.ID) })
	for _, p := range partitions {
		page.Partitions = append(page.Partitions, partitionRow{Partition: p, Leader: v.b.Member.Metadata().Leader(p.ID, "").ID})
	}

	usage, err := v.b.Catalog.TopicUsage(v.ctx, t)
	if err != nil {
		return err
	}
	page.Places = placesOf(usage)

	lags, err := v.allLags()
	var consumers []consumerRow
	for of, lag := range lags {
		if of.topic == t.Partition(0) && v.may(auth.Describe, auth.Group(of.group)) {
			consumers = append(consumers, consumerRow{Group: of.group, Lag: lag})
		}
	}
	slices.SortFunc(consumers, func(a, b consumerRow) int {
		return cmp.Or(cmp.Compare(b.Lag, a.Lag), strings.Compare(a.Group, b.Group))
	})
	page.Consumers, page.ConsumerPager = pageOf(v, "groups", consumers)
	return err
}
