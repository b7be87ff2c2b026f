package conformance_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/workload"
)

// now is a timestamp that retention leaves alone.
var now = time.Now().UnixMilli()

type topic struct {
	*session
	name string
	id   [16]byte
}

func creation(name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{wanted}, TimeoutMillis: 30_000}
}

// topic creates a topic of two partitions, and waits until it is served.
func (s *session) topic(settings ...string) topic {
	created := s.do(7, creation(s.name, 2, settings...)).(*kmsg.CreateTopicsResponse).Topics[0]
	require.Zero(s, created.ErrorCode)
	t := topic{s, created.Topic, created.TopicID}
	s.do(7, t.listing(-1, 0), has("ErrorCode=0"))
	return t
}

func (t topic) production(partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

func (t topic) fetching(offset int64, isolation int8, change ...func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition)) *kmsg.FetchRequest {
	request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	request.ReplicaID, request.IsolationLevel, partition.FetchOffset, partition.PartitionMaxBytes = -1, isolation, offset, 1<<20
	for _, f := range change {
		f(request, &partition)
	}
	request.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}

func (t topic) listing(timestamp int64, isolation int8) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, IsolationLevel: isolation, TimeoutMillis: 30_000, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func plain(from, n int) workload.Batch {
	return workload.Batch{Producer: -1, Values: workload.Numbers(from, n), Timestamp: now + int64(from)}
}

// aged lets Yarder's janitor move what has been written into segments.
func (s *session) aged() {
	if s.address == yarderAddress {
		time.Sleep(3 * time.Second)
	}
}

func TestProduceAndFetchInEveryVersion(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		for i, v := range s.versions(kmsg.Produce) {
			s.another().ask("produce", v, t.production(0, plain(2*i, 2).Bytes()))
		}
		for range 2 {
			for _, v := range s.versions(kmsg.Fetch) {
				for _, offset := range []int64{0, 5, 22, 23, -1} {
					s.ask(fmt.Sprint("from ", offset), v, t.fetching(offset, int8(v%2)))
				}
				s.ask("a missing topic", v, topic{name: s.name + "missing", id: [16]byte{7}}.fetching(0, 0))
			}
			for name, change := range sorted(map[string]func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition){
				"less than a batch":   func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.PartitionMaxBytes = 1 },
				"two batches":         func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.PartitionMaxBytes = 170 },
				"no room at all":      func(r *kmsg.FetchRequest, _ *kmsg.FetchRequestTopicPartition) { r.MaxBytes = 0 },
				"a missing partition": func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.Partition = 2 },
				"a later epoch":       func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = 1 },
				"an unknown session":  func(r *kmsg.FetchRequest, _ *kmsg.FetchRequestTopicPartition) { r.SessionID, r.SessionEpoch = 5, 1 },
				"more than there is": func(r *kmsg.FetchRequest, _ *kmsg.FetchRequestTopicPartition) {
					r.MinBytes, r.MaxWaitMillis = 1<<19, 50
				},
			}) {
				s.ask(name, 12, t.fetching(3, 0, change))
			}
			s.aged()
		}
	})
}

func sorted[V any](m map[string]V) func(func(string, V) bool) {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func TestALongPollWakesForARecord(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		poll := t.fetching(0, 0, func(r *kmsg.FetchRequest, _ *kmsg.FetchRequestTopicPartition) {
			r.MinBytes, r.MaxWaitMillis = 1, 600_000
		})
		s.send(16, poll)
		silent := t.production(0, plain(0, 1).Bytes())
		silent.Acks = 0
		s.another().send(9, silent)
		s.note("woken", s.receive(poll))
	})
}

