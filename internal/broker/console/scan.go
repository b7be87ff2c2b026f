package console

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// A scan's reads begin small, since most pages need few records, and double.
	firstReadBytes = 32 << 10
	maxReadBytes   = 1 << 20
	// maxRecordBytes is the largest record that is brought into memory. A compressed one may be far larger than its batch.
	maxRecordBytes = 4 << 20
	// recordCost is charged for each record beside its bytes, so that empty records use up a budget too.
	recordCost = 32
	// maxWindow bounds the offsets of one step of a scan that goes backward.
	maxWindow = 1 << 40
)

// A query says which records are wanted from each partition.
type query struct {
	backward bool
	// key must be a record's key, and its value must contain text, unless they are empty.
	key, text []byte
	// count is how many records are wanted, and keepBytes how much of each.
	count, keepBytes int
}

func (q *query) matches(r batch.Record) bool {
	return (len(q.key) == 0 || bytes.Equal(r.Key, q.key)) && bytes.Contains(r.Value, q.text)
}

// A scan searches one partition, from one end of a range of offsets, until it has enough records or has used its budget.
type scan struct {
	*query
	logs protocol.Logs
	id   topic.Partition
	// The offsets from low up to high have not been searched yet. stable is the partition's last stable offset.
	low, high, stable int64
	// budget is the bytes of records that it may still look at, until the time stopAt.
	budget int64
	stopAt time.Time

	// found is in the order of the search.
	found     []record
	readBytes int64
	err       error
}

func (s *scan) run(ctx context.Context) (err error) {
	if s.backward {
		return s.runBackward(ctx)
	}
	s.low, err = s.read(ctx, s.low, s.high, func(r record) bool {
		s.found = append(s.found, r)
		return len(s.found) < s.count
	})
	return err
}

// runBackward reads ever larger windows of offsets, each of them forward, since a log can be read in no other way.
func (s *scan) runBackward(ctx context.Context) error {
	start := s.high
	budget := s.budget
	window := int64(s.count)
	for s.high > s.low && len(s.found) < s.count && s.hasBudget() {
		from := max(s.low, s.high-window)
		var newest []record
		next, err := s.read(ctx, from, s.high, func(r record) bool {
			newest = append(newest, r)
			if len(newest) > s.count {
				newest = slices.Delete(newest, 0, 1)
			}
			return true
		})

		switch {
		case err != nil:
			return err
		case next == s.high:
			slices.Reverse(newest)
			s.found = append(s.found, newest...)
			s.high = from
			if len(newest) == s.count {
				// Older matches in the window may have been dropped.
				s.high = newest[len(newest)-1].Offset
			}
			window = min(2*window, maxWindow)
		case s.high == start:
			// The budget does not cover the first window. A smaller one is tried, or the search would never move.
			window = max(1, min(next-from, s.high-from)/2)
			s.budget = budget
		}
	}
	return nil
}

func (s *scan) hasBudget() bool { return s.budget > 0 && time.Now().Before(s.stopAt) }

// errEnough ends the walk through a batch.
var errEnough = errors.New("enough records have been read")

// read passes keep the matching records from offset next up to end, until keep returns false or the budget is used.
// It returns the offset that it has come to.
func (s *scan) read(ctx context.Context, next, end int64, keep func(record) bool) (int64, error) {
	for next < end && s.hasBudget() {
		r, err := s.load(ctx, next)
		if err != nil {
			return next, err
		}
		if len(r.Data) == 0 {
			return next, fmt.Errorf("the log has no batch at offset %d", next)
		}

		for _, data := range r.Data {
			for len(data) > 0 && next < end {
				var b batch.Batch
				if b, data, err = batch.Cut(data); err != nil {
					return next, err
				}
				next, err = s.readBatch(b, s.transactionOf(b, r.Aborts), next, end, keep)
				if errors.Is(err, errEnough) {
					return next, nil
				}
				if err != nil {
					return next, err
				}
			}
		}
	}
	return min(next, end), nil
}

// load reads the batches at an offset. Below the last stable offset it also learns which transactions were aborted.
func (s *scan) load(ctx context.Context, offset int64) (*partitionlog.Read, error) {
	s.readBytes = min(max(2*s.readBytes, firstReadBytes), maxReadBytes)
	r := &partitionlog.Read{Partition: s.id, Offset: offset, MaxBytes: s.readBytes, Oversize: true, Committed: offset < s.stable}
	if err := s.logs.Plan(ctx, r); err != nil {
		return nil, err
	}
	return r, s.logs.Load(ctx, r)
}

func (s *scan) readBatch(b batch.Batch, transaction string, next, end int64, keep func(record) bool) (int64, error) {
	if b.Control() || b.EndOffset() <= next {
		return max(next, b.EndOffset()), nil
	}
	err := b.RecordsUpTo(maxRecordBytes, func(r batch.Record) error {
		switch {
		case r.Offset < next:
			return nil
		case r.Offset >= end:
			next = end
			return errEnough
		}

		next = r.Offset + 1
		s.budget -= recordCost + r.Omitted + int64(len(r.Key)+len(r.Value))
		if s.matches(r) {
			found := newRecord(s.id.Index(), r, s.keepBytes)
			found.Transaction = transaction
			if !keep(found) {
				return errEnough
			}
		}
		if s.budget <= 0 {
			return errEnough
		}
		return nil
	})
	if err != nil {
		return next, err
	}
	return b.EndOffset(), nil
}

// transactionOf returns the Transaction of a batch's records.
func (s *scan) transactionOf(b batch.Batch, aborts []batch.AbortedTransaction) string {
	switch {
	case !b.Transactional():
		return ""
	case b.BaseOffset() >= s.stable:
		return "open"
	case b.AbortedBy(aborts):
		return "aborted"
	default:
		return ""
	}
}

// putBack returns the records that are not on the page to the range that is still to be searched.
func (s *scan) putBack() {
	switch {
	case len(s.found) == 0:
	case s.backward:
		s.high = s.found[0].Offset + 1
	default:
		s.low = s.found[0].Offset
	}
	s.found = nil
}
