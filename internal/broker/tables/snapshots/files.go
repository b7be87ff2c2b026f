package snapshots

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// targetFileSize is the size at which a data file is finished.
const targetFileSize = 128 << 20

// A newFile is a data file or a delete file that has been uploaded, and not yet committed.
type newFile struct {
	location  string
	partition partitionValues
	metrics   datafile.Metrics
	// target is the data file that a delete file is for, and is empty for a data file.
	target string
}

// upload finishes a file, sends it to the bucket and closes the writer.
func (o Options) upload(ctx context.Context, w *datafile.Writer, location string, partition partitionValues) (newFile, error) {
	defer w.Close()
	contents, metrics, err := w.Finish()
	if err != nil {
		return newFile{}, err
	}
	if err := o.Warehouse.Files.Write(ctx, location, upload.File{Data: contents, Size: metrics.Size}); err != nil {
		return newFile{}, err
	}
	return newFile{location: location, partition: partition, metrics: metrics}, nil
}

func (f newFile) describe(spec iceberg.PartitionSpec) (iceberg.DataFile, error) {
	content := iceberg.EntryContentData
	if f.target != "" {
		content = iceberg.EntryContentPosDeletes
	}
	m := f.metrics
	builder, err := iceberg.NewDataFileBuilder(
		spec, content, f.location, iceberg.ParquetFile, f.partition.byFieldID(spec), nil, nil, m.Rows, m.Size)
	if err != nil {
		return nil, err
	}
	if f.target != "" {
		// Readers tell that a delete file is for one data file by these bounds, so they must not be truncated.
		m.LowerBounds[pathFieldID] = []byte(f.target)
		m.UpperBounds[pathFieldID] = []byte(f.target)
		builder.ReferencedDataFile(f.target)
	}
	builder.SplitOffsets(m.SplitOffsets)
	builder.ColumnSizes(m.ColumnSizes)
	builder.ValueCounts(m.ValueCounts)
	builder.NullValueCounts(m.NullCounts)
	builder.LowerBoundValues(m.LowerBounds)
	builder.UpperBoundValues(m.UpperBounds)
	return builder.Build(), nil
}

// scan reads a file of the table.
func (o Options) scan(ctx context.Context, file *liveFile, scan datafile.Scan, visit func(arrow.RecordBatch, int64) error) error {
	if !file.isParquet {
		return fmt.Errorf("read %s: it is not a Parquet file", file.location)
	}
	reader, err := datafile.Open(o.Warehouse.Files.Open(ctx, file.location, file.size), file.size)
	if err != nil {
		return fmt.Errorf("read %s: %w", file.location, err)
	}
	if reader.Rows() != file.rows {
		return fmt.Errorf("read %s: it has %d rows, and its manifest says %d", file.location, reader.Rows(), file.rows)
	}
	if err := reader.Scan(ctx, scan, visit); err != nil {
		return fmt.Errorf("read %s: %w", file.location, err)
	}
	return nil
}

// An output is a data file of one table partition, in the schema of a draft. It is begun by the first row.
type output struct {
	draft     *draft
	layout    *arrow.Schema
	partition partitionValues
	writer    *datafile.Writer
}

func (o *output) write(selection datafile.Selection) error {
	if len(selection.Rows) == 0 {
		return nil
	}
	batch, err := datafile.Gather(o.layout, selection)
	if err != nil {
		return err
	}
	if o.writer == nil {
		o.writer, err = datafile.NewWriter(o.draft.options.Scratch, o.draft.schema, o.layout)
		if err != nil {
			return err
		}
	}
	return o.writer.Write(batch)
}

// upload ends the file, which must have been begun. The next row begins another.
func (o *output) upload(ctx context.Context) (newFile, error) {
	writer := o.writer
	o.writer = nil
	return o.draft.options.upload(ctx, writer, newLocation(o.draft.base, kindData), o.partition)
}

func (o *output) close() {
	if o.writer != nil {
		o.writer.Close()
	}
}
