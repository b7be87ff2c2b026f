package broker

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	// idleTimeout is Kafka's connections.max.idle.ms.
	idleTimeout = 10 * time.Minute
	// stallTimeout is how long a client may leave a request half sent, or an answer unread, while it holds memory.
	stallTimeout = 15 * time.Second
	// readAhead is how many requests of one connection may await their answers.
	readAhead  = 128
	readBuffer = 4 << 10
	// A request above largeRequest draws on the budget for large ones.
	largeRequest = 16 << 20
)

// A conn is one client's connection. One goroutine reads its requests, and another answers them.
type conn struct {
	*Broker
	signIn
	socket net.Conn
	opened time.Time
	input  *bufio.Reader
	// left is closed once the client has gone or the broker drains. It ends waits, but never work.
	left <-chan struct{}
	// others counts requests but Produce that are unanswered. A Produce must not overtake them.
	others sync.WaitGroup
	// closeGently undoes resetOnClose.
	closeGently func()

	starved starved // used only by the goroutine that answers
}

func (b *Broker) serve(socket net.Conn) {
	reading, stop := context.WithCancel(b.draining)
	defer stop()
	defer context.AfterFunc(b.ctx, func() { _ = socket.Close() })()
	c := &conn{Broker: b, socket: socket, opened: time.Now(), left: reading.Done(), closeGently: resetOnClose(socket)}
	if b.TLS != nil {
		c.socket = tlsSocket{tls.Server(socket, b.TLS)}
	}
	c.input = bufio.NewReaderSize(c.socket, readBuffer)
	defer context.AfterFunc(reading, func() { _ = socket.SetReadDeadline(time.Now()) })()

	calls := make(chan *call, readAhead)
	go func() {
		defer close(calls)
		defer stop()
		c.report(verdict.Catch(func() error { return c.readAll(reading, calls) }))
	}()
	broken := false
	for call := range calls { // to the end, since each holds memory
		if err := verdict.Catch(func() error { return c.answer(call, broken) }); err != nil && !broken {
			broken = true
			c.report(err)
			stop()
		}
	}
	_ = c.socket.Close()
}

// resetOnClose is for a connection that has not been served yet. A client takes a plain end of one
// for a wrong security setting and gives up, so a broker that dies or leaves must reset it.
func resetOnClose(socket net.Conn) (undo func()) {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return func() {}
	}
	_ = tcp.SetLinger(0) // it fails only once the socket is closed
	return sync.OnceFunc(func() { _ = tcp.SetLinger(-1) })
}

// A violation is something that a client did, and that costs it its connection.
type violation struct{ error }

func violated(format string, args ...any) error { return violation{fmt.Errorf(format, args...)} }

var errStale = errors.New("the process stood still")

func (c *conn) report(err error) {
	if c.draining.Err() == nil && !errors.Is(err, errStale) {
		c.closeGently()
	}
	if errors.Is(err, errStale) {
		c.metrics.dropped.WithLabelValues("stale").Inc()
	} else if _, ok := errors.AsType[stranger](err); ok {
		if c.metrics.dropped.WithLabelValues("authentication").Inc(); c.denialLog.Allow() {
			c.Log.Warn("closing a connection", "client", c.socket.RemoteAddr(), "cause", err)
		}
	} else if _, ok := errors.AsType[*verdict.PanicError](err); ok {
		c.metrics.dropped.WithLabelValues("panic").Inc()
		c.Log.Error("closing a connection after a panic", "client", c.socket.RemoteAddr(), "cause", err)
	} else if _, ok := errors.AsType[violation](err); ok {
		c.metrics.dropped.WithLabelValues("violation").Inc()
		c.Log.Warn("closing a connection", "client", c.socket.RemoteAddr(), "cause", err)
	}
}

func (c *conn) readAll(ctx context.Context, calls chan<- *call) error {
	if err := c.greet(ctx); err != nil {
		return err
	}
	for {
		data, release, err := c.readRequest(ctx)
		if err != nil {
			return err
		}
		call := &call{conn: c, release: release, arrived: time.Now()}
		if err := verdict.Catch(func() error { return call.begin(data) }); err != nil {
			release()
			return err
		}
		if calls <- call; call.last != nil {
			return call.last
		}
	}
}

// expect gives the client d for its next bytes.
func (c *conn) expect(ctx context.Context, d time.Duration) error {
	if !c.known {
		d = loginTimeout - time.Since(c.opened)
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(d)) // the read reports a closed socket
	return ctx.Err()                                // or this would undo the deadline that ends reading
}

func (c *conn) readRequest(ctx context.Context) (data []byte, release func(), err error) {
	if err := c.expect(ctx, idleTimeout); err != nil {
		return nil, nil, err
	}
	prefix, err := c.input.Peek(4)
	if err != nil {
		return nil, nil, err
	}
	size := int64(int32(binary.BigEndian.Uint32(prefix)))
	if !c.known && (size < 2 || size > maxLoginRequest) {
		return nil, nil, stranger{violated("a request before SASL claims %d bytes, and the limit is %d (is the client speaking TLS or HTTP?)", size, maxLoginRequest)}
	} else if size < minRequest && !c.bare || size > c.MaxRequestBytes {
		return nil, nil, violated("a request claims %d bytes, and --max-request-bytes is %d (is the client speaking TLS or HTTP?)", size, c.MaxRequestBytes)
	}
	// A size alone reserves nothing.
	if prefix, err = c.input.Peek(int(min(4+size, readBuffer))); err != nil {
		return nil, nil, err
	}
	key := kmsg.Key(binary.BigEndian.Uint16(prefix[4:]))
	if key != kmsg.Produce && size > maxOtherRequest {
		return nil, nil, violated("a %s request has %d bytes, and the limit is %d", key.Name(), size, maxOtherRequest)
	}
	// Other small requests are bounded by readAhead, and never wait: heartbeats go on when producers have filled the buffer.
	release = func() {}
	if c.known && (size > readBuffer || key == kmsg.Produce) {
		budget := c.requestMemory
		if size > min(largeRequest, c.BufferBytes) {
			budget = c.largeRequestMemory
		}
		if err := budget.Acquire(ctx, size); err != nil {
			return nil, nil, err
		}
		release = sync.OnceFunc(func() { budget.Release(size) })
	}
	_, _ = c.input.Discard(4) // they have been seen
	data = make([]byte, size)
	for done := 0; done < len(data) && err == nil; {
		var n int
		if err = c.expect(ctx, stallTimeout); err == nil {
			n, err = io.ReadFull(c.input, data[done:min(len(data), done+1<<20)])
		}
		done += n
	}
	if err != nil {
		if release(); errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() == nil {
			err = violated("a request stalled for %s", stallTimeout)
		}
		return nil, nil, err
	}
	return data, release, nil
}

// answer finishes a call. On a broken connection it only waits for what has been begun.
func (c *conn) answer(call *call, broken bool) error {
	defer call.end()
	if broken && call.key != kmsg.Produce {
		return nil
	}
	body, err := call.finish()
	c.metrics.requests.WithLabelValues(call.key.Name()).Observe(time.Since(call.arrived).Seconds())
	if err != nil || body == nil || broken {
		return err
	}
	size := len(body[0]) - 4
	for _, piece := range body[1:] {
		size += len(piece)
	}
	binary.BigEndian.PutUint32(body[0], uint32(size))
	for len(body) > 0 {
		_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout)) // the write reports a closed socket
		if n, err := body.WriteTo(c.socket); err != nil && (n == 0 || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return err
		}
	}
	if call.key != kmsg.ApiVersions {
		c.closeGently()
	}
	return nil
}
