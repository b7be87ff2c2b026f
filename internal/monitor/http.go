package monitor

import (
	"context"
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

	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/version"
)

const (
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
)

// Pages supplies the content of the HTTP endpoints.
type Pages struct {
	// Registry is served at /metrics.
	Registry *prometheus.Registry
	// Ready answers /readyz. It returns whether requests are served, and lines that say what is amiss.
	Ready func() (ready bool, lines []string)
	// Status returns the value that /status serves as JSON.
	Status func() any
	// Page returns the status page at /.
	Page func() Page
}

// Serve listens on address until stop is called.
func Serve(ctx context.Context, address string, pages Pages, log *slog.Logger) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	pages.registerProcessMetrics()

	server := &http.Server{
		Handler:           pages.routes(),
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(listener) }() // Serve returns an error once the server is closed.
	log.Info("serving a status page, /metrics, /healthz, /readyz and /status", "http", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}

// registerProcessMetrics adds the metrics that every Yarder process has.
func (p Pages) registerProcessMetrics() {
	buildInfo := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "yarder_build_info",
		Help:        "Always 1.",
		ConstLabels: prometheus.Labels{"version": version.String()},
	}, func() float64 { return 1 })

	readiness := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_ready",
		Help: "Whether /readyz answers 200.",
	}, func() float64 {
		ready, _ := p.Ready()
		return Flag(ready)
	})

	p.Registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		buildInfo,
		readiness,
	)
}

func (p Pages) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { servePage(w, p.Page()) })
	routes.Handle("GET /metrics", promhttp.HandlerFor(p.Registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", p.serveReadiness)
	routes.HandleFunc("GET /status", p.serveStatus)
	return routes
}

func (p Pages) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")

	ready, lines := p.Ready()
	if !ready {
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready:", strings.Join(lines, "\n"))
		return
	}
	fmt.Fprintln(w, strings.Join(append([]string{"ready"}, lines...), "\n"))
}

func (p Pages) serveStatus(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(p.Status()) // The client may have gone.
}

// An Upload is an upload in flight, as /status shows it.
type Upload struct {
	Key          string    `json:"key"`
	Step         string    `json:"step"`
	Attempt      int       `json:"attempt"`
	Sent         int64     `json:"sent"`
	Started      time.Time `json:"started"`
	LastProgress time.Time `json:"lastProgress"`
	Error        string    `json:"error,omitempty"` // the latest failure of any of its requests
	Parts        []Part    `json:"parts"`
}

// A Part is a part of an Upload that is being sent.
type Part struct {
	Number  int   `json:"number"`
	Attempt int   `json:"attempt"`
	Size    int64 `json:"size"`
	Sent    int64 `json:"sent"`
}

// Uploads returns the uploads that an engine has in flight. Its lists are never nil, so that JSON shows them as [].
func Uploads(engine *upload.Engine) []Upload {
	uploads := []Upload{}
	for _, status := range engine.InFlight() {
		shown := Upload{
			Key:          status.Key,
			Step:         status.Phase,
			Attempt:      status.Attempt,
			Sent:         status.Sent,
			Started:      status.Started,
			LastProgress: status.LastProgress,
			Parts:        []Part{},
		}
		if status.LastError != nil {
			shown.Error = status.LastError.Error()
		}
		for _, part := range status.Parts {
			shown.Parts = append(shown.Parts, Part(part))
		}
		uploads = append(uploads, shown)
	}
	return uploads
}
