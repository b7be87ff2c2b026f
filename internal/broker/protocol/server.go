package protocol

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/quota"
)

const (
	// minGroupBytes is the limit on one group's metadata, unless --buffer-bytes is larger.
	minGroupBytes = 64 << 20
	// All groups together may have as much metadata as fullGroups groups that are each at that limit.
	fullGroups = 8

	acceptRetryDelay   = 50 * time.Millisecond
	acceptWarningEvery = 10 * time.Second
)

// A Server serves Kafka clients.
type Server struct {
	Options
	// migrations is nil until SetMigrations.
	migrations atomic.Pointer[Migrations]
	metrics    metrics

	// topics, access and settings are copies of what the catalog holds.
	topics   *topicCache
	access   atomic.Pointer[accessCache]
	settings atomic.Pointer[settingsCache]
	// cacheChanges rises whenever the topics or the ACLs in those copies have changed.
	cacheChanges atomic.Int64
	// cachedVersion is the cluster's settings version at which they were last loaded.
	cachedVersion atomic.Int64
	// reloadMu makes requests that all notice one new version load it only once.
	reloadMu sync.Mutex
	// accessReloadMu keeps an older copy of the ACLs and users from replacing a newer one.
	accessReloadMu sync.Mutex
	// settingsReloadMu does the same for the settings.
	settingsReloadMu sync.Mutex

	quotaUse quota.Ledger
	// sessionPartitions counts the partitions of all fetch sessions and share sessions.
	sessionPartitions atomic.Int64
	shares            shareSessions
	queues            *delivery.Queues

	memory budgets
	// timestampSearches bounds the searches by timestamp of all ListOffsets requests together.
	timestampSearches *semaphore.Weighted
	// largeDecodeMu lets only one large request be decoded at a time, since decoding takes many times its size.
	largeDecodeMu sync.Mutex

	// These keep clients from flooding the log with denials, and with warnings that a limit has been reached.
	denialLog *rate.Limiter
	limitLog  *rate.Limiter

	// ctx is the context of requests' work. Its end also closes every socket.
	ctx   context.Context
	abort context.CancelFunc
	// draining ends when no more requests are to be read.
	draining context.Context
	drain    context.CancelFunc

	connections atomic.Int64
	goroutines  sync.WaitGroup
}

// Start serves the clients of the listeners, until Close.
func Start(ctx context.Context, opts Options) (*Server, error) {
	opts.MaxPartitions = cmp.Or(opts.MaxPartitions, DefaultMaxPartitions)
	opts.MaxGroups = cmp.Or(opts.MaxGroups, DefaultMaxGroups)
	s := &Server{
		Options:           opts,
		shares:            shareSessions{byKey: map[shareSessionKey]*shareSession{}, byOwner: map[*conn]map[*shareSession]bool{}},
		memory:            newBudgets(opts.BufferBytes),
		timestampSearches: semaphore.NewWeighted(maxTimestampSearches),
		denialLog:         rate.NewLimiter(rate.Every(time.Second), 50),
		limitLog:          rate.NewLimiter(rate.Every(10*time.Second), 10),
	}
	s.topics = &topicCache{catalog: opts.Catalog, readOnly: s.checkWritable(), changes: &s.cacheChanges, logs: opts.OwnLogs}
	s.topics.traffic = newTopicTraffic(opts.MetricsMaxTopics)
	s.queues = delivery.New(opts.Catalog, s.reportGivenUp)
	s.Groups.SetCluster(groupsView{s})

	groupBytes := max(minGroupBytes, opts.BufferBytes)
	s.Groups.SetLimits(group.Limits{Groups: opts.MaxGroups, GroupBytes: groupBytes, Bytes: fullGroups * groupBytes})

	// No version is as low as -1, so this always loads the caches.
	s.cachedVersion.Store(-1)
	if err := s.ReloadIfChanged(ctx, s.Cluster.Metadata()); err != nil {
		return nil, err
	}
	s.metrics = newMetrics(s)

	s.ctx, s.abort = context.WithCancel(context.WithoutCancel(ctx))
	s.draining, s.drain = context.WithCancel(s.ctx)
	if s.Issuer != nil {
		s.goroutines.Go(func() { s.Issuer.Run(s.draining) })
	}
	for _, listener := range s.Listeners {
		context.AfterFunc(s.draining, func() { _ = listener.Socket.Close() })
		s.goroutines.Go(func() { s.accept(&listener) })
	}
	return s, nil
}

// accept serves each connection in a goroutine of its own, until the listener is closed.
func (s *Server) accept(listener *Listener) {
	var lastWarning time.Time
	warn := func(message string, args ...any) {
		if time.Since(lastWarning) > acceptWarningEvery {
			lastWarning = time.Now()
			s.Log.Warn(message, args...)
		}
	}

	for {
		socket, err := listener.Socket.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			warn("cannot accept a connection", "cause", err)
			time.Sleep(acceptRetryDelay)
		case s.connections.Load() >= s.MaxConnections:
			warn("refusing connections at the limit of --max-connections", "limit", s.MaxConnections, "client", socket.RemoteAddr())
			s.metrics.droppedConnections.WithLabelValues("limit").Inc()
			_ = socket.Close()
		default:
			s.connections.Add(1)
			s.goroutines.Go(func() {
				defer s.connections.Add(-1)
				s.serve(socket, listener)
			})
		}
	}
}

// ReloadIfChanged reloads the topics, the ACLs, the users and the settings if the cluster's metadata says that they have changed.
func (s *Server) ReloadIfChanged(ctx context.Context, metadata *cluster.Metadata) error {
	if metadata.Settings <= s.cachedVersion.Load() {
		return nil
	}

	s.reloadMu.Lock()
	defer s.reloadMu.Unlock()
	if metadata.Settings <= s.cachedVersion.Load() {
		return nil
	}

	topicsErr := s.ReloadTopics(ctx)
	accessErr := s.reloadAccess(ctx)
	settingsErr := s.reloadSettings(ctx)
	if err := cmp.Or(topicsErr, accessErr, settingsErr); err != nil {
		return err
	}
	s.cachedVersion.Store(metadata.Settings)
	return nil
}

// Connections returns how many connections are open.
func (s *Server) Connections() int64 { return s.connections.Load() }

// Close answers the requests that have been read, unless ctx ends first, and closes every connection.
func (s *Server) Close(ctx context.Context) {
	s.drain()
	stop := context.AfterFunc(ctx, s.abort)
	defer stop()

	s.goroutines.Wait()
	s.abort()
}
