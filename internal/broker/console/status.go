package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/attach"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/version"
)

func (n *node) serveHTTP(ctx context.Context) error {
	if n.HTTP == "" {
		return nil
	}
	n.registry.MustRegister(collector{n})
	stop, err := monitor.Serve(ctx, n.HTTP, monitor.Pages{Registry: n.registry, Ready: n.ready, Status: func() any { return n.status() }, Page: n.page}, n.log)
	switch {
	case err == nil:
		n.onClose(stop)
	case n.HTTPOptional:
		n.log.Warn("there is no HTTP listener; choose an address with --http", "cause", err)
	default:
		return fmt.Errorf("--http: %w", err)
	}
	return nil
}

// unready returns why the broker does not serve, or nil. A failing store is no
// reason while the disk WAL has room: to be taken out of service then would defeat it.
func (n *node) unready() error {
	switch {
	case n.stopping.Load():
		return errors.New("draining")
	case !n.serving.Load() && n.waiting.Load() != nil:
		return *n.waiting.Load()
	case !n.serving.Load():
		return errors.New(map[bool]string{false: "starting", true: "listing the bucket"}[n.Attach != nil])
	case n.catalog.Damage() != nil:
		return n.catalog.Damage()
	case n.Attach != nil:
		return nil
	}
	if err := n.member.HeartbeatError(); err != nil {
		return fmt.Errorf("%w: %w", catalog.ErrUnreachable, err)
	}
	return n.wal.Status().Refusing
}

func (n *node) ready() (ready bool, lines []string) {
	s := n.status()
	if !s.Ready {
		lines = append(lines, s.Reason)
	}
	if s.StoreError != "" {
		lines = append(lines, s.StoreError)
	}
	if s.StoreError != "" && s.WAL != nil && s.WAL.Bytes > 0 {
		lines = append(lines, fmt.Sprintf("%d bytes wait in the WAL, whose cap is %d", s.WAL.Bytes, s.WAL.MaxBytes))
	}
	if s.Attached != nil {
		lines = append(lines, slices.DeleteFunc(append([]string{s.Attached.Error}, s.Attached.Problems...), func(line string) bool { return line == "" })...)
	}
	for _, finding := range s.Damage {
		lines = append(lines, "damage: "+finding)
	}
	return s.Ready, lines
}

type status struct {
	Version    string    `json:"version"`
	Started    time.Time `json:"started"`
	Ready      bool      `json:"ready"`
	Reason     string    `json:"reason,omitempty"`
	StoreError string    `json:"storeError,omitempty"`
	Damage     []string  `json:"damage"`

	// Once it serves.
	Cluster     string                       `json:"cluster,omitempty"`
	Advertised  string                       `json:"advertised,omitempty"`
	Broker      int32                        `json:"broker,omitempty"`
	Brokers     []brokerStatus               `json:"brokers,omitempty"`
	Store       string                       `json:"store,omitempty"`
	Connections int64                        `json:"connections"`
	WAL         *walStatus                   `json:"wal,omitempty"`
	Uploads     []monitor.Upload             `json:"uploads"`
	Jobs        map[string]janitor.JobStatus `json:"jobs,omitempty"`
	Caches      []monitor.Cache              `json:"caches,omitempty"`
	Attached    *attach.Status               `json:"attached,omitempty"`
}

type brokerStatus struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	Port int32  `json:"port"`
	Rack string `json:"rack,omitempty"`
}

type walStatus struct {
	Kind     string    `json:"kind"`
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	MaxBytes int64     `json:"maxBytes"`
	Oldest   time.Time `json:"oldest,omitzero"`
}

func (n *node) status() status {
	s := status{Version: version.String(), Started: n.started, Damage: n.damage.found(), Uploads: []monitor.Upload{}}
	if err := n.unready(); err != nil {
		s.Reason = err.Error()
	} else {
		s.Ready = true
	}
	if err := n.health.LastError(); err != nil {
		s.StoreError = err.Error()
	}
	if !n.serving.Load() {
		return s
	}
	s.Cluster, s.Advertised, s.Store, s.Connections = n.cluster, n.advertised(), n.bucket.Name(), n.broker.Connections()
	s.Broker = n.member.Self.ID
	for _, b := range n.member.Metadata().Brokers {
		s.Brokers = append(s.Brokers, brokerStatus(b))
	}
	if s.Caches = []monitor.Cache{monitor.NewCache("segments", n.segments.Cached)}; n.Attach != nil {
		s.Attached = new(n.attached.Status())
		return s
	}
	waiting := n.wal.Status()
	s.Jobs, s.Caches = n.janitor.Status(), append(s.Caches, monitor.NewCache("newest batches", n.stream.Cached))
	s.WAL = &walStatus{n.walKind(), waiting.Files, waiting.Bytes, n.WALMaxBytes, waiting.Oldest}
	s.Uploads = monitor.Uploads(n.engine)
	return s
}
