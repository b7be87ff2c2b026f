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

// This file serves OffsetCommit and TxnOffsetCommit.

const (
	// maxOffsetMetadata is Kafka's offset.metadata.max.bytes.
	maxOffsetMetadata = 4096
	// defaultRetention is the retention time with which a client leaves the choice to the broker.
	defaultRetention = -1
	// From this version on, OffsetCommit can have the epoch of a member of the consumer protocol.
	offsetCommitEpochVersion = 9
	// From this version on, TxnOffsetCommit adds the group to the transaction without AddOffsetsToTxn (KIP-890).
	txnOffsetCommitAddsGroupVersion = 5
)

func (c *call) handleOffsetCommit(request *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	pending := pendingCommit{commit: catalog.OffsetCommit{Group: request.Group}}
	// Only versions 2 to 4 can ask for a retention time.
	if request.RetentionTimeMillis != defaultRetention {
		pending.commit.RetentionMillis = &request.RetentionTimeMillis
	}

	response := &kmsg.OffsetCommitResponse{}
	for _, t := range request.Topics {
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			_, id, err := c.partitionFor(auth.Read, t.Topic, t.TopicID, p.Partition)
			offset := catalog.Offset{Partition: id, Next: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: stringOrEmpty(p.Metadata)}
			pending.add(offset, err, &results[i].ErrorCode)
		}
	}

	c.commitOffsets(pending, group.Committer{
		MemberID:       request.MemberID,
		Instance:       request.InstanceID,
		Generation:     request.Generation,
		PredatesEpochs: c.version < offsetCommitEpochVersion,
	})
	return response
}

func (c *call) handleTxnOffsetCommit(request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	pending := pendingCommit{commit: catalog.OffsetCommit{
		Group:           request.Group,
		Transactional:   true,
		TransactionalID: request.TransactionalID,
		Enlists:         c.version >= txnOffsetCommitAddsGroupVersion,
		Producer:        sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch},
	}}

	response := &kmsg.TxnOffsetCommitResponse{}
	for _, t := range request.Topics {
		results := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			_, id, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, p.Partition)
			offset := catalog.Offset{Partition: id, Next: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: stringOrEmpty(p.Metadata)}
			pending.add(offset, err, &results[i].ErrorCode)
		}
	}

	c.commitOffsets(pending, group.Committer{
		MemberID:      request.MemberID,
		Instance:      request.InstanceID,
		Generation:    request.Generation,
		Transactional: true,
	})
	return response
}

// A pendingCommit gathers the offsets of a request of either API, so that they are committed together.
type pendingCommit struct {
	// commit has the offsets that have not been refused.
	commit catalog.OffsetCommit
	// These have an element for each partition of the request: why it was refused, if it was,
	// and the field of the response that takes its error code.
	refusals   []error
	errorCodes []*int16
}

// add takes one partition's offset. refusal is the error, if any, of looking the partition up.
func (p *pendingCommit) add(offset catalog.Offset, refusal error, errorCode *int16) {
	if refusal == nil && len(offset.Metadata) > maxOffsetMetadata {
		refusal = kerr.OffsetMetadataTooLarge
	}
	if refusal == nil {
		p.commit.Offsets = append(p.commit.Offsets, offset)
	}
	p.refusals = append(p.refusals, refusal)
	p.errorCodes = append(p.errorCodes, errorCode)
}

// commitOffsets commits the offsets that have not been refused, and fills in every partition's error code.
func (c *call) commitOffsets(pending pendingCommit, committer group.Committer) {
	commit := pending.commit
	denial := c.authorize(auth.Read, auth.Group(commit.Group))
	if commit.Transactional {
		denial = cmp.Or(c.authorize(auth.Write, auth.TransactionalID(commit.TransactionalID)), denial)
	}

	var err error
	switch {
	case denial != nil:
		// Every partition gets the denial, so that the client learns nothing about the topics.
		err = denial
		clear(pending.refusals)
	case len(commit.Offsets) > 0:
		err = c.Groups.Commit(c.ctx, committer, commit)
	}

	sharedCode := c.errorCode(err)
	for i, errorCode := range pending.errorCodes {
		*errorCode = cmp.Or(c.errorCode(pending.refusals[i]), sharedCode)
	}
}
