package protocol

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// A client is overdue when it takes longer than sendPatience over sendStep bytes of records.
	sendStep     = 1 << 20
	sendPatience = 100 * time.Millisecond
	// sendBuffer is all that an overdue client holds once its records have been dropped.
	sendBuffer = 32 << 10
	// spliceFrom is the size from which records go to the socket from where they are, without a copy.
	spliceFrom = 4 << 10
)

var sendBuffers = sync.Pool{New: func() any { return new([sendBuffer]byte) }}

// A fetchAnswer sends the answer to a Fetch, and gives up its records when a slow client keeps others from memory.
//
// A log never changes, so records that have not been sent can be dropped, and loaded again when the
// client has made room for them. The client notices nothing, and one that never reads holds nothing.
//
// While the client keeps up, records go to the socket without a copy. From the moment it does not, and
// always under TLS, they pass through a small buffer. A write that blocks then refers only to that
// buffer, and the budget can call drop from another goroutine.
type fetchAnswer struct {
	call   *call
	memory *hold
	size   int64 // of the records

	mu      sync.Mutex // guards what follows, and the spans
	framing []byte     // the answer without its records
	framed  int        // how much of framing has been sent
	spans   []*span    // those that have not been sent in full
	dropped bool       // the budget has taken the records since they were last loaded
}

// A span is the records of one partition in an answer.
type span struct {
	at        int // where in the framing they belong
	partition topic.Partition
	committed bool

	// size, sent and data count from the start of the batch that holds offset.
	offset     int64
	size, sent int64
	data       [][]byte    // nil unless loaded; may stop short of size
	unsent     net.Buffers // the part of data from sent up to size

	// Once records have been dropped, a checksum proves that those loaded in their place are the same.
	reloaded     bool
	sum, wantSum uint32
}

func newSpan(at int, r *partitionlog.Read) *span {
	s := &span{at: at, partition: r.Partition, committed: r.Committed, offset: r.Offset, size: r.Size}
	s.fill(r.Data)
	return s
}

// send writes the answer, whose records are to be put into framing.
func (a *fetchAnswer) send(framing []byte) error {
	a.framing = framing
	patience := sendPatience
	if a.call.TLS == nil {
		done, err := a.sendDirectly()
		if done || err != nil {
			return err
		}
		patience = 0
	}
	defer a.memory.arrived()
	return a.sendThroughBuffer(patience)
}

// sendDirectly writes until the answer is done or the client is overdue.
func (a *fetchAnswer) sendDirectly() (done bool, err error) {
	pieces := a.pieces()
	var sent int64
	for {
		_ = a.call.socket.SetWriteDeadline(time.Now().Add(sendPatience)) // the write reports a closed socket
		n, err := pieces.WriteTo(a.call.socket)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return true, err
		}
		sent += n
		if n < sendStep {
			break
		}
	}
	for sent > 0 {
		piece, err := a.next(int(sent))
		if err != nil {
			return false, err
		}
		sent -= int64(len(piece))
	}
	return false, nil
}

// pieces returns the whole answer, with small pieces joined.
func (a *fetchAnswer) pieces() net.Buffers {
	var pieces net.Buffers
	joined := make([]byte, 0, len(a.framing))
	framed := 0
	for _, s := range a.spans {
		joined = append(joined, a.framing[framed:s.at]...)
		framed = s.at
		for _, data := range s.data {
			if len(data) < spliceFrom {
				joined = append(joined, data...)
				continue
			}
			if len(joined) > 0 {
				pieces = append(pieces, joined)
				joined = joined[len(joined):]
			}
			pieces = append(pieces, data)
		}
	}
	return append(pieces, append(joined, a.framing[framed:]...))
}

func (a *fetchAnswer) sendThroughBuffer(patience time.Duration) error {
	buffer := sendBuffers.Get().(*[sendBuffer]byte)
	defer sendBuffers.Put(buffer)
	a.memory.expect(patience, a.drop)
	for step := 0; ; {
		n, err := a.read(buffer[:])
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case n == 0:
			err = a.reload()
			if err != nil && a.call.limitLog.Allow() {
				a.call.Log.Warn("closing a connection in the middle of a fetch", "client", a.call.socket.RemoteAddr(), "cause", err)
			}
			step = sendStep
		default:
			err = a.call.write(net.Buffers{buffer[:n]})
			step += n
		}
		if err != nil {
			return err
		}
		if step >= sendStep {
			a.memory.expect(sendPatience, a.drop)
			step = 0
		}
	}
}

// read copies the answer's next bytes. It returns none if they have to be loaded again.
func (a *fetchAnswer) read(into []byte) (n int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.spans) == 0 && a.framed == len(a.framing) {
		return 0, io.EOF
	}
	for n < len(into) {
		piece, err := a.next(len(into) - n)
		if len(piece) == 0 {
			return n, err
		}
		n += copy(into[n:], piece)
	}
	return n, nil
}

