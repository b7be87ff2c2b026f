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
	"github.com/yarder-project/yarder/internal/storage/store"
)

// callerTimeout is how long the plugin may leave a connection unread or
// unwritten. A stream that is dropped for it resumes when it is read again.
const callerTimeout = time.Minute

var errCallerLeft = errors.New("the caller gave up")

// A call is one request being served.
type call struct {
	*daemon
	request
	conn net.Conn
	name segment.Name
	log  *slog.Logger
	out  *outbox // nil for a read, which writes to conn itself
}

func (d *daemon) serve(ctx context.Context, conn net.Conn) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Blocked reads and writes must not keep a stopping daemon alive.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTimeout, func() { _ = conn.Close() }) })()

	c := &call{daemon: d, conn: conn}
	var result []byte
	var started time.Time
	err := panics.Catch(func() (err error) {
		input := bufio.NewReader(conn)
		_ = conn.SetReadDeadline(time.Now().Add(callerTimeout))
		if err := readLine(input, &c.request); err != nil {
			return fmt.Errorf("read the request: %w", err)
		}
		_ = conn.SetReadDeadline(time.Time{})
		watcher.Go(func() {
			_, _ = io.Copy(io.Discard, input)
			cancel(errCallerLeft)
		})
		started = time.Now()
		result, err = c.run(ctx)
		return err
	})
	if !started.IsZero() && c.Op != "ping" && c.Op != "watch" {
		c.conclude(time.Since(started), err)
	}
	if errors.Is(err, errCallerLeft) && c.out == nil {
		return // perhaps in the middle of a frame
	}
	final := frame(frameDone, result)
	if err != nil {
		final = frame(frameError, append([]byte{kindOf(err)}, d.lines.censor.clean(err.Error())...))
	}
	if c.out != nil {
		c.out.close(final, callerTimeout)
	} else {
		_ = c.write(final) // if the caller has left, nobody wants it
	}
}

func (c *call) run(ctx context.Context) (result []byte, err error) {
	switch c.Op {
	case "ping":
		return c.ledger.events.take(), nil
	case "watch":
		return c.watch(ctx), nil
	}
	if c.name, err = c.Segment.Name(c.settings.KeyPrefix).WithCustom(c.Custom); err != nil {
		return nil, err
	}
	lines := c.lines
	lines.debug = c.Debug
	// The lines of a copy or a delete travel with its reply, so that they come
	// before its closing line. A download can outlive its reader's connection.
	if c.Op == "copy" || c.Op == "delete" {
		c.out = newOutbox(c.conn, func(count int) []byte { return frame(frameLog, lostLines(count)) })
		lines.emit = func(line []byte) { c.out.offer(frame(frameLog, line)) }
	}
	c.log = slog.New(lines).With("segment", c.Segment.ID, "partition", fmt.Sprintf("%s-%d", c.Segment.Topic, c.Segment.Partition))
	switch c.Op {
	case "copy":
		return c.copy(ctx)
	case "delete":
		return nil, c.delete(ctx)
	case "fetch":
		return nil, c.fetch(ctx)
	case "index":
		return nil, c.index(ctx)
	}
	return nil, fmt.Errorf("unknown call %q", c.Op)
}

func (c *call) write(buffers ...[]byte) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(callerTimeout))
	if _, err := (*net.Buffers)(&buffers).WriteTo(c.conn); err != nil {
		return fmt.Errorf("%w: %w", errCallerLeft, err)
	}
	return nil
}

func kindOf(err error) byte {
	switch {
	case errors.Is(err, segment.ErrNoIndex):
		return errorNoIndex
	case store.ClassOf(err) == store.NotFound:
		return errorMissing
	}
	return errorFailed
}

// deadlineOf returns the cause for a deadline that the given setting names.
func deadlineOf(what string, limit time.Duration, setting string) error {
	return fmt.Errorf("%s within %s (%s)", what, limit, setting)
}
