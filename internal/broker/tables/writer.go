package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/bits"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// minInterval is the period of the journal, which a round waits for anyway.
	minInterval = time.Second
	// Each failure in a row adds a second to the pause, up to maxFailurePause.
	maxFailurePause = 30 * time.Second
	// stepTimeout ends a round or a step of upkeep, and requestTimeout anything smaller.
	stepTimeout    = 10 * time.Minute
	requestTimeout = 2 * time.Minute
	// maxErrorBytes bounds the error that is kept for the console.
	maxErrorBytes = 1000
)

// A writer keeps one topic's table up to date. Only its own goroutine uses it.
type writer struct {
	*shared
	topic    *topic.Topic
	settings topic.Table
	log      *slog.Logger
	gauges   *tableMetrics

	records     keptTable
	deadLetters keptTable

	// progress is read from the catalog by the first pass. isCurrent says that its offsets have been seen in the table since.
	progress  *catalog.TableProgress
	isCurrent bool
}

func newWriter(s *shared, t *topic.Topic) *writer {
	settings := t.Table()
	name := warehouse.Name{Namespace: settings.Namespace, Table: t.Name}
	return &writer{
		shared:      s,
		topic:       t,
		settings:    settings,
		log:         s.Log.With("table", name.String()),
		records:     keptTable{name: name},
		deadLetters: keptTable{name: name.DeadLetters()},
	}
}

func (w *writer) run(ctx context.Context) {
	w.gauges = w.metrics.add(w.topic.Name)
	defer w.metrics.remove(w.gauges)

	failures := 0 // in a row
	for {
		started := time.Now()
		err := panics.Catch(func() error { return w.catchUp(ctx) })
		if ctx.Err() != nil {
			return
		}

		next := started.Add(max(w.settings.CommitInterval, minInterval))
		if err == nil {
			failures = 0
		} else {
			failures++
			w.reportFailure(ctx, err, failures)
			next = time.Now().Add(min(time.Duration(failures)*time.Second, maxFailurePause))
		}

		// A backlog of merges gets the time until the next round.
		hasMore := w.keepUp(ctx)
		for hasMore && time.Now().Before(next) {
			hasMore = w.keepUp(ctx)
		}
		if deadline.Sleep(ctx, time.Until(next)) != nil {
			return
		}
	}
}

// catchUp brings the table up to the last stable offsets as they are now, in as many rounds as that takes.
func (w *writer) catchUp(ctx context.Context) error {
	partitions, err := w.survey(ctx)
	if err != nil {
		return err
	}
	lag := w.lag(partitions)
	if lag == 0 && w.isCurrent {
		return nil
	}
	if lag > 0 {
		if err := w.noteBehind(ctx); err != nil {
			return err
		}
	}
	if err := within(ctx, requestTimeout, w.Catalog.AwaitJournal); err != nil {
		return fmt.Errorf("wait for the bucket's journal to cover the records: %w", err)
	}

	for {
		w.isCurrent = false
		r := &round{writer: w, partitions: partitions}
		if err := w.step(ctx, r.run); err != nil {
			return err
		}
		isDone := w.lag(partitions) == 0
		if isDone {
			w.progress.BehindSince = 0
			w.progress.Error = ""
		}
		if err := w.saveProgress(ctx); err != nil {
			return err
		}
		if isDone {
			w.isCurrent = true
			return nil
		}
		if r.stopErr != nil && !r.isCutShort {
			return r.stopErr
		}
		w.keepUp(ctx)
	}
}

// survey returns the offsets of the topic's partitions, by index.
func (w *writer) survey(ctx context.Context) ([]catalog.Partition, error) {
	if w.progress == nil {
		stored, err := w.Catalog.TableProgress(ctx, []*topic.Topic{w.topic})
		if err != nil {
			return nil, err
		}
		w.progress = &stored[0]
		w.gauges.setProgress(*w.progress)
	}

	ids := w.partitionIDs()
	found, err := w.Catalog.SomePartitions(ctx, ids)
	if err != nil {
		return nil, err
	}
	if len(found) < len(ids) {
		return nil, catalog.ErrNoTopic
	}
	partitions := make([]catalog.Partition, len(ids))
	for _, p := range found {
		partitions[p.ID.Index()] = p
	}
	return partitions, nil
}

func (w *writer) partitionIDs() []topic.Partition {
	ids := make([]topic.Partition, w.topic.Partitions)
	for index := range w.topic.Partitions {
		ids[index] = w.topic.Partition(index)
	}
	return ids
}

// lag returns how many of the partitions' stable offsets the table lacks, and shows that in the metrics.
func (w *writer) lag(partitions []catalog.Partition) (lag int64) {
	for _, p := range partitions {
		lag += max(p.LastStableOffset-w.progress.Offset(p.ID.Index()), 0)
	}
	w.gauges.lag.Store(lag)
	return lag
}

// noteBehind starts the time for which retention and compaction wait.
func (w *writer) noteBehind(ctx context.Context) error {
	if w.progress.BehindSince != 0 {
		return nil
	}
	w.progress.BehindSince = w.Catalog.Now().UnixMilli()
	return w.saveProgress(ctx)
}

func (w *writer) saveProgress(ctx context.Context) error {
	w.gauges.setProgress(*w.progress)
	return w.Catalog.SaveTableProgress(ctx, *w.progress)
}

func (w *writer) reportFailure(ctx context.Context, err error, failures int) {
	w.isCurrent = false
	if errors.Is(err, warehouse.ErrConflict) && failures == 1 {
		w.log.Info("another writer has changed the table; the records will be read again")
		return
	}
	w.gauges.failures.Add(1)
	if isPowerOfTwo := bits.OnesCount(uint(failures)) == 1; isPowerOfTwo {
		w.log.Error("cannot write the table; it will be tried again", "failures", failures, "cause", err)
	}
	if w.progress == nil {
		return
	}

	message := err.Error()
	w.progress.Error = strings.ToValidUTF8(message[:min(len(message), maxErrorBytes)], "")
	w.progress.BehindSince = cmp.Or(w.progress.BehindSince, w.Catalog.Now().UnixMilli())
	// If the catalog is what fails, the log and the metrics still tell.
	_ = w.saveProgress(ctx)
}

// step runs work that needs much memory, once the broker has room for it.
func (w *writer) step(ctx context.Context, work func(context.Context) error) error {
	if err := w.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.busy.Release(1)
	return within(ctx, stepTimeout, work)
}

func within(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not finished within %s", timeout))
	defer cancel()
	return work(ctx)
}

// loadOrCreate reads a table as it is now, and creates it with the given columns if there is none.
func (w *writer) loadOrCreate(ctx context.Context, kept *keptTable, columns *iceberg.Schema) error {
	loaded, err := w.Warehouse.Catalog.Load(ctx, kept.name)
	if errors.Is(err, warehouse.ErrNoSuchTable) {
		if err := w.Owns(ctx); err != nil {
			return err
		}
		loaded, err = w.Warehouse.Catalog.Create(ctx, kept.name, columns, nil)
	}
	if err != nil {
		return fmt.Errorf("open the table %s: %w", kept.name, err)
	}
	kept.latest = loaded
	return nil
}

func (w *writer) loadRecordsTable(ctx context.Context) error {
	return w.loadOrCreate(ctx, &w.records, rows.BaseSchema())
}
