package batch

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// noTimestamp is that of a record whose producer gave it none.
const noTimestamp = -1

// Rules are what a topic's settings ask of a batch.
type Rules struct {
	MaxSize     int64
	KeyRequired bool
	Timestamps  *TimestampRange // nil if any will do
	// MaxCulprits is how many records a RecordsError may list.
	MaxCulprits int
}

// A TimestampRange is how many milliseconds a record's timestamp may be before or after Now.
type TimestampRange struct{ Now, MaxBefore, MaxAfter int64 }

// A RecordsError refuses a batch because some of its records break the Rules.
type RecordsError struct {
	error
	// Culprits lists all of those records, or none if there are too many.
	// A partial list would mislead clients, which take a record that is not listed for valid.
	Culprits []RecordError
}

// Unwrap returns the refusal.
func (e *RecordsError) Unwrap() error { return e.error }

// A RecordError is a record that breaks the Rules, by its place in the batch.
type RecordError struct {
	Index int32
	Why   string
}

// Accept is Rules.Accept for a topic that limits only the size.
func Accept(data []byte, maxSize int64) (Batch, error) { return Rules{MaxSize: maxSize}.Accept(data) }

// Accept checks what a producer sent for one partition, and fails with the
// refusal that Kafka gives. As Kafka does, it corrects a wrong maximum timestamp.
func (r Rules) Accept(data []byte) (Batch, error) {
	b, err := r.checkHeader(data)
	if err != nil {
		return nil, err
	}

	check := recordCheck{Rules: r, maxTimestamp: noTimestamp}
	err = b.scanRecords(check.add)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, kafkaerr.New(kerr.MessageTooLarge, "%v", err)
	case err != nil:
		return nil, kafkaerr.New(kerr.InvalidRecord, "%v", err)
	case check.invalidRecords > 0:
		return nil, check.refusal()
	}

	if check.maxTimestamp != b.MaxTimestamp() {
		b.setMaxTimestamp(check.maxTimestamp)
	}
	return b, nil
}

func (r Rules) checkHeader(data []byte) (Batch, error) {
	invalid := func(format string, args ...any) (Batch, error) {
		return nil, kafkaerr.New(kerr.InvalidRecord, format, args...)
	}
	if len(data) > magicAt && data[magicAt] < currentMagic {
		return invalid("record batches must have format 2, not %d", data[magicAt])
	}
	b, rest, err := Cut(data)
	switch {
	case err != nil:
		return invalid("%v", err)
	case len(rest) > 0:
		return invalid("a partition's records must be exactly one batch")
	case b.Size() > r.MaxSize:
		return nil, kafkaerr.New(kerr.MessageTooLarge,
			"the batch has %d bytes, and the topic's max.message.bytes is %d", b.Size(), r.MaxSize)
	}
	if err := b.Verify(); err != nil {
		return nil, kafkaerr.New(kerr.CorruptMessage, "%v", err)
	}

	count := b.Count()
	switch {
	case b.BaseOffset() != 0:
		return invalid("the batch's base offset is %d, not 0", b.BaseOffset())
	case count < 1 || count != b.Offsets():
		return invalid("the batch claims %d records in %d offsets", count, b.Offsets())
	case b.Control():
		return invalid("only the broker writes control batches")
	case !b.hasValidProducer():
		return invalid("producer %d cannot have epoch %d and sequence %d here", b.Producer(), b.Epoch(), b.Sequence())
	case b.hasAppendTime():
		return nil, kafkaerr.New(kerr.InvalidTimestamp, "only the broker sets LogAppendTime")
	}
	return b, nil
}

// hasValidProducer reports whether the producer's fields agree with each other.
// An idempotent producer needs an epoch and a sequence number, and a transaction needs an idempotent producer.
func (b Batch) hasValidProducer() bool {
	if b.Producer() < 0 {
		return !b.Transactional()
	}
	return b.Sequence() >= 0 && b.Epoch() >= 0
}

// A recordCheck applies Rules to a batch's records, one after another.
type recordCheck struct {
	Rules
	nextOffset   int64
	maxTimestamp int64

	invalidRecords int // how many records break the rules
	culprits       []RecordError
	// The refusal has this code and gives this reason.
	code   *kerr.Error
	reason RecordError
}

func (c *recordCheck) add(record TimestampOffset, hasKey bool) error {
	if record.Offset != c.nextOffset {
		return fmt.Errorf("record %d has the offset %d", c.nextOffset, record.Offset)
	}
	c.nextOffset++
	c.maxTimestamp = max(c.maxTimestamp, record.Timestamp)
	switch {
	case c.KeyRequired && !hasKey:
		c.reject(record, kerr.InvalidRecord)
	case c.Timestamps != nil && !c.Timestamps.contains(record.Timestamp):
		c.reject(record, kerr.InvalidTimestamp)
	}
	return nil
}

// reject counts a record that breaks the rules. It builds the explanation only if that is going to be used.
func (c *recordCheck) reject(record TimestampOffset, code *kerr.Error) {
	c.invalidRecords++
	listed := c.invalidRecords <= c.MaxCulprits
	decisive := c.code == nil || outranks(code, c.code)
	if !listed && !decisive {
		return
	}

	culprit := RecordError{Index: int32(record.Offset), Why: "it has no key, and the topic's cleanup.policy includes compact"}
	if code == kerr.InvalidTimestamp {
		culprit.Why = c.Timestamps.explain(record.Timestamp)
	}
	if listed {
		c.culprits = append(c.culprits, culprit)
	}
	if decisive {
		c.code, c.reason = code, culprit
	}
}

// outranks reports whether code is to replace the refusal's present one. As in Kafka, a wrong timestamp outranks a missing key.
func outranks(code, present *kerr.Error) bool {
	return code == kerr.InvalidTimestamp && present != kerr.InvalidTimestamp
}

func (c *recordCheck) refusal() error {
	err := &RecordsError{error: kafkaerr.New(c.code, "record %d of the batch is refused: %s", c.reason.Index, c.reason.Why)}
	if len(c.culprits) == c.invalidRecords {
		err.Culprits = c.culprits
	}
	return err
}

func (t *TimestampRange) contains(timestamp int64) bool {
	if timestamp == noTimestamp {
		return true
	}
	age := t.Now - timestamp
	return age <= t.MaxBefore && -age <= t.MaxAfter
}

func (t *TimestampRange) explain(timestamp int64) string {
	side, limit := "after", t.MaxAfter
	if timestamp < t.Now {
		side, limit = "before", t.MaxBefore
	}
	return fmt.Sprintf("its timestamp %d is more than %d ms %s the broker's time, %d (message.timestamp.%[3]s.max.ms)",
		timestamp, limit, side, t.Now)
}
