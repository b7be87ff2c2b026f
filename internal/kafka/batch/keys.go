package batch

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
)

// A KeyDigest stands for a key of any length. Compaction takes two keys with one digest for the same, and removes the
// records of one of them. So it is half of a SHA-256, with a salt that no producer knows. It means nothing to another process.
type KeyDigest [16]byte

var keySalt = []byte(rand.Text())

// A KeyedRecord is what compaction needs to know of a record.
type KeyedRecord struct {
	Offset, Timestamp int64
	HasKey            bool
	Key               KeyDigest
	// Tombstone says that it has a key, and a null value.
	Tombstone bool
}

// compactionPool keeps compaction out of the slots that producers wait for. No batch outgrows it, so none is begun twice.
var compactionPool = newDecoderPool(2, MaxUnpacked)

// Keys visits the batch's records in order, and fails unless they fill it exactly.
// Its memory does not depend on the sizes of keys or values.
func (b Batch) Keys(visit func(KeyedRecord) error) error {
	hasher := keyHasher{hash: sha256.New()}
	return b.streamRecords(func(reader *recordReader, _ int64) error {
		head := reader.head()
		record := KeyedRecord{Offset: b.BaseOffset() + head.offsetDelta, Timestamp: b.baseTimestamp() + head.timestampDelta}
		if b.hasAppendTime() {
			record.Timestamp = b.MaxTimestamp()
		}
		if keyLength := reader.varint(maxVarint); keyLength != nullLength {
			record.HasKey = true
			record.Key = hasher.digest(reader, keyLength)
		}
		valueLength := reader.varint(maxVarint)
		record.Tombstone = record.HasKey && valueLength == nullLength
		reader.take(reader.left)
		if reader.err != nil {
			return reader.err
		}
		return visit(record)
	})
}

// streamRecords calls next once for each record, with its place in the batch. next must read all of that record.
func (b Batch) streamRecords(next func(reader *recordReader, index int64) error) error {
	readAll := func(reader *recordReader) error {
		for index := range b.Count() {
			err := next(reader, index)
			if errors.Is(err, errMalformed) {
				return fmt.Errorf("record %d is %w", index, err)
			}
			if err != nil {
				return err
			}
		}
		return reader.finish()
	}
	if b.Codec() == None {
		return readAll(&recordReader{window: b[HeaderSize:]})
	}
	return compactionPool.decompress(b, readAll)
}

type keyHasher struct {
	hash hash.Hash
	sum  [sha256.Size]byte
}

func (h *keyHasher) digest(reader *recordReader, keyLength int64) KeyDigest {
	h.hash.Reset()
	h.hash.Write(keySalt)
	reader.copyTo(h.hash, keyLength)
	return KeyDigest(h.hash.Sum(h.sum[:0]))
}

// nullLength is the length of a key or a value that is null.
const nullLength = -1

// A recordHead is the fields of a record that come before its key.
type recordHead struct {
	attributes                  byte
	timestampDelta, offsetDelta int64
}

// head begins the next record, and reads up to its key.
func (r *recordReader) head() (head recordHead) {
	r.beginRecord(0)
	if attributes := r.take(1); len(attributes) > 0 {
		head.attributes = attributes[0]
	}
	head.timestampDelta = r.varint(maxVarlong)
	head.offsetDelta = r.varint(maxVarint)
	return head
}

// copyTo writes the next n bytes of the current record to w, a window at a time.
func (r *recordReader) copyTo(w io.Writer, n int64) {
	if n < 0 || n > r.left {
		r.fail(errMalformed)
	}
	for n > 0 && r.err == nil {
		r.fill(1)
		if len(r.window) == 0 {
			r.fail(errMalformed)
			return
		}
		part := r.take(min(n, int64(len(r.window))))
		n -= int64(len(part))
		if _, err := w.Write(part); err != nil {
			r.fail(err)
		}
	}
}
