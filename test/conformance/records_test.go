package conformance_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/workload"
)

func TestProduceAndFetchInEveryVersion(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		for i, v := range s.versions(kmsg.Produce) {
			s.newConnection().ask("produce", v, t.produceRequest(0, plain(2*i, 2).Bytes()))
		}

		// The second round reads from segments.
		missing := topic{name: s.name + "missing", id: unknownID}
		for range 2 {
			for _, v := range s.versions(kmsg.Fetch) {
				for _, offset := range []int64{0, 5, 22, 23, -1} {
					s.ask(fmt.Sprint("from ", offset), v, t.fetchRequest(offset, int8(v%2)))
				}
				s.ask("a missing topic", v, missing.fetchRequest(0, readUncommitted))
			}
			for name, change := range sorted(unusualFetches) {
				request := t.fetchRequest(3, readUncommitted)
				change(request)
				s.ask(name, 12, request)
			}
			s.awaitPacks()
		}
	})
}

// unusualFetches each change one thing about an ordinary fetch.
var unusualFetches = map[string]func(*kmsg.FetchRequest){
	"less than a batch":   func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].PartitionMaxBytes = 1 },
	"two batches":         func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].PartitionMaxBytes = 170 },
	"no room at all":      func(r *kmsg.FetchRequest) { r.MaxBytes = 0 },
	"a missing partition": func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].Partition = 2 },
	"a later epoch":       func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 1 },
	"an unknown session": func(r *kmsg.FetchRequest) {
		r.SessionID = 5
		r.SessionEpoch = 1
	},
	"more than there is": func(r *kmsg.FetchRequest) {
		r.MinBytes = 1 << 19
		r.MaxWaitMillis = 50
	},
}

func TestALongPollWakesForARecord(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		poll := t.fetchRequest(0, readUncommitted)
		poll.MinBytes = 1
		poll.MaxWaitMillis = 600_000
		s.send(16, poll)

		silent := t.produceRequest(0, plain(0, 1).Bytes())
		silent.Acks = 0
		s.newConnection().send(9, silent)
		s.note("woken", s.receive(poll))
	})
}

// badBatches returns what a broker might refuse from a producer, on a topic whose max.message.bytes is 1000.
func badBatches() map[string][]byte {
	spoilt := func(spoil func(*kmsg.RecordBatch)) []byte {
		batch := plain(0, 3)
		batch.Spoil = spoil
		return batch.Bytes()
	}
	claiming := func(count int32) []byte {
		return spoilt(func(b *kmsg.RecordBatch) {
			b.NumRecords = count
			b.LastOffsetDelta = count - 1
		})
	}
	const amongTheRecords = 70
	flipped := plain(0, 3).Bytes()
	flipped[amongTheRecords]++

	return map[string][]byte{
		"a wrong CRC":       flipped,
		"two batches":       append(plain(0, 1).Bytes(), plain(1, 1).Bytes()...),
		"too large":         plain(0, 200).Bytes(),
		"cut short":         plain(0, 3).Bytes()[:amongTheRecords],
		"empty":             {},
		"too few records":   claiming(4),
		"too many records":  claiming(2),
		"a wrong delta":     spoilt(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 }),
		"a base offset":     spoilt(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 }),
		"a control batch":   spoilt(func(b *kmsg.RecordBatch) { b.Attributes = controlAttribute }),
		"a stale timestamp": spoilt(func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }),
		"no records": spoilt(func(b *kmsg.RecordBatch) {
			b.NumRecords = 0
			b.LastOffsetDelta = -1
			b.Records = nil
		}),
		"no sequence": spoilt(func(b *kmsg.RecordBatch) {
			b.ProducerID = 1
			b.ProducerEpoch = 0
		}),
	}
}

