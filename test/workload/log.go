// Package workload makes the data that tests write: values, record batches, logs and whole topics.
// Values depend only on a seed or an offset, so a test can check what it reads without keeping what it wrote.
package workload

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"strconv"
)

// Value returns size bytes of text that compress about as well as JSON logs. It depends on the seed alone.
func Value(seed uint64, size int) []byte {
	random := rand.New(rand.NewPCG(seed, 1))
	value := make([]byte, 0, size+128)
	for len(value) < size {
		value = append(value, `{"level":"info","service":"checkout","user":`...)
		value = strconv.AppendUint(value, random.Uint64N(100000), 10)
		value = append(value, `,"trace":"`...)
		value = strconv.AppendUint(value, random.Uint64(), 16)
		value = append(value, `","message":"order accepted"}`...)
	}
	return value[:size]
}

// NewLog returns an endless Kafka log of uncompressed batches, of one record each.
func NewLog(seed uint64) io.Reader { return &logReader{seed: seed} }

// The sizes of the values in a log from NewLog.
const (
	firstValueSize = 200
	laterValueSize = 16 << 10
)

type logReader struct {
	seed       uint64
	nextOffset uint64
	// unread is what remains of the current batch.
	unread []byte
}

func (l *logReader) Read(p []byte) (int, error) {
	if len(l.unread) == 0 {
		l.unread = l.nextBatch()
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

func (l *logReader) nextBatch() []byte {
	size := laterValueSize
	if l.nextOffset == 0 {
		size = firstValueSize
	}
	value := Value(l.seed<<20+l.nextOffset, size)
	batch := Batch{Producer: -1, Values: [][]byte{value}}.Bytes()

	// A batch begins with its base offset, which the CRC does not cover.
	binary.BigEndian.PutUint64(batch, l.nextOffset)
	l.nextOffset++
	return batch
}
