package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/yarder-project/yarder/internal/janitor"
	"github.com/yarder-project/yarder/internal/version"
)

func (n *node) serveHTTP(ctx context.Context) error {
	if n.HTTP == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.HTTP)
	if err != nil && n.HTTPOptional {
		n.log.Warn("there is no HTTP listener; choose an address with --http", "cause", err)
		return nil
	} else if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	n.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector{n})
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(n.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", n.readyz)
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		_ = out.Encode(n.status()) // the client may have gone
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelWarn)}
	go func() { _ = server.Serve(listener) }() // until it is closed
	n.onClose(func() { _ = server.Close() })
	n.log.Info("serving /metrics, /healthz, /readyz and /status", "http", listener.Addr().String())
	return nil
}

// unready returns why the broker does not serve, or nil. A failing store is no
// reason while the disk WAL has room: to be taken out of service then would defeat it.
func (n *node) unready() error {
	switch {
	case n.stopping.Load():
		return errors.New("draining")
	case !n.serving.Load():
		return errors.New("starting")
	}
	return n.wal.Status().Refusing
}

func (n *node) readyz(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	s := n.status()
	if !s.Ready {
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready:", s.Reason)
	} else {
		fmt.Fprintln(w, "ready")
	}
	if s.StoreError != "" {
		fmt.Fprintln(w, s.StoreError)
	}
	if s.StoreError != "" && s.WAL != nil && s.WAL.Bytes > 0 {
		fmt.Fprintf(w, "%d bytes wait in the WAL, whose cap is %d\n", s.WAL.Bytes, s.WAL.MaxBytes)
	}
	if len(s.Damage) > 0 {
		fmt.Fprintln(w, "damage:", strings.Join(s.Damage, "\ndamage: "))
	}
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
	Store       string                       `json:"store,omitempty"`
	Connections int64                        `json:"connections"`
	WAL         *walStatus                   `json:"wal,omitempty"`
	Uploads     []uploadStatus               `json:"uploads"`
	Jobs        map[string]janitor.JobStatus `json:"jobs,omitempty"`
}

type walStatus struct {
	Kind     string    `json:"kind"`
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	MaxBytes int64     `json:"maxBytes"`
	Oldest   time.Time `json:"oldest,omitzero"`
}

type uploadStatus struct {
	Key     string    `json:"key"`
	Step    string    `json:"step"`
	Attempt int       `json:"attempt"`
	Sent    int64     `json:"sent"`
	Started time.Time `json:"started"`
}

func (n *node) status() status {
	s := status{Version: version.String(), Started: n.started, Damage: n.health.damageFound(), Uploads: []uploadStatus{}}
	if err := n.unready(); err != nil {
		s.Reason = err.Error()
	} else {
		s.Ready = true
	}
	if err := n.health.storeTrouble(); err != nil {
		s.StoreError = err.Error()
	}
	if !n.serving.Load() {
		return s
	}
	waiting := n.wal.Status()
	s.Cluster, s.Advertised, s.Store, s.Connections, s.Jobs = n.marker.Cluster, n.advertised(), n.bucket.Name(), n.broker.Connections(), n.janitor.Status()
	s.WAL = &walStatus{n.walKind(), waiting.Files, waiting.Bytes, n.WALMaxBytes, waiting.Oldest}
	for _, u := range n.engine.InFlight() {
		s.Uploads = append(s.Uploads, uploadStatus{u.Key, u.Phase, u.Attempt, u.Sent, u.Started})
	}
	return s
}
