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
	// Culprits lists all of those records, or none if they are too many: clients take the others for innocent.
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
// refusal that Kafka gives. As Kafka does, it mends a wrong maximum timestamp.
func (r Rules) Accept(data []byte) (Batch, error) {
	b, err := r.checkHeader(data)
	if err != nil {
		return nil, err
	}
	check := recordCheck{Rules: r, latest: noTimestamp}
	err = b.skim(check.add)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, kafkaerr.New(kerr.MessageTooLarge, "%v", err)
	case err != nil:
		return nil, kafkaerr.New(kerr.InvalidRecord, "%v", err)
	case check.broken > 0:
		return nil, check.refusal()
	}
	if check.latest != b.MaxTimestamp() {
		b.setMaxTimestamp(check.latest)
	}
	return b, nil
}

func (r Rules) checkHeader(data []byte) (Batch, error) {
	invalid := func(format string, args ...any) (Batch, error) {
		return nil, kafkaerr.New(kerr.InvalidRecord, format, args...)
	}
	if len(data) > magicAt && data[magicAt] < 2 {
		return invalid("record batches must have format 2, not %d", data[magicAt])
	}
	b, rest, err := Cut(data)
	switch {
	case err != nil:
		return invalid("%v", err)
	case len(rest) > 0:
		return invalid("a partition's records must be exactly one batch")
	case b.Size() > r.MaxSize:
		return nil, kafkaerr.New(kerr.MessageTooLarge, "the batch has %d bytes, and the topic's max.message.bytes is %d", b.Size(), r.MaxSize)
	}
	if err := b.Verify(); err != nil {
		return nil, kafkaerr.New(kerr.CorruptMessage, "%v", err)
	}
	switch count := b.Count(); {
	case b.BaseOffset() != 0:
		return invalid("the batch's base offset is %d, not 0", b.BaseOffset())
	case count < 1 || count != b.Offsets():
		return invalid("the batch claims %d records in %d offsets", count, b.Offsets())
	case b.Control():
		return invalid("only the broker writes control batches")
	case b.Producer() >= 0 && (b.Sequence() < 0 || b.Epoch() < 0), b.Producer() < 0 && b.Transactional():
		return invalid("producer %d cannot have epoch %d and sequence %d here", b.Producer(), b.Epoch(), b.Sequence())
	case b.hasAppendTime():
		return nil, kafkaerr.New(kerr.InvalidTimestamp, "only the broker sets LogAppendTime")
	}
	return b, nil
}

// A recordCheck applies Rules to a batch's records, one after another.
type recordCheck struct {
	Rules
	next   int64
	latest int64

	broken   int // how many records break the rules
	culprits []RecordError
	// The refusal has this code and gives this reason. As in Kafka, a wrong timestamp outranks a missing key.
	code   *kerr.Error
	reason RecordError
}

func (c *recordCheck) add(record TimestampOffset, hasKey bool) error {
	if record.Offset != c.next {
		return fmt.Errorf("record %d has the offset %d", c.next, record.Offset)
	}
	c.next++
	c.latest = max(c.latest, record.Timestamp)
	switch {
	case c.KeyRequired && !hasKey:
		c.blame(record, kerr.InvalidRecord)
	case c.Timestamps != nil && !c.Timestamps.contains(record.Timestamp):
		c.blame(record, kerr.InvalidTimestamp)
	}
	return nil
}

func (c *recordCheck) blame(record TimestampOffset, code *kerr.Error) {
	c.broken++
	listed := c.broken <= c.MaxCulprits
	decisive := c.code == nil || c.code != code && code == kerr.InvalidTimestamp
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

func (c *recordCheck) refusal() error {
	err := &RecordsError{error: kafkaerr.New(c.code, "record %d of the batch is refused: %s", c.reason.Index, c.reason.Why)}
	if len(c.culprits) == c.broken {
		err.Culprits = c.culprits
	}
	return err
}

func (t *TimestampRange) contains(timestamp int64) bool {
	age := t.Now - timestamp
	return timestamp == noTimestamp || age <= t.MaxBefore && -age <= t.MaxAfter
}

func (t *TimestampRange) explain(timestamp int64) string {
	side, limit := "after", t.MaxAfter
	if timestamp < t.Now {
		side, limit = "before", t.MaxBefore
	}
	return fmt.Sprintf("its timestamp %d is more than %d ms %s the broker's time, %d (message.timestamp.%[3]s.max.ms)",
		timestamp, limit, side, t.Now)
}
