package repack

import (
	"fmt"
	"slices"
	"sync"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// bufferSize is how much is gathered for one write to a scratch file, or one read from it.
const bufferSize = 256 << 10

// A sink takes the batches of one slot after another. It gathers those that are neighbours in a draft into one write.
type sink struct {
	// pending is to be written to draft at position.
	pending  []byte
	draft    *draft
	position int64
	// err is the first failure to write.
	err error

	slot *slot
	// end is the offset after the last batch of the slot that was not past its extent.
	end int64
}

// sinkBuffers keeps the buffers of sinks, which grow to the largest batch, from one object to the next.
var sinkBuffers = sync.Pool{New: func() any { return new([]byte) }}

// begin empties a slot, and makes it the one that is filled.
func (k *sink) begin(s *slot) {
	s.size = 0
	s.blocks = s.blocks[:0]
	k.slot = s
	k.end = s.extent.Base
}

// space returns the memory to read the next batch into, so that it need not be copied again.
func (k *sink) space(size int64) batch.Batch {
	s := k.slot
	pending := int64(len(k.pending))
	follows := k.draft == s.in.draft && k.position+pending == s.position+s.size
	if !follows || pending+size > bufferSize {
		k.flush()
		k.draft = s.in.draft
		k.position = s.position + s.size
	}
	k.pending = slices.Grow(k.pending, int(size))
	return k.pending[len(k.pending):][:size]
}

// add takes the batch that is in the last space. It must have been verified, or be so before the slot is used.
func (k *sink) add(b batch.Batch) error {
	s := k.slot
	switch {
	case b.BaseOffset() >= s.extent.End, b.EndOffset() <= s.extent.Base:
		// After a restore, a run or a segment may begin before its extent, and go on past it with records that were given up.
		return nil
	case b.BaseOffset() < k.end, b.EndOffset() <= b.BaseOffset():
		return damaged(s, fmt.Errorf("a batch at offset %d follows offset %d", b.BaseOffset(), k.end-1))
	case s.size+b.Size() > s.room():
		return damaged(s, fmt.Errorf("the batch at offset %d ends after them", b.BaseOffset()))
	}
	k.end = b.EndOffset()
	if b.EndOffset() <= s.in.LogStartOffset {
		return nil
	}

	s.blocks = pack.AppendToBlocks(s.blocks, s.position+s.size-s.in.position, b)
	s.size += b.Size()
	k.pending = k.pending[:len(k.pending)+len(b)]
	return nil
}

// finish checks that the slot has got all its extent's offsets.
func (k *sink) finish() error {
	if want := k.slot.extent.End; k.end != want {
		return damaged(k.slot, fmt.Errorf("its records end at offset %d, not %d", k.end, want))
	}
	return nil
}

func (k *sink) flush() {
	if len(k.pending) > 0 && k.err == nil {
		k.draft.writing.Lock()
		_, k.err = k.draft.file.WriteAt(k.pending, k.position)
		k.draft.writing.Unlock()
	}
	k.pending = k.pending[:0]
}

// damaged returns the error for an extent whose bytes are not what they should be.
func damaged(s *slot, cause error) error {
	e := s.extent
	return store.Errorf(store.Corrupt, "%s is damaged in the %d bytes at %d: %w", describeObject(e), e.Size, e.Position, cause)
}
