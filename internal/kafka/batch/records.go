package batch

import (
	"errors"
	"fmt"
	"math"
)

// A Record is one record of a batch. Its bytes are valid only while it is visited.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte // nil if null
	// Omitted is the size of a record whose contents RecordsUpTo has left out, and otherwise 0.
	Omitted int64
	headers []byte
}

// Headers yields the key and the value of each header. A value is nil if it is null.
func (r Record) Headers(yield func(key, value []byte) bool) {
	headers := recordReader{window: r.headers, left: int64(len(r.headers))}
	for headers.left > 0 {
		key := headers.nullable()
		value := headers.nullable()
		if !yield(key, value) {
			return
		}
	}
}

// A TimestampOffset is a record's offset and timestamp.
type TimestampOffset struct{ Offset, Timestamp int64 }

// NoTimestampOffset is the answer when no record fits.
var NoTimestampOffset = TimestampOffset{Offset: -1, Timestamp: -1}

// errFound ends a scan early.
var errFound = errors.New("found")

// FirstSince finds the first record from offset on whose timestamp is at least millis.
func (b Batch) FirstSince(offset, millis int64) (TimestampOffset, error) {
	found := NoTimestampOffset
	if b.MaxTimestamp() < millis {
		return found, nil
	}
	err := b.scanRecords(func(record TimestampOffset, _ bool) error {
		if record.Offset < offset || record.Timestamp < millis {
			return nil
		}
		found = record
		return errFound
	})
	if errors.Is(err, errFound) {
		return found, nil
	}
	return found, err
}

// Records visits the batch's records in order, and fails unless they fill it exactly.
// It holds one record in memory at a time.
func (b Batch) Records(visit func(Record) error) error { return b.walk(math.MaxInt64, visit) }

// RecordsUpTo is Records in bounded memory. It leaves out the key, the value and the headers of a record of more than maxBytes.
func (b Batch) RecordsUpTo(maxBytes int64, visit func(Record) error) error {
	return b.walk(maxBytes, func(r Record) error {
		if r.Omitted > 0 {
			r = Record{Offset: r.Offset, Timestamp: r.Timestamp, Omitted: r.Omitted}
		}
		return visit(r)
	})
}

// scanRecords is Records for callers that need no keys or values. Its memory does not depend on the records' sizes.
func (b Batch) scanRecords(visit func(record TimestampOffset, hasKey bool) error) error {
	return b.walk(0, func(r Record) error {
		return visit(TimestampOffset{Offset: r.Offset, Timestamp: r.Timestamp}, r.Key != nil)
	})
}

func (b Batch) walk(maxContents int64, visit func(Record) error) error {
	baseTimestamp := int64(be.Uint64(b[baseTimestampAt:]))
	// withRecords reads a large batch again from its beginning, and no record may be visited twice.
	var visited int64
	return b.withRecords(func(reader *recordReader) error {
		for i := range b.Count() {
			record := reader.record(maxContents)
			if errors.Is(reader.err, errMalformed) {
				return fmt.Errorf("record %d is %w", i, reader.err)
			}
			if reader.err != nil {
				return reader.err
			}
			if i < visited {
				continue
			}
			visited++

			record.Offset += b.BaseOffset()
			record.Timestamp += baseTimestamp
			if b.hasAppendTime() {
				record.Timestamp = b.MaxTimestamp()
			}
			if err := visit(record); err != nil {
				return err
			}
		}
		return reader.finish()
	})
}
