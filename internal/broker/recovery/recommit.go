package recovery

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// planRecommit finds the batches that the catalog lacks, and reports them. replay.go explains which it takes.
func (r *restore) planRecommit(
	ctx context.Context, c catalogReader, contents inventory, repairs []catalog.Repair, report *Report,
) (catalog.Recommit, error) {
	progress, err := c.Progress(ctx)
	if err != nil {
		return catalog.Recommit{}, err
	}
	files := findLaterFiles(r.listing, contents.objects, progress.LastObject)
	if err := r.readFrames(ctx, files); err != nil {
		return catalog.Recommit{}, err
	}

	frames, lost := orderFrames(files, progress.LastFrames)
	report.addLaterFiles(files, lost)
	if !report.AsOf.IsZero() {
		oldest := report.AsOf.Add(-maxCommitDelay).UnixMilli()
		frames = slices.DeleteFunc(frames, func(f *laterFrame) bool { return f.time < oldest })
	}

	plan := &replay{
		topics:             maps.Clone(contents.topics),
		lastTopic:          progress.LastTopic,
		firstKnownProducer: progress.LastForgotten + 1,
		acceptsGaps:        slices.ContainsFunc(report.Problems, isWALProblem),
	}
	// A lone broker lets a producer that it does not know begin anywhere, unless its first batch has failed.
	if !r.oldFile.Postgres && !slices.ContainsFunc(frames, func(f *laterFrame) bool { return f.hasFailed }) {
		plan.firstKnownProducer = math.MaxInt64
	}
	plan.producers, err = producersIn(ctx, c, frames)
	if err != nil {
		return catalog.Recommit{}, err
	}

	plan.plan(frames)
	report.addReplay(plan, endsOf(contents.partitions, repairs))
	return plan.Recommit, nil
}

func isWALProblem(p journal.Problem) bool { return strings.HasPrefix(p.Key, wal.Prefix) }

// producersIn returns what the catalog knows of producers, in the partitions that frames have batches for.
func producersIn(ctx context.Context, c catalogReader, frames []*laterFrame) (map[producerKey]*sequence.Producer, error) {
	partitions := map[topic.Partition]bool{}
	for _, f := range frames {
		for _, b := range f.Batches {
			partitions[b.Partition] = true
		}
	}
	found, err := c.ProducersOfMany(ctx, slices.Collect(maps.Keys(partitions)))

	producers := map[producerKey]*sequence.Producer{}
	for id, active := range found {
		for _, p := range active {
			producers[producerKey{producer: p.ID, partition: id}] = &p.Producer
		}
	}
	return producers, err
}

// endsOf returns each partition's high watermark once the repairs have been made.
func endsOf(partitions []catalog.Partition, repairs []catalog.Repair) map[topic.Partition]int64 {
	ends := map[topic.Partition]int64{}
	for _, p := range partitions {
		ends[p.ID] = p.HighWatermark
	}
	for _, repair := range repairs {
		ends[repair.Partition] = max(ends[repair.Partition], repair.End())
	}
	return ends
}

// addLaterFiles reports what cannot be taken from the later WAL files.
func (r *Report) addLaterFiles(files []*laterFile, lost []journal.Problem) {
	r.LaterWALFiles = 0
	r.LaterWALBytes = 0
	isNamed := map[string]bool{}
	for _, file := range files {
		if file.hasVersion1() {
			r.LaterWALFiles++
			r.LaterWALBytes += file.size - file.from
		}
		if problem, ok := file.problem(); ok {
			r.Problems = append(r.Problems, problem)
			isNamed[file.key] = true
		}
	}
	for _, problem := range lost {
		if !isNamed[problem.Key] {
			r.Problems = append(r.Problems, problem)
		}
		// Files whose keys are not known are all named by the prefix.
		isNamed[problem.Key] = problem.Key != wal.Prefix
	}
}

// addReplay reports a plan. ends has the partitions' high watermarks before it.
func (r *Report) addReplay(plan *replay, ends map[topic.Partition]int64) {
	added := map[topic.Partition]int64{}
	for _, b := range plan.Batches {
		added[b.Partition] += b.Header.Offsets()
		r.RecommittedRecords += b.Header.Offsets()
	}
	for _, id := range slices.Sorted(maps.Keys(added)) {
		offsets := OffsetRange{Topic: plan.topics[id.Topic()].Name, Partition: id.Index(), First: ends[id], Last: ends[id] + added[id] - 1}
		r.Recommitted = append(r.Recommitted, offsets)
	}

	r.Offsets += r.RecommittedRecords
	r.Topics = len(plan.topics)
	r.Partitions = 0
	for _, t := range plan.topics {
		r.Partitions += int(t.Partitions)
	}
	r.RecreatedTopics = append(r.RecreatedTopics, plan.newTopics...)
	r.SequenceGaps = append(r.SequenceGaps, plan.gaps...)

	r.AbortedTransactions = append(r.AbortedTransactions, plan.transactionalIDs...)
	slices.Sort(r.AbortedTransactions)
	r.AbortedTransactions = slices.Compact(r.AbortedTransactions)
}
