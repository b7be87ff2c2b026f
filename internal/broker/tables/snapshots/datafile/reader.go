package datafile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
)

const (
	// tailBytes are read when a file is opened. They hold most footers, and all of a small file.
	tailBytes = 256 << 10
	// maxPrefetchBytes is the largest row group that is read in one request. A larger one is read a column at a time.
	maxPrefetchBytes = 64 << 20

	batchBytes   = 4 << 20
	maxBatchRows = 8192
)

// A Reader reads one Parquet file.
type Reader struct {
	source  *prefetcher
	parquet *file.Reader
	// columns has the position of each leaf column, by field id.
	columns map[int]int
}

// Open reads a file's footer.
func Open(source io.ReaderAt, size int64) (*Reader, error) {
	r := &Reader{source: &prefetcher{source: source}, columns: map[int]int{}}
	if err := r.source.prefetch(max(0, size-tailBytes), size); err != nil {
		return nil, err
	}
	var err error
	r.parquet, err = file.NewParquetReader(io.NewSectionReader(r.source, 0, size))
	if err != nil {
		return nil, err
	}

	schema := r.parquet.MetaData().Schema
	for i := range schema.NumColumns() {
		id := int(schema.Column(i).SchemaNode().FieldID())
		if id < 0 {
			return nil, fmt.Errorf("its column %s has no field id", schema.Column(i).Path())
		}
		r.columns[id] = i
	}
	return r, nil
}

// Rows returns the number of rows in the file.
func (r *Reader) Rows() int64 { return r.parquet.NumRows() }

// A Scan says what to read of a file.
type Scan struct {
	// Columns are the field ids of leaf columns. Those that the file lacks are left out, and nil stands for all.
	Columns []int
	// Wanted, if set, says whether to read a row group, given a way to get the bounds of its columns.
	Wanted func(bounds func(id int, t iceberg.Type) Bounds) bool
}

// Scan calls visit with each batch, and the position in the file of its first row. A batch is valid only during the call.
func (r *Reader) Scan(ctx context.Context, scan Scan, visit func(batch arrow.RecordBatch, position int64) error) error {
	position := int64(0)
	for index := range r.parquet.NumRowGroups() {
		group := r.parquet.MetaData().RowGroup(index)
		bounds := func(id int, t iceberg.Type) Bounds { return r.bounds(group, id, t) }
		if group.NumRows() > 0 && (scan.Wanted == nil || scan.Wanted(bounds)) {
			if err := r.scanRowGroup(ctx, index, scan.Columns, position, visit); err != nil {
				return err
			}
		}
		position += group.NumRows()
	}
	return nil
}

func (r *Reader) bounds(group *metadata.RowGroupMetaData, id int, t iceberg.Type) Bounds {
	column, exists := r.columns[id]
	if !exists {
		return Bounds{OnlyNulls: true}
	}
	chunk, err := group.ColumnChunk(column)
	if err != nil {
		return Bounds{}
	}
	return readChunkStatistics(chunk, t).Bounds
}

func (r *Reader) scanRowGroup(ctx context.Context, index int, ids []int, position int64, visit func(arrow.RecordBatch, int64) error) error {
	group := r.parquet.MetaData().RowGroup(index)
	if ids == nil {
		start, end, err := rowGroupRange(group)
		if err != nil {
			return err
		}
		if err := r.source.prefetch(start, end); err != nil {
			return err
		}
	}

	rowBytes := max(1, group.TotalByteSize()/group.NumRows())
	properties := pqarrow.ArrowReadProperties{BatchSize: min(maxBatchRows, 1+batchBytes/rowBytes)}
	reader, err := pqarrow.NewFileReader(r.parquet, properties, memory.DefaultAllocator)
	if err != nil {
		return err
	}
	batches, err := reader.GetRecordReader(ctx, r.positions(ids), []int{index})
	if err != nil {
		return err
	}
	defer batches.Release()

	read := int64(0)
	for batches.Next() {
		if err := ctx.Err(); err != nil {
			return err
		}
		batch := batches.RecordBatch()
		if err := visit(batch, position+read); err != nil {
			return err
		}
		read += batch.NumRows()
	}
	if err := batches.Err(); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if read != group.NumRows() {
		return fmt.Errorf("row group %d gave %d of its %d rows", index, read, group.NumRows())
	}
	return nil
}

func (r *Reader) positions(ids []int) (positions []int) {
	if ids == nil {
		return nil
	}
	for _, id := range ids {
		if position, exists := r.columns[id]; exists && !slices.Contains(positions, position) {
			positions = append(positions, position)
		}
	}
	if positions == nil {
		// Some column must be read for there to be rows.
		return []int{0}
	}
	return positions
}

// rowGroupRange returns where in its file a row group lies.
func rowGroupRange(group *metadata.RowGroupMetaData) (start, end int64, err error) {
	start = math.MaxInt64
	for i := range group.NumColumns() {
		chunk, err := group.ColumnChunk(i)
		if err != nil {
			return 0, 0, err
		}
		offset := chunk.DataPageOffset()
		if chunk.HasDictionaryPage() && chunk.DictionaryPageOffset() > 0 {
			offset = min(offset, chunk.DictionaryPageOffset())
		}
		start = min(start, offset)
		end = max(end, offset+chunk.TotalCompressedSize())
	}
	return start, end, nil
}

// A prefetcher holds one range of a file, so that the many reads within it cost one request.
type prefetcher struct {
	source io.ReaderAt
	start  int64
	data   []byte
}

func (p *prefetcher) holds(start, end int64) bool {
	return start >= p.start && end <= p.start+int64(len(p.data))
}

func (p *prefetcher) prefetch(start, end int64) error {
	if end <= start || end-start > maxPrefetchBytes || p.holds(start, end) {
		return nil
	}
	data := make([]byte, end-start)
	if n, err := p.source.ReadAt(data, start); n < len(data) {
		return fmt.Errorf("read %d bytes at %d: %w", len(data), start, err)
	}
	p.start = start
	p.data = data
	return nil
}

func (p *prefetcher) ReadAt(dst []byte, offset int64) (int, error) {
	if p.holds(offset, offset+int64(len(dst))) {
		return copy(dst, p.data[offset-p.start:]), nil
	}
	return p.source.ReadAt(dst, offset)
}
