package protocol

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// maxErrorMessage bounds the bytes of an error message in a response.
const maxErrorMessage = 1000

// isUnknownOutcome reports whether err has no Kafka error code. What failed may then have taken effect all the same.
func isUnknownOutcome(err error) bool {
	return err != nil && kafkaerr.CodeOf(err) == nil
}

// errorCode returns the code that tells the client of err, and counts it in the metrics.
// An unknown outcome gets the code that makes this API's clients retry.
func (c *call) errorCode(err error) int16 {
	if err == nil {
		return 0
	}

	code := kafkaerr.CodeOf(err)
	if code == nil {
		code = apis[c.key].retryCode
		if !c.isLoggedElsewhere(err) {
			c.Log.Error("a request failed", "api", c.key.Name(), "client", c.clientID, "cause", err)
		}
	}

	code = c.codeForVersion(code)
	c.metrics.requestErrors.WithLabelValues(c.key.Name(), code.Message).Inc()
	return code.Code
}

// errorCodeAndMessage is errorCode for a response that also has a field for a message.
func (c *call) errorCodeAndMessage(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	return c.errorCode(err), new(truncate(message, maxErrorMessage))
}

func truncate(s string, maxBytes int) string { return s[:min(len(s), maxBytes)] }

// isLoggedElsewhere reports whether a failure needs no log line for each request that it hits.
// Failed appends and reads, an unreachable catalog and the broker's shutdown are logged where they happen.
func (c *call) isLoggedElsewhere(err error) bool {
	if c.key == kmsg.Produce || c.key == kmsg.Fetch {
		return true
	}
	return errors.Is(err, catalog.ErrUnreachable) || errors.Is(err, c.ctx.Err())
}

// A codeFallback replaces an error code in the versions of an API whose clients do not know it.
type codeFallback struct {
	key           kmsg.Key
	code          *kerr.Error
	beforeVersion int16
	use           *kerr.Error
}

const everyVersion = math.MaxInt16

var codeFallbacks = []codeFallback{
	{key: kmsg.Produce, code: kerr.KafkaStorageError, beforeVersion: 4, use: kerr.NotLeaderForPartition},
	{key: kmsg.Fetch, code: kerr.KafkaStorageError, beforeVersion: 6, use: kerr.NotLeaderForPartition},
	{key: kmsg.Produce, code: kerr.TransactionAbortable, beforeVersion: 11, use: kerr.InvalidTxnState},
	{key: kmsg.TxnOffsetCommit, code: kerr.TransactionAbortable, beforeVersion: 4, use: kerr.InvalidTxnState},
	{key: kmsg.InitProducerID, code: kerr.ProducerFenced, beforeVersion: 4, use: kerr.InvalidProducerEpoch},
	{key: kmsg.AddPartitionsToTxn, code: kerr.ProducerFenced, beforeVersion: 2, use: kerr.InvalidProducerEpoch},
	{key: kmsg.AddOffsetsToTxn, code: kerr.ProducerFenced, beforeVersion: 2, use: kerr.InvalidProducerEpoch},
	{key: kmsg.EndTxn, code: kerr.ProducerFenced, beforeVersion: 2, use: kerr.InvalidProducerEpoch},
	{key: kmsg.OffsetCommit, code: kerr.GroupIDNotFound, beforeVersion: 9, use: kerr.IllegalGeneration},
	{key: kmsg.TxnOffsetCommit, code: kerr.StaleMemberEpoch, beforeVersion: everyVersion, use: kerr.IllegalGeneration},
	{key: kmsg.TxnOffsetCommit, code: kerr.GroupIDNotFound, beforeVersion: everyVersion, use: kerr.IllegalGeneration},
}

// codeForVersion returns code, or its fallback if the request's version is too old for it.
func (c *call) codeForVersion(code *kerr.Error) *kerr.Error {
	for _, fallback := range codeFallbacks {
		if fallback.key == c.key && fallback.code == code && c.version < fallback.beforeVersion {
			return fallback.use
		}
	}
	return code
}
