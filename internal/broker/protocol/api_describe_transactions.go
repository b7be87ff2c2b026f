package protocol

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) describeProducers(request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	var named []topic.Partition
	for _, t := range request.Topics {
		for _, index := range t.Partitions {
			if c.can(auth.Read, auth.Topic(t.Topic)) {
				named = c.appendKnown(named, t.Topic, index)
			}
		}
	}
	found, failure := c.Catalog.ProducersOfMany(c.ctx, distinct(named))
	response := &kmsg.DescribeProducersResponse{}
	described := map[topic.Partition]struct{}{}
	for _, t := range request.Topics {
		answers := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			var producers []catalog.ActiveProducer
			_, id, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, index)
			if _, repeated := described[id]; repeated {
				continue
			}
			if err == nil {
				described[id] = struct{}{}
				producers, err = found[id], failure
			}
			answer := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: c.code(err)}
			for _, p := range producers {
				active := kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
					ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: -1, LastTimestamp: p.WrittenAt, CoordinatorEpoch: -1, CurrentTxnStartOffset: p.FirstOffset,
				}
				if n := len(p.Recent); n > 0 {
					active.LastSequence, active.LastTimestamp = p.Recent[n-1].LastSequence, p.Recent[n-1].Timestamp
				}
				answer.ActiveProducers = append(answer.ActiveProducers, active)
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func (c *call) describeTransactions(request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	ids := distinct(request.TransactionalIDs)
	response := &kmsg.DescribeTransactionsResponse{TransactionStates: make([]kmsg.DescribeTransactionsResponseTransactionState, len(ids))}
	inParallel(len(ids), catalogReadsAtOnce, func(i int) {
		id := ids[i]
		var x catalog.Transaction
		var partitions []topic.Partition
		err := c.may(auth.Describe, auth.Transaction(id))
		if err == nil {
			x, partitions, err = c.Catalog.Transaction(c.ctx, id)
		}
		answer := kmsg.DescribeTransactionsResponseTransactionState{
			ErrorCode: c.code(err), TransactionalID: id, State: string(x.State), TimeoutMillis: x.TimeoutMillis,
			StartTimestamp: x.StartedAt, ProducerID: x.Producer, ProducerEpoch: x.Epoch,
		}
		for _, p := range partitions {
			t := c.visible(p)
			if t == nil {
				continue
			}
			if n := len(answer.Topics); n == 0 || answer.Topics[n-1].Topic != t.Name {
				answer.Topics = append(answer.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: t.Name})
			}
			last := &answer.Topics[len(answer.Topics)-1]
			last.Partitions = append(last.Partitions, p.Index())
		}
		response.TransactionStates[i] = answer
	})
	return response
}

var kafkasTransactionStates = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}

func (c *call) listTransactions(request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	expression := text(request.TransactionalIDPattern)
	pattern, err := regexp.Compile("^(?:" + expression + ")$")
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: c.code(kerr.InvalidRegularExpression)}
	}
	all, err := c.Catalog.Transactions(c.ctx)
	response := &kmsg.ListTransactionsResponse{
		ErrorCode:           c.code(err),
		UnknownStateFilters: slices.DeleteFunc(slices.Clone(request.StateFilters), func(s string) bool { return slices.Contains(kafkasTransactionStates, s) }),
	}
	for _, x := range all {
		switch {
		case c.Cluster.Metadata().Coordinator(x.ID, "").ID != c.Cluster.Self.ID: // clients ask every broker
		case !c.can(auth.Describe, auth.Transaction(x.ID)):
		case len(request.StateFilters) > 0 && !slices.Contains(request.StateFilters, string(x.State)):
		case len(request.ProducerIDFilters) > 0 && !slices.Contains(request.ProducerIDFilters, x.Producer):
		case request.DurationFilterMillis >= 0 && c.Catalog.Now().UnixMilli()-x.StartedAt <= request.DurationFilterMillis:
		case expression != "" && !pattern.MatchString(x.ID):
		default:
			response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: x.ID, ProducerID: x.Producer, TransactionState: string(x.State),
			})
		}
	}
	return response
}
