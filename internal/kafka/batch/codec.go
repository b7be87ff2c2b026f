package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A Codec is a way of compressing a batch's records.
type Codec int

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

const (
	// MaxUnpacked is the most that a batch's records may decompress to. They are read as a stream, so it bounds time and not memory.
	MaxUnpacked = 1 << 30
	// maxWindow is how far back zstd and snappy may refer, which is what their decoders must keep in memory.
	// It is also the most that libzstd, and so Kafka, accepts by default.
	maxWindow = 128 << 20
	// maxOrdinary is the most that an ordinary batch decompresses to.
	maxOrdinary = 16 << 20
	// streamBuffer is how much is decompressed at a time.
	streamBuffer = 64 << 10
)

// ErrTooLarge means that records decompress to more than MaxUnpacked.
var ErrTooLarge = fmt.Errorf("the records decompress to more than %d bytes", MaxUnpacked)

// A lane bounds how many batches are decompressed at once, and so the memory of their decoders.
//
// A batch does not say how large it will be. Each begins in the ordinary lane. One that outgrows it gives up
// its slot and begins again in the large lane, so that however many huge batches arrive, ordinary ones do not wait for them.
type lane struct {
	slots     chan struct{}
	limit     int64
	unpackers sync.Pool
}

func newLane(slots int, limit int64) *lane {
	return &lane{
		slots:     make(chan struct{}, slots),
		limit:     limit,
		unpackers: sync.Pool{New: func() any { return &unpacker{buffer: make([]byte, streamBuffer)} }},
	}
}

var (
	ordinaryLane = newLane(min(runtime.GOMAXPROCS(0), 8), maxOrdinary)
	largeLane    = newLane(min(max(runtime.GOMAXPROCS(0)/4, 1), 2), MaxUnpacked)
)

// withRecords gives use a reader of the batch's records. It may call use a second time, with a reader that begins again.
func (b Batch) withRecords(use func(*recordReader) error) error {
	if b.Codec() == None {
		return use(&recordReader{window: b[HeaderSize:]})
	}
	err := ordinaryLane.unpack(b, use)
	if errors.Is(err, ErrTooLarge) {
		err = largeLane.unpack(b, use)
	}
	return err
}

func (l *lane) unpack(b Batch, use func(*recordReader) error) error {
	l.slots <- struct{}{}
	defer func() { <-l.slots }()
	u := l.unpackers.Get().(*unpacker)
	defer l.unpackers.Put(u)
	source, err := u.open(b.Codec(), b[HeaderSize:], l.limit)
	if err != nil {
		return unpackFailure(err)
	}
	return use(&recordReader{source: source, buffer: u.buffer, allowance: l.limit})
}

func unpackFailure(err error) error {
	if errors.Is(err, ErrTooLarge) {
		return err
	}
	return fmt.Errorf("decompress the records: %w", err)
}

// An unpacker keeps its buffer and its decoders from one batch to the next.
type unpacker struct {
	buffer []byte
	gzip   gzip.Reader
	snappy snappyReader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// open returns a stream of what packed decompresses to. Where a codec states its size, more than limit is refused at once.
func (u *unpacker) open(codec Codec, packed []byte, limit int64) (io.Reader, error) {
	source := bytes.NewReader(packed)
	switch codec {
	case Gzip:
		return &u.gzip, u.gzip.Reset(source)
	case Snappy:
		u.snappy.reset(packed, limit)
		return &u.snappy, nil
	case LZ4:
		if u.lz4 == nil {
			u.lz4 = lz4.NewReader(nil)
		}
		u.lz4.Reset(source)
		return u.lz4, nil
	case Zstd:
		if u.zstd == nil {
			decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
			if err != nil {
				return nil, err
			}
			u.zstd = decoder
		}
		return u.zstd, u.zstd.Reset(source)
	default:
		return nil, fmt.Errorf("there is no codec %d", codec)
	}
}
