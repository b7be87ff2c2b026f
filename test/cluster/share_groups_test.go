package cluster_test

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
)

// A jobLog has what the members of a share group have done with numbered records.
type jobLog struct {
	mu sync.Mutex
	// deliveries has the delivery counts with which each offset has arrived.
	deliveries map[int64][]int32
	byZone     map[string]int
}

// work accepts each record, except that it releases every tenth the first time.
func (l *jobLog) work(ctx context.Context, member *kgo.Client, zone string) {
	for ctx.Err() == nil {
		for _, r := range member.PollFetches(ctx).Records() {
			l.mu.Lock()
			l.deliveries[r.Offset] = append(l.deliveries[r.Offset], r.DeliveryCount())
			l.byZone[zone]++
			l.mu.Unlock()
			if r.Offset%10 == 0 && r.DeliveryCount() == 1 {
				r.Ack(kgo.AckRelease)
			} else {
				r.Ack(kgo.AckAccept)
			}
		}
	}
}

func (l *jobLog) copy() (deliveries map[int64][]int32, byZone map[string]int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.deliveries), maps.Clone(l.byZone)
}

// awaitShareStart waits until the group "g" has done all records of "jobs" before an offset.
func awaitShareStart(t *testing.T, cluster *rig.Cluster, offset int64) {
	rig.Eventually(t, func(c *assert.CollectT) {
		// A client that has found the coordinator once would go on asking a dead one.
		client := cluster.Client()
		defer client.Close()
		described, err := kadm.NewClient(client).DescribeShareGroupOffsets(t.Context(), "g")
		require.NoError(c, err)
		require.Equal(c, offset, described["g"].Offsets["jobs"][0].StartOffset)
	})
}

func TestBrokersInSeveralZonesShareOnePartitionsRecordsAndAGroupOutlivesItsBroker(t *testing.T) {
	t.Parallel()
	zones := []string{"a", "b", "c"}
	cluster := newCluster(t).Grow(zones...)
	createTopic(t, rig.Dial(t, cluster.Brokers[0].Address), "jobs", 1)
	setGroupSetting(t, cluster.Client(), "share.auto.offset.reset", "earliest")
	setGroupSetting(t, cluster.Client(), "share.delivery.count.limit", "100")
	setGroupSetting(t, cluster.Client(), "share.record.lock.duration.ms", "5000")

	log := &jobLog{deliveries: map[int64][]int32{}, byZone: map[string]int{}}
	for _, zone := range zones {
		member := cluster.Client(kgo.ShareGroup("g"), kgo.ConsumeTopics("jobs"), kgo.ClientID("yarder_rack="+zone),
			kgo.ShareMaxRecords(5), kgo.ShareMaxRecordsStrict(), kgo.MetadataMinAge(100*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
		go log.work(t.Context(), member, zone)
	}
	producer := cluster.Client(kgo.DefaultProduceTopic("jobs"), kgo.MetadataMinAge(100*time.Millisecond))
	var written int64
	write := func() {
		records := make([]*kgo.Record, 50)
		for i := range records {
			records[i] = kgo.StringRecord("job")
		}
		require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())
		written += int64(len(records))
	}

	// The three brokers race for the records, until each has won some.
	rig.Eventually(t, func(c *assert.CollectT) {
		write()
		_, byZone := log.copy()
		require.Len(c, byZone, len(zones))
	})
	awaitShareStart(t, cluster, written)
	before, _ := log.copy()
	require.Len(t, before, int(written))
	for offset, counts := range before {
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(counts))), len(counts), "two members had offset %d at once", offset)
		require.True(t, offset%10 != 0 || len(counts) > 1, "offset %d did not come again", offset)
	}

	described, err := kadm.NewClient(cluster.Client()).DescribeShareGroups(rig.Patient(t), "g")
	require.NoError(t, err)
	coordinator := described["g"].Coordinator
	cluster.Brokers[slices.Index(cluster.Addresses(), net.JoinHostPort(coordinator.Host, strconv.Itoa(int(coordinator.Port))))].Kill()
	write()
	awaitShareStart(t, cluster, written)
	after, _ := log.copy()
	require.Len(t, after, int(written))
	for offset, counts := range before {
		require.Equal(t, counts, after[offset], "offset %d came again after it was accepted", offset)
	}
}
