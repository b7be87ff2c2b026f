package janitor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxRetentionRest bounds the rest after a search for expired records.
const maxRetentionRest = time.Minute

// applyRetention moves each partition's log start offset past the records that its topic no longer keeps.
// It changes only the catalog. The objects that this leaves unused are deleted as garbage.
func (j *Janitor) applyRetention(ctx context.Context) error {
	started := time.Now()
	topicNames := map[int64]string{}
	expired, err := j.Catalog.Expired(ctx, func(t *topic.Topic) catalog.Retention {
		topicNames[t.Number] = t.Name
		return j.retentionOf(t)
	})
	if err != nil {
		return err
	}
	rest := min(restFactor*time.Since(started), maxRetentionRest)

	var failed itemFailures
	for id, offset := range expired {
		if j.retentionBackoff.waiting(id) {
			continue
		}
		_, err := j.Catalog.AdvanceLogStartOffset(ctx, id, offset)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil && !errors.Is(err, catalog.ErrNoTopic) {
			j.retentionBackoff.fail(id)
			name := topicNames[id.Topic()]
			failed.add(fmt.Errorf("delete the records of %s-%d before offset %d: %w", name, id.Index(), offset, err))
		}
	}
	j.retentionBackoff.finishPass(started)

	if err := deadline.Sleep(ctx, rest); err != nil {
		return err
	}
	return j.retentionBackoff.outcome(&failed)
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

func (j *Janitor) purgeDeletedTopics(context.Context) error { return nil }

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
