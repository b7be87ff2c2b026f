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

// The connections here are for speed alone: net/http hands each request's body to
// their ReadFrom, and they send it with fewer copies and system calls than it would.

const connectTimeout = 30 * time.Second

// dial connects to address. Names under .localhost are loopback (RFC 6761), so
// virtual-host addressing works against a store on this machine.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return plainConn{conn.(*net.TCPConn)}, nil
}

// A buffer is small enough to stay in the processor's cache.
type buffer = [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func copyInSlices(to io.Writer, from io.Reader) (int64, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{to}, from, buf[:])
}

type plainConn struct{ *net.TCPConn }

func (c plainConn) ReadFrom(r io.Reader) (sent int64, err error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if body, ok := limited.R.(*fileBody); ok {
			sent, err = body.sendTo(c.TCPConn)
			if limited.N -= sent; err != nil {
				return sent, err
			}
		}
	}
	rest, err := copyInSlices(c.TCPConn, r)
	return sent + rest, err
}

// A secureConn joins the TLS records of a body into larger writes.
type secureConn struct {
	net.Conn
	wire *corked
}

func dialTLS(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	config = config.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	wire := &corked{Conn: conn}
	client := tls.Client(wire, config)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secureConn{client, wire}, nil
}

// Close does not wait to say goodbye: HTTP states the length of all that it sends.
func (c secureConn) Close() error { return c.wire.Close() }

// records has room for a slice of a body, with what TLS adds to it.
type records = [store.MaxSend + store.MaxSend/64]byte

var recordBuffers = sync.Pool{New: func() any { return new(records) }}

func (c secureConn) ReadFrom(r io.Reader) (sent int64, err error) {
	for n := int64(store.MaxSend); n == store.MaxSend && err == nil; sent += n {
		buf := recordBuffers.Get().(*records)
		c.wire.cork(buf[:0])
		n, err = copyInSlices(c.Conn, io.LimitReader(r, store.MaxSend))
		err = cmp.Or(err, c.wire.flush())
		recordBuffers.Put(buf)
	}
	return sent, err
}

// corked holds writes back for a while. TLS also writes as it reads, hence the lock.
type corked struct {
	net.Conn
	mu   sync.Mutex
	held []byte // nil unless it is corked
}

func (c *corked) cork(room []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = room
}

func (c *corked) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *corked) flush() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.held) > 0 {
		_, err = c.Conn.Write(c.held)
	}
	c.held = nil
	return err
}
