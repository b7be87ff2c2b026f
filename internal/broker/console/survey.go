package console

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// A survey that took longer than quickSurvey is kept for surveyRest times as long as it took. So it takes up
	// a small share of one connection to the catalog, however large the cluster is and however many people look.
	quickSurvey = 10 * time.Millisecond
	surveyRest  = 20
)

// surveys are the queries whose cost grows with the cluster. They run only when a page asks for them.
type surveys struct {
	totals     survey[map[int64]catalog.TopicTotal]
	usage      survey[[]catalog.Usage]
	groups     survey[[]catalog.Group]
	progress   survey[map[groupTopic]int64]
	migrations survey[[]migration.Status]
}

// A survey shares the result of a query among visitors, who must not change it.
type survey[Result any] struct {
	running singleflight.Group

	mu      sync.Mutex // guards the fields below
	result  Result
	expires time.Time
}

func (s *survey[Result]) get(ctx context.Context, query func(context.Context) (Result, error)) (result Result, err error) {
	done := s.running.DoChan("", func() (any, error) {
		// Others may be waiting for it, so it goes on if its first visitor leaves.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pageTimeout)
		defer cancel()
		return nil, panics.Catch(func() error { return s.renew(ctx, query) })
	})
	select {
	case <-ctx.Done():
		return result, context.Cause(ctx)
	case outcome := <-done:
		if outcome.Err != nil {
			return result, outcome.Err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result, nil
}

func (s *survey[Result]) renew(ctx context.Context, query func(context.Context) (Result, error)) error {
	began := time.Now()
	s.mu.Lock()
	isFresh := began.Before(s.expires)
	s.mu.Unlock()
	if isFresh {
		return nil
	}

	result, err := query(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result = result
	if took := time.Since(began); took > quickSurvey {
		s.expires = time.Now().Add(surveyRest * took)
	}
	return nil
}

// topicTotals returns the size of each topic by its number.
func (v *visit) topicTotals() (map[int64]catalog.TopicTotal, error) {
	b := v.b
	if !b.isAttached() {
		return v.surveys.totals.get(v.ctx, b.Catalog.TopicTotals)
	}
	return v.surveys.totals.get(v.ctx, func(ctx context.Context) (map[int64]catalog.TopicTotal, error) {
		totals := map[int64]catalog.TopicTotal{}
		for _, t := range b.Server.Topics() {
			var total catalog.TopicTotal
			for _, p := range b.listedPartitions(ctx, partitionsOf(t)) {
				total.Offsets += p.HighWatermark - p.LogStartOffset
			}
			totals[t.Number] = total
		}
		return totals, nil
	})
}

// isAttached reports whether the records are in a bucket that Kafka tiers to. The catalog knows nothing of those.
func (b *Broker) isAttached() bool {
	_, ok := b.Logs.(AttachedLogs)
	return ok
}

// listedPartitions returns those of an attached bucket's partitions that can be read. The overview names the others.
func (b *Broker) listedPartitions(ctx context.Context, ids []topic.Partition) (partitions []catalog.Partition) {
	for _, id := range ids {
		if p, err := b.Server.Logs.Offsets(ctx, id); err == nil {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// partitions returns those of ids that exist, in no particular order.
func (b *Broker) partitions(ctx context.Context, ids []topic.Partition) ([]catalog.Partition, error) {
	if b.isAttached() {
		return b.listedPartitions(ctx, ids), nil
	}
	return b.Catalog.SomePartitions(ctx, ids)
}

func partitionsOf(t *topic.Topic) []topic.Partition {
	ids := make([]topic.Partition, t.Partitions)
	for index := range t.Partitions {
		ids[index] = t.Partition(index)
	}
	return ids
}

// allLags returns the lag of every group in each of its topics.
func (v *visit) allLags() (map[groupTopic]int64, error) {
	b := v.b
	return v.surveys.progress.get(v.ctx, func(ctx context.Context) (map[groupTopic]int64, error) {
		progress, err := b.progress(ctx, catalog.GroupProgressQuery{})
		return lagsByTopic(progress), err
	})
}
