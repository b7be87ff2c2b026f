package audit

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/tiered"
)

// A cluster that was restored from disk images has production's topic ids, and a record that ends where the images were taken.
func TestACopyOfAClusterCondemnsNothingThatTheOriginalTieredSince(t *testing.T) {
	for name, c := range map[string]struct {
		end     int64 // of the partition in the cluster that is audited
		orphans int
	}{
		"the cluster has those offsets": {end: 30, orphans: 6},
		"the bucket is ahead of it":     {end: 25},
	} {
		t.Run(name, func(t *testing.T) {
			bucket := storetest.NewMemory()
			engine := upload.New(bucket, upload.Options{})
			defer engine.Close()
			log := tiered.NewLog("orders")
			for range 30 {
				log.Append(tiered.None)
			}
			metadata := newRemoteMetadata("")
			for from := int64(0); from < 30; from += 10 {
				meta, err := log.Tier(t.Context(), segment.NewWriter(engine, segment.Format{}, nil), "", from, from+10)
				require.NoError(t, err)
				if from == 0 {
					metadata.apply(0, 0, tiered.Started(meta))
					metadata.apply(0, 1, tiered.Finished(meta))
				}
			}
			bucket.Set("owner/token", []byte("a broker's"))
			bucket.Set("wal/abcdefgh-00000000000000000001.wal", []byte("a broker's"))
			a := archive.Open(bucket, "", segment.ReaderOptions{}, slog.New(slog.DiscardHandler))
			defer a.Close()
			key := partitionKey{topicID: log.TopicID}
			partition := &tieredPartition{partitionKey: key, topic: "orders", highWatermark: c.end}
			cluster := &clusterState{partitions: map[partitionKey]*tieredPartition{key: partition}}
			audit := &auditor{Archive: a, Report: &Report{}, metadata: metadata, state: cluster}

			require.NoError(t, audit.list(t.Context()))
			require.NoError(t, audit.findOrphans(t.Context()))
			assert.Len(t, audit.Orphans, c.orphans)
			_, err := Collect(t.Context(), a, audit.Report, 0, false)
			if c.orphans == 0 {
				assert.ErrorContains(t, err, "a copy of the cluster")
			}
		})
	}
}
