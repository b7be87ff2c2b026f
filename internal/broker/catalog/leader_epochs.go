package catalog

import (
	"context"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// LeaderEpochs are the epochs of every partition. No partition has a leader that could change, so only a restore begins a new epoch,
// and it does so for the whole cluster. No broker serves across a restore, so a broker loads them once.
// The zero value is that of a cluster that has never been restored.
type LeaderEpochs struct {
	Current int32
	// restored has the histories of the partitions that have been through a restore.
	restored map[topic.Partition]batch.EpochHistory
}

// Of returns one partition's history. The caller must not change it.
func (e LeaderEpochs) Of(id topic.Partition) batch.EpochHistory {
	if history, ok := e.restored[id]; ok {
		return history
	}
	if e.Current == 0 {
		return batch.OneEpoch
	}
	// A consumer may remember an earlier partition of this name, which the restore lost. Its epoch ends at offset 0.
	return batch.EpochHistory{{Number: e.Current, Start: 0}}
}

// Own returns the history by which a partition's batches are stamped, if they were produced here.
func (e LeaderEpochs) Own(id topic.Partition, epochBase int32) batch.EpochHistory {
	history := e.Of(id)
	if epochBase == 0 {
		return history
	}
	history = slices.Clone(history)
	for i := range history {
		history[i].Number += epochBase
	}
	return history
}

// SourceEpochs are the leader epochs that a migrated partition had in its source. Once it has been cut over, the last of them
// is its topic's EpochBase, which starts at the cut-over.
type SourceEpochs []batch.Epoch

// Before returns the whole history of a partition, given what LeaderEpochs.Own returns for it.
func (s SourceEpochs) Before(own batch.EpochHistory, epochBase int32) batch.EpochHistory {
	if epochBase == 0 {
		return own
	}
	// Until the cut-over the source's last epoch has no end, so a consumer that is ahead of the copy finds no truncation.
	var cutOver int64 = math.MaxInt64
	if last := len(s) - 1; last >= 0 && s[last].Number == epochBase {
		cutOver = s[last].Start
		s = s[:last]
	}
	return slices.Concat(batch.EpochHistory(s), own.Between(cutOver, math.MaxInt64))
}

// SourceEpochs returns those of the partitions that have any.
func (c *Catalog) SourceEpochs(ctx context.Context, ids []topic.Partition) (found map[topic.Partition]SourceEpochs, err error) {
	err = c.read(ctx, func(t *tx) error {
		found = t.loadSourceEpochsLater(ids)
		return nil
	})
	return found, err
}

func (t *tx) loadSourceEpochsLater(ids []topic.Partition) map[topic.Partition]SourceEpochs {
	found := map[topic.Partition]SourceEpochs{}
	isWanted, arg := inList(t, asInt64s(ids))
	query := "SELECT partition_id, epoch, start_offset FROM source_epochs WHERE partition_id" + isWanted + " ORDER BY partition_id, epoch"
	var id topic.Partition
	var epoch batch.Epoch
	t.scanLater(query, []any{arg}, []any{(*int64)(&id), &epoch.Number, &epoch.Start}, func() { found[id] = append(found[id], epoch) })
	return found
}

// LeaderEpochs returns the epochs of every partition.
func (c *Catalog) LeaderEpochs(ctx context.Context) (epochs LeaderEpochs, err error) {
	err = c.read(ctx, func(t *tx) error {
		epochs = LeaderEpochs{restored: map[topic.Partition]batch.EpochHistory{}}
		t.scanRow("SELECT value FROM counters WHERE name = 'leader_epoch'", nil, &epochs.Current)

		var id topic.Partition
		var epoch batch.Epoch
		const query = "SELECT partition_id, epoch, start_offset FROM leader_epochs ORDER BY partition_id, epoch"
		t.scanEach(query, nil, []any{(*int64)(&id), &epoch.Number, &epoch.Start}, func() {
			epochs.restored[id] = append(epochs.restored[id], epoch)
		})
		return nil
	})
	return epochs, err
}

// beginLeaderEpoch ends the current epoch at each partition's high watermark, and returns the number of the epoch that it ended.
func (t *tx) beginLeaderEpoch(epoch int32) (ended int32) {
	ended = int32(t.lockCounter("leader_epoch"))
	t.exec("DELETE FROM leader_epochs WHERE partition_id NOT IN (SELECT id FROM partitions)")
	// A partition that has no history yet has been in the ending epoch since offset 0.
	t.exec(`INSERT INTO leader_epochs SELECT id, CAST(? AS BIGINT), 0 FROM partitions
		WHERE NOT EXISTS (SELECT 1 FROM leader_epochs WHERE partition_id = id)`, ended)
	t.exec("INSERT INTO leader_epochs SELECT id, CAST(? AS BIGINT), end_offset FROM partitions", epoch)
	t.addToCounter("leader_epoch", int64(epoch-ended))
	return ended
}
