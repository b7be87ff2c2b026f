package wal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A StoredFrame is what a frame in a file says of itself.
type StoredFrame struct {
	// Description is nil for a frame of version 1.
	Description *Description
	Batches     []StoredBatch
	// End is where the frame ends in its file.
	End int64
}

// A StoredBatch is a batch of a frame, without its records.
type StoredBatch struct {
	Partition topic.Partition
	Position  int64
	// Header is nil if the batch is damaged, and Damage then says how.
	Header batch.Batch
	Damage error
}

// Verify reads a file of this size, and fails at its first damaged frame.
func Verify(file io.Reader, size int64) error {
	return ScanFrames(file, 0, size, func(frame StoredFrame) error {
		for _, b := range frame.Batches {
			if b.Damage != nil {
				return b.Damage
			}
		}
		return nil
	})
}

// ScanFrames visits the frames of a file of this size. The reader begins at position, where a frame begins.
// It goes on past a damaged batch, but fails at a damaged header, after which the frames cannot be told apart.
func ScanFrames(file io.Reader, position, size int64, visit func(StoredFrame) error) error {
	s := frameScanner{file: file, position: position, size: size}
	for s.position < size {
		start := s.position
		frame, err := s.readFrame()
		if err == nil {
			err = visit(frame)
		}
		if err != nil {
			return fmt.Errorf("the frame at byte %d: %w", start, err)
		}
	}
	return nil
}

// A frameScanner reads through a file, and keeps its buffers from one frame to the next.
type frameScanner struct {
	file           io.Reader
	size, position int64
	header, batch  []byte
}

func (s *frameScanner) readFrame() (frame StoredFrame, err error) {
	entries, description, err := s.readHeader()
	if err != nil {
		return frame, err
	}
	if description != nil {
		frame.Description, err = parseDescription(description)
		if err != nil {
			return frame, err
		}
	}

	for entry := range slices.Chunk(entries, entrySize) {
		b := StoredBatch{Partition: topic.Partition(be.Uint64(entry)), Position: s.position}
		s.batch, err = s.appendNext(s.batch[:0], int64(be.Uint32(entry[batchSizeAt:])))
		if err != nil {
			return frame, err
		}
		b.Damage = verifyBatch(s.batch)
		if b.Damage == nil {
			b.Header = bytes.Clone(s.batch[:batch.HeaderSize])
		}
		frame.Batches = append(frame.Batches, b)
	}
	frame.End = s.position
	return frame, nil
}

// readHeader reads and checks the next frame's header. description is nil for version 1.
func (s *frameScanner) readHeader() (entries, description []byte, err error) {
	s.header, err = s.appendNext(s.header[:0], int64(entriesAt))
	if err != nil {
		return nil, nil, err
	}
	frameVersion := s.header[versionAt]
	count := be.Uint32(s.header[countAt:])
	if string(s.header[:versionAt]) != magic || frameVersion < 1 || frameVersion > version || count > maxEntries {
		return nil, nil, fmt.Errorf("it has no header of version 1 to %d", version)
	}

	s.header, err = s.appendNext(s.header, int64(count)*entrySize)
	if err != nil {
		return nil, nil, err
	}
	entriesEnd := len(s.header)
	if frameVersion > 1 {
		description, err = s.readDescription()
		if err != nil {
			return nil, nil, err
		}
	}

	if be.Uint32(s.header[crcAt:]) != headerCRC(s.header) {
		return nil, nil, errors.New("its header does not match its checksum")
	}
	return s.header[entriesAt:entriesEnd], description, nil
}

func (s *frameScanner) readDescription() (description []byte, err error) {
	sizeAt := len(s.header)
	s.header, err = s.appendNext(s.header, descriptionSizeSize)
	if err != nil {
		return nil, err
	}
	s.header, err = s.appendNext(s.header, int64(be.Uint32(s.header[sizeAt:])))
	if err != nil {
		return nil, err
	}
	return s.header[sizeAt+descriptionSizeSize:], nil
}

func verifyBatch(data []byte) error {
	b, rest, err := batch.Cut(data)
	if err != nil || len(rest) > 0 {
		return errors.New("a record batch has the wrong length")
	}
	return b.Verify()
}

// appendNext appends the file's next n bytes to buffer.
func (s *frameScanner) appendNext(buffer []byte, n int64) ([]byte, error) {
	if n > s.size-s.position {
		return nil, errors.New("it runs past the file's end")
	}
	from := len(buffer)
	buffer = slices.Grow(buffer, int(n))[:from+int(n)]
	_, err := io.ReadFull(s.file, buffer[from:])
	s.position += n
	return buffer, err
}
