// Package protocol speaks the Kafka protocol. Each API has one file, or shares one
// with its close relatives; apis.go lists them.
//
// A connection's requests take effect, and are answered, in the order of their
// arrival. Whatever a client sends can cost it its connection and nothing more.
package protocol

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Defaults for Settings.
const (
	DefaultMaxPartitions = 500_000
	DefaultMaxGroups     = 200_000
)

// Settings is what an operator can set.
type Settings struct {
	AutoCreateTopics  bool
	DefaultPartitions int32
	Defaults          topic.Settings

	MaxRequestBytes int64
	MaxConnections  int64
	// BufferBytes is the scale of the budgets in memory.go.
	BufferBytes int64
	// MaxTransactionTimeout is Kafka's transaction.max.timeout.ms. Zero means DefaultMaxTransactionTimeout.
	MaxTransactionTimeout time.Duration
	// MaxPartitions bounds the partitions of all topics together. Zero means DefaultMaxPartitions.
	MaxPartitions int64
	// MaxGroups bounds the consumer groups in the catalog. Zero means DefaultMaxGroups.
	MaxGroups int64
}

// Options configure a Broker.
type Options struct {
	Settings
	Security
	Cluster   *cluster.Member
	ClusterID string
	Catalog   *catalog.Catalog
	Logs      Logs
	OwnLogs   *partitionlog.Logs // nil if Logs are an attached bucket
	Groups    *group.Coordinator
	Log       *slog.Logger
	Metrics   prometheus.Registerer
	// Damaged is told of records that cannot be read.
	Damaged func(error)
}

// A Server serves Kafka clients.
type Server struct {
	Options
	topics  *topics
	guard   atomic.Pointer[guard]
	metrics metrics

	following, guarding sync.Mutex
	loaded              atomic.Int64 // the version of the settings in topics and guard
	denialLog           *rate.Limiter

	memory   memory
	searches *semaphore.Weighted // of ListOffsets, by time
	decoding sync.Mutex
	limitLog *rate.Limiter

	ctx      context.Context // of requests' work
	abort    context.CancelFunc
	draining context.Context // ends when no more requests are to be read
	drain    context.CancelFunc
	open     atomic.Int64
	serving  sync.WaitGroup
}

// Start serves clients of listener, until Close.
func Start(ctx context.Context, listener net.Listener, opts Options) (*Server, error) {
	opts.MaxPartitions = cmp.Or(opts.MaxPartitions, DefaultMaxPartitions)
	opts.MaxGroups = cmp.Or(opts.MaxGroups, DefaultMaxGroups)
	b := &Server{
		Options:  opts,
		topics:   &topics{catalog: opts.Catalog},
		memory:   newMemory(opts.BufferBytes),
		searches: semaphore.NewWeighted(maxSearches),
		limitLog: rate.NewLimiter(rate.Every(10*time.Second), 10),
	}
	b.topics.frozen, b.denialLog = b.writable(), rate.NewLimiter(1, 50)
	groupBytes := max(minGroupBytes, opts.BufferBytes)
	b.Groups.SetLimits(group.Limits{Groups: opts.MaxGroups, GroupBytes: groupBytes, Bytes: 8 * groupBytes})
	b.loaded.Store(-1)
	if err := b.Follow(ctx, b.Cluster.Metadata()); err != nil {
		return nil, err
	}
	b.metrics = newMetrics(b)
	b.ctx, b.abort = context.WithCancel(context.WithoutCancel(ctx))
	b.draining, b.drain = context.WithCancel(b.ctx)
	context.AfterFunc(b.draining, func() { _ = listener.Close() })
	b.serving.Go(func() { b.accept(listener) })
	return b, nil
}

func (b *Server) accept(listener net.Listener) {
	var lastComplaint time.Time
	complain := func(message string, args ...any) {
		if time.Since(lastComplaint) > 10*time.Second {
			lastComplaint = time.Now()
			b.Log.Warn(message, args...)
		}
	}
	for {
		socket, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			complain("cannot accept a connection", "cause", err)
			time.Sleep(50 * time.Millisecond)
		case b.open.Load() >= b.MaxConnections:
			complain("refusing connections at the limit of --max-connections", "limit", b.MaxConnections, "client", socket.RemoteAddr())
			b.metrics.dropped.WithLabelValues("limit").Inc()
			_ = socket.Close()
		default:
			b.open.Add(1)
			b.serving.Go(func() {
				defer b.open.Add(-1)
				b.serve(socket)
			})
		}
	}
}

// Connections returns how many are open.
func (b *Server) Connections() int64 { return b.open.Load() }

// Close answers the requests that have been read, unless ctx ends first, and closes every connection.
func (b *Server) Close(ctx context.Context) {
	b.drain()
	defer context.AfterFunc(ctx, b.abort)()
	b.serving.Wait()
	b.abort()
}
