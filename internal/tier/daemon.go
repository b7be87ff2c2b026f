package tier

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/internal/tier/stall"
	"github.com/yarder-project/yarder/internal/version"
)

// drainTimeout is how long cancelled calls get to abort their uploads at the end.
const drainTimeout = upload.TidyTimeout + 500*time.Millisecond

// ErrRefused means that the daemon did not start, and has told the plugin why.
var ErrRefused = errors.New("the daemon refused to start")

var errStopping = errors.New("the broker is stopping")

type daemon struct {
	settings *settings.Settings
	lines    lineHandler // to standard error
	log      *slog.Logger

	bucket   store.Bucket
	journal  *upload.Journal // nil if it is in memory only
	engine   *upload.Engine
	writer   *segment.Writer
	reader   *segment.Reader
	listener net.Listener

	ledger   ledger
	stalls   *stall.Watch
	stopHTTP func() // nil without a listener

	segments     segmentLocks
	customFitted sync.Once
	keyChecked   sync.Map // of partitionID
}

// Run serves one plugin until stdin ends.
func Run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	logs := newOutbox(stderr, func(count int) []byte { return append(lostLines(count), '\n') })
	defer logs.close(nil, time.Second)
	d := &daemon{lines: lineHandler{emit: func(line []byte) { logs.offer(append(line, '\n')) }}}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(errStopping)
	var h hello
	input := bufio.NewReader(stdin)
	err := readLine(input, &h)
	if err != nil {
		err = fmt.Errorf("read the plugin's hello (this command is for the Kafka plugin to run): %w", err)
	} else {
		go func() {
			_, _ = io.Copy(io.Discard, input)
			stop(errStopping)
		}()
		err = panics.Catch(func() error { return d.open(ctx, h) })
	}
	if err != nil {
		d.close()
		_, _ = fmt.Fprintf(stdout, "refused\t%s\n", d.lines.censor.clean(err.Error()))
		return ErrRefused
	}
	s := d.settings
	if _, err := fmt.Fprintf(stdout, "ready\t%d\t%d\t%d\t%d\t%s\n", (s.CopyTimeout + upload.TidyTimeout).Milliseconds(),
		s.FetchTimeout.Milliseconds(), s.DeleteTimeout.Milliseconds(), s.DaemonTimeout.Milliseconds(), d.listener.Addr()); err != nil {
		stop(err)
	}

	closed := make(chan struct{})
	go func() {
		defer close(closed)
		d.accept(ctx)
		d.close()
	}()
	<-ctx.Done()
	d.unlisten()
	select {
	case <-closed:
	case <-time.After(drainTimeout): // a call is stuck in the kernel; the journal has its leftovers
	}
	return nil
}

// readLine decodes one line of JSON.
func readLine(r *bufio.Reader, into any) error {
	var line []byte
	for more := true; more; {
		var part []byte
		var err error
		if part, more, err = r.ReadLine(); err != nil {
			return err
		}
		if line = append(line, part...); len(line) > maxLine {
			return fmt.Errorf("it is longer than the limit of %d bytes", maxLine)
		}
	}
	return json.Unmarshal(line, into)
}

func (d *daemon) open(ctx context.Context, h hello) (err error) {
	if h.Version != version.String() {
		return fmt.Errorf("the binary has version %s and the jar has version %s; install both from one release", version.String(), h.Version)
	}
	if err := inherit(h.Properties); err != nil {
		return err
	}
	s, err := settings.Parse(h.Settings, h.Properties)
	d.settings, d.lines.censor, d.lines.debug = s, newCensor(s), h.Debug
	d.log = slog.New(d.lines)
	once := d.log
	if h.Replacement {
		once = slog.New(slog.DiscardHandler)
	}
	for _, warning := range s.Warnings {
		once.Warn(warning)
	}
	if err != nil {
		return err
	}
	for _, note := range s.Notes {
		once.Info(note)
	}
	if err := d.openBucket(ctx, h); err != nil {
		return err
	}
	d.observe()
	if s.DiskCache != "" {
		for _, folder := range aivenCacheLeftovers(s.DiskCache) {
			once.Warn("this looks like the disk cache of Aiven's plugin, which Yarder neither uses nor counts; delete it to free the space",
				"folder", folder)
		}
		if s.Reader.Disk, err = cache.OpenDisk(s.DiskCache, s.DiskCacheBytes, d.log); err != nil {
			d.log.Warn("there is no disk cache, and reads go to the store; check "+settings.Prefix+settings.DiskCacheKey, "cause", err)
		}
	}
	tempDir := cmp.Or(h.Properties["java.io.tmpdir"], os.TempDir())
	var stateDir string
	if d.journal, stateDir, err = openJournal(ctx, s, d.bucket.Name(), tempDir, d.log); err != nil {
		return err
	}
	s.Upload.Journal, s.Upload.AfterCrash, s.Upload.Log = d.journal, h.Replacement, d.log
	d.engine = upload.New(d.bucket, s.Upload)
	d.writer = segment.NewWriter(d.engine, s.Format, h.Secret)
	reads := d.bucket
	if s.Hedge {
		reads = store.Hedged(reads)
	}
	d.reader = segment.NewReader(reads, s.Reader)
	d.startWatch(stateDir)
	if err := d.serveHTTP(ctx, h.Replacement); err != nil {
		return err
	}
	if d.listener, err = listen(tempDir, "/tmp", os.Getenv("XDG_RUNTIME_DIR"), stateDir, "/dev/shm"); err != nil {
		return err
	}
	d.log.Info("daemon ready", "version", version.String(), "pid", os.Getpid(), "store", d.bucket.Name(), "state", stateDir)
	return nil
}

func (d *daemon) openBucket(ctx context.Context, h hello) (err error) {
	s := d.settings
	if network := s.Network(); network != nil {
		network.RootCAs = trustPool(h.TrustAnchors)
	}
	if s.S3 != nil {
		s.S3.Credentials.Warn = func(err error) {
			d.log.Error("cannot reload the credentials file, so the keys last read from it stay in use", "cause", err)
		}
	}
	if d.bucket, err = s.Open(ctx, false); err != nil {
		return fmt.Errorf("%s%s: %w", settings.Prefix, cmp.Or(s.CredentialsKey, "storage.root"), err)
	}
	return nil
}

// accept serves connections until ctx ends, and then waits for their calls.
func (d *daemon) accept(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		conn, err := d.listener.Accept()
		if err == nil {
			calls.Go(func() { d.serve(ctx, conn) })
		} else if ctx.Err() == nil {
			d.log.Warn("cannot accept a call", "cause", err)
			_ = deadline.Sleep(ctx, 100*time.Millisecond)
		}
	}
}

func (d *daemon) unlisten() {
	_ = d.listener.Close() // which removes the socket
	_ = os.Remove(filepath.Dir(d.listener.Addr().String()))
}

func (d *daemon) close() {
	if d.stopHTTP != nil {
		d.stopHTTP()
	}
	if d.reader != nil {
		d.reader.Close()
		d.engine.Close()
	}
	if d.journal != nil {
		_ = d.journal.Close() // the lock ends with the process anyway
	}
	if d.bucket != nil {
		d.bucket.Close()
	}
}
