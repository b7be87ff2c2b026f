package cluster_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// setGroupSetting alters the group "g".
func setGroupSetting(t *testing.T, client *kgo.Client, name, value string) {
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
	response, err := request.RequestWith(rig.Patient(t), client)
	require.NoError(t, err)
	require.Zero(t, response.Resources[0].ErrorCode)
}

func TestAGroupOfTheConsumerProtocolOutlivesItsBrokerWithNoRebalance(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, rig.Fake, rig.NewDatabase(t)).Grow("", "", "")
	admin := kadm.NewClient(cluster.Client())
	_, err := admin.CreateTopics(rig.Patient(t), 3, 1, nil, "orders-eu", "orders-us", "other")
	require.NoError(t, err)
	setGroupSetting(t, cluster.Client(), "consumer.heartbeat.interval.ms", "200")

	var consumed, revocations atomic.Int64
	countRevocation := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		revocations.Add(int64(len(partitions)))
	}
	for range 3 {
		member := cluster.Client(kgo.ConsumerGroup("g"), kgo.ServerSideBalancer(), kgo.ConsumeTopics("orders-.*"), kgo.ConsumeRegex(),
			kgo.MetadataMinAge(100*time.Millisecond), kgo.OnPartitionsRevoked(countRevocation), kgo.OnPartitionsLost(countRevocation))
		go func() {
			for t.Context().Err() == nil {
				consumed.Add(int64(member.PollFetches(t.Context()).NumRecords()))
			}
		}()
	}
	awaitStable := func() (described kadm.DescribedConsumerGroup) {
		rig.Eventually(t, func(c *assert.CollectT) {
			// A client that has found the coordinator once would go on asking the dead one.
			client := cluster.Client()
			defer client.Close()
			groups, err := kadm.NewClient(client).DescribeConsumerGroups(t.Context(), "g")
			require.NoError(c, err)
			described = groups["g"]
			require.Equal(c, "Stable", described.State)
			require.Len(c, described.Members, 3)
			for _, m := range described.Members {
				partitions := 0
				m.Assignment.Each(func(string, int32) { partitions++ })
				require.Equal(c, 2, partitions)
			}
		})
		return described
	}
	before := awaitStable()
	revoked := revocations.Load()

	address := net.JoinHostPort(before.Coordinator.Host, fmt.Sprint(before.Coordinator.Port))
	cluster.Brokers[slices.Index(cluster.Addresses(), address)].Kill()
	after := awaitStable()
	assert.NotEqual(t, before.Coordinator.NodeID, after.Coordinator.NodeID)
	assert.Equal(t, before.Epoch, after.Epoch)

	producer := cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, name := range []string{"orders-eu", "orders-us", "other"} {
		for index := range int32(3) {
			require.NoError(t, producer.ProduceSync(rig.Patient(t), &kgo.Record{Topic: name, Partition: index}).FirstErr())
		}
	}
	rig.Eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 6, consumed.Load()) })
	assert.Equal(t, revoked, revocations.Load())
}
