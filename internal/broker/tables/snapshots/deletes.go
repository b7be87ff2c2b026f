package snapshots

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
)

// A deleteIndex says which files of position deletes apply to a data file. Yarder's are each for one data file.
// Another engine's may be for any of a partition.
type deleteIndex struct {
	byTarget    map[string][]*liveFile
	byPartition map[partitionID][]*liveFile
}

func newDeleteIndex(files []*liveFile) deleteIndex {
	index := deleteIndex{byTarget: map[string][]*liveFile{}, byPartition: map[partitionID][]*liveFile{}}
	for _, file := range files {
		switch {
		case file.content != iceberg.EntryContentPosDeletes:
		case file.firstTarget != "" && file.firstTarget == file.lastTarget:
			index.byTarget[file.firstTarget] = append(index.byTarget[file.firstTarget], file)
		default:
			index.byPartition[file.partition] = append(index.byPartition[file.partition], file)
		}
	}
	return index
}

// own returns the delete files that are for a data file alone.
func (x deleteIndex) own(data *liveFile) []*liveFile {
	return applying(x.byTarget[data.location], data)
}

// all returns every delete file that may have a row of a data file.
func (x deleteIndex) all(data *liveFile) []*liveFile {
	return slices.Concat(x.own(data), applying(x.byPartition[data.partition], data))
}

func applying(deletes []*liveFile, data *liveFile) (files []*liveFile) {
	for _, file := range deletes {
		isWithinBounds := file.firstTarget <= data.location && (file.lastTarget == "" || data.location <= file.lastTarget)
		if file.sequence >= data.sequence && isWithinBounds {
			files = append(files, file)
		}
	}
	return files
}

// readDeletes returns the rows of a data file that the delete files name.
func (o Options) readDeletes(ctx context.Context, data *liveFile, deletes []*liveFile) (*positions, error) {
	deleted := newPositions(data.rows)
	path := columnValues{id: pathFieldID, fieldType: iceberg.PrimitiveTypes.String, sorted: []string{data.location}}
	scan := datafile.Scan{Columns: []int{pathFieldID, positionFieldID}, Wanted: keyFilter{path}.mayMatch}
	for _, file := range deletes {
		err := o.scan(ctx, file, scan, func(batch arrow.RecordBatch, _ int64) error {
			return collectDeletes(batch, data.location, deleted)
		})
		if err != nil {
			return nil, err
		}
	}
	return deleted, nil
}

func collectDeletes(batch arrow.RecordBatch, location string, deleted *positions) (err error) {
	paths := datafile.FindColumn(batch, pathFieldID)
	numbers := datafile.FindColumn(batch, positionFieldID)
	var path []byte
	for row := range int(batch.NumRows()) {
		number, ok := numbers.Long(row)
		if !ok || paths.IsNull(row) {
			return errors.New("a position delete lacks its file_path or its pos")
		}
		path, err = paths.AppendSortable(path[:0], row)
		if err != nil {
			return err
		}
		if string(path) == location {
			deleted.add(number)
		}
	}
	return nil
}

// writeDeletes uploads a file of position deletes for one data file.
func (d *draft) writeDeletes(ctx context.Context, data *liveFile, deleted *positions) (newFile, error) {
	layout, err := layoutOf(iceberg.PositionalDeleteSchema)
	if err != nil {
		return newFile{}, err
	}
	writer, err := datafile.NewWriter(d.options.Scratch, iceberg.PositionalDeleteSchema, layout, parquet.WithDictionaryFor("pos", false))
	if err != nil {
		return newFile{}, err
	}
	defer writer.Close()

	const rowsPerBatch = 8192
	builder := array.NewRecordBuilder(memory.DefaultAllocator, layout)
	paths := builder.Field(0).(*array.StringBuilder)
	numbers := builder.Field(1).(*array.Int64Builder)
	for position := range deleted.all() {
		paths.Append(data.location)
		numbers.Append(position)
		if numbers.Len() < rowsPerBatch {
			continue
		}
		if err := writer.Write(builder.NewRecordBatch()); err != nil {
			return newFile{}, err
		}
	}
	if err := writer.Write(builder.NewRecordBatch()); err != nil {
		return newFile{}, err
	}

	file, err := d.options.upload(ctx, writer, newLocation(d.base, kindDeletes), data.values)
	file.target = data.location
	return file, err
}
