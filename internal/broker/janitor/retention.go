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

// applyRetention moves the start of each partition past the records that its topic no longer keeps.
func (j *Janitor) applyRetention(ctx context.Context) error {
	started := time.Now()
	names := map[int64]string{}
	expired, err := j.Catalog.Expired(ctx, func(t *topic.Topic) catalog.Retention {
		names[t.Number] = t.Name
		return j.retentionOf(t)
	})
	if err != nil {
		return err
	}
	rest := restFactor * time.Since(started)
	var failed itemFailures
	for id, offset := range expired {
		if j.untrimmed.waiting(id) {
			continue
		}
		_, err := j.Catalog.AdvanceLogStartOffset(ctx, id, offset)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil && !errors.Is(err, catalog.ErrNoTopic) {
			j.untrimmed.fail(id)
			failed.add(fmt.Errorf("delete the records of %s-%d before offset %d: %w", names[id.Topic()], id.Index(), offset, err))
		}
	}
	j.untrimmed.finishPass(started)
	if err := deadline.Sleep(ctx, min(rest, time.Minute)); err != nil {
		return err
	}
	return j.untrimmed.outcome(&failed)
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
