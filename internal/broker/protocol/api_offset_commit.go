package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxOffsetMetadata is Kafka's offset.metadata.max.bytes.
const maxOffsetMetadata = 4096

// defaultRetention is the retention time with which a client leaves the choice to the broker.
const defaultRetention = -1

// An offsetCommit gathers a request's offsets, and then tells each what became of it.
type offsetCommit struct {
	*call
	catalog.OffsetCommit
	codes    []*int16
	refusals []error
}

func (o *offsetCommit) add(name string, id topic.ID, index int32, offset catalog.Offset, code *int16) {
	_, partition, err := o.partitionFor(auth.Read, name, id, index)
	if err == nil && len(offset.Metadata) > maxOffsetMetadata {
		err = kerr.OffsetMetadataTooLarge
	}
	if offset.Partition = partition; err == nil {
		o.Offsets = append(o.Offsets, offset)
	}
	o.codes, o.refusals = append(o.codes, code), append(o.refusals, err)
}

func (o *offsetCommit) commit(who group.Committer) {
	err := o.may(auth.Read, auth.Group(o.Group))
	if o.Transactional {
		err = cmp.Or(o.may(auth.Write, auth.Transaction(o.TransactionalID)), err)
	}
	if err != nil {
		clear(o.refusals)
	} else if len(o.Offsets) > 0 {
		err = o.Groups.Commit(o.ctx, who, o.OffsetCommit)
	}
	shared := o.code(err)
	for i, code := range o.codes {
		*code = cmp.Or(o.code(o.refusals[i]), shared)
	}
}

func (c *call) offsetCommit(request *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	o, response := offsetCommit{call: c, OffsetCommit: catalog.OffsetCommit{Group: request.Group}}, &kmsg.OffsetCommitResponse{}
	if request.RetentionTimeMillis != defaultRetention { // only versions 2 to 4 can ask for another
		o.RetentionMillis = &request.RetentionTimeMillis
	}
	for _, t := range request.Topics {
		answers := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: answers})
		for i, p := range t.Partitions {
			answers[i].Partition = p.Partition
			o.add(t.Topic, t.TopicID, p.Partition, catalog.Offset{Next: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata)}, &answers[i].ErrorCode)
		}
	}
	o.commit(group.Committer{MemberID: request.MemberID, Instance: request.InstanceID, Generation: request.Generation})
	return response
}

func (c *call) txnOffsetCommit(request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	response := &kmsg.TxnOffsetCommitResponse{}
	o := offsetCommit{call: c, OffsetCommit: catalog.OffsetCommit{
		Group: request.Group, Transactional: true, TransactionalID: request.TransactionalID, Enlists: c.version >= 5,
		Producer: sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch},
	}}
	for _, t := range request.Topics {
		answers := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answers[i].Partition = p.Partition
			o.add(t.Topic, topic.ID{}, p.Partition, catalog.Offset{Next: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata)}, &answers[i].ErrorCode)
		}
	}
	o.commit(group.Committer{MemberID: request.MemberID, Instance: request.InstanceID, Generation: request.Generation, Transactional: true})
	return response
}

func (c *call) offsetDelete(request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	if err := c.may(auth.Delete, auth.Group(request.Group)); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: c.code(err)}
	}
	doomed := map[string][]topic.Partition{}
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			if _, id, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, p.Partition); err == nil {
				doomed[t.Topic] = append(doomed[t.Topic], id)
			}
		}
	}
	subscribed, err := c.Groups.DeleteOffsets(c.ctx, request.Group, doomed)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: c.code(err)}
	}
	response := &kmsg.OffsetDeleteResponse{}
	for _, t := range request.Topics {
		answers := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			_, _, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, p.Partition)
			if err == nil && subscribed[t.Topic] {
				err = kerr.GroupSubscribedToTopic
			}
			answers.Partitions = append(answers.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: c.code(err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}
