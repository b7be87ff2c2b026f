package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves ShareAcknowledge, and the acknowledgements that come with a ShareFetch. Each is durable before it is answered.

// noLeader is what a response says of a partition's current leader. A client that needs one asks for metadata.
const noLeader = -1

// An acknowledged is what a request says of one partition's records.
type acknowledged struct {
	namedPartition
	batches []inflight.Acknowledgement

	id  topic.Partition
	err error
}

// acknowledgements are those of one request.
type acknowledgements struct {
	inOrder []*acknowledged
	byName  map[namedPartition]*acknowledged
}

// of returns a partition's entry, which it adds if there is none.
func (all *acknowledgements) of(name namedPartition) *acknowledged {
	if all.byName == nil {
		all.byName = map[namedPartition]*acknowledged{}
	}
	if all.byName[name] == nil {
		all.byName[name] = &acknowledged{namedPartition: name}
		all.inOrder = append(all.inOrder, all.byName[name])
	}
	return all.byName[name]
}

func (a *acknowledged) add(first, last int64, types []int8) {
	a.batches = append(a.batches, inflight.Acknowledgement{First: first, Last: last, Types: types})
}

// addAcknowledgements gives a step those that are authorized and well formed, and sets the errors of the others.
func (c *call) addAcknowledgements(step *delivery.Step, all *acknowledgements, mayRenew bool) {
	for _, a := range all.inOrder {
		_, a.id, a.err = c.partitionFor(auth.Read, "", a.topic, a.index)
		if a.err == nil {
			a.err = inflight.Check(a.batches, mayRenew)
		}
		if a.err == nil {
			step.Acknowledge(a.id, a.batches)
		}
	}
}

// noteOutcomes sets the errors of the acknowledgements that a step has been given.
func (all *acknowledgements) noteOutcomes(outcomes map[topic.Partition]delivery.Outcome) {
	for _, a := range all.inOrder {
		if a.err == nil {
			a.err = outcomes[a.id].AcknowledgeErr
		}
	}
}

// acknowledge commits acknowledgements that come with no fetch.
func (c *call) acknowledge(session *shareSession, all *acknowledgements, mayRenew bool) {
	step := session.consumer.Begin(c.shareSettings(session).ShareRules())
	defer step.End()
	defer c.beginWait()()
	c.addAcknowledgements(step, all, mayRenew)
	outcomes, _ := step.Commit(c.ctx) // The outcomes have the error too.
	all.noteOutcomes(outcomes)
}

func (c *call) handleShareAcknowledge(request *kmsg.ShareAcknowledgeRequest) *kmsg.ShareAcknowledgeResponse {
	response := &kmsg.ShareAcknowledgeResponse{}
	session, err := c.enterSessionToAcknowledge(request)
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}
	defer c.leaveShareSession(session, request.ShareSessionEpoch)

	var all acknowledgements
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			a := all.of(namedPartition{topic: t.TopicID, index: p.Partition})
			for _, b := range p.AcknowledgementBatches {
				a.add(b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
			}
		}
	}
	c.acknowledge(session, &all, request.IsRenewAck)

	response.AcquisitionLockTimeoutMillis = int32(c.shareSettings(session).ShareRules().LockMillis)
	for _, partitions := range groupByTopic(all.inOrder, func(a *acknowledged) topic.ID { return a.topic }) {
		answered := kmsg.ShareAcknowledgeResponseTopic{TopicID: partitions[0].topic}
		for _, a := range partitions {
			result := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: a.index}
			result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(a.err)
			result.CurrentLeader.LeaderID = noLeader
			result.CurrentLeader.LeaderEpoch = noLeader
			answered.Partitions = append(answered.Partitions, result)
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

func (c *call) enterSessionToAcknowledge(request *kmsg.ShareAcknowledgeRequest) (*shareSession, error) {
	key, err := c.checkShareRequest(request.GroupID, request.MemberID)
	if err != nil {
		return nil, err
	}
	if request.ShareSessionEpoch == openShareEpoch {
		return nil, kafkaerr.New(kerr.InvalidShareSessionEpoch, "only a ShareFetch opens a share session")
	}
	return c.enterShareSession(key, request.ShareSessionEpoch)
}
