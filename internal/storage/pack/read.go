package pack

import (
	"bytes"
	"context"
	"io"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// indexGuess is how much of a pack's end is read in the hope that it holds the index. That of a thousand runs fits.
const indexGuess = 64 << 10

// ReadIndex downloads the index of a pack of a known size, with one request or two. It does not retry.
func ReadIndex(ctx context.Context, bucket store.Bucket, key string, packSize int64) (Index, error) {
	tail, err := readTail(ctx, bucket, key, packSize, indexGuess)
	if err != nil {
		return Index{}, err
	}
	size, err := IndexSize(tail)
	if err != nil {
		return Index{}, err
	}
	if size > int64(len(tail)) {
		tail, err = readTail(ctx, bucket, key, packSize, size)
		if err != nil {
			return Index{}, err
		}
	}
	return ParseIndex(tail, packSize)
}

func readTail(ctx context.Context, bucket store.Bucket, key string, packSize, size int64) ([]byte, error) {
	size = min(size, packSize)
	if size == 0 {
		return nil, nil
	}
	object, err := bucket.Get(ctx, key, packSize-size, size)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	tail := make([]byte, min(size, object.Length))
	_, err = io.ReadFull(object, tail)
	return tail, err
}

// History returns the leader epochs of the run's offsets.
func (r Run) History() batch.EpochHistory {
	history := make(batch.EpochHistory, len(r.Epochs))
	for i, epoch := range r.Epochs {
		history[i] = batch.Epoch(epoch)
	}
	return history
}

// AbortedTransactions returns the run's Aborts.
func (r Run) AbortedTransactions() (aborts []batch.AbortedTransaction) {
	for _, abort := range r.Aborts {
		aborts = append(aborts, batch.AbortedTransaction(abort))
	}
	return aborts
}

// Check reads the run's batches and its table from body, checks all that can be checked, and counts the records.
// It returns an error of the class store.Corrupt for damage, and any error of body as it is.
func (r Run) Check(body io.Reader) (records int64, err error) {
	var table TableBuilder
	b := make(batch.Batch, batch.HeaderSize)
	end := r.Base
	for table.Size() < r.Size {
		damaged := func(why string) error {
			return store.Errorf(store.Corrupt, "the batch at byte %d %s", r.Position+table.Size(), why)
		}
		left := r.Size - table.Size()
		if left < batch.HeaderSize {
			return 0, damaged("is cut short")
		}
		b = b[:batch.HeaderSize]
		if _, err := io.ReadFull(body, b); err != nil {
			return 0, err
		}
		size := b.Size()
		if size < batch.HeaderSize || size > left {
			return 0, damaged("has the wrong length")
		}
		b = slices.Grow(b, int(size)-len(b))[:size]
		if _, err := io.ReadFull(body, b[batch.HeaderSize:]); err != nil {
			return 0, err
		}
		if b.Verify() != nil {
			return 0, damaged("does not match its CRC")
		}
		if b.BaseOffset() < end || b.EndOffset() > r.End {
			return 0, damaged("has offsets that do not belong there")
		}
		end = b.EndOffset()
		table.Add(b)
		if !b.Control() {
			records += b.Count()
		}
	}

	stored := make([]byte, TableSize(r.Size))
	if _, err := io.ReadFull(body, stored); err != nil {
		return 0, err
	}
	if !bytes.Equal(stored, table.Encode(r.Position)) {
		return 0, store.Errorf(store.Corrupt, "the batches at byte %d do not match their table", r.Position)
	}
	return records, nil
}
