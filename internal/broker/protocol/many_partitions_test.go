package protocol_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/rig"
)

// delayGets makes each GET of an object take what delay says.
func (h *harness) delayGets(delay func(key string) time.Duration) {
	h.bucket.SetFault(func(ctx context.Context, call storetest.Call, do func() error) error {
		if call.Op == "Get" {
			select {
			case <-time.After(delay(call.Key)):
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return do()
	})
}

// delayFirstFile delays the GETs of the only WAL file so far.
func (h *harness) delayFirstFile(delay time.Duration) {
	slow := h.bucket.Objects()
	require.Len(h, slow, 1)
	h.delayGets(func(key string) time.Duration {
		if slow[key] != nil {
			return delay
		}
		return 0
	})
}

func listOffsetsRequest(timestamp int64, partitions ...int32) *kmsg.ListOffsetsRequest {
	t := kmsg.ListOffsetsRequestTopic{Topic: "t"}
	for _, index := range partitions {
		wanted := kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp}
		t.Partitions = append(t.Partitions, wanted)
	}
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{t}}
}

func TestOffsetsAreFoundByTimeInEveryPartitionButTheOneThatHangs(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const partitions = 150
		h := newHarness(t).start()
		h.createTopic("t", partitions)
		h.produce(produceRequest("t", 0, 10, 0))
		hanging := h.bucket.Objects()
		for index := range int32(partitions - 1) {
			h.produce(produceRequest("t", 0, 10, index+1))
		}
		h.delayGets(func(key string) time.Duration {
			if hanging[key] != nil {
				return time.Hour
			}
			return 200 * time.Millisecond
		})

		request := listOffsetsRequest(0, upTo(partitions)...)
		results := rig.Ask[*kmsg.ListOffsetsResponse](t, h.dial(), request).Topics[0].Partitions
		require.Len(t, results, partitions)
		assert.Equal(t, kerr.KafkaStorageError.Code, results[0].ErrorCode)
		for i, p := range results[1:] {
			require.Equal(t, []int64{int64(i + 1), 0, 0}, []int64{int64(p.Partition), int64(p.ErrorCode), p.Offset})
		}
	})
}

func TestAPartitionThatHangsDoesNotHoldUpAConsumersOthers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		h.createTopic("t", 2)
		h.produce(produceRequest("t", 0, 200*kib, 0))
		h.delayFirstFile(time.Hour)
		w := h.dial()
		request := fetchRequest("t", 0, 1)
		var codes []int16
		for i := range 30 {
			h.produce(produceRequest("t", i, 10, 1))
			require.Less(t, took(func() { codes = append(codes, consume(t, w, request)...) }), time.Second)
			require.Equal(t, []int64{0, int64(i + 1)}, offsetsOf(request))
			time.Sleep(time.Second)
		}
		assert.Contains(t, codes, kerr.KafkaStorageError.Code, "the consumer is told of the failure")

		// Once the store has recovered, the consumer catches up.
		h.bucket.SetFault(nil)
		time.Sleep(15 * time.Second)
		consume(t, w, request)
		consume(t, w, request)
		assert.Equal(t, []int64{1, 30}, offsetsOf(request))
		synctest.Wait()
		assert.Zero(t, h.metric("yarder_buffer_bytes", ""))
	})
}

func TestAPartitionThatIsOnlySlowAdvancesBesideABusyOne(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		h.createTopic("t", 2)
		h.produce(produceRequest("t", 0, 200*kib, 0))
		h.delayFirstFile(2 * time.Second)
		w := h.dial()
		request := fetchRequest("t", 0, 1)
		for i := range 10 {
			h.produce(produceRequest("t", i, 10, 1))
			require.Equal(t, []int16{0, 0}, consume(t, w, request))
			time.Sleep(300 * time.Millisecond)
		}
		assert.Equal(t, []int64{1, 10}, offsetsOf(request))
	})
}

func TestConsumersThatWaitForTheStoreDoNotHoldUpThoseThatKeepUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.tailBytes = mib
		h.start()
		h.createTopic("t", 2)
		h.produce(produceRequest("t", 0, 2*mib, 0))
		h.delayFirstFile(time.Hour)
		h.produce(produceRequest("t", 0, 500*kib, 1))
		for range 10 {
			require.NoError(t, h.dial().Send(fetchRequest("t", 0)))
		}
		synctest.Wait()
		assert.Zero(t, took(func() { consumeUpTo(t, h.dial(), fetchRequest("t", 1), 1) }))
	})
}