func TestBadBatchesAreRefused(t *testing.T) {
	spoilt := func(spoil func(*kmsg.RecordBatch)) []byte {
		b := plain(0, 3)
		b.Spoil = spoil
		return b.Bytes()
	}
	flipped := plain(0, 3).Bytes()
	flipped[70]++
	same(t, func(s *session) {
		t := s.topic("max.message.bytes=1000")
		for name, records := range sorted(map[string][]byte{
			"a wrong CRC": flipped, "two batches": append(plain(0, 1).Bytes(), plain(1, 1).Bytes()...), "too large": plain(0, 200).Bytes(),
			"cut short": plain(0, 3).Bytes()[:70], "empty": {},
			"too few records":   spoilt(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 4, 3 }),
			"too many records":  spoilt(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 2, 1 }),
			"a wrong delta":     spoilt(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 }),
			"no records":        spoilt(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }),
			"a base offset":     spoilt(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 }),
			"a control batch":   spoilt(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 5 }),
			"no sequence":       spoilt(func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 1, 0 }),
			"a stale timestamp": spoilt(func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }),
		}) {
			answer := s.do(9, t.production(0, records)).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			s.note(name, struct {
				ErrorCode  int16
				BaseOffset int64
			}{answer.ErrorCode, answer.BaseOffset})
		}
		for name, codec := range sorted(workload.Codecs) {
			b := plain(0, 3)
			b.Codec = codec
			s.ask(name, 6, t.production(1, b.Bytes()))
			s.ask(name, 7, t.production(0, b.Bytes()))
		}
		s.ask("what was kept", 11, t.fetching(0, 0))
		s.ask("a missing partition", 9, t.production(2, plain(0, 1).Bytes()))
		s.ask("a missing id", 13, topic{id: [16]byte{7}}.production(0, plain(0, 1).Bytes()))
		for _, acks := range []int16{1, 2, 0} {
			request := t.production(int32(max(0, 2-2*acks)), plain(0, 1).Bytes())
			request.Acks = acks
			s.ask(fmt.Sprint("acks ", acks), 9, request)
		}
	})
}

func TestOffsetsAreFoundByTime(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		s.ask("an empty partition", 7, t.listing(-3, 0))
		for _, from := range []int{100, 300, 200, 400, 50} {
			b := plain(from, 10)
			b.Codec = workload.Codecs[[]string{"none", "lz4", "zstd"}[from%3]]
			s.do(9, t.production(0, b.Bytes()))
		}
		for _, v := range s.versions(kmsg.ListOffsets) {
			for _, timestamp := range []int64{-1, -2, -3, -4, -5, -6, now + 305} {
				s.ask(fmt.Sprint("at ", timestamp), v, t.listing(timestamp, 0))
			}
		}
		for _, v := range s.versions(kmsg.OffsetForLeaderEpoch) {
			for epoch := range int32(3) {
				s.ask("the end of an epoch", v, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
					Topic: t.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch - 1}},
				}}})
			}
		}
		for _, trim := range []int64{0, 15, 3, 51, -1} {
			s.ask(fmt.Sprint("trim to ", trim), int16(trim+1)%3, &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
				Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: trim}},
			}}})
			for _, after := range []int64{0, 105, 110, 205, 309, 409, 410} {
				s.ask(fmt.Sprint("since ", after), 7, t.listing(now+after, 0))
			}
			s.ask("the start", 7, t.listing(-2, 0))
			s.ask("before it", 12, t.fetching(14, 0))
			if trim == 0 {
				s.aged()
			}
		}
	})
}

func TestTheBrokersClockCanStampRecords(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic("message.timestamp.type=LogAppendTime")
		s.ask("stamped", 9, t.production(0, plain(0, 2).Bytes()))
		s.ask("read", 12, t.fetching(0, 0))
	})
}

func TestAnIdempotentProducerIsHeldToItsSequence(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		var id int64
		for _, v := range s.versions(kmsg.InitProducerID) {
			id = s.ask("an id", v, &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}).(*kmsg.InitProducerIDResponse).ProducerID
		}
		for _, step := range [][2]int32{{0, 0}, {0, 0}, {0, 4}, {0, 2}, {0, 4}, {0, 6}, {0, 8}, {0, 10}, {0, 2}, {0, 0}, {0, 3}, {1, 12}, {1, 0}, {0, 12}, {1, 2}} {
			b := plain(0, 2)
			b.Producer, b.Epoch, b.Sequence = id, int16(step[0]), step[1]
			answer := s.do(9, t.production(0, b.Bytes())).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			s.note(fmt.Sprint("epoch and sequence ", step), [2]int64{int64(answer.ErrorCode), answer.BaseOffset})
		}
		for _, sequence := range []int32{1<<31 - 1, 1} {
			b := plain(0, 2)
			b.Producer, b.Sequence = id, sequence
			s.ask("an unknown producer, whose sequence wraps", 9, t.production(1, b.Bytes()))
		}
		s.ask("who has written", 0, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: []int32{0, 1, 2}}}})
	})
}
