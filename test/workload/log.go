// Package workload makes seeded data, and drives Kafka with it.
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
		l.rest = Batch{Producer: -1, Values: [][]byte{Value(l.seed<<20+l.offset, size)}}.Bytes()
		binary.BigEndian.PutUint64(l.rest, l.offset)
		l.offset++
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}
