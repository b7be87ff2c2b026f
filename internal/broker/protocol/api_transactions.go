package protocol

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// DefaultMaxTransactionTimeout is Kafka's default of transaction.max.timeout.ms.
const DefaultMaxTransactionTimeout = 15 * time.Minute

func (b *Server) maxTransactionMillis() int64 {
	return cmp.Or(b.MaxTransactionTimeout, DefaultMaxTransactionTimeout).Milliseconds()
}

func (c *call) initProducerID(request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	was := sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch}
	var now sequence.Identity
	err := c.mayProduceAs(request.TransactionalID)
	switch id := request.TransactionalID; {
	case err != nil:
	case (was.Producer == -1) != (was.Epoch == -1), id != nil && *id == "":
		err = kerr.InvalidRequest
	case id == nil:
		now.Producer, err = c.Catalog.NewProducer(c.ctx)
	case request.TransactionTimeoutMillis <= 0:
		err = kerr.InvalidTransactionTimeout
	case int64(request.TransactionTimeoutMillis) > c.maxTransactionMillis():
		err = kerr.InvalidTransactionTimeout
		if c.denialLog.Allow() { // the answer has no room for a message, and clients name Kafka's setting
			c.Log.Warn("refused a producer whose transaction.timeout.ms is above --max-transaction-timeout",
				"client", c.clientID, "askedMs", request.TransactionTimeoutMillis, "limitMs", c.maxTransactionMillis())
		}
	default:
		now, err = c.Catalog.InitTransactions(c.ctx, *id, was, request.TransactionTimeoutMillis)
	}
	if c.doubt(err) != nil {
		now = sequence.Nobody
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: c.code(err), ProducerID: now.Producer, ProducerEpoch: now.Epoch}
}

func (c *call) mayProduceAs(transactionalID *string) error {
	if transactionalID != nil {
		return c.may(auth.Write, auth.Transaction(*transactionalID))
	} else if c.guard.Load().rules.AllowSome(c.client, auth.Write, kmsg.ACLResourceTypeTopic) {
		return nil
	}
	return c.may(auth.IdempotentWrite, auth.Cluster)
}

func (c *call) enlist(id string, who sequence.Identity, partitions []topic.Partition, groups ...string) error {
	if id == "" {
		return kerr.InvalidRequest
	}
	return c.Catalog.AddToTransaction(c.ctx, id, who, partitions, groups...)
}

// addPartitionsToTxn has two forms. From version 4 on, Kafka's brokers send it to each other.
func (c *call) addPartitionsToTxn(request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	response := &kmsg.AddPartitionsToTxnResponse{}
	if c.version >= 4 {
		if response.ErrorCode = c.code(c.may(auth.ClusterAction, auth.Cluster)); response.ErrorCode != 0 {
			return response
		}
	}
	for _, wanted := range request.Transactions {
		response.Transactions = append(response.Transactions, c.addPartitions(wanted))
	}
	if c.version >= 4 {
		return response
	}
	wanted := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: request.TransactionalID, ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch}
	for _, t := range request.Topics {
		wanted.Topics = append(wanted.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range c.addPartitions(wanted).Topics {
		answers := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answers.Partitions = append(answers.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// addPartitions adds all or none.
func (c *call) addPartitions(wanted kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	var ids []topic.Partition
	var refusals []error
	for _, t := range wanted.Topics {
		for _, index := range t.Partitions {
			_, id, refused := c.partitionFor(auth.Write, t.Topic, topic.ID{}, index)
			if t.Topic == topic.GroupOffsets { // as in Kafka, no ACL lets a client write markers there
				refused = kerr.TopicAuthorizationFailed
			}
			ids, refusals = append(ids, id), append(refusals, refused)
		}
	}
	var err error
	if !c.isBetweenBrokers() {
		err = c.mayProduceAs(&wanted.TransactionalID)
	}
	switch {
	case err != nil:
		clear(refusals)
	case wanted.VerifyOnly: // brokers do not talk to each other here
		err = kerr.InvalidRequest
	case cmp.Or(refusals...) != nil:
		err = kerr.OperationNotAttempted
	default:
		err = c.enlist(wanted.TransactionalID, sequence.Identity{Producer: wanted.ProducerID, Epoch: wanted.ProducerEpoch}, ids)
	}
	code, answer := c.code(err), kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: wanted.TransactionalID}
	for _, t := range wanted.Topics {
		answers := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p := kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: cmp.Or(c.code(refusals[0]), code)}
			answers.Partitions, refusals = append(answers.Partitions, p), refusals[1:]
		}
		answer.Topics = append(answer.Topics, answers)
	}
	return answer
}

func (c *call) addOffsetsToTxn(request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	err := cmp.Or(c.mayProduceAs(&request.TransactionalID), c.may(auth.Read, auth.Group(request.Group)))
	if err == nil {
		err = c.enlist(request.TransactionalID, sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch}, nil, request.Group)
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.code(err)}
}

func (c *call) endTxn(request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	now, err := sequence.Nobody, c.mayProduceAs(&request.TransactionalID)
	if err == nil && request.TransactionalID == "" {
		err = kerr.InvalidRequest
	} else if err == nil {
		who := sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch}
		if now, err = c.Catalog.EndTransaction(c.ctx, request.TransactionalID, who, request.Commit, c.version >= 5); c.doubt(err) != nil {
			now = sequence.Nobody
		}
	}
	return &kmsg.EndTxnResponse{ErrorCode: c.code(err), ProducerID: now.Producer, ProducerEpoch: now.Epoch}
}
