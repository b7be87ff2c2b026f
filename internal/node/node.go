// Package node puts a broker together: its data directory, its bucket, and the
// packages that work on them. It starts them in order, and stops them in reverse.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/attach"
	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/group"
	"github.com/yarder-project/yarder/internal/janitor"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/retry"
	"github.com/yarder-project/yarder/internal/segment"
	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/store/location"
	"github.com/yarder-project/yarder/internal/stream"
	"github.com/yarder-project/yarder/internal/upload"
	"github.com/yarder-project/yarder/internal/version"
	"github.com/yarder-project/yarder/internal/wal"
)

// Config is a broker's flags, checked.
type Config struct {
	Listen, Advertise, HTTP string
	// HTTPOptional lets the broker do without HTTP if its address is taken.
	HTTPOptional bool
	Data         string
	Store        location.Location
	Attach       *Attachment // nil unless the store is a tiered bucket to serve

	BucketWAL                 bool
	WALFileBytes, WALMaxBytes int64
	WALFileAge, UploadMaxAge  time.Duration
	CacheBytes                int64

	Broker                             broker.Settings
	Janitor                            janitor.Policy
	GroupInitialDelay, OffsetRetention time.Duration
	DrainTimeout                       time.Duration
}

// readPolicy leaves time for a second try within a fetch.
var readPolicy = retry.Policy{FirstIdle: 2500 * time.Millisecond, MaxBackoff: time.Second}

type node struct {
	Config
	log      *slog.Logger
	registry *prometheus.Registry
	health   *monitor.Store
	damage   *damage
	started  time.Time
	closers  []func()

	dir      *dataDir
	catalog  *catalog.Catalog
	bucket   store.Bucket
	engine   *upload.Engine
	marker   *marker
	wal      wal.Log
	segments *segment.Reader
	stream   *stream.Stream
	attached *attach.Logs // in place of the engine, the marker, the WAL, the stream and the janitor
	cluster  string
	janitor  *janitor.Janitor
	broker   *broker.Broker
	self     broker.Node
	serving  atomic.Bool // every field above is set
	stopping atomic.Bool
}

// Serve runs a broker until ctx ends, and then drains it.
func Serve(ctx context.Context, config Config, log *slog.Logger) error {
	n := &node{Config: config, log: log, registry: prometheus.NewRegistry(), started: time.Now()}
	n.health, n.damage = monitor.NewStore(n.registry), newDamage(log, n.registry)
	work, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer func() {
		for i := len(n.closers) - 1; i >= 0; i-- {
			n.closers[i]()
		}
	}()
	if err := n.start(ctx, work); err != nil {
		if ctx.Err() != nil {
			log.Info("stopped before it was ready")
			return nil
		}
		return err
	}
	<-ctx.Done()
	n.stopping.Store(true)
	log.Info("draining", "timeout", n.DrainTimeout)
	defer time.AfterFunc(n.DrainTimeout, abort).Stop()
	n.drain(work)
	return nil
}

func (n *node) onClose(f func()) { n.closers = append(n.closers, f) }

// start gives up when ctx ends. What it starts runs under work.
func (n *node) start(ctx, work context.Context) (err error) {
	if n.dir, err = openDataDir(n.Data); err != nil {
		return err
	}
	n.onClose(n.dir.close)
	listener, err := n.listen(ctx)
	if err != nil {
		return err
	}
	n.onClose(func() { _ = listener.Close() })
	if err := n.serveHTTP(ctx); err != nil {
		return err
	}
	var logs broker.Logs
	if n.Attach != nil {
		err = n.openAttached(ctx)
		logs = n.attached
	} else if err = n.openStorage(ctx); err == nil {
		logs = n.startStream(work)
	}
	if err != nil {
		return err
	}
	groups := group.New(work, group.Options{Catalog: n.catalog, InitialDelay: n.GroupInitialDelay, Log: n.log})
	n.broker, err = broker.Start(work, listener, broker.Options{
		Settings: n.Broker, Self: n.self, ClusterID: n.cluster, Catalog: n.catalog, Logs: logs, Stream: n.stream, Groups: groups,
		Log: n.log, Metrics: n.registry, Damaged: n.damage.report,
	})
	if err != nil {
		return err
	}
	expire := func(ctx context.Context) error { return groups.Expire(ctx, n.OffsetRetention) }
	if n.Attach != nil {
		n.inBackground(work, func(ctx context.Context) {
			n.attached.Follow(ctx, func(ctx context.Context) error { return errors.Join(n.broker.ReloadTopics(ctx), expire(ctx)) })
		})
	} else {
		n.janitor.Every("offsets", min(10*time.Minute, n.OffsetRetention), expire)
	}
	n.serving.Store(true)
	n.log.Info("ready", "listen", listener.Addr().String(), "advertise", n.advertised(), "store", n.bucket.Name(), "wal", n.walKind(),
		"data", n.dir.path, "cluster", n.cluster, "version", version.String())
	return nil
}

