package protocol

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) handleDescribeTransactions(request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	ids := distinct(request.TransactionalIDs)
	results := make([]kmsg.DescribeTransactionsResponseTransactionState, len(ids))
	inParallel(len(ids), catalogReadsAtOnce, func(i int) {
		results[i] = c.describeTransaction(ids[i])
	})
	return &kmsg.DescribeTransactionsResponse{TransactionStates: results}
}

func (c *call) describeTransaction(id string) kmsg.DescribeTransactionsResponseTransactionState {
	var txn catalog.Transaction
	var partitions []topic.Partition
	err := c.authorize(auth.Describe, auth.TransactionalID(id))
	if err == nil {
		txn, partitions, err = c.Catalog.Transaction(c.ctx, id)
	}

	result := kmsg.DescribeTransactionsResponseTransactionState{
		ErrorCode:       c.errorCode(err),
		TransactionalID: id,
		State:           string(txn.State),
		TimeoutMillis:   txn.TimeoutMillis,
		StartTimestamp:  txn.StartedAt,
		ProducerID:      txn.Producer,
		ProducerEpoch:   txn.Epoch,
	}
	for _, partition := range partitions {
		t := c.visibleTopic(partition)
		if t == nil {
			continue
		}
		if len(result.Topics) == 0 || result.Topics[len(result.Topics)-1].Topic != t.Name {
			result.Topics = append(result.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: t.Name})
		}
		last := &result.Topics[len(result.Topics)-1]
		last.Partitions = append(last.Partitions, partition.Index())
	}
	return result
}
