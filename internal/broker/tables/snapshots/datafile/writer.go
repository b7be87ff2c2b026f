package datafile

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
)

// rowGroupBytes ends a row group. It counts the rows as Arrow holds them, so it bounds the memory of the writer and of any reader,
// however well they compress.
const rowGroupBytes = 32 << 20

// A Writer writes one Parquet file to a scratch file.
type Writer struct {
	schema  *iceberg.Schema
	layout  *arrow.Schema
	file    *os.File
	out     countingWriter
	parquet *pqarrow.FileWriter
	// groupBytes is how much of rowGroupBytes the open row group has taken.
	groupBytes int64
}

type countingWriter struct {
	buffer *bufio.Writer
	count  int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.buffer.Write(p)
	w.count += int64(n)
	return n, err
}

// NewScratchFile makes a file in a directory and unlinks it, so that it is gone once it is closed or the process has died.
func NewScratchFile(directory string) (*os.File, error) {
	if directory != "" {
		if err := os.MkdirAll(directory, 0o700); err != nil {
			return nil, fmt.Errorf("make the scratch directory: %w", err)
		}
	}
	file, err := os.CreateTemp(directory, "table-")
	if err != nil {
		return nil, fmt.Errorf("make a scratch file: %w", err)
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("unlink a scratch file: %w", err)
	}
	return file, nil
}

// NewWriter begins a file whose batches have the given layout, which is the schema's in Arrow. The caller must Close it.
func NewWriter(scratch string, schema *iceberg.Schema, layout *arrow.Schema, options ...parquet.WriterProperty) (*Writer, error) {
	file, err := NewScratchFile(scratch)
	if err != nil {
		return nil, err
	}
	w := &Writer{schema: schema, layout: layout, file: file}
	w.out.buffer = bufio.NewWriterSize(file, 32<<10)

	defaults := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Zstd),
		// Iceberg's specification has a decimal of up to 18 digits as an integer.
		parquet.WithStoreDecimalAsInteger(true),
	}
	properties := parquet.NewWriterProperties(append(defaults, options...)...)
	w.parquet, err = pqarrow.NewFileWriter(layout, &w.out, properties, pqarrow.DefaultWriterProps())
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("begin a Parquet file: %w", err)
	}
	return w, nil
}

// Takes reports whether a batch has the file's columns.
func (w *Writer) Takes(batch arrow.RecordBatch) bool { return w.layout.Equal(batch.Schema()) }

// Write adds a batch's rows.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	if batch.NumRows() == 0 {
		return nil
	}
	if w.groupBytes >= rowGroupBytes {
		if err := w.parquet.NewBufferedRowGroupChecked(); err != nil {
			return fmt.Errorf("write a row group: %w", err)
		}
		w.groupBytes = 0
	}
	if err := w.parquet.WriteBuffered(batch); err != nil {
		return fmt.Errorf("write rows as Parquet: %w", err)
	}
	w.groupBytes += Size(batch)
	return nil
}

// Size returns about how large the file would be if it were finished now.
func (w *Writer) Size() int64 { return w.out.count + w.parquet.RowGroupTotalBytesWritten() }

// Finish ends the file. Its contents can be read until Close.
func (w *Writer) Finish() (io.ReaderAt, Metrics, error) {
	if err := w.parquet.Close(); err != nil {
		return nil, Metrics{}, fmt.Errorf("finish a Parquet file: %w", err)
	}
	if err := w.out.buffer.Flush(); err != nil {
		return nil, Metrics{}, fmt.Errorf("finish a Parquet file: %w", err)
	}
	footer, err := w.parquet.FileMetadata()
	if err != nil {
		return nil, Metrics{}, fmt.Errorf("finish a Parquet file: %w", err)
	}
	metrics, err := collectMetrics(footer, w.schema, w.out.count)
	return w.file, metrics, err
}

// Close frees the scratch file.
func (w *Writer) Close() { _ = w.file.Close() }
