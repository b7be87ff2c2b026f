package tables

import (
	"context"
	"errors"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// builderBytes is how many bytes of rows are gathered before they are handed to a file.
	builderBytes = 2 << 20
	// maxRecordBytes is the largest record that is brought into memory. A compressed one may be far larger than its batch.
	maxRecordBytes = 32 << 20
)

var errTooLarge = fmt.Errorf("the record has more than %d MiB, so its bytes are only in the topic", maxRecordBytes>>20)

// errStop ends the walk through a batch at a record that the topic does not tolerate.
var errStop = errors.New("the partition is stopped")

// A stream turns the records of some partitions into rows, on one goroutine.
type stream struct {
	round   *round
	index   int
	builder *rows.Builder
	headers []rows.Header
	// rows counts those that it has made.
	rows int64
}

// add takes the records of those reads that are this stream's, and moves their cursors.
func (s *stream) add(ctx context.Context, reads []*partitionlog.Read) error {
	for _, read := range reads {
		if s.round.streamOf(read) != s {
			continue
		}
		err := s.addRead(ctx, read)
		if err != nil && !errors.Is(err, errStop) {
			return err
		}
	}
	return nil
}

func (s *stream) addRead(ctx context.Context, read *partitionlog.Read) error {
	c := s.round.cursors[read.Partition.Index()]
	for _, data := range read.Data {
		for len(data) > 0 && c.next < c.end {
			b, rest, err := batch.Cut(data)
			if err != nil {
				return s.round.readError(read, err)
			}
			data = rest

			if !b.Control() && !b.AbortedBy(read.Aborts) {
				err := b.RecordsUpTo(maxRecordBytes, func(record batch.Record) error { return s.addRecord(ctx, c, record) })
				if err != nil {
					return err
				}
			}
			c.next = max(c.next, min(b.EndOffset(), c.end))
		}
	}
	return nil
}

func (s *stream) addRecord(ctx context.Context, c *cursor, from batch.Record) error {
	if from.Offset < c.next || from.Offset >= c.end {
		return nil
	}
	s.headers = s.headers[:0]
	for key, value := range from.Headers {
		s.headers = append(s.headers, rows.Header{Key: string(key), Value: value})
	}
	record := rows.Record{
		Partition: c.id.Index(),
		Offset:    from.Offset,
		Timestamp: from.Timestamp,
		Key:       from.Key,
		Value:     from.Value,
		Headers:   s.headers,
	}

	err := errTooLarge
	if from.Omitted == 0 {
		err = s.builder.Add(ctx, record)
	}
	if err != nil {
		return s.reject(ctx, c, record, err)
	}
	s.rows++
	if s.builder.Bytes() >= builderBytes {
		return s.flush(ctx)
	}
	return nil
}

// reject deals with a record that could not be converted.
func (s *stream) reject(ctx context.Context, c *cursor, record rows.Record, reason error) error {
	tolerance := s.round.settings.Tolerance
	isTolerated, isRecords := tolerates(tolerance, reason)
	if isTolerated {
		return s.round.rejects.add(ctx, record, reason)
	}

	err := fmt.Errorf("convert the record at offset %d of partition %d: %w", record.Offset, record.Partition, reason)
	if !isRecords {
		return err
	}
	c.next = record.Offset
	c.stopErr = fmt.Errorf("%w (the partition waits there, because %s is %s; set it to %q to make the record a dead letter)",
		err, topic.TableTolerance, tolerance, topic.TolerateAll)
	return errStop
}

// flush hands the rows that have been gathered to the round's files.
func (s *stream) flush(ctx context.Context) error {
	batches := s.builder.Flush()
	defer release(batches)
	for _, b := range batches {
		if err := s.round.change.Write(ctx, s.index, b); err != nil {
			return fmt.Errorf("write rows: %w", err)
		}
	}
	return nil
}
