package janitor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Merging packs
//
// Each roll leaves a partition one more run. Once a level has mergeFanIn rounds, they are merged into one round of the
// next level, where each partition has one run for all of them. Rolling writes level 0, and repack.FinalLevel is merged
// no more. So a byte is written to a pack at most three times, and a partition gains one run for every 64 rolls.
//
// Retention, compaction and DeleteRecords leave dead bytes in packs that other runs keep alive. Such a pack is
// rewritten at its own level, which is called reclaiming it.
//
// In a cluster, a pack is the work of the broker that leads its first partition. That is usually the one that wrote it.

const (
	mergeFanIn = 8
	// A pack that is at least half dead is reclaimed one RollAge after it lost its first records, and any
	// other after maxDeadRolls of them. Waiting pays, since retention often takes the rest of it soon.
	maxDeadRolls = 24

	// One step reads packs until it has stepBytes or packsPerStep of them, and a part of one more for each round.
	stepBytes    = 256 << 20
	packsPerStep = 32
	// importsPerMerge is how many of a migration's packs make a merge due, however small they are.
	importsPerMerge = 256
	// maxListedPacks bounds the packs that one run of the job considers.
	maxListedPacks = 20_000

	// lastPartition is above the id of every partition.
	lastPartition = topic.Partition(math.MaxInt64)
)

// A merge is packs whose runs are to be rewritten together, to packs of a level.
type merge struct {
	packs []catalog.StoredPack
	level int64
}

// mergeIfDue makes the merges that are due, and reclaims packs.
func (j *Janitor) mergeIfDue(ctx context.Context) error {
	started := time.Now()
	mergeable, err := j.Catalog.PacksToMerge(ctx, maxListedPacks)
	if err != nil {
		return err
	}
	dead, err := j.Catalog.PacksToReclaim(ctx, j.RollAge, maxDeadRolls*j.RollAge, maxListedPacks)
	if err != nil {
		return err
	}
	ownMergeable := j.ownPacks(mergeable)
	merges, backlog := planMerges(ownMergeable, j.ownPacks(dead))
	if imported := dueImports(ownMergeable, j.Catalog.Now().Add(-j.RollAge)); len(imported) > 0 {
		merges = append(merges, merge{packs: imported, level: 0})
	}
	j.recordBacklog(mergeJob, backlog)

	var failed itemFailures
	for _, m := range merges {
		if err := j.runMerge(ctx, m, &failed); err != nil {
			return err
		}
	}
	j.mergeBackoff.finishPass(started)
	if len(merges) > 0 && failed.count == 0 {
		return errors.Join(errAgain, j.mergeBackoff.outcome(&failed))
	}
	return j.mergeBackoff.outcome(&failed)
}

// ownPacks returns those of the packs that are this broker's to rewrite now.
func (j *Janitor) ownPacks(packs []catalog.StoredPack) []catalog.StoredPack {
	return slices.DeleteFunc(packs, func(p catalog.StoredPack) bool {
		return !j.Cluster.Leads(p.FirstPartition) || j.mergeBackoff.waiting(p.ID)
	})
}

// planMerges returns the merges to make now, and the bytes of all that are due. mergeable is in order of round.
func planMerges(mergeable, dead []catalog.StoredPack) (merges []merge, backlog int64) {
	taken := map[int64]bool{}
	for level := range int64(repack.FinalLevel) {
		rounds := groupByRound(mergeable, level)
		if len(rounds) < mergeFanIn {
			continue
		}
		backlog += liveBytes(slices.Concat(rounds...))
		oldest := slices.Concat(rounds[:mergeFanIn]...)
		merges = append(merges, merge{packs: oldest, level: level + 1})
		for _, p := range oldest {
			taken[p.ID] = true
		}
	}

	dead = slices.DeleteFunc(dead, func(p catalog.StoredPack) bool { return taken[p.ID] })
	backlog += liveBytes(dead)
	// One step's worth at a time keeps a step within its bounds, and lets merges have their turn.
	byLevel := map[int64][]catalog.StoredPack{}
	for _, p := range dead[:packsInStep(dead)] {
		byLevel[p.Level] = append(byLevel[p.Level], p)
	}
	for _, level := range slices.Sorted(maps.Keys(byLevel)) {
		merges = append(merges, merge{packs: byLevel[level], level: level})
	}
	return merges, backlog
}

