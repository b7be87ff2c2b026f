package snapshots

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// bufferBytes is how much a stream holds before it sorts the rows out by table partition.
	bufferBytes = 16 << 20
	// A table partition is written straight to Parquet if it has one in streamedShare of a full buffer's rows,
	// and the stream has fewer than maxOpenFiles.
	streamedShare = 3
	maxOpenFiles  = 2

	// These estimate the memory that is not in Arrow's buffers.
	bytesPerBufferedColumn    = 512
	bytesPerBufferedRow       = 48
	bytesPerBufferedPartition = 256
)

// A stream takes the batches of one goroutine. Rows go to an open data file of the stream, or else to the change's spill.
type stream struct {
	change *Change
	// open has the files being written, by the key of their partition.
	open map[string]*openFile
	// uploading has an element while a finished file is being uploaded.
	uploading chan struct{}

	// The buffered batches all have one schema.
	schema     *iceberg.Schema
	batches    []arrow.RecordBatch
	partitions map[string]*bufferedRows
	rows       int
	bytes      int64
}

type openFile struct {
	writer    *datafile.Writer
	partition partitionValues
}

// bufferedRows are the rows of one table partition in a stream's buffer.
type bufferedRows struct {
	partition  partitionValues
	selections []datafile.Selection
	count      int
	// ordinals has each row's place among the operations of the change. It is nil for a table that only appends.
	ordinals []int64
}

func newStream(c *Change) *stream {
	return &stream{change: c, open: map[string]*openFile{}, uploading: make(chan struct{}, 1), partitions: map[string]*bufferedRows{}}
}

func (s *stream) write(ctx context.Context, b rows.Batch) error {
	if len(s.change.partitionBy) == 0 && b.IDFields == nil && b.Operations == nil {
		return s.writeToFile(ctx, "", nil, b)
	}
	if len(s.batches) > 0 && !s.batches[0].Schema().Equal(b.Rows.Schema()) {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	if err := s.buffer(b); err != nil {
		return err
	}
	if s.bytes < bufferBytes {
		return nil
	}
	return s.flush(ctx)
}

func (s *stream) buffer(b rows.Batch) error {
	partitioner, err := newPartitioner(s.change.partitionBy, b)
	if err != nil {
		return err
	}
	firstOrdinal, err := s.change.keys.add(b)
	if err != nil {
		return err
	}

	b.Rows.Retain()
	s.schema = b.Schema
	s.batches = append(s.batches, b.Rows)
	s.bytes += datafile.Size(b.Rows) + b.Rows.NumCols()*bytesPerBufferedColumn + b.Rows.NumRows()*bytesPerBufferedRow

	var key []byte
	for row := range int(b.Rows.NumRows()) {
		if b.Operations != nil && b.Operations[row] == rows.Delete {
			continue
		}
		values, err := partitioner.partitionOf(row)
		if err != nil {
			return err
		}
		key = values.appendKey(key[:0])
		buffered := s.partitions[string(key)]
		if buffered == nil {
			buffered = &bufferedRows{partition: values.clone()}
			s.partitions[string(key)] = buffered
			s.bytes += int64(bytesPerBufferedPartition + 2*len(key))
		}
		buffered.add(b.Rows, row)
		if b.IDFields != nil {
			buffered.ordinals = append(buffered.ordinals, firstOrdinal+int64(row))
		}
		s.rows++
	}
	return nil
}

func (b *bufferedRows) add(batch arrow.RecordBatch, row int) {
	if len(b.selections) == 0 || b.selections[len(b.selections)-1].Batch != batch {
		b.selections = append(b.selections, datafile.Selection{Batch: batch})
	}
	last := &b.selections[len(b.selections)-1]
	last.Rows = append(last.Rows, int32(row))
	b.count++
}

// flush empties the buffer.
func (s *stream) flush(ctx context.Context) error {
	defer s.clearBuffer()
	isFull := s.bytes >= bufferBytes
	if isFull {
		// A partition that has had no row in a whole buffer, such as the hour that has passed, makes way for another.
		for key := range s.open {
			if s.partitions[key] != nil {
				continue
			}
			if err := s.finishFile(ctx, key); err != nil {
				return err
			}
		}
	}

	for key, buffered := range s.partitions {
		if err := ctx.Err(); err != nil {
			return err
		}
		batch, err := datafile.Gather(s.batches[0].Schema(), buffered.selections...)
		if err != nil {
			return err
		}
		deservesFile := isFull && buffered.count*streamedShare >= s.rows && len(s.open) < maxOpenFiles
		// A row that has a key may yet be replaced, so it waits in the spill.
		if buffered.ordinals == nil && (s.open[key] != nil || deservesFile) {
			err = s.writeToFile(ctx, key, buffered.partition, rows.Batch{Schema: s.schema, Rows: batch})
		} else {
			err = s.change.spill.add(key, buffered.partition, batch, buffered.ordinals)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) clearBuffer() {
	for _, batch := range s.batches {
		batch.Release()
	}
	s.batches = nil
	clear(s.partitions)
	s.rows = 0
	s.bytes = 0
}

func (s *stream) writeToFile(ctx context.Context, key string, partition partitionValues, b rows.Batch) error {
	if file := s.open[key]; file != nil && !file.writer.Takes(b.Rows) {
		if err := s.finishFile(ctx, key); err != nil {
			return err
		}
	}
	if s.open[key] == nil {
		writer, err := datafile.NewWriter(s.change.options.Scratch, b.Schema, b.Rows.Schema())
		if err != nil {
			return err
		}
		s.open[key] = &openFile{writer: writer, partition: partition}
	}

	writer := s.open[key].writer
	if err := writer.Write(b.Rows); err != nil {
		return err
	}
	if writer.Size() < targetFileSize {
		return nil
	}
	return s.finishFile(ctx, key)
}

// finishFile uploads an open file in the background, once the stream's previous upload has ended. A failure fails the change.
func (s *stream) finishFile(ctx context.Context, key string) error {
	select {
	case s.uploading <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	file := s.open[key]
	delete(s.open, key)

	c := s.change
	c.uploads.Go(func() {
		defer func() { <-s.uploading }()
		err := panics.Catch(func() error {
			uploaded, err := c.options.upload(c.background, file.writer, newLocation(c.base, kindData), file.partition)
			if err == nil {
				c.addFile(uploaded)
			}
			return err
		})
		if err != nil {
			c.fail(err)
		}
	})
	return nil
}

// finish empties the buffer, and waits until the stream's files have been uploaded.
func (s *stream) finish(ctx context.Context) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	for key := range s.open {
		if err := s.finishFile(ctx, key); err != nil {
			return err
		}
	}
	select {
	case s.uploading <- struct{}{}:
		return s.change.failure()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stream) close() {
	s.clearBuffer()
	for _, file := range s.open {
		file.writer.Close()
	}
}