func TestBadBatchesAreRefused(t *testing.T) {
	same(t, func(s *session) {
		type outcome struct {
			ErrorCode  int16
			BaseOffset int64
		}
		t := s.topic("max.message.bytes=1000")
		for name, records := range sorted(badBatches()) {
			answer := s.produce(9, t.produceRequest(0, records))
			s.note(name, outcome{ErrorCode: answer.ErrorCode, BaseOffset: answer.BaseOffset})
		}

		// Version 7 is the first that allows zstd.
		for name, codec := range sorted(workload.Codecs) {
			b := plain(0, 3)
			b.Codec = codec
			s.ask(name, 6, t.produceRequest(1, b.Bytes()))
			s.ask(name, 7, t.produceRequest(0, b.Bytes()))
		}
		s.ask("what was kept", 11, t.fetchRequest(0, readUncommitted))

		s.ask("a missing partition", 9, t.produceRequest(2, plain(0, 1).Bytes()))
		s.ask("a missing id", 13, topic{id: unknownID}.produceRequest(0, plain(0, 1).Bytes()))

		withAcks := func(acks int16, partition int32) {
			request := t.produceRequest(partition, plain(0, 1).Bytes())
			request.Acks = acks
			s.ask(fmt.Sprint("acks ", acks), 9, request)
		}
		withAcks(1, 0)
		withAcks(2, 0)
		// With acks=0 a broker can only report the missing partition by closing the connection.
		withAcks(0, 2)
	})
}

func TestOffsetsAreFoundByTime(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		s.ask("an empty partition", 7, t.listOffsetsRequest(maxTimestamp, readUncommitted))
		codecs := []string{"none", "lz4", "zstd"}
		for _, from := range []int{100, 300, 200, 400, 50} {
			b := plain(from, 10)
			b.Codec = workload.Codecs[codecs[from%len(codecs)]]
			s.do(9, t.produceRequest(0, b.Bytes()))
		}

		timestamps := []int64{latest, earliest, maxTimestamp, earliestLocal, latestTiered, earliestPendingUpload, now + 305}
		for _, v := range s.versions(kmsg.ListOffsets) {
			for _, timestamp := range timestamps {
				s.ask(fmt.Sprint("at ", timestamp), v, t.listOffsetsRequest(timestamp, readUncommitted))
			}
		}
		for _, v := range s.versions(kmsg.OffsetForLeaderEpoch) {
			for _, epoch := range []int32{-1, 0, 1} {
				s.ask("the end of an epoch", v, t.epochEndRequest(epoch))
			}
		}

		for _, start := range []int64{0, 15, 3, 51, -1} {
			version := int16(start+1) % 3
			s.ask(fmt.Sprint("deleted up to ", start), version, t.deleteRecordsRequest(start))
			for _, after := range []int64{0, 105, 110, 205, 309, 409, 410} {
				s.ask(fmt.Sprint("since ", after), 7, t.listOffsetsRequest(now+after, readUncommitted))
			}
			s.ask("the start", 7, t.listOffsetsRequest(earliest, readUncommitted))
			s.ask("before it", 12, t.fetchRequest(14, readUncommitted))
			if start == 0 {
				s.awaitPacks()
			}
		}
	})
}

func TestTheBrokersClockCanStampRecords(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic("message.timestamp.type=LogAppendTime")
		s.ask("stamped", 9, t.produceRequest(0, plain(0, 2).Bytes()))
		s.ask("read", 12, t.fetchRequest(0, readUncommitted))
	})
}

func TestAnIdempotentProducerIsHeldToItsSequence(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		var id int64
		for _, v := range s.versions(kmsg.InitProducerID) {
			request := &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}
			id = s.ask("an id", v, request).(*kmsg.InitProducerIDResponse).ProducerID
		}
		// write sends a batch of two records for each of the sequence numbers.
		write := func(epoch int16, sequences ...int32) {
			for _, sequence := range sequences {
				b := plain(0, 2)
				b.Producer = id
				b.Epoch = epoch
				b.Sequence = sequence
				answer := s.produce(9, t.produceRequest(0, b.Bytes()))
				s.note(fmt.Sprintf("epoch %d and sequence %d", epoch, sequence), [2]int64{int64(answer.ErrorCode), answer.BaseOffset})
			}
		}

		// The first batch is followed by its retry and by a gap, and then five batches come in order.
		write(0, 0, 0, 4)
		write(0, 2, 4, 6, 8, 10)
		// Of these retries, one is among the last five batches, one is older, and one matches no batch.
		write(0, 2, 0, 3)
		// A new epoch must begin at sequence 0, and fences the old one.
		write(1, 12, 0)
		write(0, 12)
		write(1, 2)

		for _, sequence := range []int32{math.MaxInt32, 1} {
			b := plain(0, 2)
			b.Producer = id
			b.Sequence = sequence
			s.ask("an unknown producer, whose sequence wraps", 9, t.produceRequest(1, b.Bytes()))
		}
		s.ask("who has written", 0, t.describeProducersRequest(0, 1, 2))
	})
}
