package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxRetentionRest bounds the rest after a search for expired records.
const maxRetentionRest = time.Minute

// A retainer is what retention keeps from one pass to the next.
type retainer struct {
	backoff backoff[topic.Partition]
	// quiet holds topics, by number, in which no record can grow too old for a while.
	// Passes leave their retention.ms out, so an idle pass does not look at their partitions.
	quiet map[int64]quietPeriod
}

type quietPeriod struct {
	// retentionMillis is the setting for which the period holds.
	retentionMillis int64
	until           time.Time
}

// applyRetention moves each partition's log start offset past the records that its topic no longer keeps.
// It changes only the catalog. The objects that this leaves unused are deleted as garbage.
func (j *Janitor) applyRetention(ctx context.Context) error {
	r := &j.retainer
	started := time.Now()
	topics := map[int64]*topic.Topic{}
	quiet := map[int64]quietPeriod{}
	expired, searchErr := j.Catalog.Expired(ctx, func(t *topic.Topic) catalog.Retention {
		topics[t.Number] = t
		retention := j.retentionOf(t)
		period := r.quiet[t.Number]
		if period.retentionMillis == retention.Millis && started.Before(period.until) {
			retention.Millis = -1
		} else {
			// A record that is written from now on is kept for retention.ms, or for five minutes at least.
			length := min(catalog.ExpiryLookahead.Milliseconds(), retention.Millis)
			period = quietPeriod{retentionMillis: retention.Millis, until: started.Add(time.Duration(length) * time.Millisecond)}
		}
		quiet[t.Number] = period
		return retention
	})
	rest := min(restFactor*time.Since(started), maxRetentionRest)

	if err := j.waitForTables(ctx, expired, topics); err != nil {
		return err
	}
	var deletions []*catalog.Deletion
	for _, id := range slices.Sorted(maps.Keys(expired)) {
		delete(quiet, id.Topic())
		if expired[id] > 0 && !r.backoff.waiting(id) {
			deletions = append(deletions, &catalog.Deletion{Partition: id, Offset: expired[id]})
		}
	}
	if searchErr == nil {
		r.quiet = quiet
	}
	j.Catalog.DeleteRecords(ctx, deletions)
	if err := cmp.Or(context.Cause(ctx), searchErr); err != nil {
		return err
	}

	var failed itemFailures
	for _, d := range deletions {
		if d.Err != nil && !errors.Is(d.Err, catalog.ErrNoTopic) {
			r.backoff.fail(d.Partition)
			name := topics[d.Partition.Topic()].Name
			failed.add(fmt.Errorf("delete the records of %s-%d before offset %d: %w", name, d.Partition.Index(), d.Offset, d.Err))
		}
	}
	r.backoff.finishPass(started)
	if err := deadline.Sleep(ctx, rest); err != nil {
		return err
	}
	return r.backoff.outcome(&failed)
}

// waitForTables lowers the expired offsets, so that no record goes that its topic's table lacks.
func (j *Janitor) waitForTables(ctx context.Context, expired map[topic.Partition]int64, topics map[int64]*topic.Topic) error {
	affected := map[int64]*topic.Topic{}
	for id, offset := range expired {
		if offset > 0 {
			affected[id.Topic()] = topics[id.Topic()]
		}
	}
	holds, err := j.Catalog.TableHolds(ctx, slices.Collect(maps.Values(affected)), j.TableWait)
	if err != nil {
		return err
	}
	for id, offset := range expired {
		expired[id] = min(offset, holds.Limit(id))
	}
	return nil
}

func (j *Janitor) retentionOf(t *topic.Topic) catalog.Retention {
	if !t.Settings.Expires() {
		return catalog.Retention{Millis: -1, Bytes: -1}
	}
	return catalog.Retention{
		Millis: t.Settings.Number(topic.RetentionMs, j.Defaults),
		Bytes:  t.Settings.Number(topic.RetentionBytes, j.Defaults),
	}
}
