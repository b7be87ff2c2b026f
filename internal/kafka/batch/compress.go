package batch

import (
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// zstdWindow is libzstd's at the level that Kafka uses by default.
	zstdWindow = 2 << 20
	// javaSnappyBlock is how much Java puts in a block, and javaSnappyVersions is the rest of its header.
	javaSnappyBlock    = 32 << 10
	javaSnappyVersions = "\x00\x00\x00\x01\x00\x00\x00\x01"
)

var compressors = sync.Pool{New: func() any { return new(compressor) }}

// A compressor keeps its encoders from one batch to the next.
// It frames each codec as Kafka's broker does, since every client has to read that.
type compressor struct {
	gzip   *gzip.Writer
	snappy snappyWriter
	lz4    *lz4.Writer
	zstd   *zstd.Encoder
}

// open returns a stream that compresses to out. It is complete once it has been closed.
func (c *compressor) open(codec Codec, out io.Writer) (io.WriteCloser, error) {
	switch codec {
	case None:
		return plainWriter{out}, nil
	case Gzip:
		if c.gzip == nil {
			c.gzip = gzip.NewWriter(nil)
		}
		c.gzip.Reset(out)
		return c.gzip, nil
	case Snappy:
		return &c.snappy, c.snappy.reset(out)
	case LZ4:
		if c.lz4 == nil {
			c.lz4 = lz4.NewWriter(nil)
		}
		c.lz4.Reset(out)
		return c.lz4, c.lz4.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case Zstd:
		if c.zstd == nil {
			encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWindow), zstd.WithEncoderCRC(false))
			if err != nil {
				return nil, err
			}
			c.zstd = encoder
		}
		c.zstd.Reset(out)
		return c.zstd, nil
	default:
		return nil, fmt.Errorf("there is no codec %d", codec)
	}
}

type plainWriter struct{ io.Writer }

func (plainWriter) Close() error { return nil }

// A snappyWriter writes snappy in Java's framing.
type snappyWriter struct {
	out            io.Writer
	plain, encoded []byte
}

func (s *snappyWriter) reset(out io.Writer) error {
	s.out = out
	s.plain = s.plain[:0]
	if s.encoded == nil {
		s.encoded = make([]byte, blockLengthSize+snappy.MaxEncodedLen(javaSnappyBlock))
	}
	_, err := io.WriteString(out, javaSnappyMagic+javaSnappyVersions)
	return err
}

func (s *snappyWriter) Write(p []byte) (written int, err error) {
	for written < len(p) {
		if len(s.plain) == javaSnappyBlock {
			if err := s.writeBlock(); err != nil {
				return written, err
			}
		}
		n := min(len(p)-written, javaSnappyBlock-len(s.plain))
		s.plain = append(s.plain, p[written:written+n]...)
		written += n
	}
	return written, nil
}

func (s *snappyWriter) Close() error { return s.writeBlock() }

func (s *snappyWriter) writeBlock() error {
	block := snappy.Encode(s.encoded[blockLengthSize:], s.plain)
	s.plain = s.plain[:0]
	framed := be.AppendUint32(s.encoded[:0], uint32(len(block)))
	_, err := s.out.Write(append(framed, block...))
	return err
}
