package upload

import (
	"bytes"
	"context"
	"hash/crc32"
	"io"
	"os"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxParts is the most parts that S3 allows in one upload.
const maxParts = 10000

// ScanSize is how much of a File is read at a time to compute its checksums.
const ScanSize = 256 << 10

// A Source is content that can be read again from its start: a File or Chunks.
// It must stay readable until Upload returns, because every restart makes a new pass over it.
type Source interface {
	open(ctx context.Context, e *Engine) (splitter, error)
}

// A splitter makes one pass over a Source and cuts it into pieces of equal size. Only the last may be smaller.
type splitter interface {
	next(ctx context.Context) (*piece, error)
	// close is called once every piece has been freed.
	close()
}

// partSizeFor returns the part size for an object of up to size bytes. It exceeds the configured size only where
// that would make too many parts.
func (e *Engine) partSizeFor(size int64) int64 {
	smallestAllowed := (size + maxParts - 1) / maxParts
	return max(e.opts.PartSize, smallestAllowed)
}

// A File is a Source whose bytes are sent as they are, with no buffer.
type File struct {
	Data io.ReaderAt
	Size int64
	// PartSize, if it is larger than the Engine's, takes its place. That costs no memory, since no part is buffered.
	PartSize int64
	// CRC, if set, is the CRC32C of all the bytes. A File that fits in one part is then read only to be sent.
	CRC *uint32
	// Summed, if set, is given the CRC32C of each run of bytes that a pass reads, in order.
	// No run crosses a multiple of ScanSize.
	Summed func(offset, size int64, crc uint32)
}

// Bytes returns a Source that holds data.
func Bytes(data []byte) File {
	return File{Data: bytes.NewReader(data), Size: int64(len(data))}
}

func (f File) open(_ context.Context, e *Engine) (splitter, error) { //nolint:unparam // it implements Source
	return &fileSplitter{
		File:       f,
		partSize:   max(f.PartSize, e.partSizeFor(f.Size)),
		scanBuffer: make([]byte, min(f.Size, ScanSize)),
	}, nil
}

type fileSplitter struct {
	File
	partSize   int64
	offset     int64 // of the next byte to scan
	scanBuffer []byte
}

// next reads the next piece once to compute its checksum. The request reads it again from the file.
func (s *fileSplitter) next(ctx context.Context) (*piece, error) {
	size := min(s.partSize, s.Size-s.offset)
	end := s.offset + size
	part := &piece{
		data:   io.NewSectionReader(s.Data, s.offset, size),
		offset: s.offset,
		size:   size,
		last:   end == s.Size,
	}
	part.file, part.filePosition = underlyingFile(part.data)
	if s.CRC != nil && size == s.Size {
		part.crc = *s.CRC
		s.offset = end
		return part, nil
	}

	for s.offset < end {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		runSize := min(ScanSize-s.offset%ScanSize, end-s.offset)
		run := s.scanBuffer[:runSize]
		if _, err := part.ReadAt(run, s.offset-part.offset); err != nil {
			return nil, err
		}

		crc := crc32.Checksum(run, store.Castagnoli)
		part.crc = store.JoinCRC(part.crc, crc, runSize)
		if s.Summed != nil {
			s.Summed(s.offset, runSize, crc)
		}
		s.offset += runSize
	}
	return part, nil
}

func (s *fileSplitter) close() {}

// underlyingFile returns the file that data is a section of, if there is one, and where in it data begins.
func underlyingFile(data io.ReaderAt) (file *os.File, position int64) {
	if section, ok := data.(*io.SectionReader); ok {
		outer, offset, _ := section.Outer()
		file, position = underlyingFile(outer)
		return file, position + offset
	}
	file, _ = data.(*os.File)
	return file, 0
}
