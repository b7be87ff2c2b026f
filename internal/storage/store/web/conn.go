package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// The connection types in this file exist for speed alone. net/http hands each request's body to a connection's
// ReadFrom method, and these send it with fewer copies and system calls than net/http would.

const connectTimeout = 30 * time.Second

// dial connects to address. Names under .localhost are loopback (RFC 6761), so
// virtual-host addressing works against a store on this machine.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err == nil && strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("127.0.0.1", port)
	}

	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return plainConn{TCPConn: conn.(*net.TCPConn)}, nil
}

// A copyBuffer is small enough to stay in the processor's cache.
type copyBuffer = [64 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// copyPooled is io.Copy with a pooled buffer.
func copyPooled(to io.Writer, from io.Reader) (int64, error) {
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	// The wrapper hides the writer's own ReadFrom, which io.CopyBuffer would call in place of using the buffer.
	writerOnly := struct{ io.Writer }{Writer: to}
	return io.CopyBuffer(writerOnly, from, buf[:])
}

// A plainConn sends a body that lies in a file with sendfile(2).
type plainConn struct{ *net.TCPConn }

func (c plainConn) ReadFrom(r io.Reader) (sent int64, err error) {
	// net/http wraps a body of known length in a LimitedReader.
	if limited, ok := r.(*io.LimitedReader); ok {
		if body, ok := limited.R.(*fileBody); ok {
			sent, err = body.sendTo(c.TCPConn)
			limited.N -= sent
			if err != nil {
				return sent, err
			}
		}
	}
	rest, err := copyPooled(c.TCPConn, r)
	return sent + rest, err
}

// A secureConn joins the TLS records of a body into larger writes.
type secureConn struct {
	net.Conn             // the TLS connection
	wire     *corkedConn // the connection under it
}

func dialTLS(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}

	config = config.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	wire := &corkedConn{Conn: conn}
	client := tls.Client(wire, config)

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secureConn{Conn: client, wire: wire}, nil
}

// Close sends no TLS close_notify alert, which could block. HTTP states the length of all that it sends, so none is needed.
func (c secureConn) Close() error { return c.wire.Close() }

// A recordBuffer has room for store.MaxSend bytes of a body, with what TLS adds to them.
type recordBuffer = [store.MaxSend + store.MaxSend/64]byte

var recordBuffers = sync.Pool{New: func() any { return new(recordBuffer) }}

func (c secureConn) ReadFrom(r io.Reader) (sent int64, err error) {
	for {
		n, err := c.sendInOneWrite(io.LimitReader(r, store.MaxSend))
		sent += n
		if err != nil || n < store.MaxSend {
			return sent, err
		}
	}
}

// sendInOneWrite encrypts all of r, and then writes the TLS records together.
func (c secureConn) sendInOneWrite(r io.Reader) (int64, error) {
	buf := recordBuffers.Get().(*recordBuffer)
	c.wire.cork(buf[:0])
	n, copyErr := copyPooled(c.Conn, r)
	flushErr := c.wire.flush()
	recordBuffers.Put(buf)
	return n, cmp.Or(copyErr, flushErr)
}

// A corkedConn holds writes back between cork and flush, as TCP_CORK does.
// It needs a lock because TLS also writes while it reads, on another goroutine.
type corkedConn struct {
	net.Conn
	mu   sync.Mutex
	held []byte // nil unless it is corked
}

func (c *corkedConn) cork(room []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = room
}

func (c *corkedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *corkedConn) flush() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.held) > 0 {
		_, err = c.Conn.Write(c.held)
	}
	c.held = nil
	return err
}
