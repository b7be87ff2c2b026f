package protocol

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"time"
)

// A client that takes longer than answerPatience over an answer is slow.
// It loses its connection if others need memory that it holds and that cannot be loaded again.
const answerPatience = time.Second

// send writes an answer. records is nil unless it is that of a Fetch, whose body is one piece and lacks the records.
func (c *conn) send(body net.Buffers, records *fetchAnswer) error {
	var size int64
	for _, piece := range body {
		size += int64(len(piece))
	}
	if size > readBuffer {
		c.holds.answer.resize(size)
		defer c.holds.answer.release()
	}
	// Requests that have been read meanwhile keep their memory until this answer has gone.
	for _, h := range c.holds.all() {
		h.expect(answerPatience, c.evict)
	}
	defer func() {
		for _, h := range c.holds.all() {
			h.arrived()
		}
	}()

	if records != nil {
		size += records.size
	}
	binary.BigEndian.PutUint32(body[0], uint32(size-4))
	if records != nil {
		return records.send(body[0])
	}
	return c.write(body)
}

// write fails once the client has taken nothing for stallTimeout.
func (c *conn) write(pieces net.Buffers) error {
	for len(pieces) > 0 {
		_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout)) // the write reports a closed socket
		n, err := pieces.WriteTo(c.socket)
		if err != nil && (n == 0 || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return err
		}
	}
	return nil
}
