package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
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

// MaxUnpacked is the most that a batch's records may decompress to.
const MaxUnpacked = 64 << 20

// ErrTooLarge means that records decompress to more than MaxUnpacked.
var ErrTooLarge = fmt.Errorf("the records decompress to more than %d bytes", MaxUnpacked)

// An unpacker keeps its buffer and its decoders from one batch to the next.
type unpacker struct {
	out  bytes.Buffer
	gzip gzip.Reader
	lz4  *lz4.Reader
	zstd *zstd.Decoder
}

var (
	unpackers = sync.Pool{New: func() any { return new(unpacker) }}
	// unpacking bounds the memory of all decompression together.
	unpacking = make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))
)

// withRecords gives use the batch's records, uncompressed. It must not keep them.
func (b Batch) withRecords(use func([]byte) error) error {
	if b.Codec() == None {
		return use(b[HeaderSize:])
	}
	unpacking <- struct{}{}
	defer func() { <-unpacking }()
	u := unpackers.Get().(*unpacker)
	defer unpackers.Put(u)
	u.out.Reset()
	if err := u.unpack(b.Codec(), b[HeaderSize:]); errors.Is(err, ErrTooLarge) {
		return err
	} else if err != nil {
		return fmt.Errorf("decompress the records: %w", err)
	}
	return use(u.out.Bytes())
}

func (u *unpacker) unpack(codec Codec, packed []byte) (err error) {
	var reader io.Reader
	switch source := bytes.NewReader(packed); codec {
	case Snappy:
		return u.unpackSnappy(packed)
	case Gzip:
		reader, err = &u.gzip, u.gzip.Reset(source)
	case LZ4:
		if u.lz4 == nil {
			u.lz4 = lz4.NewReader(nil)
		}
		u.lz4.Reset(source)
		reader = u.lz4
	case Zstd:
		if u.zstd == nil {
			if u.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20)); err != nil {
				return err
			}
		}
		reader, err = u.zstd, u.zstd.Reset(source)
	default:
		err = fmt.Errorf("there is no codec %d", codec)
	}
	if err != nil {
		return err
	}
	if _, err = u.out.ReadFrom(io.LimitReader(reader, MaxUnpacked+1)); u.out.Len() > MaxUnpacked {
		return ErrTooLarge
	}
	return err
}

// unpackSnappy reads one raw block, or the framed blocks that Java writes.
func (u *unpacker) unpackSnappy(packed []byte) error {
	const framingHeader = 16
	if len(packed) < framingHeader || !bytes.HasPrefix(packed, []byte("\x82SNAPPY\x00")) {
		return u.snappyBlock(packed)
	}
	for packed = packed[framingHeader:]; len(packed) > 0; {
		if len(packed) < 4 || int64(be.Uint32(packed)) > int64(len(packed)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + be.Uint32(packed)
		if err := u.snappyBlock(packed[4:end]); err != nil {
			return err
		}
		packed = packed[end:]
	}
	return nil
}

func (u *unpacker) snappyBlock(block []byte) error {
	size, err := snappy.DecodedLen(block)
	if err != nil {
		return err
	}
	if size > MaxUnpacked-u.out.Len() {
		return ErrTooLarge
	}
	u.out.Grow(size)
	// The lax decoder also takes S2, which Kafka's clients cannot read.
	plain, err := snappy.DecodeStrict(slices.Clip(u.out.AvailableBuffer()[:size]), block)
	u.out.Write(plain)
	return err
}
