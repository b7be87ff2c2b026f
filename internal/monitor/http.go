package monitor

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/yarder-project/yarder/internal/version"
)

const (
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
)

// contentSecurityPolicy lets a page use this listener's style sheet and script, and nothing inline or from elsewhere.
const contentSecurityPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

// Serve is Listen for a process's own pages and metrics.
func Serve(ctx context.Context, address string, tlsConfig *tls.Config, routes http.Handler, log *slog.Logger) (stop func(), err error) {
	bound, stop, err := Listen(ctx, address, tlsConfig, routes, log)
	if err != nil {
		return nil, err
	}
	log.Info("serving /, /metrics, /healthz, /readyz and /status", "http", bound.String(), "tls", tlsConfig != nil)
	return stop, nil
}

// Listen answers requests on address until stop is called. It speaks plain HTTP if tlsConfig is nil.
func Listen(
	ctx context.Context, address string, tlsConfig *tls.Config, routes http.Handler, log *slog.Logger,
) (bound net.Addr, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}

	server := &http.Server{
		Handler:           withSecurityHeaders(routes),
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(listener) }() // Serve returns an error once the server is closed.
	return listener.Addr(), func() { _ = server.Close() }, nil
}

func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// RegisterProcessMetrics adds the metrics that every Yarder process has.
func RegisterProcessMetrics(registry *prometheus.Registry, isReady func() bool) {
	buildInfo := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "yarder_build_info",
		Help:        "Always 1.",
		ConstLabels: prometheus.Labels{"version": version.String()},
	}, func() float64 { return 1 })

	readiness := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_ready",
		Help: "Whether /readyz answers 200.",
	}, func() float64 { return Flag(isReady()) })

	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		buildInfo,
		readiness,
	)
}

// Metrics returns the handler of /metrics.
func Metrics(registry *prometheus.Registry) http.Handler {
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// ServeHealth answers /healthz.
func ServeHealth(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

// WriteReadiness answers /readyz. The lines say what is amiss.
func WriteReadiness(w http.ResponseWriter, ready bool, lines []string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !ready {
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready:", strings.Join(lines, "\n"))
		return
	}
	fmt.Fprintln(w, strings.Join(append([]string{"ready"}, lines...), "\n"))
}

// WriteJSON answers /status.
func WriteJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // The client may have gone.
}
