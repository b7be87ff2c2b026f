package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/klauspost/compress/snappy"
)

const (
	// Java frames its blocks: after a header of 16 bytes, each comes with its length. Other clients send one bare block.
	javaSnappyMagic  = "\x82SNAPPY\x00"
	javaSnappyHeader = 16
	blockLengthSize  = 4

	// snappyStep is how much of a block is decoded at a time.
	snappyStep = 4 << 20
)

// A snappyReader is a stream of what Kafka's snappy decompresses to, in either framing.
//
// A bare block holds a whole batch, and the library can only decode a block in one piece. So the library
// gets blocks of up to one step, and a larger one is decoded here, keeping only as much as it refers back to.
type snappyReader struct {
	blocks []byte // those that have not been begun
	framed bool
	limit  int64

	decoded []byte
	served  int // how much of decoded has been read

	// Only for a large block.
	elements []byte
	current  snappyElement // what is left of the one under way
	reach    int           // the farthest that a copy refers back
}

// A snappyElement is a literal, or else a copy of length bytes from offset bytes back.
type snappyElement struct {
	literal        []byte
	offset, length int64
}

func (s *snappyReader) reset(compressed []byte, limit int64) {
	*s = snappyReader{blocks: compressed, limit: limit, decoded: s.decoded[:0]}
	if len(compressed) >= javaSnappyHeader && bytes.HasPrefix(compressed, []byte(javaSnappyMagic)) {
		s.blocks = compressed[javaSnappyHeader:]
		s.framed = true
	}
}

func (s *snappyReader) Read(p []byte) (int, error) {
	for s.served == len(s.decoded) {
		if len(s.elements) > 0 || len(s.current.literal) > 0 {
			s.decodeStep()
			continue
		}
		if err := s.beginBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.decoded[s.served:])
	s.served += n
	return n, nil
}

func (s *snappyReader) nextBlock() ([]byte, error) {
	block := s.blocks
	switch {
	case len(block) == 0:
		return nil, io.EOF
	case !s.framed:
		s.blocks = nil
		return block, nil
	case len(block) < blockLengthSize || int64(be.Uint32(block)) > int64(len(block)-blockLengthSize):
		return nil, io.ErrUnexpectedEOF
	}
	end := blockLengthSize + be.Uint32(block)
	s.blocks = block[end:]
	return block[blockLengthSize:end], nil
}

func (s *snappyReader) beginBlock() error {
	block, err := s.nextBlock()
	if err != nil {
		return err
	}
	size, err := snappy.DecodedLen(block)
	if err != nil {
		return err
	}
	if int64(size) > s.limit {
		return ErrTooLarge
	}
	if size <= snappyStep {
		s.makeRoom(size)
		// The lax decoder also takes S2, which Kafka's clients cannot read.
		plain, err := snappy.DecodeStrict(s.decoded[:size:size], block)
		if err == nil {
			s.decoded = append(s.decoded, plain...)
		}
		return err
	}

	_, header := binary.Uvarint(block)
	reach, err := checkElements(block[header:], int64(size))
	if err != nil {
		return err
	}
	s.elements = block[header:]
	s.reach = int(reach)
	s.makeRoom(min(size, s.reach+max(snappyStep, s.reach/4)))
	return nil
}

// makeRoom empties decoded, and gives it a capacity of at least size.
func (s *snappyReader) makeRoom(size int) {
	if cap(s.decoded) < size {
		s.decoded = make([]byte, size)
	}
	s.decoded = s.decoded[:0]
	s.served = 0
}

// checkElements fails unless a block's elements decode to size bytes, and returns the farthest that they refer back.
func checkElements(elements []byte, size int64) (reach int64, err error) {
	var position int64
	for len(elements) > 0 {
		e, rest, ok := cutElement(elements)
		if !ok || e.offset > position {
			return 0, snappy.ErrCorrupt
		}
		position += e.length
		reach = max(reach, e.offset)
		elements = rest
	}
	if position != size {
		return 0, snappy.ErrCorrupt
	}
	if reach > maxWindow {
		return 0, fmt.Errorf("snappy refers %d bytes back, and the limit is %d", reach, maxWindow)
	}
	return reach, nil
}

// decodeStep drops what no copy can refer to any more, and decodes until the buffer is full or the block ends.
// The elements have passed checkElements.
func (s *snappyReader) decodeStep() {
	kept := s.decoded[max(0, len(s.decoded)-s.reach):]
	out := s.decoded[:0]
	out = append(out, kept...)
	s.served = len(out)
	for len(out) < cap(out) {
		if len(s.current.literal) > 0 {
			n := min(len(s.current.literal), cap(out)-len(out))
			out = append(out, s.current.literal[:n]...)
			s.current.literal = s.current.literal[n:]
			continue
		}
		e, rest, ok := cutElement(s.elements)
		if !ok {
			break
		}
		if e.literal == nil && int(e.length) > cap(out)-len(out) {
			// A copy is never split, so this one is left for the next step.
			break
		}
		s.current = e
		s.elements = rest
		if e.literal != nil {
			continue
		}
		// A copy may overlap its own output, which repeats it. Each append can take twice as much as the last.
		from := len(out) - int(e.offset)
		end := len(out) + int(e.length)
		for len(out) < end {
			n := min(len(out)-from, end-len(out))
			out = append(out, out[from:from+n]...)
		}
	}
	s.decoded = out
}

// cutElement parses the element that data begins with. The two low bits of its first byte say which kind it is.
func cutElement(data []byte) (e snappyElement, rest []byte, ok bool) {
	const literal, shortCopy, mediumCopy = 0, 1, 2
	if len(data) == 0 {
		return e, nil, false
	}
	kind := data[0] & 3
	high := int64(data[0] >> 2)
	var width int // of the little-endian number that follows
	switch kind {
	case literal:
		// A short literal has its length in high. The values 60 to 63 say that it is in the next 1 to 4 bytes.
		width = max(0, int(high)-59)
	case shortCopy:
		width = 1
	case mediumCopy:
		width = 2
	default:
		width = 4
	}
	if len(data) <= width {
		return e, nil, false
	}
	var number int64
	for i, b := range data[1 : 1+width] {
		number |= int64(b) << (8 * i)
	}
	rest = data[1+width:]

	switch kind {
	case literal:
		e.length = high + 1
		if width > 0 {
			e.length = number + 1
		}
		if e.length > int64(len(rest)) {
			return e, nil, false
		}
		e.literal = rest[:e.length]
		return e, rest[e.length:], true
	case shortCopy:
		// Three bits of high are the length, and the other three are the top of the offset.
		e.length = 4 + (high & 7)
		e.offset = (high>>3)<<8 | number
	default:
		e.length = high + 1
		e.offset = number
	}
	return e, rest, e.offset > 0
}
