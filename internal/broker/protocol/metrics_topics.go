package protocol

// Metrics by topic
//
// Requests only add to atomic counters, of which every topic has a set. They take no lock for it, and allocate nothing.
// A scrape empties those counters into the series that Prometheus sees, and it is there that their number is bounded:
// up to --metrics-max-topics topics have series of their own, and the traffic of the rest goes to otherTopics.
//
// While there is room, a topic gets its own series at the first scrape after it has had traffic. When there is none, the
// places are given out again every rankingPeriod, to the topics that had the most bytes in it. So a topic that becomes
// busy is soon named, and yet the series do not change at each scrape. No count ever moves from one series to another.

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// otherTopics cannot be a topic's name, since those have no brackets.
	otherTopics   = "(other)"
	rankingPeriod = 10 * time.Minute
)

// These index the counts of a topic.
const (
	bytesIn = iota
	recordsIn
	bytesOut
	recordsOut
	topicCountKinds
)

var topicMetrics = [topicCountKinds]*prometheus.Desc{
	bytesIn:    describeByTopic("yarder_topic_produced_bytes_total", "Bytes of record batches appended to a topic."),
	recordsIn:  describeByTopic("yarder_topic_produced_records_total", "Records appended to a topic."),
	bytesOut:   describeByTopic("yarder_topic_fetched_bytes_total", "Bytes of a topic's record batches sent to consumers."),
	recordsOut: describeByTopic("yarder_topic_fetched_records_total", "Records in a topic's batches sent to consumers."),
}

func describeByTopic(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"topic"}, nil)
}

// topicCounters hold a topic's traffic since the last scrape.
type topicCounters struct {
	name   string
	counts [topicCountKinds]atomic.Int64
}

type topicCounts [topicCountKinds]int64

func (c topicCounts) plus(more topicCounts) topicCounts {
	for kind := range c {
		c[kind] += more[kind]
	}
	return c
}

// topicTraffic counts each topic's records, and is the prometheus.Collector of those counts.
type topicTraffic struct {
	maxNamed int
	// counters maps the number of each topic in the topicCache to its *topicCounters.
	counters sync.Map

	// mu guards the fields below, which only scrapes use.
	mu    sync.Mutex
	named map[string]topicCounts
	other topicCounts
	// periodBytes has the bytes in and out of each topic that has had any since periodStart.
	periodBytes map[string]int64
	periodStart time.Time
}

func newTopicTraffic(maxNamed int) *topicTraffic {
	return &topicTraffic{maxNamed: maxNamed, named: map[string]topicCounts{}, periodBytes: map[string]int64{}, periodStart: time.Now()}
}

// track gives a topic counters, unless it has them.
func (tt *topicTraffic) track(t *topic.Topic) {
	if _, tracked := tt.counters.Load(t.Number); !tracked {
		tt.counters.Store(t.Number, &topicCounters{name: t.Name})
	}
}

func (tt *topicTraffic) forget(number int64) { tt.counters.Delete(number) }

// countersOf returns nil if the partition's topic has been deleted.
func (tt *topicTraffic) countersOf(partition topic.Partition) *topicCounters {
	found, _ := tt.counters.Load(partition.Topic())
	counters, _ := found.(*topicCounters)
	return counters
}

func (tt *topicTraffic) countProduced(partition topic.Partition, b batch.Batch) {
	if counters := tt.countersOf(partition); counters != nil {
		counters.counts[bytesIn].Add(b.Size())
		counters.counts[recordsIn].Add(b.Offsets())
	}
}

func (tt *topicTraffic) countFetched(read *partitionlog.Read) {
	if counters := tt.countersOf(read.Partition); counters != nil {
		counters.counts[bytesOut].Add(read.Size)
		counters.counts[recordsOut].Add(countRecords(read.Data))
	}
}

// countRecords reads only the batches' headers. The markers that end transactions do not count.
func countRecords(pieces [][]byte) (records int64) {
	for _, piece := range pieces {
		for len(piece) > 0 {
			b, rest, err := batch.Cut(piece)
			if err != nil {
				break
			}
			if !b.Control() {
				records += b.Count()
			}
			piece = rest
		}
	}
	return records
}

// Describe is part of prometheus.Collector.
func (*topicTraffic) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range topicMetrics {
		descriptions <- description
	}
}

// Collect is part of prometheus.Collector.
func (tt *topicTraffic) Collect(metrics chan<- prometheus.Metric) {
	for name, counts := range tt.series() {
		for kind, description := range topicMetrics {
			metrics <- prometheus.MustNewConstMetric(description, prometheus.CounterValue, float64(counts[kind]), name)
		}
	}
}

// series brings the series up to date, and returns them by the value of their label.
func (tt *topicTraffic) series() map[string]topicCounts {
	tt.mu.Lock()
	defer tt.mu.Unlock()

	fresh := tt.emptyCounters()
	tt.dropDeleted(fresh)
	for name, counts := range fresh {
		if bytes := counts[bytesIn] + counts[bytesOut]; bytes > 0 {
			tt.periodBytes[name] += bytes
		}
	}
	tt.chooseNamed()

	for name, counts := range fresh {
		if total, isNamed := tt.named[name]; isNamed {
			tt.named[name] = total.plus(counts)
		} else {
			tt.other = tt.other.plus(counts)
		}
	}
	series := maps.Clone(tt.named)
	series[otherTopics] = tt.other
	return series
}

// emptyCounters returns the traffic since the last scrape of every topic that exists.
func (tt *topicTraffic) emptyCounters() map[string]topicCounts {
	fresh := map[string]topicCounts{}
	for _, value := range tt.counters.Range {
		counters := value.(*topicCounters)
		counts := fresh[counters.name]
		for kind := range counts {
			counts[kind] += counters.counts[kind].Swap(0)
		}
		fresh[counters.name] = counts
	}
	return fresh
}

func (tt *topicTraffic) dropDeleted(existing map[string]topicCounts) {
	isDeleted := func(name string) bool {
		_, exists := existing[name]
		return !exists
	}
	maps.DeleteFunc(tt.named, func(name string, _ topicCounts) bool { return isDeleted(name) })
	maps.DeleteFunc(tt.periodBytes, func(name string, _ int64) bool { return isDeleted(name) })
}

// chooseNamed gives free places to the busiest topics. At the end of a period, it first frees the places that they need.
func (tt *topicTraffic) chooseNamed() {
	periodIsOver := time.Since(tt.periodStart) >= rankingPeriod
	if len(tt.named) == tt.maxNamed && !periodIsOver {
		return
	}

	ranking := tt.ranking()
	if periodIsOver {
		for _, name := range ranking[min(len(ranking), tt.maxNamed):] {
			delete(tt.named, name)
		}
		clear(tt.periodBytes)
		tt.periodStart = time.Now()
	}
	for _, name := range ranking {
		if _, isNamed := tt.named[name]; !isNamed && len(tt.named) < tt.maxNamed {
			tt.named[name] = topicCounts{}
		}
	}
}

// ranking returns the topics that are named or have had traffic in this period, the busiest first.
func (tt *topicTraffic) ranking() []string {
	names := slices.Collect(maps.Keys(tt.periodBytes))
	for name := range tt.named {
		if tt.periodBytes[name] == 0 {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(tt.periodBytes[b], tt.periodBytes[a]), cmp.Compare(a, b))
	})
	return names
}
