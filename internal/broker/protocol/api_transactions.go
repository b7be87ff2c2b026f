package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves AddPartitionsToTxn, AddOffsetsToTxn and EndTxn. It authorizes them; the catalog does the work.

const (
	// From this version on, AddPartitionsToTxn has a list of transactions, and is what Kafka's brokers send each other.
	addPartitionsInterBrokerVersion = 4
	// From this version on, EndTxn bumps the producer's epoch (KIP-890).
	endTxnBumpsEpochVersion = 5
)

func (c *call) handleAddPartitionsToTxn(request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	if c.version < addPartitionsInterBrokerVersion {
		return c.addPartitionsForProducer(request)
	}

	if err := c.authorize(auth.ClusterAction, auth.Cluster); err != nil {
		return &kmsg.AddPartitionsToTxnResponse{ErrorCode: c.errorCode(err)}
	}
	response := &kmsg.AddPartitionsToTxnResponse{}
	for _, wanted := range request.Transactions {
		response.Transactions = append(response.Transactions, c.addPartitions(wanted))
	}
	return response
}

// addPartitionsForProducer serves the older versions, which have the same fields for one transaction, in other types.
func (c *call) addPartitionsForProducer(request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	wanted := kmsg.AddPartitionsToTxnRequestTransaction{
		TransactionalID: request.TransactionalID,
		ProducerID:      request.ProducerID,
		ProducerEpoch:   request.ProducerEpoch,
	}
	for _, t := range request.Topics {
		wanted.Topics = append(wanted.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}

	result := c.addPartitions(wanted)

	response := &kmsg.AddPartitionsToTxnResponse{}
	for _, t := range result.Topics {
		topicResult := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topicResult.Partitions = append(topicResult.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, topicResult)
	}
	return response
}

// addPartitions adds all of the partitions to a transaction, or none of them.
func (c *call) addPartitions(wanted kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	var ids []topic.Partition
	var refusals []error
	awaitsCutOver := false
	for _, t := range wanted.Topics {
		for _, index := range t.Partitions {
			found, id, refusal := c.partitionFor(auth.Write, t.Topic, topic.ID{}, index)
			if found != nil && found.Following {
				awaitsCutOver = true
			}
			if t.Topic == topic.GroupOffsets {
				// As in Kafka, no ACL lets a client have control batches written there.
				refusal = kerr.TopicAuthorizationFailed
			}
			ids = append(ids, id)
			refusals = append(refusals, refusal)
		}
	}

	var err error
	if !c.isInterBroker() {
		err = c.authorize(auth.Write, auth.TransactionalID(wanted.TransactionalID))
	}
	switch {
	case err != nil:
		// Every partition gets the denial, so that the client learns nothing about the topics.
		clear(refusals)
	case wanted.VerifyOnly:
		// Only a Kafka broker would ask that. Here the catalog verifies each batch as it commits it.
		err = kerr.InvalidRequest
	case cmp.Or(refusals...) != nil:
		err = kerr.OperationNotAttempted
	case awaitsCutOver:
		// The transaction's end would put a control batch among the source's offsets. Producers retry this code.
		err = kerr.CoordinatorLoadInProgress
	default:
		producer := sequence.Identity{Producer: wanted.ProducerID, Epoch: wanted.ProducerEpoch}
		err = c.addToTransaction(wanted.TransactionalID, producer, ids)
	}
	sharedCode := c.errorCode(err)

	result := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: wanted.TransactionalID}
	next := 0
	for _, t := range wanted.Topics {
		topicResult := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			topicResult.Partitions = append(topicResult.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{
				Partition: index,
				ErrorCode: cmp.Or(c.errorCode(refusals[next]), sharedCode),
			})
			next++
		}
		result.Topics = append(result.Topics, topicResult)
	}
	return result
}

func (c *call) handleAddOffsetsToTxn(request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	err := cmp.Or(
		c.authorize(auth.Write, auth.TransactionalID(request.TransactionalID)),
		c.authorize(auth.Read, auth.Group(request.Group)),
	)
	if err == nil {
		producer := sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch}
		err = c.addToTransaction(request.TransactionalID, producer, nil, request.Group)
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.errorCode(err)}
}

func (c *call) addToTransaction(transactionalID string, producer sequence.Identity, partitions []topic.Partition, groups ...string) error {
	if transactionalID == "" {
		return kerr.InvalidRequest
	}
	return c.Catalog.AddToTransaction(c.ctx, transactionalID, producer, partitions, groups...)
}

func (c *call) handleEndTxn(request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	producer, err := c.endTransaction(request)
	return &kmsg.EndTxnResponse{ErrorCode: c.errorCode(err), ProducerID: producer.Producer, ProducerEpoch: producer.Epoch}
}

// endTransaction commits or aborts, and returns the id and the epoch that the producer goes on with.
func (c *call) endTransaction(request *kmsg.EndTxnRequest) (sequence.Identity, error) {
	if err := c.authorize(auth.Write, auth.TransactionalID(request.TransactionalID)); err != nil {
		return sequence.Nobody, err
	}
	if request.TransactionalID == "" {
		return sequence.Nobody, kerr.InvalidRequest
	}

	producer := sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch}
	bumpEpoch := c.version >= endTxnBumpsEpochVersion
	next, err := c.Catalog.EndTransaction(c.ctx, request.TransactionalID, producer, request.Commit, bumpEpoch)
	if err != nil {
		c.invalidateOffsetsIfUnknown(err)
		return sequence.Nobody, err
	}
	return next, nil
}
