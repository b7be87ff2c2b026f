package conformance_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/workload"
)

// offer notes whether a batch is taken, and which of its records are blamed if it is not.
func (t topic) offer(what string, b workload.Batch) {
	type outcome struct {
		ErrorCode  int16
		BaseOffset int64
		Blamed     []kmsg.ProduceResponseTopicPartitionErrorRecord
	}
	answer := t.produce(9, t.produceRequest(0, b.Bytes()))
	t.note(what, outcome{ErrorCode: answer.ErrorCode, BaseOffset: answer.BaseOffset, Blamed: answer.ErrorRecords})
}

func TestACompactedTopicNeedsKeys(t *testing.T) {
	same(t, func(s *session) {
		for i, policy := range []string{"compact", "compact,delete", "delete"} {
			t := s.topicNamed(fmt.Sprint(i), "cleanup.policy="+policy)
			for name, codec := range sorted(workload.Codecs) {
				b := plain(0, 3)
				b.Codec = codec
				t.offer(policy+", no keys, "+name, b)
				b.Keys = [][]byte{[]byte("a"), nil, []byte("c")}
				t.offer(policy+", one key missing, "+name, b)
				b.Keys[1] = []byte{}
				t.offer(policy+", one key empty, "+name, b)
			}

			b := plain(0, 2)
			b.Timestamp = now * 1000
			t.offer(policy+", no keys and wrong timestamps", b)
			b.Keys = [][]byte{nil, []byte("b")}
			t.offer(policy+", one key and wrong timestamps", b)
		}
	})
}

func TestTimestampsMustBeNearTheBrokersTime(t *testing.T) {
	hour := time.Hour.Milliseconds()
	timestamps := map[string]int64{
		"none":               -1,
		"negative":           -5,
		"in seconds":         now / 1000,
		"in microseconds":    now * 1000,
		"two days old":       now - 48*hour,
		"two hours old":      now - 2*hour,
		"half an hour ahead": now + hour/2,
		"two hours ahead":    now + 2*hour,
		"two days ahead":     now + 48*hour,
	}
	same(t, func(s *session) {
		for i, settings := range [][]string{
			nil,
			{"message.timestamp.before.max.ms=86400000", "message.timestamp.after.max.ms=86400000"},
			{"message.timestamp.after.max.ms=9223372036854775807"},
			{"message.timestamp.before.max.ms=0", "message.timestamp.after.max.ms=0", "message.timestamp.type=LogAppendTime"},
		} {
			t := s.topicNamed(fmt.Sprint(i), append(settings, "retention.ms=-1")...)
			for name, timestamp := range sorted(timestamps) {
				b := plain(0, 1)
				b.Timestamp = timestamp
				t.offer(fmt.Sprint(settings, " ", name), b)
			}
		}
	})
}

func TestABatchIsJudgedByItsCompressedSize(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic("max.message.bytes=8000000")
		for name, codec := range sorted(workload.Codecs) {
			if name == "none" {
				continue
			}
			b := plain(0, 2)
			b.Values[0] = make([]byte, 70<<20)
			b.Codec = codec
			t.offer(name, b)
		}
		s.ask("a record behind the large one", 7, t.listOffsetsRequest(now+1, readUncommitted))
	})
}
