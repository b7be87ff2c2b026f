package protocol

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
)

const (
	// A client is overdue when it takes longer than sendPatience over sendStep bytes of records.
	sendStep     = 1 << 20
	sendPatience = 100 * time.Millisecond
	// sendBufferSize is all that an overdue client holds once its records have been dropped.
	sendBufferSize = 32 << 10
	// Pieces of at least zeroCopySize go to the socket from where they are. Smaller ones are joined first.
	zeroCopySize = 4 << 10
)

var sendBufferPool = sync.Pool{New: func() any { return new([sendBufferSize]byte) }}

// A recordSender sends a Fetch response, and gives up its records when a slow client keeps others from memory.
//
// Only compaction changes a log's records, so those that have not been sent can be dropped, and loaded again when the client has
// made room for them. The client notices nothing, and one that never reads holds nothing. If the records cannot be
// loaded again, or differ from the first ones, the connection is closed before the response is complete.
//
// While the client keeps up, records go to the socket without a copy. From the moment it does not, and always under
// TLS, they pass through a small buffer. A write that blocks then refers only to that buffer, and the budget can call
// drop from another goroutine.
type recordSender struct {
	call   *call
	memory *reservation
	// size is the bytes of all the response's records.
	size int64

	// mu guards the fields below and the spans, from when the budget can call drop.
	mu sync.Mutex
	// framing is the response without its records, and framingSent is how much of it has been sent.
	framing     []byte
	framingSent int
	// spans has the partitions whose records have not been sent in full.
	spans []*span
	// dropped says that the budget has taken the records since they were last loaded.
	dropped bool
}

// send writes the response, which is framing with the records spliced in.
func (rs *recordSender) send(framing []byte) error {
	rs.framing = framing
	patience := sendPatience
	if rs.call.listener.TLS == nil {
		done, err := rs.sendDirectly()
		if done || err != nil {
			return err
		}
		// The client is overdue already.
		patience = 0
	}

	defer rs.memory.stopClientTimer()
	return rs.sendThroughBuffer(patience)
}

// sendDirectly writes without copying, until the response is done or the client is overdue.
func (rs *recordSender) sendDirectly() (done bool, err error) {
	pieces := rs.pieces()
	var sent int64
	for {
		setWriteTimeout(rs.call.socket, sendPatience)
		n, err := pieces.WriteTo(rs.call.socket)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return true, err
		}
		sent += n
		if n < sendStep {
			return false, rs.markSent(sent)
		}
	}
}

// markSent moves past n bytes that sendDirectly has written, so that sendThroughBuffer goes on from there.
func (rs *recordSender) markSent(n int64) error {
	for n > 0 {
		piece, err := rs.nextPiece(int(n))
		if err != nil {
			return err
		}
		n -= int64(len(piece))
	}
	return nil
}

