package protocol

import (
	"bufio"
	"context"
	"crypto/tls"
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
	// stallTimeout is how long a client may leave a request half sent, or a response unread.
	stallTimeout = 15 * time.Second
	// readAhead is how many requests of one connection may be queued for the responder.
	readAhead = 128
	// readBufferSize is the size of each connection's read buffer.
	readBufferSize = 4 << 10
	// sizePrefix is the length of the field that precedes each request and response, and gives its size.
	sizePrefix = 4
)

// A conn is one client's connection. The package comment explains its two goroutines, the reader and the responder.
type conn struct {
	*Server
	authState

	// listener is the one that accepted the connection.
	listener *Listener

	socket net.Conn
	input  *bufio.Reader
	opened time.Time
	// closing is closed once the client has gone or the broker drains. It ends waits, such as long polls, but never work.
	closing <-chan struct{}
	// pendingNonProduce counts the unanswered requests other than Produce. A Produce must not overtake them.
	pendingNonProduce sync.WaitGroup
	// disableReset undoes resetOnClose.
	disableReset func()

	// These are explained at awaitCutOver and checkCutOver. Only the reader uses them.
	hasAwaitedCutOver bool
	refusals          map[refusalKey]refusal

	reserved connReservations
	// evict closes the connection of a slow client whose memory others need.
	evict func()

	// loads counts the goroutines that load records for fetches, which can outlast their responses.
	loads sync.WaitGroup
	// loadCtx is the context of those loads. It ends with the connection.
	loadCtx context.Context
	// stragglerMemory counts the records of loads that have outlasted their responses.
	stragglerMemory *reservation

	// The remaining fields carry state from one Fetch to the next. Only the responder uses them.

	// session is nil unless the client has a fetch session. See api_fetch_session.go.
	session *fetchSession
	// starved is the first partition that the last fetch had no room for, or 0. The next fetch begins there.
	starved topic.Partition
	window  fetchWindow
	// stragglers has the loads that earlier fetches did not wait for. See api_fetch_load.go.
	stragglers map[topic.Partition]*backgroundLoad
}

// serve runs a connection until it is closed. The calling goroutine becomes its responder.
func (s *Server) serve(socket net.Conn, listener *Listener) {
	reading, stopReading := context.WithCancel(s.draining)
	defer stopReading()
	cancelClose := context.AfterFunc(s.ctx, func() { _ = socket.Close() })
	defer cancelClose()

	loadCtx, stopLoads := context.WithCancel(s.ctx)
	c := &conn{
		Server:          s,
		listener:        listener,
		socket:          socket,
		opened:          time.Now(),
		closing:         reading.Done(),
		disableReset:    resetOnClose(socket),
		reserved:        s.memory.newConnReservations(),
		loadCtx:         loadCtx,
		stragglerMemory: s.memory.records.newReservation(),
		window:          fetchWindow{size: maxFetchBytes},
		stragglers:      map[topic.Partition]*backgroundLoad{},
	}
	defer c.loads.Wait()
	defer stopLoads()

	c.evict = sync.OnceFunc(func() {
		c.reportEviction()
		stopReading()
		_ = socket.Close()
	})
	if listener.TLS != nil {
		c.socket = tlsSocket{Conn: tls.Server(socket, listener.TLS)}
	}
	c.input = bufio.NewReaderSize(c.socket, readBufferSize)

	// A deadline that has passed interrupts a read, and leaves the socket open for the responses that are still owed.
	cancelInterrupt := context.AfterFunc(reading, func() { _ = socket.SetReadDeadline(time.Now()) })
	defer cancelInterrupt()

	calls := make(chan *call, readAhead)
	go func() {
		defer close(calls)
		defer stopReading()
		err := panics.Catch(func() error { return c.readLoop(reading, calls) })
		c.reportClose(err)
	}()
	c.respondLoop(calls, stopReading)
	c.closeSession()
	_ = c.socket.Close()
	c.closeShareSessions()
}

// readLoop is the reader. It returns the reason why the connection ends.
func (c *conn) readLoop(ctx context.Context, calls chan<- *call) error {
	if err := c.handshake(ctx); err != nil {
		return err
	}

	for {
		data, release, err := c.readRequest(ctx, len(calls))
		if err != nil {
			return err
		}

		call := &call{conn: c, requestSize: int64(len(data)), releaseRequest: release, arrived: time.Now()}
		if err := panics.Catch(func() error { return call.begin(data) }); err != nil {
			release()
			return err
		}

		calls <- call
		if call.closeAfterResponse != nil {
			return call.closeAfterResponse
		}
		call.sleep(call.pauseBeforeNextRead)
	}
}

// respondLoop is the responder. After a failure it still takes every call from the queue, because each holds memory.
func (c *conn) respondLoop(calls <-chan *call, stopReading func()) {
	broken := false
	for call := range calls {
		err := panics.Catch(func() error { return c.respond(call, broken) })
		if err != nil && !broken {
			broken = true
			c.reportClose(err)
			stopReading()
		}
	}
}

// respond finishes a call and sends its response.
// On a broken connection it sends nothing, and only waits for the appends that the reader has already begun.
func (c *conn) respond(call *call, broken bool) error {
	defer call.end()
	if broken && call.key != kmsg.Produce {
		return nil
	}

	response, err := call.finish()
	// The request, to which finish refers, must not stay in memory while the client is slow to read the response.
	call.finish = nil
	call.releaseRequest()
	c.metrics.requestDuration.WithLabelValues(call.key.Name()).Observe(time.Since(call.arrived).Seconds())
	if err != nil || response == nil || broken {
		return err
	}

	if err := c.send(response, call.records); err != nil {
		return err
	}
	if call.key != kmsg.ApiVersions {
		c.disableReset()
	}
	return nil
}
