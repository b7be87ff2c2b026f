package scale_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
)

// growthProducers is few, because each client's own work grows with the partitions.
const growthProducers = 10

// A footprint is what a cluster needs for the steady load.
type footprint struct {
	produceMillis float64
	readMillis    float64
	memoryMB      float64
	catalogMB     float64
}

// BenchmarkPartitions gives the same load to 1,000 partitions and to 10,000.
func BenchmarkPartitions(b *testing.B) {
	measure(b, func(r run) {
		var small, large footprint
		r.part("1000", func(r run) { small = r.deploy(clusterSize, 1000).footprint() })
		r.part("10000", func(r run) { large = r.deploy(clusterSize, 10_000).footprint() })
		r.compare("Ten times the partitions", large, small)
	})
}

// BenchmarkHistory measures a cluster of 1,000 partitions, gives it nine times more history, and measures it again.
// While the history is written, the brokers roll every two seconds and not every hour, so it has many rounds as well as bytes.
func BenchmarkHistory(b *testing.B) {
	measure(b, func(r run) {
		const unit = 5 * time.Second
		d := r.deploy(clusterSize, 1000)
		d.addHistory(unit)
		short := d.footprint()
		d.addHistory(9 * unit)
		r.compare("Ten times the history", d.footprint(), short)
	})
}

// addHistory leaves the brokers newly started, on default flags.
func (d *deployment) addHistory(length time.Duration) {
	d.restart("--roll-age", "2s", "--garbage-grace", "2s")
	d.produce(load{producers: 1, rate: 8000, recordSize: recordSize, measured: scaled(length)})
	d.restart()
}

func (d *deployment) footprint() (f footprint) {
	f.produceMillis = d.produce(steadyLoad(growthProducers)).quantile(0.5)
	f.memoryMB = float64(d.usage().PeakResident) / 1e6
	// This includes the indexes, and the dead rows that PostgreSQL has not yet used again.
	f.catalogMB = d.number("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables") / 1e6
	d.restart()
	f.readMillis = d.coldFetchMillis()
	return f
}

// coldFetchMillis returns the median time until a broker has answered with the oldest records of one partition.
// The requests are made by hand, since a consumer would first fetch the metadata of all partitions.
func (d *deployment) coldFetchMillis() float64 {
	const samples = 25
	client := d.client()
	defer client.Close()
	ctx := rig.Patient(d)
	topics, err := kadm.NewClient(client).ListTopics(ctx, topic)
	require.NoError(d, err)

	var millis []float64
	for index := 0; index < d.partitions; index += d.partitions / samples {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition = int32(index)
		partition.PartitionMaxBytes = mib
		request := kmsg.NewPtrFetchRequest()
		request.MaxWaitMillis = 500
		request.MinBytes = 1
		request.Topics = []kmsg.FetchRequestTopic{
			{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
		}
		leader := client.Broker(int(topics[topic].Partitions[partition.Partition].Leader))

		started := time.Now()
		for {
			response, err := request.RequestWith(ctx, leader)
			require.NoError(d, err)
			answer := response.Topics[0].Partitions[0]
			require.Zero(d, answer.ErrorCode)
			if len(answer.RecordBatches) > 0 {
				millis = append(millis, time.Since(started).Seconds()*1000)
				break
			}
			// Of many partitions, some have had no record.
			if answer.HighWatermark == 0 {
				break
			}
		}
	}
	return figures.Quantile(millis, 0.5)
}

func (r run) compare(name string, large, small footprint) {
	r.atMost(name+": produce p50, ms", large.produceMillis, 1.5, small.produceMillis)
	r.atMost(name+": a cold fetch of one partition, ms", large.readMillis, 1.5, small.readMillis)
	r.atMost(name+": the brokers' peak memory, MB", large.memoryMB, 10, small.memoryMB)
	r.atMost(name+": the catalog's tables, MB", large.catalogMB, 10, small.catalogMB)
}
