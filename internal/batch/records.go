package batch

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/refusal"
)

// A Record is one record of a batch. Its bytes are valid only while it is visited.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte // nil if null
	headers           fields
}

// Headers yields the key and the value of each header. A value is nil if it is null.
func (r Record) Headers(yield func(key, value []byte) bool) {
	for f := r.headers; len(f.data) > 0; {
		if !yield(f.bytes(), f.bytes()) {
			return
		}
	}
}

// A Mark is a record's offset and timestamp.
type Mark struct{ Offset, Timestamp int64 }

// NoMark is the answer when no record fits.
var NoMark = Mark{-1, -1}

// FirstSince finds the first record from offset on whose timestamp is at least millis.
func (b Batch) FirstSince(offset, millis int64) (found Mark, err error) {
	if found = NoMark; b.MaxTimestamp() >= millis {
		err = b.Records(func(r Record) error {
			if found == NoMark && r.Offset >= offset && r.Timestamp >= millis {
				found = Mark{r.Offset, r.Timestamp}
			}
			return nil
		})
	}
	return found, err
}

// Records visits the batch's records in order, and fails unless they fill it exactly.
func (b Batch) Records(visit func(Record) error) error {
	return b.withRecords(func(data []byte) error {
		all := fields{data: data}
		for i := range b.Count() {
			f := fields{data: all.bytes()}
			f.take(1) // attributes
			r := Record{Timestamp: int64(be.Uint64(b[baseTimestampAt:])) + f.number(10), Offset: b.BaseOffset() + f.number(5), Key: f.bytes(), Value: f.bytes()}
			headers := f.number(5)
			for r.headers = f; headers > 0 && !f.bad; headers-- {
				f.take(f.number(5)) // a key, which is never null
				f.bytes()
			}
			if f.bad || headers < 0 || len(f.data) > 0 {
				return fmt.Errorf("record %d is missing or malformed", i)
			}
			if b.hasAppendTime() {
				r.Timestamp = b.MaxTimestamp()
			}
			if err := visit(r); err != nil {
				return err
			}
		}
		if len(all.data) > 0 {
			return errors.New("bytes follow the last record")
		}
		return nil
	})
}

// fields reads a record. After a mistake it is bad, and returns zeros.
type fields struct {
	data []byte
	bad  bool
}

func (f *fields) number(maxBytes int) int64 {
	value, n := binary.Varint(f.data)
	if n <= 0 || n > maxBytes {
		f.bad = true
		return 0
	}
	f.data = f.data[n:]
	return value
}

func (f *fields) take(n int64) (taken []byte) {
	if n < 0 || n > int64(len(f.data)) {
		f.bad = true
		return nil
	}
	taken, f.data = f.data[:n], f.data[n:]
	return taken
}

func (f *fields) bytes() []byte {
	if n := f.number(5); n != -1 {
		return f.take(n)
	}
	return nil
}

// Accept checks what a producer sent for one partition, and fails with the
// refusal that Kafka gives. As Kafka does, it mends a wrong maximum timestamp.
func Accept(data []byte, maxSize int64) (Batch, error) {
	invalid := func(format string, args ...any) (Batch, error) {
		return nil, refusal.New(kerr.InvalidRecord, format, args...)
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
	case b.Size() > maxSize:
		return nil, refusal.New(kerr.MessageTooLarge, "the batch has %d bytes, and the topic's max.message.bytes is %d", b.Size(), maxSize)
	}
	if err := b.Verify(); err != nil {
		return nil, refusal.New(kerr.CorruptMessage, "%v", err)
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
		return nil, refusal.New(kerr.InvalidTimestamp, "only the broker sets LogAppendTime")
	}
	next, latest := int64(0), int64(-1)
	err = b.Records(func(r Record) error {
		if r.Offset != next {
			return fmt.Errorf("record %d has the offset %d", next, r.Offset)
		}
		next, latest = next+1, max(latest, r.Timestamp)
		return nil
	})
	if errors.Is(err, ErrTooLarge) {
		return nil, refusal.New(kerr.MessageTooLarge, "%v", err)
	} else if err != nil {
		return invalid("%v", err)
	}
	if latest != b.MaxTimestamp() {
		b.setMaxTimestamp(latest)
	}
	return b, nil
}
