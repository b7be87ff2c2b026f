package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/sequence"
)

func (c *call) handleInitProducerID(request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	producer, err := c.initProducer(request)
	if err != nil {
		// The catalog may have aborted the producer's open transaction, which moves its partitions' offsets.
		c.invalidateOffsetsIfUnknown(err)
		producer = sequence.Nobody
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: c.errorCode(err), ProducerID: producer.Producer, ProducerEpoch: producer.Epoch}
}

func (c *call) initProducer(request *kmsg.InitProducerIDRequest) (sequence.Identity, error) {
	if err := c.authorizeInitProducer(request.TransactionalID); err != nil {
		return sequence.Nobody, err
	}

	// A producer gives both its previous id and its previous epoch, or neither (KIP-360).
	hasProducerID := request.ProducerID != -1
	hasEpoch := request.ProducerEpoch != -1
	if hasProducerID != hasEpoch {
		return sequence.Nobody, kerr.InvalidRequest
	}

	// A producer that is only idempotent always gets a new id, at epoch 0.
	if request.TransactionalID == nil {
		id, err := c.Catalog.NewProducer(c.ctx)
		return sequence.Identity{Producer: id}, err
	}

	if *request.TransactionalID == "" {
		return sequence.Nobody, kerr.InvalidRequest
	}
	if err := c.checkTransactionTimeout(request.TransactionTimeoutMillis); err != nil {
		return sequence.Nobody, err
	}
	previous := sequence.Identity{Producer: request.ProducerID, Epoch: request.ProducerEpoch}
	return c.Catalog.InitTransactions(c.ctx, *request.TransactionalID, previous, request.TransactionTimeoutMillis)
}

// authorizeInitProducer requires the right to write with the transactional id. A producer that has none needs the
// right to write to some topic, or else IdempotentWrite on the cluster (KIP-679).
func (c *call) authorizeInitProducer(transactionalID *string) error {
	if transactionalID != nil {
		return c.authorize(auth.Write, auth.TransactionalID(*transactionalID))
	}
	if c.access.Load().rules.AllowSome(c.client, auth.Write, kmsg.ACLResourceTypeTopic) {
		return nil
	}
	return c.authorize(auth.IdempotentWrite, auth.Cluster)
}

func (c *call) checkTransactionTimeout(millis int32) error {
	if millis <= 0 {
		return kerr.InvalidTransactionTimeout
	}
	if int64(millis) <= c.maxTransactionMillis() {
		return nil
	}

	// The response has no field for a message, and clients blame Kafka's setting. So only the log can name the flag.
	if c.denialLog.Allow() {
		c.Log.Warn("refused a producer whose transaction.timeout.ms is above --max-transaction-timeout",
			"client", c.clientID, "askedMs", millis, "limitMs", c.maxTransactionMillis())
	}
	return kerr.InvalidTransactionTimeout
}
