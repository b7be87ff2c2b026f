package compaction

import (
	"errors"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// A keyMap has the last offset of each key among a range of committed records. It holds a bounded number of keys,
// at about 50 bytes each whatever their length. If it fills up, the range ends there, and the next pass goes on.
type keyMap struct {
	// end is the offset after the range.
	end      int64
	capacity int
	last     map[batch.KeyDigest]int64
}

var errMapFull = errors.New("the key map is full")

func newKeyMap(start int64, capacity int) *keyMap {
	return &keyMap{end: start, capacity: capacity, last: map[batch.KeyDigest]int64{}}
}

// add extends the range over the next batch. If not all of its keys fit, it takes as many as do and returns errMapFull.
func (m *keyMap) add(b batch.Batch, aborted bool) error {
	// An aborted record supersedes nothing, and a marker's key is no key of the topic.
	if !aborted && !b.Control() {
		if err := b.Keys(m.addRecord); err != nil {
			return err
		}
	}
	m.end = max(m.end, b.EndOffset())
	return nil
}

func (m *keyMap) addRecord(record batch.KeyedRecord) error {
	if record.Offset < m.end || !record.HasKey {
		return nil
	}
	if len(m.last) >= m.capacity {
		if _, known := m.last[record.Key]; !known {
			return errMapFull
		}
	}
	m.last[record.Key] = record.Offset
	m.end = record.Offset + 1
	return nil
}

// supersedes reports whether the range has a later record with the same key.
func (m *keyMap) supersedes(record batch.KeyedRecord) bool {
	return record.HasKey && m.last[record.Key] > record.Offset
}
