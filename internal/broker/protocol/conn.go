package protocol

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// idleTimeout is Kafka's connections.max.idle.ms.
	idleTimeout = 10 * time.Minute
	// stallTimeout is how long a client may leave a request half sent, or an answer unread.
	stallTimeout = 15 * time.Second
	// readAhead is how many requests of one connection may await their answers.
	readAhead  = 128
	readBuffer = 4 << 10
)

// A conn is one client's connection. One goroutine reads its requests, and another answers them.
type conn struct {
	*Server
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

	// evict closes the connection of a slow client whose memory others need.
	evict func()
	holds holds

	// loads are the reads of fetches, which can outlast their answers. loadCtx ends with the connection.
	loads           sync.WaitGroup
	loadCtx         context.Context
	stragglerMemory *hold

	// These are used only by the goroutine that answers.
	starved    starved
	window     window
	stragglers map[topic.Partition]*loading
}

func (b *Server) serve(socket net.Conn) {
	reading, stop := context.WithCancel(b.draining)
	defer stop()
	defer context.AfterFunc(b.ctx, func() { _ = socket.Close() })()
	c := &conn{Server: b, socket: socket, opened: time.Now(), left: reading.Done(), closeGently: resetOnClose(socket)}
	c.holds = b.memory.newHolds()
	c.evict = sync.OnceFunc(func() {
		c.reportEviction()
		stop()
		_ = socket.Close()
	})
	c.window = window{size: maxFetch}
	c.stragglers = map[topic.Partition]*loading{}
	c.stragglerMemory = b.memory.records.newHold()
	var stopLoads context.CancelFunc
	c.loadCtx, stopLoads = context.WithCancel(b.ctx)
	defer c.loads.Wait()
	defer stopLoads()
	if b.TLS != nil {
		c.socket = tlsSocket{tls.Server(socket, b.TLS)}
	}
	c.input = bufio.NewReaderSize(c.socket, readBuffer)
	defer context.AfterFunc(reading, func() { _ = socket.SetReadDeadline(time.Now()) })()

	calls := make(chan *call, readAhead)
	go func() {
		defer close(calls)
		defer stop()
		c.report(panics.Catch(func() error { return c.readAll(reading, calls) }))
	}()
	broken := false
	for call := range calls { // to the end, since each holds memory
		if err := panics.Catch(func() error { return c.answer(call, broken) }); err != nil && !broken {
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
	} else if _, ok := errors.AsType[*panics.PanicError](err); ok {
		c.metrics.dropped.WithLabelValues("panic").Inc()
		c.Log.Error("closing a connection after a panic", "client", c.socket.RemoteAddr(), "cause", err)
	} else if _, ok := errors.AsType[violation](err); ok {
		c.metrics.dropped.WithLabelValues("violation").Inc()
		c.Log.Warn("closing a connection", "client", c.socket.RemoteAddr(), "cause", err)
	}
}

func (c *conn) reportEviction() {
	c.metrics.dropped.WithLabelValues("slow").Inc()
	if c.limitLog.Allow() {
		c.Log.Warn("closing the connection of a slow client, since others need its memory; --buffer-bytes sets how much there is",
			"client", c.socket.RemoteAddr())
	}
}

func (c *conn) readAll(ctx context.Context, calls chan<- *call) error {
	if err := c.greet(ctx); err != nil {
		return err
	}
	for {
		data, release, err := c.readRequest(ctx, len(calls))
		if err != nil {
			return err
		}
		call := &call{conn: c, size: int64(len(data)), release: release, arrived: time.Now()}
		if err := panics.Catch(func() error { return call.begin(data) }); err != nil {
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

func (c *conn) readRequest(ctx context.Context, queued int) (data []byte, release func(), err error) {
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
	if prefix, err = c.input.Peek(int(min(4+size, readBuffer))); err != nil {
		return nil, nil, err
	}
	key := kmsg.Key(binary.BigEndian.Uint16(prefix[4:]))
	if key != kmsg.Produce && size > maxOtherRequest {
		return nil, nil, violated("a %s request has %d bytes, and the limit is %d", key.Name(), size, maxOtherRequest)
	}
	_, _ = c.input.Discard(4) // they have been seen
	return c.receive(ctx, key, size, queued)
}

// answer finishes a call. On a broken connection it only waits for what has been begun.
func (c *conn) answer(call *call, broken bool) error {
	defer call.end()
	if broken && call.key != kmsg.Produce {
		return nil
	}
	body, err := call.finish()
	// The request must not stay in memory while the client is slow to read the answer.
	call.finish = nil
	call.release()
	c.metrics.requests.WithLabelValues(call.key.Name()).Observe(time.Since(call.arrived).Seconds())
	if err != nil || body == nil || broken {
		return err
	}
	if err := c.send(body, call.records); err != nil {
		return err
	}
	if call.key != kmsg.ApiVersions {
		c.closeGently()
	}
	return nil
}