// next returns up to limit bytes that lie together in memory, and counts them as sent.
func (a *fetchAnswer) next(limit int) ([]byte, error) {
	end := len(a.framing)
	if len(a.spans) > 0 {
		end = a.spans[0].at
	}
	if a.framed < end || len(a.spans) == 0 {
		piece := a.framing[a.framed:min(end, a.framed+limit)]
		a.framed += len(piece)
		return piece, nil
	}

	s := a.spans[0]
	piece := cut(&s.unsent, int64(limit))
	s.sent += int64(len(piece))
	if s.reloaded {
		s.sum = crc32.Update(s.sum, store.Castagnoli, piece)
	}
	if s.sent < s.size {
		return piece, nil
	}
	if s.sum != s.wantSum {
		// The last piece is held back, so the client never has a whole answer to believe.
		return nil, errors.New("the records of a fetch changed while they were being sent")
	}
	a.spans[0] = nil
	a.spans = a.spans[1:]
	return piece, nil
}

// drop frees the records, for the budget.
func (a *fetchAnswer) drop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.spans {
		s.drop()
	}
	a.dropped = true
	a.memory.release()
	a.call.metrics.unloaded.Inc()
}

// close frees the records for good.
func (a *fetchAnswer) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spans = nil
	a.memory.release()
	if !a.dropped {
		a.call.window.widen()
	}
}

// reload loads the next records that are missing, as many as the connection's window holds.
// If it fails, the connection is closed, and the client's next Fetch is told the cause.
func (a *fetchAnswer) reload() error {
	c := a.call
	spans, partitions := a.missing()
	ctx, cancel := context.WithTimeout(c.loadCtx, stallTimeout)
	defer cancel()
	memory := c.memory.records.newHold()
	defer memory.release()
	size, _ := c.plan(partitions, c.window.size, 0)
	if err := c.reserve(ctx, memory, partitions, size); err != nil {
		return err
	}
	c.load(memory, partitions, nil)
	if first := partitions[0]; first.err != nil {
		return fmt.Errorf("load the rest of an answer: %w", first.err)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for i, f := range partitions {
		if f.err == nil {
			spans[i].fill(f.Data)
		}
	}
	if len(spans[0].unsent) == 0 {
		return errors.New("the rest of an answer is no longer in the log")
	}
	memory.move(a.memory, memory.held())
	return nil
}

// missing returns the spans to load next, and a read for each.
func (a *fetchAnswer) missing() (spans []*span, partitions []*fetched) {
	a.mu.Lock()
	defer a.mu.Unlock()
	window := &a.call.window
	if a.dropped {
		window.narrow()
	} else {
		window.widen()
	}
	a.dropped = false

	a.spans[0].drop() // All that it had loaded has been sent.
	if !slices.ContainsFunc(a.spans, func(s *span) bool { return s.data != nil }) {
		a.memory.release()
	}
	room := window.size
	for _, s := range a.spans {
		if room <= 0 || s.data != nil {
			break
		}
		read := partitionlog.Read{Partition: s.partition, Offset: s.offset, Committed: s.committed}
		spans = append(spans, s)
		partitions = append(partitions, &fetched{Read: read, maxBytes: s.size, nearer: -1})
		room -= s.size
	}
	return spans, partitions
}

// fill gives the span batches that begin with the one that holds its offset.
func (s *span) fill(data [][]byte) {
	s.data, s.unsent = data, nil
	rest := net.Buffers(slices.Clone(data))
	skip(&rest, s.sent)
	for left := s.size - s.sent; left > 0 && len(rest) > 0; {
		piece := cut(&rest, left)
		s.unsent = append(s.unsent, piece)
		left -= int64(len(piece))
	}
}

// drop frees the span's data, and moves its start to the first batch that has not been sent in full.
func (s *span) drop() {
	if !s.reloaded {
		s.reloaded = true
		for _, piece := range s.unsent {
			s.wantSum = crc32.Update(s.wantSum, store.Castagnoli, piece)
		}
	}
	rest := net.Buffers(slices.Clone(s.data))
	header := make(batch.Batch, batch.HeaderSize)
	for {
		_, err := io.ReadFull(&rest, header)
		if err != nil || header.Size() > s.sent {
			break
		}
		skip(&rest, header.Size()-batch.HeaderSize)
		s.offset = header.EndOffset()
		s.size -= header.Size()
		s.sent -= header.Size()
	}
	s.data, s.unsent = nil, nil
}

// cut removes and returns up to limit bytes of the first piece.
func cut(pieces *net.Buffers, limit int64) []byte {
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

func skip(pieces *net.Buffers, n int64) {
	for n > 0 && len(*pieces) > 0 {
		n -= int64(len(cut(pieces, n)))
	}
}

// A window is how many bytes of records a connection loads at a time. It narrows when records are
// dropped, so that little is loaded in vain for a slow client while memory is short.
type window struct{ size int64 }

func (w *window) narrow() { w.size = max(minFetch, w.size/8) }

func (w *window) widen() { w.size = min(maxFetch, 2*w.size) }
