package migrate

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// fetchAnswers has the part of a response that concerns each partition. A source that throttles leaves them all out.
type fetchAnswers map[*followed]*kmsg.FetchResponseTopicPartition

func topicOfFollowed(p *followed) string { return p.key.topic }

// newFetch returns a consumer's request with no session, for uncommitted records too. want says where and how much to read.
// It names each leader epoch, so a source whose leader has changed since it was verified refuses.
func newFetch(partitions []*followed, maxBytes int32, want func(*followed) (offset int64, bytes int32)) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes = maxBytes
	for _, some := range byTopic(partitions, topicOfFollowed) {
		t := kmsg.FetchRequestTopic{Topic: some[0].key.topic, TopicID: some[0].sourceID}
		for _, p := range some {
			wanted := kmsg.NewFetchRequestTopicPartition()
			wanted.Partition = p.key.index
			wanted.CurrentLeaderEpoch = p.leaderEpoch
			wanted.FetchOffset, wanted.PartitionMaxBytes = want(p)
			t.Partitions = append(t.Partitions, wanted)
		}
		request.Topics = append(request.Topics, t)
	}
	return request
}

// fetch sends a request for partitions to their leader.
func (s *source) fetch(
	ctx context.Context, leader int32, request *kmsg.FetchRequest, partitions []*followed,
) (*kmsg.FetchResponse, fetchAnswers, error) {
	response, err := request.RequestWith(ctx, s.Broker(int(leader)))
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return nil, nil, err
	}

	asked := map[partitionKey]*followed{}
	names := map[topic.ID]string{}
	for _, p := range partitions {
		asked[p.key] = p
		names[p.sourceID] = p.key.topic
	}
	answers := fetchAnswers{}
	for _, t := range response.Topics {
		if response.Version >= fetchByIDVersion {
			t.Topic = names[t.TopicID]
		}
		for i := range t.Partitions {
			if p := asked[partitionKey{topic: t.Topic, index: t.Partitions[i].Partition}]; p != nil {
				answers[p] = &t.Partitions[i]
			}
		}
	}
	return response, answers, nil
}
