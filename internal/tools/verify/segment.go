package verify

import (
	"context"
	"errors"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// indexedBatches holds, for each position that the offset index names, the relative offset of the batch that begins there.
type indexedBatches map[int64]int64

// noBatch stands in indexedBatches for a position at which no batch begins.
const noBatch = -1

func (v *verifier) checkSegment(ctx context.Context, s *archive.Segment) error {
	if !s.ManifestObject.Listed {
		return nil
	}
	faults, records := v.readObjects(ctx, s)

	var problems []archive.Problem
	for key, err := range faults {
		if archive.IsStoreFailure(ctx, err) {
			return err
		}
		if err != nil {
			problems = append(problems, s.Problem(key, err))
		}
	}
	if len(problems) > 0 {
		// If the manifest is gone, Kafka has deleted the segment since the listing.
		if exists, err := v.archive.Exists(ctx, s.Manifest()); !exists {
			return err
		}
	}
	v.report(problems...)

	v.mu.Lock()
	defer v.mu.Unlock()
	v.result.Segments++
	v.result.Records += records
	v.result.Bytes += s.StoredBytes()
	if s.About != nil && !s.About.Checksummed {
		v.result.WithoutChecksums++
	}
	return nil
}

// readObjects returns the outcome of reading each of a segment's objects, by key. Without the manifest, the others cannot be read.
func (v *verifier) readObjects(ctx context.Context, s *archive.Segment) (faults map[string]error, records int64) {
	manifestErr := s.Err
	if manifestErr == nil {
		// Opening an empty range checks what Describe could not: the data key, and the places of the chunks and indexes.
		_, manifestErr = v.archive.Reader.Open(ctx, v.archive.Log, s.Name, 0, 0)
	}
	if manifestErr != nil {
		return map[string]error{s.Manifest(): manifestErr}, 0
	}
	indexed, records, logErr := v.checkLog(ctx, s)
	indexesErr := v.checkIndexes(ctx, s, indexed)
	return map[string]error{s.Log(): logErr, s.Indexes(): indexesErr}, records
}

// checkLog checks each batch's CRC and offsets, and counts the records.
func (v *verifier) checkLog(ctx context.Context, s *archive.Segment) (indexed indexedBatches, records int64, err error) {
	reader := v.archive.Reader
	offsetIndex, _ := reader.Index(ctx, v.archive.Log, s.Name, segment.OffsetIndex) // checkIndexes reports its faults.
	indexed = indexedBatches{}
	for position := range batch.Positions(offsetIndex) {
		indexed[position] = noBatch
	}

	cursor, err := reader.Seek(ctx, v.archive.Log, s.Name, 0, s.About.Size)
	if err != nil {
		return nil, 0, err
	}
	previousEnd := s.Start
	for {
		position := cursor.Position()
		header, err := cursor.Header(ctx)
		if err != nil {
			return nil, 0, err
		}
		if header == nil {
			return indexed, records, nil
		}
		b, err := cursor.Checked(ctx, header)
		if err != nil {
			return nil, 0, err
		}
		if b.BaseOffset() < previousEnd || b.EndOffset() > s.About.End {
			return nil, 0, s.MisplacedBatchError(b, position)
		}

		previousEnd = b.EndOffset()
		if indexed[position] == noBatch {
			indexed[position] = b.BaseOffset() - s.Start
		}
		if !b.Control() {
			records += b.Count()
		}
	}
}

// checkIndexes returns the first fault in a segment's indexes. indexed is nil if the log could not be read.
func (v *verifier) checkIndexes(ctx context.Context, s *archive.Segment, indexed indexedBatches) error {
	for index := range segment.IndexCount {
		check := func(data []byte) (struct{}, error) { return struct{}{}, checkIndex(s, index, data, indexed) }
		if _, err := archive.ParseIndex(ctx, v.archive, s, index, check); err != nil {
			return err
		}
	}
	return nil
}

func checkIndex(s *archive.Segment, index segment.Index, data []byte, indexed indexedBatches) (err error) {
	offsetCount := s.About.End - s.Start
	switch index {
	case segment.OffsetIndex:
		batchAt := func(position int64) (int64, bool) { return indexed[position], indexed[position] != noBatch }
		err = batch.CheckOffsetIndex(data, offsetCount, batchAt)
	case segment.TimeIndex:
		err = batch.CheckTimeIndex(data, offsetCount, s.About.MaxTimestamp)
	case segment.ProducerSnapshot:
		_, err = batch.LastStableOffset(data, 0)
	case segment.LeaderEpochIndex:
		_, err = batch.ParseHistory(data)
	case segment.TransactionIndex:
		err = checkTransactionIndex(s, data)
	}
	return err
}

func checkTransactionIndex(s *archive.Segment, data []byte) error {
	aborts, err := batch.ParseAborts(data)
	for _, abort := range aborts {
		if abort.Last < s.Start || abort.Last >= s.About.End || abort.First > abort.Last {
			return errors.New("it lists a transaction that does not end in this segment")
		}
	}
	return err
}
