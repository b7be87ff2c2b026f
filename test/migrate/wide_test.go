//go:build migrate

package migrate_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestAThousandPartitionsAndAHundredGroupsMoveToAClusterWhoseStoreAndDatabaseAreFarAway(t *testing.T) {
	const topicCount, partitions, groups, rounds = 50, 20, 100, 10
	source := rig.Serve(t)
	cluster := rig.NewCluster(t, rig.Fake, rig.NewDatabase(t)).Grow("", "", "")
	cluster.SQL.SetDelay(5 * time.Millisecond)
	cluster.Store.Proxy.Add(faultproxy.Delay(50 * time.Millisecond))
	yarder := strings.Join(cluster.Addresses(), ",")

	var topics []string
	for i := range topicCount {
		topics = append(topics, fmt.Sprint("wide-", i))
	}
	admin := adminOf(t, source.Address)
	_, err := admin.CreateTopics(rig.Patient(t), partitions, -1, nil, topics...)
	require.NoError(t, err)
	migrate(t, 0, yarder, "start", "--source", source.Address, "--topics", "wide-.*")

	// Each round has a producer of its own, which writes to every partition.
	for round := range rounds {
		var records []*kgo.Record
		for i := range topicCount * partitions {
			records = append(records, &kgo.Record{Topic: topics[i/partitions], Partition: int32(i % partitions), Value: []byte(strconv.Itoa(round))})
		}
		producer := connect(t, source.Address, kgo.RecordPartitioner(kgo.ManualPartitioner()))
		require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())
	}
	for group := range groups {
		var offsets kadm.Offsets
		for index := range int32(partitions) {
			offsets.AddOffset(topics[group%topicCount], index, int64(group%rounds), -1)
		}
		require.NoError(t, admin.CommitAllOffsets(rig.Patient(t), fmt.Sprint("group-", group), offsets))
	}

	began := time.Now()
	migrate(t, 0, yarder, "finish", "--topics", "wide-.*")
	t.Logf("finish took %s", time.Since(began))
	awaitStatus(t, yarder, func(c *assert.CollectT, status migration.Status) {
		assert.Len(c, status.Topics, topicCount)
		assert.Equal(c, groups, status.Groups)
		assert.Empty(c, status.Problems)
	})
	migrate(t, 0, yarder, "forget")

	moved := adminOf(t, yarder)
	assert.Equal(t, highWatermarks(t.Context(), t, admin, topics...), highWatermarks(t.Context(), t, moved, topics...))
	assertSameLogs(t, readLogs(t, source.Address, topics[7]), readLogs(t, yarder, topics[7]))
	for group := range groups {
		offsets, err := moved.FetchOffsets(rig.Patient(t), fmt.Sprint("group-", group))
		require.NoError(t, err)
		assert.EqualValues(t, group%rounds, offsets[topics[group%topicCount]][partitions-1].At)
	}
	packs := cluster.Store.Proxy.Seen(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("packs/"))
	assert.Less(t, len(packs), topicCount*partitions/4, "partitions share their packs")
}
