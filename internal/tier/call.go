package tier

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// callerTimeout is how long the plugin may leave a connection unread or unwritten.
// If a stream's connection is dropped for that reason, the plugin resumes it when Kafka reads again.
const callerTimeout = time.Minute

var errCallerLeft = errors.New("the caller gave up")

// A call is one request being served.
type call struct {
	*daemon
	request
	conn net.Conn
	name segment.Name
	log  *slog.Logger
	// replies carries the frames of a copy or a delete. It is nil for other calls, which write to conn themselves.
	replies *asyncWriter
}

// serve reads one request from conn, runs it, and sends its final frame.
func (d *daemon) serve(ctx context.Context, conn net.Conn) {
	var closeWatcher sync.WaitGroup
	defer closeWatcher.Wait()
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	// Blocked reads and writes must not keep a stopping daemon alive.
	stopClosing := context.AfterFunc(ctx, func() {
		time.AfterFunc(drainTimeout, func() { _ = conn.Close() })
	})
	defer stopClosing()

	c := &call{daemon: d, conn: conn}
	var result []byte
	var started time.Time
	err := panics.Catch(func() (err error) {
		input := bufio.NewReader(conn)
		if err := c.readRequest(input); err != nil {
			return err
		}

		// The plugin sends nothing after the request, so this read ends when the connection is closed.
		closeWatcher.Go(func() {
			_, _ = io.Copy(io.Discard, input)
			cancel(errCallerLeft)
		})

		started = time.Now()
		result, err = c.run(ctx)
		return err
	})

	if !started.IsZero() && c.isFromKafka() {
		c.recordOutcome(time.Since(started), err)
	}
	c.sendFinalFrame(result, err)
}

func (c *call) readRequest(input *bufio.Reader) error {
	_ = c.conn.SetReadDeadline(time.Now().Add(callerTimeout))
	if err := readLine(input, &c.request); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	_ = c.conn.SetReadDeadline(time.Time{})
	return nil
}

// run does the work of the request, and returns the payload of the final frame.
func (c *call) run(ctx context.Context) (result []byte, err error) {
	switch c.Op {
	case opPing:
		return c.metrics.jmx.take(), nil
	case opWatch:
		return c.checkStalls(ctx), nil
	}

	c.name, err = c.Segment.Name(c.settings.KeyPrefix).WithCustom(c.Custom)
	if err != nil {
		return nil, err
	}
	c.openLog()

	switch c.Op {
	case opCopy:
		return c.copy(ctx)
	case opDelete:
		return nil, c.delete(ctx)
	case opFetch:
		return nil, c.fetch(ctx)
	case opIndex:
		return nil, c.index(ctx)
	}
	return nil, fmt.Errorf("unknown call %q", c.Op)
}

// openLog sets up the call's logger. The lines of a copy or a delete travel on its connection, so that they reach the broker's
// log before its closing line. Those of a read go to standard error, because a download can outlive its reader's connection.
func (c *call) openLog() {
	handler := c.logHandler
	handler.debug = c.Debug
	if c.Op == opCopy || c.Op == opDelete {
		c.replies = newAsyncWriter(c.conn, func(count int) []byte { return frame(frameLog, droppedLinesWarning(count)) })
		handler.emit = func(line []byte) { c.replies.offer(frame(frameLog, line)) }
	}
	c.log = slog.New(handler).With("segment", c.Segment.ID, "partition", c.partitionName())
}

func (c *call) sendFinalFrame(result []byte, err error) {
	if errors.Is(err, errCallerLeft) && c.replies == nil {
		// A write may have stopped in the middle of a frame, and more bytes would be taken for the rest of it.
		return
	}

	final := frame(frameDone, result)
	if err != nil {
		final = frame(frameError, append([]byte{errorKind(err)}, c.redact(err.Error())...))
	}

	if c.replies != nil {
		c.replies.close(final, callerTimeout)
		return
	}
	// This fails only if the caller has left, and then nobody wants the frame.
	_ = c.write(final)
}

func (c *call) write(buffers ...[]byte) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(callerTimeout))
	if _, err := (*net.Buffers)(&buffers).WriteTo(c.conn); err != nil {
		return fmt.Errorf("%w: %w", errCallerLeft, err)
	}
	return nil
}

// timeoutError returns the cause of a missed deadline. It names the setting that the operator can raise.
func timeoutError(what string, limit time.Duration, setting string) error {
	return fmt.Errorf("%s within %s (%s)", what, limit, setting)
}
