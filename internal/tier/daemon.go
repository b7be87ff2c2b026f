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

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

const (
	// drainTimeout is how long cancelled calls get to abort their uploads when the daemon stops.
	drainTimeout = upload.AbortTimeout + 500*time.Millisecond

	logFlushTimeout = time.Second
	acceptBackoff   = 100 * time.Millisecond
)

// ErrRefused means that the daemon did not start, and has told the plugin why.
var ErrRefused = errors.New("the daemon refused to start")

var errStopping = errors.New("the broker is stopping")

// A daemon is the state that all calls share. open fills it in.
type daemon struct {
	settings *settings.Settings
	// logHandler is behind log, and writes to standard error. Each call makes its own logger from a copy of it.
	logHandler lineHandler
	log        *slog.Logger

	bucket   store.Bucket
	journal  *upload.Journal // It is nil if the journal is in memory only.
	engine   *upload.Engine
	writer   *segment.Writer
	reader   *segment.Reader
	listener net.Listener

	metrics  metrics
	stalls   *stall.Detector
	stopHTTP func() // It is nil if there is no HTTP listener.

	locks segmentLocks
	// customMetadataWarning warns once that fields are being left out of the custom metadata.
	customMetadataWarning sync.Once
	// keyChecked holds the partitionID of each partition for which checkActiveKey need not run again.
	keyChecked sync.Map
}

// Run serves one plugin until stdin ends.
func Run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	logs := newAsyncWriter(stderr, func(count int) []byte { return append(droppedLinesWarning(count), '\n') })
	defer logs.close(nil, logFlushTimeout)
	d := &daemon{}
	d.logHandler.emit = func(line []byte) { logs.offer(append(line, '\n')) }

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(errStopping)
	if err := d.start(ctx, stdin, stop); err != nil {
		d.close()
		_, _ = fmt.Fprintf(stdout, "refused\t%s\n", d.redact(err.Error()))
		return ErrRefused
	}
	if err := d.announceReady(stdout); err != nil {
		stop(err)
	}

	closed := make(chan struct{})
	go func() {
		defer close(closed)
		d.accept(ctx)
		d.close()
	}()

	<-ctx.Done()
	d.closeSocket()
	select {
	case <-closed:
	case <-time.After(drainTimeout):
		// A call is stuck in the kernel. Its unfinished upload is in the journal, for the next daemon to abort.
	}
	return nil
}

// start reads the plugin's hello and opens the daemon. It arranges for stop to be called when stdin ends.
func (d *daemon) start(ctx context.Context, stdin io.Reader, stop context.CancelCauseFunc) error {
	var h hello
	input := bufio.NewReader(stdin)
	if err := readLine(input, &h); err != nil {
		return fmt.Errorf("read the plugin's hello (this command is for the Kafka plugin to run): %w", err)
	}

	go func() {
		_, _ = io.Copy(io.Discard, input)
		stop(errStopping)
	}()
	return panics.Catch(func() error { return d.open(ctx, h) })
}

// announceReady tells the plugin the timeouts and the socket. A copy that times out needs some more time to abort its upload.
func (d *daemon) announceReady(stdout io.Writer) error {
	_, err := fmt.Fprintf(stdout, "ready\t%d\t%d\t%d\t%d\t%s\n",
		(d.settings.CopyTimeout + upload.AbortTimeout).Milliseconds(),
		d.settings.FetchTimeout.Milliseconds(),
		d.settings.DeleteTimeout.Milliseconds(),
		d.settings.DaemonTimeout.Milliseconds(),
		d.listener.Addr())
	return err
}

// accept serves connections until ctx ends, and then waits for their calls.
func (d *daemon) accept(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		conn, err := d.listener.Accept()
		switch {
		case err == nil:
			calls.Go(func() { d.serve(ctx, conn) })
		case ctx.Err() == nil:
			d.log.Warn("cannot accept a call", "cause", err)
			_ = deadline.Sleep(ctx, acceptBackoff)
		}
	}
}

// close releases whatever open has set up, even if that failed halfway.
func (d *daemon) close() {
	if d.stopHTTP != nil {
		d.stopHTTP()
	}
	if d.reader != nil {
		d.reader.Close()
		d.engine.Close()
	}
	if d.journal != nil {
		// An error does not matter, since the journal's lock ends with the process.
		_ = d.journal.Close()
	}
	if d.bucket != nil {
		d.bucket.Close()
	}
}

// redact makes text safe to leave the daemon, in a log line, an error or a status page.
func (d *daemon) redact(text string) string { return d.logHandler.redactor.redact(text) }
