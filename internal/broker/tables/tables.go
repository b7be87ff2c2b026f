// Package tables writes the committed records of table topics to Iceberg tables, exactly one row for each.
//
// Each table has one writer (writer.go), on the broker that coordinates it. The writer works in rounds (round.go). A round
// loads the table, reads on from the offsets in its snapshot (read.go), turns the records into rows (package rows), and
// commits the files together with the new offsets (package snapshots). Between rounds it does the table's upkeep (upkeep.go).
//
// # Why each record becomes exactly one row
//
//   - The rows and the offsets that they cover are one Iceberg snapshot, so a crash leaves both or neither.
//   - A commit asserts the snapshot that its round began from. Of two writers that overlap, one fails and loads the table again.
//     So the choice of a broker only saves work, and a commit whose outcome is unknown needs no special care.
//   - A round stops at the last stable offset, and skips aborted transactions.
//   - It takes only offsets that the journal in the bucket covers. A restore may give later ones to other records.
//   - Retention and compaction wait for the offsets that the writer reports to Yarder's catalog after each commit.
//
// dead_letters.go explains the same for the records that cannot become rows.
package tables

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// assignmentInterval is how often a broker looks, in its own memory, which tables are its to write.
	assignmentInterval = 500 * time.Millisecond
	// maxBusyTables bounds the tables that a broker writes or merges at one moment, and so the memory for them all.
	maxBusyTables = 4
)

// Catalog is what the writers need from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	SomePartitions(ctx context.Context, ids []topic.Partition) ([]catalog.Partition, error)
	AwaitJournal(ctx context.Context) error
	TableProgress(ctx context.Context, topics []*topic.Topic) ([]catalog.TableProgress, error)
	SaveTableProgress(ctx context.Context, p catalog.TableProgress) error
}

// Options configure Run.
type Options struct {
	Catalog   Catalog
	Logs      *partitionlog.Logs
	Warehouse *warehouse.Warehouse
	Schemas   *schema.Cache
	// Topics returns the table topics, and Coordinates reports whether a job is this broker's.
	Topics      func() []*topic.Topic
	Coordinates func(job string) (held bool, term int64)
	// Owns is asked before a commit. It fails if the bucket is no longer this catalog's.
	Owns func(context.Context) error
	// Grace is how long a file stays after the bucket's journal has stopped referring to it.
	Grace time.Duration
	// Scratch is a directory for files that no restart needs.
	Scratch string
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// shared is what a broker's writers have in common.
type shared struct {
	Options
	busy    *semaphore.Weighted
	cache   *snapshots.Cache
	metrics *metrics
}

func (s *shared) snapshotOptions(log *slog.Logger) snapshots.Options {
	return snapshots.Options{Warehouse: s.Warehouse, Scratch: s.Scratch, Cache: s.cache, Log: log}
}

// A runningWriter writes the table of a topic as it was when the writer started.
type runningWriter struct {
	topic *topic.Topic
	stop  context.CancelFunc
	done  chan struct{}
}

func (r *runningWriter) isFor(t *topic.Topic) bool {
	return t != nil && t.Partitions == r.topic.Partitions && maps.Equal(t.Settings, r.topic.Settings)
}

// Run writes this broker's share of the tables until ctx ends. A writer is replaced when its topic changes.
func Run(ctx context.Context, opts Options) {
	s := &shared{Options: opts, busy: semaphore.NewWeighted(maxBusyTables), cache: snapshots.NewCache(), metrics: newMetrics(opts.Metrics)}
	var writers sync.WaitGroup
	defer writers.Wait()

	running := map[topic.ID]*runningWriter{}
	for {
		assigned := s.assignedTopics()
		for id, r := range running {
			select {
			case <-r.done:
				delete(running, id)
			default:
				if !r.isFor(assigned[id]) {
					r.stop()
				}
			}
		}
		for id, t := range assigned {
			if running[id] == nil {
				running[id] = s.startWriter(ctx, t, &writers)
			}
		}
		if deadline.Sleep(ctx, assignmentInterval) != nil {
			return
		}
	}
}

func (s *shared) assignedTopics() map[topic.ID]*topic.Topic {
	assigned := map[topic.ID]*topic.Topic{}
	for _, t := range s.Topics() {
		if held, _ := s.Coordinates("table/" + t.Name); held {
			assigned[t.ID] = t
		}
	}
	return assigned
}

func (s *shared) startWriter(ctx context.Context, t *topic.Topic, writers *sync.WaitGroup) *runningWriter {
	ctx, stop := context.WithCancel(ctx)
	r := &runningWriter{topic: t, stop: stop, done: make(chan struct{})}
	writers.Go(func() {
		defer close(r.done)
		defer stop()
		newWriter(s, t).run(ctx)
	})
	return r
}