// dueImports returns the oldest of the packs that a migration has written, once they fill a step or one is older than cutoff.
func dueImports(mergeable []catalog.StoredPack, cutoff time.Time) (due []catalog.StoredPack) {
	var bytes int64
	for _, p := range mergeable {
		if p.Level != repack.ImportLevel {
			continue
		}
		due = append(due, p)
		bytes += p.LiveBytes
		if bytes >= stepBytes || len(due) == importsPerMerge {
			return due
		}
	}
	if len(due) > 0 && due[0].Round <= cutoff.UnixMilli() {
		return due
	}
	return nil
}

// groupByRound returns the packs of one level, with a slice for each round.
func groupByRound(packs []catalog.StoredPack, level int64) (rounds [][]catalog.StoredPack) {
	for _, p := range packs {
		if p.Level != level {
			continue
		}
		if len(rounds) == 0 || rounds[len(rounds)-1][0].Round != p.Round {
			rounds = append(rounds, nil)
		}
		rounds[len(rounds)-1] = append(rounds[len(rounds)-1], p)
	}
	return rounds
}

func liveBytes(packs []catalog.StoredPack) (bytes int64) {
	for _, p := range packs {
		bytes += p.LiveBytes
	}
	return bytes
}

// packsInStep returns how many of the first packs fill a step.
func packsInStep(packs []catalog.StoredPack) int {
	var bytes int64
	for i, p := range packs {
		bytes += p.LiveBytes
		if bytes >= stepBytes || i+1 == packsPerStep {
			return i + 1
		}
	}
	return len(packs)
}

// runMerge goes through the packs in order of partition. Each step takes all that they hold of a span of partitions.
func (j *Janitor) runMerge(ctx context.Context, m merge, failed *itemFailures) error {
	started := time.Now()
	round := j.packer.NewRound(m.level)
	left := slices.SortedFunc(slices.Values(m.packs), func(a, b catalog.StoredPack) int {
		return cmp.Compare(a.LastPartition, b.LastPartition)
	})
	var first topic.Partition
	written := 0
	for len(left) > 0 {
		last := left[packsInStep(left)-1].LastPartition
		var ids []int64
		for _, p := range left {
			if p.FirstPartition <= last {
				ids = append(ids, p.ID)
			}
		}
		ranges, err := j.Catalog.RangesIn(ctx, ids, first, last)
		if err != nil {
			return err
		}
		packs, err := j.copyStored(ctx, round, ranges, &j.mergeBackoff, failed)
		if err != nil {
			return err
		}
		written += packs
		left = slices.DeleteFunc(left, func(p catalog.StoredPack) bool { return p.LastPartition <= last })
		first = last + 1
	}
	took := time.Since(started).Round(time.Millisecond)
	j.Log.Info("merged packs", "from", len(m.packs), "to", written, "level", m.level, "bytes", liveBytes(m.packs), "took", took)
	return nil
}

// copyStored rewrites ranges that are in packs or segments, and returns how many packs it made.
// An object that cannot be read is added to failed, and waits in unreadable.
func (j *Janitor) copyStored(
	ctx context.Context, round repack.Round, ranges []*catalog.Range, unreadable *backoff[int64], failed *itemFailures,
) (packs int, err error) {
	copied, err := j.packer.Copy(ctx, round, j.split(ranges))
	if err != nil {
		return 0, err
	}
	faults, err := j.currentFaults(ctx, copied.Faults)
	if err != nil {
		return 0, err
	}
	for _, f := range faults {
		if !unreadable.waiting(f.Object) {
			unreadable.fail(f.Object)
			j.reportFault(f, failed)
		}
	}
	return copied.Packs, firstUploadError(copied.Results)
}

// split cuts ranges to the runs that their topics allow.
func (j *Janitor) split(ranges []*catalog.Range) (runs []*catalog.Range) {
	for _, r := range ranges {
		runs = append(runs, j.packer.Split(r)...)
	}
	return runs
}

func firstUploadError(results []repack.Result) error {
	for _, result := range results {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}
