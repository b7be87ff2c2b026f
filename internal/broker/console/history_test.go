package console

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func firstPartition(number int64) topic.Partition { return (&topic.Topic{Number: number}).Partition(0) }

// A lagCatalog has groups called g0, g1 and so on, each with a lag of 7 in one partition. It counts the rows that are read.
type lagCatalog struct {
	Catalog
	groups  int
	queries int
	rows    int
}

func (c *lagCatalog) GroupProgress(_ context.Context, q catalog.GroupProgressQuery) (found []catalog.GroupProgress, _ error) {
	groups := q.Groups
	for i := 0; q.Groups == nil && i < min(c.groups, int(q.Limit)); i++ {
		groups = append(groups, fmt.Sprint("g", i))
	}
	for _, id := range groups {
		found = append(found, catalog.GroupProgress{Position: catalog.Position{Group: id, Partition: firstPartition(1), HighWatermark: 7}})
	}
	c.queries++
	c.rows += len(found)
	return found, nil
}

// A sampled console takes a sample at each tick, on synctest's clock.
type sampled struct {
	*sampler
	t       *testing.T
	catalog *lagCatalog
	end     int64
}

func newSampled(t *testing.T, groups int) *sampled {
	s := &sampled{t: t, catalog: &lagCatalog{groups: groups}}
	s.sampler = &sampler{Console: New(slog.New(slog.DiscardHandler)), last: time.Now()}
	s.SetServing(&Broker{Catalog: s.catalog, Logs: PastLogs{}})
	s.append(0)
	return s
}

func (s *sampled) append(records int64) {
	s.end += records
	s.NoteOffsets([]catalog.Partition{{ID: firstPartition(1), HighWatermark: s.end}})
}

func (s *sampled) tick(times int, recordsEach int64) {
	for range times {
		s.append(recordsEach)
		time.Sleep(sampleInterval)
		require.NoError(s.t, s.sample(s.t.Context()))
	}
}

func (s *sampled) lagOf(group string) series {
	return s.history.groupLag([]groupTopic{{group: group, topic: firstPartition(1)}})
}

func values(s series) (all []float32) {
	for _, each := range s {
		all = append(all, each.value)
	}
	return all
}

func TestAnIdleBrokerAsksTheCatalogNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSampled(t, 3)
		s.tick(100, 0)
		assert.Zero(t, s.catalog.queries)

		s.tick(2, 50)
		assert.Equal(t, []float32{7, 7}, values(s.lagOf("g2")))
		s.tick(100, 0)
		assert.Equal(t, 2, s.catalog.queries)
	})
}

func TestAmongManyGroupsOnlyThoseAreSampledThatWereLookedAtWithinTheHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSampled(t, 100_000)
		s.tick(10, 50)
		assert.Equal(t, maxSampledOffsets, s.catalog.rows)
		assert.Empty(t, s.lagOf("g0"))

		s.history.watch("g99999")
		s.tick(3, 0)
		assert.Equal(t, []float32{7, 7, 7}, values(s.lagOf("g99999")))
		assert.Equal(t, maxSampledOffsets+3, s.catalog.rows)

		s.tick(maxSamples, 0)
		before := s.catalog.queries
		s.tick(10, 0)
		assert.Equal(t, before, s.catalog.queries)
	})
}

func TestARateCountsEachOffsetOnceWhateverTheOrderOfReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSampled(t, 0)
		s.tick(1, 0)
		for _, end := range []int64{30, 10, 30, 50} {
			s.NoteOffsets([]catalog.Partition{{ID: firstPartition(1), HighWatermark: end}})
		}
		// A partition that is heard of for the first time has not gained all of its offsets just now.
		s.NoteOffsets([]catalog.Partition{{ID: firstPartition(1) + 1, HighWatermark: 1e9}})
		s.tick(2, 0)
		assert.Equal(t, []float32{0, 5, 0}, values(s.history.topicRate(1)))
	})
}

func TestHistoryIsBoundedAndMakesRoomForWhatIsLookedAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const topics = maxSeries + 100
		s := newSampled(t, 0)
		busyTick := func(end int64) {
			for number := range int64(topics) {
				s.NoteOffsets([]catalog.Partition{{ID: firstPartition(number + 2), HighWatermark: end}})
			}
			s.tick(1, 10)
		}
		for end := range int64(3) {
			busyTick(10 * end)
		}
		assert.Len(t, s.history.topics, maxSeries)
		assert.Len(t, s.history.latestRates(), topics+1)

		left := int64(2)
		for s.history.topics[left] != nil {
			left++
		}
		s.history.follow(left)
		busyTick(30)
		assert.Equal(t, []float32{1}, values(s.history.topicRate(left)))
		assert.Len(t, s.history.topics, maxSeries)

		s.tick(maxSamples, 0)
		assert.Empty(t, s.history.topics)
		assert.Len(t, s.history.records, maxSamples)
	})
}

func TestASlowSurveyIsSharedAndRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s survey[int]
		runs := 0
		get := func() int {
			result, err := s.get(t.Context(), func(context.Context) (int, error) {
				time.Sleep(time.Second)
				runs++
				return runs, nil
			})
			assert.NoError(t, err)
			return result
		}
		go get()
		assert.Equal(t, 1, get())
		time.Sleep((surveyRest - 1) * time.Second)
		assert.Equal(t, 1, get())
		time.Sleep(2 * time.Second)
		assert.Equal(t, 2, get())
	})
}
