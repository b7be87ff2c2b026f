package batch

// This file is for batches that are copied from another cluster, where they got their offsets.

import (
	"bytes"
	"errors"
	"fmt"
)

// LeaderEpoch returns the epoch of the leader that gave the batch its offsets.
func (b Batch) LeaderEpoch() int32 { return int32(be.Uint32(b[leaderEpochAt:])) }

// ErrOldFormat is the cause when records are in a format from before Kafka 0.11.
var ErrOldFormat = errors.New("records have a format from before Kafka 0.11")

// Split verifies and returns the batches in a fetch response. As Kafka's consumers do, it drops a last one that is cut short.
// Beside an error it returns the batches before the one that caused it.
func Split(data []byte) (batches []Batch, err error) {
	for len(data) > magicAt {
		if data[magicAt] < currentMagic {
			return batches, fmt.Errorf("at offset %d, %w", Batch(data).BaseOffset(), ErrOldFormat)
		}
		if Batch(data).Size() > int64(len(data)) {
			break
		}
		var b Batch
		b, data, err = Cut(data)
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return batches, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}

// The key of a control batch's record is a version and then its type, of which this is the one that aborts.
var abortKey = []byte{0, 0, 0, 0}

// Aborts reports whether a control batch aborts its transaction. One that compaction has emptied does not.
func (b Batch) Aborts() (aborts bool, err error) {
	err = b.Records(func(r Record) error {
		aborts = bytes.Equal(r.Key, abortKey)
		return nil
	})
	return aborts, err
}

// Contradicts reports whether two batches cannot both have been in one log, even if compaction came between them.
// It needs only their headers.
func (b Batch) Contradicts(other Batch) bool {
	switch {
	case b.EndOffset() <= other.BaseOffset(), other.EndOffset() <= b.BaseOffset():
		return false
	case b.BaseOffset() != other.BaseOffset(), b.Offsets() != other.Offsets(), b.Producer() != other.Producer():
		return true
	case b.Count() != other.Count(), b[flagsAt] != other[flagsAt]:
		// Compaction removes records and sets the flag of the delete horizon, and either changes the CRC.
		return false
	default:
		return be.Uint32(b[crcAt:]) != be.Uint32(other[crcAt:])
	}
}
