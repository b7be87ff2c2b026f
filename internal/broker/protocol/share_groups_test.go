package protocol_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/rig"
)

// A sharer fetches every partition of the topic "t" for the share group "g".
type sharer struct {
	*harness
	wire       *rig.Wire
	id         string
	topic      [16]byte
	partitions int32
	epoch      int32
	// held has the records of the last response, by partition.
	held map[int32][]kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
}

// createSharedTopic creates "t", and the group "g" at its start.
func (h *harness) createSharedTopic(partitions int32) [16]byte {
	id := h.createTopic("t", partitions).TopicID
	reset := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: "t"}
	for index := range partitions {
		reset.Partitions = append(reset.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: index})
	}
	request := &kmsg.AlterShareGroupOffsetsRequest{GroupID: "g", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{reset}}
	require.Zero(h, rig.Ask[*kmsg.AlterShareGroupOffsetsResponse](h, h.dial(), request).ErrorCode)
	return id
}

func (h *harness) sharer(id string, topic [16]byte, partitions int32) *sharer {
	return &sharer{harness: h, wire: h.dial(), id: id, topic: topic, partitions: partitions}
}

// poll accepts the records of the last response, and asks for up to ten more.
func (s *sharer) poll() *kmsg.ShareFetchResponse {
	wanted := kmsg.ShareFetchRequestTopic{TopicID: s.topic}
	for index := range s.partitions {
		p := kmsg.ShareFetchRequestTopicPartition{Partition: index}
		for _, r := range s.held[index] {
			p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
				FirstOffset: r.FirstOffset, LastOffset: r.LastOffset, AcknowledgeTypes: []int8{inflight.Accept},
			})
		}
		if s.epoch == 0 || len(p.AcknowledgementBatches) > 0 {
			wanted.Partitions = append(wanted.Partitions, p)
		}
	}
	response := rig.Ask[*kmsg.ShareFetchResponse](s, s.wire, &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new("g"), MemberID: &s.id, ShareSessionEpoch: s.epoch,
		MaxWaitMillis: 500, MaxBytes: mib, MaxRecords: 10, Topics: []kmsg.ShareFetchRequestTopic{wanted},
	})
	s.epoch++

	s.held = map[int32][]kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			assert.Zero(s, p.AcknowledgeErrorCode)
			if len(p.AcquiredRecords) == 0 {
				assert.Empty(s, p.Records)
				continue
			}
			first, _, err := batch.Cut(p.Records)
			assert.NoError(s, err)
			assert.Equal(s, p.AcquiredRecords[0].FirstOffset, first.BaseOffset())
			s.held[p.Partition] = p.AcquiredRecords
		}
	}
	return response
}

func acquired(first, last int64, count int16) []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord {
	return []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{{FirstOffset: first, LastOffset: last, DeliveryCount: count}}
}

func TestAHundredSharersGetEachRecordOnceAndShareTheirCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, records = 100, 30
		h := newHarness(t).start()
		topic := h.createSharedTopic(partitions)
		for seed := range records {
			h.produce(produceRequest("t", seed, 100, upTo(partitions)...))
		}

		var mu sync.Mutex
		deliveries := map[string]int{}
		var responses int64
		commits := h.catalog.Changes()
		var members sync.WaitGroup
		for i := range 100 {
			s := h.sharer(fmt.Sprint(i), topic, partitions)
			members.Go(func() {
				for s.poll(); len(s.held) > 0; s.poll() {
					mu.Lock()
					responses++
					for index, held := range s.held {
						for _, r := range held {
							for offset := r.FirstOffset; offset <= r.LastOffset; offset++ {
								deliveries[fmt.Sprint(index, "@", offset)]++
							}
						}
					}
					mu.Unlock()
				}
			})
		}
		members.Wait()

		assert.Len(t, deliveries, partitions*records)
		for record, count := range deliveries {
			require.Equal(t, 1, count, record)
		}
		assert.Less(t, h.catalog.Changes()-commits, responses)
	})
}

