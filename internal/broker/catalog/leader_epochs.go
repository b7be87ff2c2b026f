package catalog

import (
	"context"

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
