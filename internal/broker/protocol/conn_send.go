package protocol

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"time"
)

// A client that takes longer than responsePatience over a response is slow.
// It is evicted if others need memory that it holds and that cannot be loaded again.
const responsePatience = time.Second

// send fills in a response's size prefix, and writes the response.
// records is nil except for a Fetch that has records. Its response is then one piece, from which they are left out.
func (c *conn) send(response net.Buffers, records *recordSender) error {
	var size int64
	for _, piece := range response {
		size += int64(len(piece))
	}
	if size > unbudgetedBytes {
		c.reserved.response.resize(size)
		defer c.reserved.response.release()
	}

	// Requests that have been read ahead keep their memory until this response has gone, so they too wait for the client.
	for _, r := range c.reserved.all() {
		r.startClientTimer(responsePatience, c.evict)
	}
	defer func() {
		for _, r := range c.reserved.all() {
			r.stopClientTimer()
		}
	}()

	if records != nil {
		size += records.size
	}
	binary.BigEndian.PutUint32(response[0], uint32(size-sizePrefix))
	if records != nil {
		return records.send(response[0])
	}
	return c.write(response)
}

// write sends pieces. It fails once the client has read nothing for stallTimeout.
func (c *conn) write(pieces net.Buffers) error {
	for len(pieces) > 0 {
		setWriteTimeout(c.socket, stallTimeout)
		n, err := pieces.WriteTo(c.socket)
		slowButReading := n > 0 && errors.Is(err, os.ErrDeadlineExceeded)
		if err != nil && !slowButReading {
			return err
		}
	}
	return nil
}

func setWriteTimeout(socket net.Conn, timeout time.Duration) {
	// This fails only on a closed socket, which the write will report.
	_ = socket.SetWriteDeadline(time.Now().Add(timeout))
}
