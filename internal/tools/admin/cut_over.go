package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// finishPause is the time between attempts to cut over. It is short, because producers are waiting.
const finishPause = 25 * time.Millisecond

// Finish cuts topics over. It tries until all take writes, waiting cannot help the others, or the client's timeout has passed.
// After each attempt it calls progress with the topics that the attempt has opened, and those that still wait.
//
// It returns the topics that all attempts have opened, and those that wait after the last. The error names each of those.
func (m *Migrator) Finish(ctx context.Context, finish migration.Finish, progress func(migration.Finished)) (migration.Finished, error) {
	giveUpAt := m.giveUpAt()
	total := migration.Finished{Topics: []string{}, Waiting: []migration.Waiting{}}
	seen := map[string]bool{}
	for {
		response, err := m.send(ctx, migration.Request{Finish: &finish}, giveUpAt)
		if err == nil && response.Finished == nil {
			err = errors.New("the broker's answer has no outcome")
		}
		if err != nil {
			return total, errors.Join(waitingError(total.Waiting, "was not cut over at the last answer"), err)
		}

		opened := slices.DeleteFunc(response.Finished.Topics, func(name string) bool { return seen[name] })
		for _, name := range opened {
			seen[name] = true
		}
		total.Topics = append(total.Topics, opened...)
		slices.Sort(total.Topics)
		total.Waiting = append([]migration.Waiting{}, response.Finished.Waiting...)
		progress(migration.Finished{Topics: opened, Waiting: total.Waiting})

		mayPass := slices.ContainsFunc(total.Waiting, func(w migration.Waiting) bool { return !w.Permanent })
		if !mayPass || time.Now().After(giveUpAt) {
			return total, waitingError(total.Waiting, "is not cut over")
		}
		if err := deadline.Sleep(ctx, finishPause); err != nil {
			return total, err
		}
	}
}

func waitingError(waiting []migration.Waiting, predicate string) error {
	var reasons []error
	for _, w := range waiting {
		reasons = append(reasons, fmt.Errorf("topic %s %s: %s", w.Topic, predicate, w.Reason))
	}
	return errors.Join(reasons...)
}
