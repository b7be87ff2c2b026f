package cluster_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A catalogWALCluster has one broker with --wal catalog, and one with --wal bucket.
type catalogWALCluster struct {
	*testing.T
	*rig.Cluster
	database string
}

func newCatalogWALCluster(t *testing.T) catalogWALCluster {
	t.Parallel()
	c := catalogWALCluster{T: t, database: rig.NewDatabase(t)}
	c.Cluster = rig.NewCluster(t, rig.Fake, c.database).Grow("fast", "slow")
	c.Brokers[0].Stop(rig.Patience)
	c.Brokers[0].Flags = append(c.Brokers[0].Flags, "--wal=catalog")
	require.NoError(t, c.Brokers[0].Start(t.Context()))
	c.Grow()
	_, err := kadm.NewClient(c.Client()).CreateTopic(rig.Patient(t), 1, 1, nil, "orders")
	require.NoError(t, err)
	return c
}

func (c catalogWALCluster) producerIn(rack string) *kgo.Client {
	return c.Client(kgo.ClientID("yarder_rack="+rack), kgo.DefaultProduceTopic("orders"), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
}

func (c catalogWALCluster) consumeInSlowRack(count int) (values []string) {
	consumer := c.Client(kgo.ClientID("yarder_rack=slow"), kgo.ConsumeTopics("orders"))
	defer consumer.Close()
	for len(values) < count {
		fetches := consumer.PollFetches(rig.Patient(c))
		require.NoError(c, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func (c catalogWALCluster) bytesInCatalog() (size int64) {
	require.NoError(c, servers.SQL(c.Context(), c.database, "SELECT COALESCE(sum(length(data)), 0) FROM wal_frames", &size))
	return size
}

func TestRecordsInTheCatalogNeedNoStoreAndOutliveTheirBroker(t *testing.T) {
	c := newCatalogWALCluster(t)
	require.NoError(t, c.producerIn("slow").ProduceSync(rig.Patient(t), kgo.StringRecord("a")).FirstErr())

	isWALPut := faultproxy.All(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("/wal/"))
	endOutage := c.Store.Proxy.Add(faultproxy.When(isWALPut, faultproxy.Status(http.StatusInternalServerError, "InternalError")))
	producer := c.producerIn("fast")
	for _, value := range []string{"b", "c"} {
		require.NoError(t, producer.ProduceSync(rig.Patient(t), kgo.StringRecord(value)).FirstErr())
	}
	c.Brokers[0].Kill()
	assert.Equal(t, []string{"a", "b", "c"}, c.consumeInSlowRack(3))
	require.Positive(t, c.bytesInCatalog())

	endOutage()
	rig.Eventually(t, func(collect *assert.CollectT) { assert.Zero(collect, c.bytesInCatalog()) })
	c.Brokers[1].Kill()
	require.NoError(t, c.Brokers[1].Start(t.Context()))
	assert.Equal(t, []string{"a", "b", "c"}, c.consumeInSlowRack(3))
}

func TestAHeavyLoadSpillsToTheBucketAndKeepsItsOrder(t *testing.T) {
	c := newCatalogWALCluster(t)
	// Nothing can leave the catalog, so it ends up with all that it was given.
	require.NoError(t, servers.SQL(t.Context(), c.database, "CREATE RULE keep AS ON DELETE TO wal_frames DO INSTEAD NOTHING"))

	const count, size = 4000, 10_000
	producer := c.producerIn("fast")
	require.NoError(t, producer.ProduceSync(rig.Patient(t), kgo.StringRecord("first")).FirstErr())
	want := []string{"first"}
	var records []*kgo.Record
	for i := range count {
		want = append(want, fmt.Sprintf("%0*d", size, i))
		records = append(records, kgo.StringRecord(want[i+1]))
	}
	require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())

	assert.True(t, slices.Equal(want, c.consumeInSlowRack(len(want))), "the records are not those that were sent")
	assert.Positive(t, c.bytesInCatalog())
	assert.Less(t, c.bytesInCatalog(), int64(count*size/2))
}
