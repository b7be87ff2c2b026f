package conformance_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAFetchSessionTellsOnlyOfWhatHasChanged(t *testing.T) {
	same(t, func(s *session) {
		for _, v := range []int16{7, 12, 13, 18} {
			t := s.topicNamed(fmt.Sprint(v))
			var id, epoch int32
			fetch := func(what string, change func(*kmsg.FetchRequest)) {
				request := t.fetchRequest(0, 0)
				request.MaxWaitMillis = 200
				request.MinBytes = 1
				request.SessionID = id
				request.SessionEpoch = epoch
				change(request)
				response := s.do(v, request).(*kmsg.FetchResponse)
				s.note(fmt.Sprint(what, " v", v), response)
				if response.ErrorCode == 0 {
					id = response.SessionID
					epoch++
				}
			}
			unchanged := func(r *kmsg.FetchRequest) { r.Topics = nil }

			s.produce(9, t.produceRequest(1, plain(0, 1).Bytes()))
			fetch("begun", func(*kmsg.FetchRequest) {})
			fetch("idle", unchanged)
			fetch("still idle", unchanged)
			s.produce(9, t.produceRequest(0, plain(0, 1).Bytes()))
			fetch("a record", unchanged)
			fetch("the same again", unchanged)
			fetch("moved on", func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].FetchOffset = 1 })
			fetch("another partition", func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].Partition = 1 })
			fetch("forgotten", func(r *kmsg.FetchRequest) {
				r.Topics = nil
				r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{1}}}
			})
			fetch("a wrong epoch", func(r *kmsg.FetchRequest) { r.SessionEpoch += 3 })
			fetch("ended", func(r *kmsg.FetchRequest) { r.SessionEpoch = -1 })
		}
	})
}
