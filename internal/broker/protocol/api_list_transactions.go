package protocol

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// kafkaTransactionStates has the states that a filter may name. A transaction is never in some of them here.
var kafkaTransactionStates = []string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence",
}

func (c *call) handleListTransactions(request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	idPattern, err := regexp.Compile("^(?:" + stringOrEmpty(request.TransactionalIDPattern) + ")$")
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: c.errorCode(kerr.InvalidRegularExpression)}
	}

	transactions, err := c.Catalog.Transactions(c.ctx)
	response := &kmsg.ListTransactionsResponse{ErrorCode: c.errorCode(err)}
	for _, state := range request.StateFilters {
		if !slices.Contains(kafkaTransactionStates, state) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}

	for _, txn := range transactions {
		// Clients ask every broker and join the lists, so each transaction is listed by one broker only.
		if c.clusterView().Coordinator(txn.ID, "").ID != c.Cluster.Self.ID {
			continue
		}
		if !c.isAllowed(auth.Describe, auth.TransactionalID(txn.ID)) || !c.passesTransactionFilters(txn, request, idPattern) {
			continue
		}
		response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
			TransactionalID:  txn.ID,
			ProducerID:       txn.Producer,
			TransactionState: string(txn.State),
		})
	}
	return response
}

func (c *call) passesTransactionFilters(txn catalog.Transaction, request *kmsg.ListTransactionsRequest, idPattern *regexp.Regexp) bool {
	if !passesFilter(request.StateFilters, string(txn.State)) || !passesFilter(request.ProducerIDFilters, txn.Producer) {
		return false
	}
	if request.DurationFilterMillis >= 0 {
		runningMillis := c.Catalog.Now().UnixMilli() - txn.StartedAt
		if runningMillis <= request.DurationFilterMillis {
			return false
		}
	}
	return stringOrEmpty(request.TransactionalIDPattern) == "" || idPattern.MatchString(txn.ID)
}
