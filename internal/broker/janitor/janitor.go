// Package janitor does the broker's background work. It rolls WAL files into packs (roll.go), merges packs (merge.go)
// and old segments (segments.go), copies adopted ones (adopted.go), compacts topics (compact.go), applies retention (retention.go),
// deletes garbage (garbage.go), and ends overdue transactions. Other packages add jobs of their own, such as the journal's.
//
// It deletes nothing from the bucket unless the catalog lists it as garbage. It compares
// a time that the catalog has stored only with the catalog's clock, never with the broker's.
//
// Each job has its own goroutine (jobs.go), so one that waits for the store holds up no other.
// Within a job, an item that fails is tried again later, and the rest go on (backoff.go).
//
// In a cluster, each broker rolls, merges and compacts the partitions that it leads, and one broker at a
// time does each of the other jobs. That only saves work: it is safe for two janitors to overlap.
package janitor

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// Policy is what an operator can set.
type Policy struct {
	// WAL files are rolled into packs once they hold RollBytes together, or the oldest is RollAge old.
	RollBytes int64
	RollAge   time.Duration
	// Grace is how long garbage is kept for the reads that are under way, and so how far back the bucket can be read.
	Grace            time.Duration
	SnapshotInterval time.Duration
	// TableWait is the longest that retention and compaction wait for a table that is behind.
	TableWait time.Duration

	ProducerExpiry, TransactionalIDExpiry time.Duration
}

// Options configure a Janitor.
type Options struct {
	Policy
	Catalog Catalog
	Cluster Cluster
	Engine  *upload.Engine
	Files   *wal.Reader
	// Bucket, Segments and Adopted are for reading the packs and segments that are to be rewritten.
	Bucket   store.Bucket
	Segments *segment.Reader
	Adopted  Adopted
	// Scratch is a directory for files that no restart needs.
	Scratch string
	// CompactionKeys bounds the keys that a pass of compaction holds in memory. 0 stands for compaction.DefaultMaxKeys.
	CompactionKeys int
	Defaults       topic.Settings
	Log            *slog.Logger
	Epochs         catalog.LeaderEpochs
	// Owns is asked before packs are uploaded, and MayDelete before objects are deleted.
	// They fail if the bucket is no longer this catalog's. While that is not known, they wait or fail with ErrNotYet.
	Owns, MayDelete func(context.Context) error
	// Damaged is told of records that cannot be read.
	Damaged func(error)
}

// A Janitor runs jobs until it is closed.
type Janitor struct {
	Options
	packer *repack.Packer
	ctx    context.Context
	stop   context.CancelFunc
	jobs   sync.WaitGroup

	// What the jobs keep from one run to the next.
	roller             roller
	mergeBackoff       backoff[int64] // the packs that could not be read, by id
	segmentMerger      segmentMerger
	adoptedCopier      adoptedCopier
	collector          collector
	retainer           retainer
	changesEndedBefore int64

	statusMu sync.Mutex
	status   map[string]JobStatus
}

// Start returns a Janitor that is at work. The names of its jobs appear in logs, metrics and the status page.
func Start(ctx context.Context, opts Options) *Janitor {
	j := &Janitor{
		Options: opts,
		packer:  newPacker(opts),
		status:  map[string]JobStatus{},
	}
	j.ctx, j.stop = context.WithCancel(context.WithoutCancel(ctx))

	j.EveryIfCoordinator("transactions", time.Second, j.abortOverdueTransactions)
	j.EveryIfCoordinator("retention", 2*time.Second, j.applyRetention)
	j.EveryIfCoordinator("expiry", min(10*time.Minute, j.ProducerExpiry, j.TransactionalIDExpiry), j.expireProducers)
	j.EveryIfCoordinator("purge", 2*time.Second, j.Catalog.PurgeDeletedTopics)
	j.Every(rollJob, time.Second, j.rollIfDue)
	j.Every(mergeJob, 2*time.Second, j.onceUpgraded(j.mergeIfDue))
	j.EveryIfCoordinator("segments", 2*time.Second, j.onceUpgraded(j.mergeSegments))
	j.Every("copy-history", 2*time.Second, j.onceUpgraded(j.copyAdopted))
	j.EveryIfCoordinator("adopted-stores", time.Minute, j.forgetAdoptedStores)
	j.Every(compactJob, 2*time.Second, j.onceUpgraded(j.newCompactionLane(compactJob, false).compactIfDue))
	j.Every(compactLargeJob, 10*time.Second, j.onceUpgraded(j.newCompactionLane(compactLargeJob, true).compactIfDue))
	j.Every("reread", time.Second, j.retryUnreadable)
	j.EveryIfCoordinator("garbage", 2*time.Second, j.collectGarbage)
	if j.Catalog.Shared() {
		j.EveryIfCoordinator("changes", changeFeedAge, j.trimChanges)
	}
	return j
}

func newPacker(opts Options) *repack.Packer {
	return repack.New(repack.Options{
		Catalog:  opts.Catalog,
		Engine:   opts.Engine,
		Bucket:   opts.Bucket,
		Files:    opts.Files,
		Segments: opts.Segments,
		Adopted:  opts.Adopted,
		Scratch:  opts.Scratch,
		Defaults: opts.Defaults,
		Epochs:   opts.Epochs,
		Log:      opts.Log,
		Owns:     opts.Owns,
	})
}

// Packer returns the janitor's, for others who write packs.
func (j *Janitor) Packer() *repack.Packer { return j.packer }

// Close ends the jobs.
func (j *Janitor) Close() {
	j.stop()
	j.jobs.Wait()
	j.packer.Close()
}

// onceUpgraded holds a job back for as long as a broker that cannot read packs may be running.
func (j *Janitor) onceUpgraded(job func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		allowed, err := j.Catalog.IsUpgraded(ctx)
		if err != nil || !allowed {
			return err
		}
		return job(ctx)
	}
}

// changeFeedAge is how long the rows of the catalog's change feed are kept at least. Brokers read them every second.
const changeFeedAge = 10 * time.Second

func (j *Janitor) trimChanges(ctx context.Context) (err error) {
	j.changesEndedBefore, err = j.Catalog.TrimChanges(ctx, j.changesEndedBefore)
	return err
}

func (j *Janitor) expireProducers(ctx context.Context) error {
	return j.Catalog.ExpireProducers(ctx, j.ProducerExpiry, j.TransactionalIDExpiry)
}

func (j *Janitor) abortOverdueTransactions(ctx context.Context) error {
	aborted, err := j.Catalog.AbortOverdue(ctx)
	for _, id := range aborted {
		j.Log.Warn("aborted a transaction that outlived its timeout", "transactionalId", id)
	}
	if err != nil {
		// This counts as the failure of one item, so that the next run is not delayed and other transactions end on time.
		return &itemFailures{first: err, count: 1}
	}
	return nil
}
