// Package broker puts a broker together: its data directory, its bucket, and the
// packages that work on them. It starts them in order, and stops them in reverse.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/attach"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/version"
)

// Config is a broker's flags, checked.
type Config struct {
	Listen, Advertise, HTTP string
	// HTTPOptional lets the broker do without HTTP if its address is taken.
	HTTPOptional bool
	Data         string
	Store        location.Location
	Database     *catalog.Database // nil unless the broker is one of a cluster
	Rack         string
	Security     protocol.Security
	Attach       *Attachment // nil unless the store is a tiered bucket to serve

	BucketWAL                           bool
	WALFileBytes, WALMaxBytes           int64
	WALFileAge, WALLinger, UploadMaxAge time.Duration
	CacheBytes                          int64

	Broker                             protocol.Settings
	Janitor                            janitor.Policy
	GroupInitialDelay, OffsetRetention time.Duration
	DrainTimeout                       time.Duration
}

// readPolicy leaves time for a second try within a fetch.
var readPolicy = retry.Policy{FirstIdle: 2500 * time.Millisecond, MaxBackoff: time.Second}

type node struct {
	Config
	log       *slog.Logger
	registry  *prometheus.Registry
	health    *monitor.Store
	damage    *damage
	started   time.Time
	closers   []func()
	stopGuard func()

	dir      *dataDir
	catalog  *catalog.Catalog
	bucket   store.Bucket
	engine   *upload.Engine
	guard    *ownership.Guard
	epochs   catalog.LeaderEpochs
	wal      wal.Log
	segments *segment.Reader
	stream   *partitionlog.Logs
	attached *attach.Logs // in place of the engine, the guard, the WAL, the stream and the janitor
	cluster  string
	janitor  *janitor.Janitor
	broker   *protocol.Server
	self     catalog.Broker
	member   *cluster.Member
	waiting  atomic.Pointer[error] // what keeps it from starting
	serving  atomic.Bool           // every field above is set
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
	var logs protocol.Logs
	if n.member = cluster.Alone(n.self); n.Attach != nil {
		err = n.openAttached(ctx)
		logs = n.attached
	} else if err = n.openStorage(ctx); err == nil {
		logs = n.startStream(work)
	}
	if err != nil {
		return err
	}
	groups := group.New(work, group.Options{Catalog: n.catalog, InitialDelay: n.GroupInitialDelay, Coordinates: n.member.Coordinates, Log: n.log})
	if err := n.persist(ctx, func(context.Context) (err error) {
		n.broker, err = protocol.Start(work, listener, protocol.Options{
			Settings: n.Broker, Security: n.Security, Cluster: n.member, ClusterID: n.cluster, Catalog: n.catalog, Logs: logs, OwnLogs: n.stream, Groups: groups,
			Log: n.log, Metrics: n.registry, Damaged: n.damage.report,
		})
		return err
	}); err != nil {
		return err
	}
	if n.Database != nil {
		n.followCluster(work, groups)
	}
	expire := func(ctx context.Context) error { return groups.Expire(ctx, n.OffsetRetention) }
	if n.Attach != nil {
		n.inBackground(work, func(ctx context.Context) {
			n.attached.Follow(ctx, func(ctx context.Context) error { return errors.Join(n.broker.ReloadTopics(ctx), expire(ctx)) })
		})
	} else {
		n.janitor.Every("offsets", min(10*time.Minute, n.OffsetRetention), expire)
	}
	n.inBackground(work, n.checkCatalogFile)
	n.serving.Store(true)
	n.log.Info("ready", "listen", listener.Addr().String(), "advertise", n.advertised(), "broker", n.member.Self.ID, "security", n.protocol(), "store", n.bucket.Name(), "wal", n.walKind(),
		"data", n.dir.path, "cluster", n.cluster, "version", version.String())
	return nil
}

func (n *node) startStream(work context.Context) *partitionlog.Logs {
	reads := store.Hedged(n.bucket)
	files := wal.NewReader(n.dir.wal(), reads, readPolicy, n.CacheBytes/4, n.log)
	n.segments = segment.NewReader(reads, segment.ReaderOptions{LogCache: n.CacheBytes / 2, Retry: readPolicy})
	n.onClose(n.segments.Close)
	n.stream = partitionlog.New(work, partitionlog.Options{
		Catalog: n.catalog, Epochs: n.epochs, WAL: n.wal, Files: files, Segments: n.segments,
		TailBytes: n.CacheBytes / 4, Linger: n.WALLinger, Log: n.log,
	})
	if n.onClose(n.stream.Close); n.Database != nil {
		n.inBackground(context.WithoutCancel(work), n.stream.Follow)
	}
	n.janitor = janitor.Start(work, janitor.Options{
		Policy: n.Janitor, Catalog: n.catalog, Cluster: n.member, Engine: n.engine, WAL: n.wal, Files: files, Scratch: n.dir.scratch(),
		Defaults: n.Broker.Defaults, Log: n.log, Damaged: n.damage.report,
		Epochs: n.epochs, Owns: n.guard.AwaitConfirmed, MayDelete: n.guard.MayDelete,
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
	n.self = catalog.Broker{Host: host, Port: int32(port), Rack: n.Rack}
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

// protocol is what clients set security.protocol to.
func (n *node) protocol() string {
	return map[bool]string{true: "SASL_"}[len(n.Security.Mechanisms) > 0] + map[bool]string{true: "SSL", false: "PLAINTEXT"}[n.Security.TLS != nil]
}

// drain answers what has been asked, and gets everything into the bucket if the store allows.
func (n *node) drain(ctx context.Context) {
	if n.member.Leave(ctx) {
		_ = deadline.Sleep(ctx, min(handOver, n.DrainTimeout/2))
	}
	n.broker.Close(ctx)
	if n.Attach != nil {
		n.log.Info("stopped")
		return
	}
	n.stream.Close()
	n.janitor.Close()
	if n.Database != nil {
		n.finishGuard(ctx)
		n.log.Info("stopped")
		return
	}
	err := errors.Join(n.wal.Drain(ctx), n.janitor.Snapshot(ctx))
	n.finishGuard(ctx)
	if err != nil {
		n.log.Warn("stopped, and the bucket is behind; keep the data directory, and the next start sends the rest",
			"walBytes", n.wal.Status().Bytes, "cause", errors.Join(n.health.LastError(), err))
		return
	}
	n.log.Info("stopped; the bucket holds everything")
}
