// Package workload makes seeded data, and drives Kafka with it.
package workload

import (
	"encoding/binary"
	"hash/crc32"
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
func NewLog(seed uint64) io.Reader { return &log{seed: seed} }

type log struct {
	seed   uint64
	offset uint64
	rest   []byte
}

func (l *log) Read(p []byte) (int, error) {
	if len(l.rest) == 0 {
		size := 200
		if l.offset > 0 {
			size = 16 << 10
		}
		l.rest = batch(l.offset, Value(l.seed<<20+l.offset, size))
		l.offset++
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}

func batch(offset uint64, value []byte) []byte {
	const headerSize = 61
	record := binary.AppendVarint([]byte{0, 0, 0, 1}, int64(len(value))) // attributes, two deltas, no key
	record = append(append(record, value...), 0)                         // no headers
	b := append(binary.AppendVarint(make([]byte, headerSize), int64(len(record))), record...)
	binary.BigEndian.PutUint64(b, offset)
	binary.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
	b[16] = 2 // magic
	for i := 43; i < 57; i++ {
		b[i] = 0xff // no producer
	}
	binary.BigEndian.PutUint32(b[57:], 1)
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}