// pieces returns the whole response, with small pieces joined.
func (rs *recordSender) pieces() net.Buffers {
	var pieces net.Buffers
	joined := make([]byte, 0, len(rs.framing))
	position := 0
	for _, s := range rs.spans {
		joined = append(joined, rs.framing[position:s.position]...)
		position = s.position
		for _, data := range s.data {
			if len(data) < zeroCopySize {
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
	joined = append(joined, rs.framing[position:]...)
	return append(pieces, joined)
}

// sendThroughBuffer writes the rest of the response. The client is overdue after patience, unless it reads sendStep.
func (rs *recordSender) sendThroughBuffer(patience time.Duration) error {
	buffer := sendBufferPool.Get().(*[sendBufferSize]byte)
	defer sendBufferPool.Put(buffer)

	rs.memory.startClientTimer(patience, rs.drop)
	sentInStep := 0
	for {
		n, err := rs.read(buffer[:])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}

		mustReload := n == 0
		if mustReload {
			if err := rs.reload(); err != nil {
				rs.logFailedReload(err)
				return err
			}
		} else {
			if err := rs.call.write(net.Buffers{buffer[:n]}); err != nil {
				return err
			}
			sentInStep += n
		}

		if mustReload || sentInStep >= sendStep {
			rs.memory.startClientTimer(sendPatience, rs.drop)
			sentInStep = 0
		}
	}
}

func (rs *recordSender) logFailedReload(err error) {
	c := rs.call
	if c.limitLog.Allow() {
		c.Log.Warn("closing a connection in the middle of a fetch", "client", c.socket.RemoteAddr(), "cause", err)
	}
}

// read copies the response's next bytes. It returns none if they have to be loaded again, and io.EOF at the end.
func (rs *recordSender) read(into []byte) (int, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if len(rs.spans) == 0 && rs.framingSent == len(rs.framing) {
		return 0, io.EOF
	}

	n := 0
	for n < len(into) {
		piece, err := rs.nextPiece(len(into) - n)
		if len(piece) == 0 {
			return n, err
		}
		n += copy(into[n:], piece)
	}
	return n, nil
}

// nextPiece returns up to limit bytes that lie together in memory, and counts them as sent.
func (rs *recordSender) nextPiece(limit int) ([]byte, error) {
	framingEnd := len(rs.framing)
	if len(rs.spans) > 0 {
		framingEnd = rs.spans[0].position
	}
	if rs.framingSent < framingEnd || len(rs.spans) == 0 {
		piece := rs.framing[rs.framingSent:min(framingEnd, rs.framingSent+limit)]
		rs.framingSent += len(piece)
		return piece, nil
	}

	s := rs.spans[0]
	piece := s.nextPiece(int64(limit))
	if s.sent < s.size {
		return piece, nil
	}
	if s.checksum != s.wantChecksum {
		// The last piece is held back, so that the client never has a whole response to believe.
		return nil, errors.New("the records of a fetch changed while they were being sent")
	}

	// The slice's array must not keep the finished span's records alive.
	rs.spans[0] = nil
	rs.spans = rs.spans[1:]
	return piece, nil
}

// drop frees the records. The budget calls it, from another goroutine, when it needs their memory.
func (rs *recordSender) drop() {
	rs.mu.Lock()
	defer rs.mu.Unlock()

	for _, s := range rs.spans {
		s.drop()
	}
	rs.dropped = true
	rs.memory.release()
	rs.call.metrics.fetchesUnloaded.Inc()
}

// close frees the records for good.
func (rs *recordSender) close() {
	rs.mu.Lock()
	defer rs.mu.Unlock()

	rs.spans = nil
	rs.memory.release()
	if !rs.dropped {
		rs.call.window.widen()
	}
}

// reload loads the next records that are missing, as many as the connection's window holds.
// If it fails, the connection is closed, and the client's next Fetch meets the cause.
func (rs *recordSender) reload() error {
	c := rs.call
	spans, partitions := rs.prepareReload()

	ctx, cancel := context.WithTimeout(c.loadCtx, stallTimeout)
	defer cancel()
	memory := c.memory.records.newReservation()
	defer memory.release()

	size, _ := c.planFetch(partitions, c.window.size, 0)
	if err := c.reserveRecords(ctx, memory, partitions, size); err != nil {
		return err
	}
	c.loadRecords(memory, partitions, nil)

	// Only the first span is needed to go on. The others get another chance when their turn comes.
	if err := partitions[0].err; err != nil {
		return fmt.Errorf("load the rest of an answer: %w", err)
	}

	rs.mu.Lock()
	defer rs.mu.Unlock()
	for i, p := range partitions {
		if p.err == nil {
			spans[i].fill(p.Data)
		}
	}
	if len(spans[0].unsent) == 0 {
		return errors.New("the rest of an answer is no longer in the log")
	}
	memory.moveTo(rs.memory, memory.held())
	return nil
}

// prepareReload adjusts the connection's window, and returns the spans to load next with a read for each.
func (rs *recordSender) prepareReload() (spans []*span, partitions []*fetchPartition) {
	rs.mu.Lock()
	defer rs.mu.Unlock()

	window := &rs.call.window
	if rs.dropped {
		window.narrow()
	} else {
		window.widen()
	}
	rs.dropped = false

	// Whatever the first span still has in memory has been sent.
	rs.spans[0].drop()
	if !slices.ContainsFunc(rs.spans, (*span).isLoaded) {
		rs.memory.release()
	}

	room := window.size
	for _, s := range rs.spans {
		if room <= 0 || s.isLoaded() {
			break
		}
		spans = append(spans, s)
		partitions = append(partitions, &fetchPartition{
			Read:             partitionlog.Read{Partition: s.partition, Offset: s.offset, Committed: s.committed},
			clientMaxBytes:   s.size,
			preferredReplica: noPreferredReplica,
		})
		room -= s.size
	}
	return spans, partitions
}

// A fetchWindow is how many bytes of records a connection loads at a time. It narrows when records are dropped,
// so that little is loaded in vain for a slow client while memory is short.
type fetchWindow struct{ size int64 }

func (w *fetchWindow) narrow() { w.size = max(minFetchBytes, w.size/8) }

func (w *fetchWindow) widen() { w.size = min(maxFetchBytes, 2*w.size) }