func (n *node) startStream(work context.Context) *stream.Stream {
	reads := store.Hedged(n.bucket)
	files := wal.NewReader(n.dir.wal(), reads, readPolicy, n.CacheBytes/4, n.log)
	n.segments = segment.NewReader(reads, segment.ReaderOptions{LogCache: n.CacheBytes / 2, Retry: readPolicy})
	n.onClose(n.segments.Close)
	n.stream = stream.New(work, stream.Options{Catalog: n.catalog, WAL: n.wal, Files: files, Segments: n.segments, TailBytes: n.CacheBytes / 4, Log: n.log})
	n.onClose(n.stream.Close)
	n.janitor = janitor.Start(work, janitor.Options{
		Policy: n.Janitor, Catalog: n.catalog, Engine: n.engine, WAL: n.wal, Files: files, Scratch: n.dir.scratch(),
		Defaults: n.Broker.Defaults, Log: n.log, Owns: n.marker.check, Damaged: n.damage.report,
	})
	n.onClose(n.janitor.Close)
	return n.stream
}

func (n *node) listen(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	host, _, _ := net.SplitHostPort(n.Listen)
	port := listener.Addr().(*net.TCPAddr).Port
	if n.Advertise != "" {
		var number string
		host, number, _ = net.SplitHostPort(n.Advertise)
		port, _ = strconv.Atoi(number)
	}
	n.self = broker.Node{ID: 1, Host: host, Port: int32(port)}
	return listener, nil
}

func (n *node) advertised() string {
	return net.JoinHostPort(n.self.Host, strconv.Itoa(int(n.self.Port)))
}

func (n *node) walKind() string {
	if n.Attach != nil {
		return "none"
	}
	return map[bool]string{false: "disk", true: "bucket"}[n.BucketWAL]
}

func (n *node) openStorage(ctx context.Context) (err error) {
	if n.catalog, err = catalog.OpenSQLite(ctx, n.dir.catalog()); err != nil {
		return err
	}
	n.onClose(func() { _ = n.catalog.Close() }) // every commit has been synced
	identity, err := n.catalog.Identity(ctx)
	if err != nil {
		return err
	}
	// Whatever an earlier process reserved, it will never put to use.
	if err := n.catalog.Abandon(ctx, -time.Second); err != nil {
		return err
	}
	bucket, err := n.Store.Open(ctx, !identity.Marked)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	n.onClose(bucket.Close)
	n.bucket = store.Observed(bucket, n.health.Observe)
	n.marker, n.cluster = &marker{Identity: identity, bucket: n.bucket, log: n.log}, identity.Cluster
	if err := n.marker.claim(ctx, n.catalog); err != nil {
		return err
	}
	// The journal orders deletes, so it is opened only once the bucket is known to be ours.
	journal, err := upload.OpenJournal(n.dir.journal(), n.log)
	if err != nil {
		return err
	}
	n.onClose(func() { _ = journal.Close() }) // its lock ends with the process anyway
	n.engine = upload.New(n.bucket, upload.Options{MaxAge: n.UploadMaxAge, Journal: journal, Log: n.log})
	n.onClose(n.engine.Close)

	// A disk WAL is opened in either case, for what an earlier run may have left on it.
	disk, err := wal.OpenDisk(ctx, wal.DiskOptions{
		Dir: n.dir.wal(), FileBytes: n.WALFileBytes, FileAge: n.WALFileAge, MaxBytes: n.WALMaxBytes,
		Catalog: n.catalog, Bucket: n.bucket, Engine: n.engine, Create: wal.CreateFile, Log: n.log, Damaged: n.damage.report,
	})
	if err != nil {
		return err
	}
	n.onClose(disk.Close)
	guarded := guardedLog{Log: disk, disk: disk, marker: n.marker}
	if n.BucketWAL {
		guarded.Log = wal.NewBucket(n.catalog, n.engine, n.log)
		n.onClose(guarded.Close)
	}
	n.wal = guarded
	return nil
}

// drain answers what has been asked, and gets everything into the bucket if the store allows.
func (n *node) drain(ctx context.Context) {
	if n.broker.Close(ctx); n.Attach != nil {
		n.log.Info("stopped")
		return
	}
	n.stream.Close()
	n.janitor.Close()
	if err := errors.Join(n.wal.Drain(ctx), n.janitor.Snapshot(ctx)); err != nil {
		n.log.Warn("stopped, and the bucket is behind; keep the data directory, and the next start sends the rest",
			"walBytes", n.wal.Status().Bytes, "cause", errors.Join(n.health.Trouble(), err))
		return
	}
	n.log.Info("stopped; the bucket holds everything")
}

// A guardedLog takes no appends once the bucket has passed to another broker.
type guardedLog struct {
	wal.Log
	disk   *wal.Disk
	marker *marker
}

func (g guardedLog) Append(ctx context.Context, appends []*catalog.Append) (catalog.Frame, error) {
	if err := g.marker.lost(); err != nil {
		return catalog.Frame{}, err
	}
	return g.Log.Append(ctx, appends)
}

func (g guardedLog) Drain(ctx context.Context) error { return g.disk.Drain(ctx) }

func (g guardedLog) Status() wal.Status {
	status := g.disk.Status()
	status.Refusing = cmp.Or(g.marker.lost(), g.Log.Status().Refusing)
	return status
}
