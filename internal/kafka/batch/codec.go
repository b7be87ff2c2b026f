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
	// MaxUnpacked is the most that a batch's records may decompress to.
	// They are read as a stream, so this bounds time and not memory.
	MaxUnpacked = 1 << 30
	// maxWindow is how far back zstd and snappy may refer, which is what their decoders must keep in memory.
	// It is also the most that libzstd, and so Kafka, accepts by default.
	maxWindow = 128 << 20
	// maxOrdinarySize is the most that an ordinary batch decompresses to.
	maxOrdinarySize = 16 << 20
	// streamBufferSize is how much is decompressed at a time.
	streamBufferSize = 64 << 10
)

// ErrTooLarge means that records decompress to more than MaxUnpacked.
var ErrTooLarge = fmt.Errorf("the records decompress to more than %d bytes", MaxUnpacked)

// A decoderPool bounds how many batches are decompressed at once, and so the memory of their decoders.
//
// A batch does not say how large it will be. Each begins in the ordinary pool. One that outgrows it gives up
// its slot and begins again in the large pool, so that however many huge batches
// arrive, ordinary ones do not wait for them.
type decoderPool struct {
	slots         chan struct{}
	limit         int64
	decompressors sync.Pool
}

func newDecoderPool(slots int, limit int64) *decoderPool {
	return &decoderPool{
		slots:         make(chan struct{}, slots),
		limit:         limit,
		decompressors: sync.Pool{New: func() any { return &decompressor{buffer: make([]byte, streamBufferSize)} }},
	}
}

var (
	ordinaryPool = newDecoderPool(min(runtime.GOMAXPROCS(0), 8), maxOrdinarySize)
	largePool    = newDecoderPool(min(max(runtime.GOMAXPROCS(0)/4, 1), 2), MaxUnpacked)
)

// withRecords gives use a reader of the batch's records. It may call use a second time, with a reader that begins again.
func (b Batch) withRecords(use func(*recordReader) error) error {
	if b.Codec() == None {
		return use(&recordReader{window: b[HeaderSize:]})
	}
	err := ordinaryPool.decompress(b, use)
	if errors.Is(err, ErrTooLarge) {
		err = largePool.decompress(b, use)
	}
	return err
}

func (p *decoderPool) decompress(b Batch, use func(*recordReader) error) error {
	p.slots <- struct{}{}
	defer func() { <-p.slots }()
	d := p.decompressors.Get().(*decompressor)
	defer p.decompressors.Put(d)
	source, err := d.open(b.Codec(), b[HeaderSize:], p.limit)
	if err != nil {
		return decompressError(err)
	}
	return use(&recordReader{source: source, buffer: d.buffer, allowance: p.limit})
}

func decompressError(err error) error {
	if errors.Is(err, ErrTooLarge) {
		return err
	}
	return fmt.Errorf("decompress the records: %w", err)
}

// A decompressor keeps its buffer and its decoders from one batch to the next.
type decompressor struct {
	buffer []byte
	gzip   gzip.Reader
	snappy snappyReader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// open returns a stream of what compressed decompresses to. Where a codec states its size, more than limit is refused at once.
func (d *decompressor) open(codec Codec, compressed []byte, limit int64) (io.Reader, error) {
	source := bytes.NewReader(compressed)
	switch codec {
	case Gzip:
		return &d.gzip, d.gzip.Reset(source)
	case Snappy:
		d.snappy.reset(compressed, limit)
		return &d.snappy, nil
	case LZ4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(source)
		return d.lz4, nil
	case Zstd:
		if d.zstd == nil {
			decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
			if err != nil {
				return nil, err
			}
			d.zstd = decoder
		}
		return d.zstd, d.zstd.Reset(source)
	default:
		return nil, fmt.Errorf("there is no codec %d", codec)
	}
}