func TestAnIdleSharerChangesNothingAndWakesForARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		s := h.sharer("m", h.createSharedTopic(100), 100)
		s.poll()
		commits := h.catalog.Changes()
		assert.Equal(t, 500*time.Millisecond, took(func() { assert.Empty(t, s.poll().Topics) }))
		assert.Equal(t, commits, h.catalog.Changes())

		time.AfterFunc(100*time.Millisecond, func() { h.produce(produceRequest("t", 0, 10, 77)) })
		assert.Less(t, took(func() { s.poll() }), 200*time.Millisecond)
		assert.Equal(t, acquired(0, 0, 1), s.held[77])
	})
}

func TestAcknowledgementsAndLocksOutliveTheBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		topic := h.createSharedTopic(1)
		for seed := range 20 {
			h.produce(produceRequest("t", seed, 10, 0))
		}
		s := h.sharer("m", topic, 1)
		s.poll()
		s.poll()
		require.Equal(t, acquired(10, 19, 1), s.held[0])

		// The first broker hears nothing more, and so releases nothing, as if it had crashed.
		second := new(*h).start()
		other := second.sharer("other", topic, 1)
		other.poll()
		assert.Empty(t, other.held, "the first member may still be at work")

		// When the member comes back with a new session, it has given its records up.
		again := second.sharer("m", topic, 1)
		again.poll()
		assert.Equal(t, acquired(10, 19, 2), again.held[0])
	})
}

func TestRecordsThatReachTheDeliveryLimitAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		topic := h.createSharedTopic(1)
		h.produce(produceRequest("t", 0, 10, 0))
		for count := range int16(5) {
			crashing := h.sharer("m", topic, 1)
			crashing.poll()
			require.Equal(t, acquired(0, 0, count+1), crashing.held[0])
			require.NoError(t, crashing.wire.Close())
			synctest.Wait()
		}
		assert.EqualValues(t, 5, h.metric("yarder_share_deliveries_total", ""))
		assert.EqualValues(t, 1, h.metric("yarder_share_records_given_up_total", ""))
	})
}

func TestAStoreThatIsDownUsesUpNoDeliveries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		topic := h.createSharedTopic(1)
		h.produce(produceRequest("t", 0, 10, 0))
		h.stop()
		h.start()

		h.bucket.SetFault(func(context.Context, storetest.Call, func() error) error { return errors.New("down") })
		s := h.sharer("m", topic, 1)
		for range 10 {
			assert.Equal(t, kerr.KafkaStorageError.Code, s.poll().Topics[0].Partitions[0].ErrorCode)
		}
		h.bucket.SetFault(nil)
		s.poll()
		assert.Equal(t, acquired(0, 0, 1), s.held[0])
	})
}

func TestAShareGroupPassesOverRecordsThatHaveBeenDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		s := h.sharer("m", h.createSharedTopic(1), 1)
		for seed := range 20 {
			h.produce(produceRequest("t", seed, 10, 0))
		}
		s.poll()
		deletion := kmsg.DeleteRecordsRequestTopic{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 15}}}
		rig.Ask[kmsg.Response](t, h.dial(), &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{deletion}})
		s.poll()
		assert.Equal(t, acquired(15, 19, 1), s.held[0])
	})
}

func TestShareSessionsAreBoundedAndEndWithTheirConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.BufferBytes = 128 * 1000
		topic := h.start().createSharedTopic(600)
		first := h.sharer("first", topic, 600)
		require.Zero(t, first.poll().ErrorCode)
		assert.Equal(t, kerr.ShareSessionLimitReached.Code, h.sharer("second", topic, 600).poll().ErrorCode)

		require.NoError(t, first.wire.Close())
		synctest.Wait()
		assert.Zero(t, h.metric("yarder_fetch_session_partitions", ""))
		assert.Zero(t, h.sharer("second", topic, 600).poll().ErrorCode)
	})
}
