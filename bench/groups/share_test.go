package groups_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	shareTopic      = "jobs"
	shareGroup      = "workers"
	sharePartitions = 16
	shareMembers    = 4
	backlog         = 200_000
)

// BenchmarkShare has the members of a share group accept a backlog that was produced while they were not polling.
func BenchmarkShare(b *testing.B) {
	const figure = "A share group of 4 members on 16 partitions, records/s"
	targets := map[string]figures.Target{figure: {Against: kafka, AtLeast: 1}}
	compareAndPrint(b, targets, func(s system) {
		s.createTopic(shareTopic, sharePartitions)
		producer := s.client(kgo.DefaultProduceTopic(shareTopic), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		s.startAtEarliest(producer)

		checkAcks := kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) { assert.NoError(s, results.Error()) })
		var members []*kgo.Client
		for range shareMembers {
			members = append(members, s.client(kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(shareTopic), checkAcks))
		}

		for started := time.Now(); time.Since(started) < *warmUp; {
			s.produceBacklog(producer)
			s.drainBacklog(members)
		}
		for range *runs {
			s.produceBacklog(producer)
			s.add(figure, backlog/s.drainBacklog(members).Seconds())
		}
	})
}

// startAtEarliest keeps the group from passing over the records that are produced before its first fetch.
func (s system) startAtEarliest(client *kgo.Client) {
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig,
		ResourceName: shareGroup,
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}}
	response, err := request.RequestWith(rig.Patient(s), client)
	require.NoError(s, err)
	require.NoError(s, kerr.ErrorForCode(response.Resources[0].ErrorCode))
}

func (s system) produceBacklog(producer *kgo.Client) {
	value := workload.Value(1, recordSize)
	records := make([]*kgo.Record, backlog)
	for i := range records {
		records[i] = kgo.SliceRecord(value)
	}
	require.NoError(s, producer.ProduceSync(rig.Patient(s), records...).FirstErr())
}

// drainBacklog returns how long it took until the last record was delivered. The last acknowledgements are awaited but not timed,
// because franz-go holds them back for up to 500 ms, behind a fetch that waits for more records.
func (s system) drainBacklog(members []*kgo.Client) time.Duration {
	ctx, drained := context.WithCancel(rig.Patient(s))
	defer drained()

	var delivered atomic.Int64
	var polling sync.WaitGroup
	started := time.Now()
	for _, member := range members {
		polling.Go(func() {
			for ctx.Err() == nil {
				count := member.PollFetches(ctx).NumRecords()
				member.MarkAcks(kgo.AckAccept)
				if delivered.Add(int64(count)) >= backlog {
					drained()
				}
			}
		})
	}
	polling.Wait()
	took := time.Since(started)

	require.EqualValues(s, backlog, delivered.Load())
	for _, member := range members {
		require.NoError(s, member.FlushAcks(rig.Patient(s)))
	}
	return took
}
