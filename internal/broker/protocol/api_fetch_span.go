package protocol

import (
	"hash/crc32"
	"io"
	"net"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A span is the records of one partition in a Fetch response that a recordSender is sending.
type span struct {
	// position is where in the response's framing the records belong.
	position  int
	partition topic.Partition
	committed bool

	// size, sent and data all count from the start of the batch that holds offset.
	offset int64
	size   int64
	sent   int64
	// data is nil unless the records are loaded. After a reload it may stop short of size.
	data [][]byte
	// unsent is the part of data from sent up to size.
	unsent net.Buffers

	// Once records have been dropped, a checksum proves that those loaded in their place are the same.
	// wantChecksum covers what was unsent at the first drop, and checksum what has been sent since.
	everDropped  bool
	wantChecksum uint32
	checksum     uint32
}

func newSpan(position int, read *partitionlog.Read) *span {
	s := &span{position: position, partition: read.Partition, committed: read.Committed, offset: read.Offset, size: read.Size}
	s.fill(read.Data)
	return s
}

func (s *span) isLoaded() bool { return s.data != nil }

// fill gives the span its batches, which begin with the one that holds its offset.
func (s *span) fill(data [][]byte) {
	s.data = data
	s.unsent = nil

	rest := net.Buffers(slices.Clone(data))
	skipBytes(&rest, s.sent)
	missing := s.size - s.sent
	for missing > 0 && len(rest) > 0 {
		piece := takePiece(&rest, missing)
		s.unsent = append(s.unsent, piece)
		missing -= int64(len(piece))
	}
}

// nextPiece returns up to limit unsent bytes, and counts them as sent. It returns none if they are not loaded.
func (s *span) nextPiece(limit int64) []byte {
	piece := takePiece(&s.unsent, limit)
	s.sent += int64(len(piece))
	if s.everDropped {
		s.checksum = crc32.Update(s.checksum, store.Castagnoli, piece)
	}
	return piece
}

// drop frees the span's data, and moves its start to the first batch that has not been sent in full.
func (s *span) drop() {
	if !s.everDropped {
		s.everDropped = true
		for _, piece := range s.unsent {
			s.wantChecksum = crc32.Update(s.wantChecksum, store.Castagnoli, piece)
		}
	}

	rest := net.Buffers(slices.Clone(s.data))
	header := make(batch.Batch, batch.HeaderSize)
	for {
		_, err := io.ReadFull(&rest, header)
		if err != nil || header.Size() > s.sent {
			break
		}
		skipBytes(&rest, header.Size()-batch.HeaderSize)
		s.offset = header.EndOffset()
		s.size -= header.Size()
		s.sent -= header.Size()
	}

	s.data = nil
	s.unsent = nil
}

// takePiece removes and returns up to limit bytes of the first piece.
func takePiece(pieces *net.Buffers, limit int64) []byte {
	if len(*pieces) == 0 {
		return nil
	}

	first := (*pieces)[0]
	if int64(len(first)) > limit {
		(*pieces)[0] = first[limit:]
		return first[:limit]
	}
	*pieces = (*pieces)[1:]
	return first
}

// skipBytes removes the first n bytes of pieces.
func skipBytes(pieces *net.Buffers, n int64) {
	for n > 0 && len(*pieces) > 0 {
		n -= int64(len(takePiece(pieces, n)))
	}
}
