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

// Pages is what a listener serves.
type Pages struct {
	Registry *prometheus.Registry
	// Ready returns whether requests are served, and lines that say what is amiss.
	Ready  func() (ready bool, lines []string)
	Status func() any
	Page   func() Page
}

// Serve listens on address until stop is called.
func Serve(ctx context.Context, address string, pages Pages, log *slog.Logger) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	pages.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "yarder_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()}},
			func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "yarder_ready", Help: "Whether /readyz answers 200."}, func() float64 {
			ready, _ := pages.Ready()
			return Flag(ready)
		}))
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { servePage(w, pages.Page()) })
	routes.Handle("GET /metrics", promhttp.HandlerFor(pages.Registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		ready, lines := pages.Ready()
		if ready {
			fmt.Fprintln(w, strings.Join(append([]string{"ready"}, lines...), "\n"))
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready:", strings.Join(lines, "\n"))
	})
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		_ = out.Encode(pages.Status()) // the client may have gone
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn)}
	go func() { _ = server.Serve(listener) }() // until it is closed
	log.Info("serving a status page, /metrics, /healthz, /readyz and /status", "http", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}

// An Upload is one in flight, as /status shows it.
type Upload struct {
	Key          string    `json:"key"`
	Step         string    `json:"step"`
	Attempt      int       `json:"attempt"`
	Sent         int64     `json:"sent"`
	Started      time.Time `json:"started"`
	LastProgress time.Time `json:"lastProgress"`
	Error        string    `json:"error,omitempty"` // the last that any of its requests met
	Parts        []Part    `json:"parts"`
}

// A Part is one of an Upload's that is in flight.
type Part struct {
	Number  int   `json:"number"`
	Attempt int   `json:"attempt"`
	Size    int64 `json:"size"`
	Sent    int64 `json:"sent"`
}

// Uploads returns those that an engine has in flight.
func Uploads(engine *upload.Engine) []Upload {
	uploads := []Upload{}
	for _, u := range engine.InFlight() {
		shown := Upload{u.Key, u.Phase, u.Attempt, u.Sent, u.Started, u.LastProgress, "", []Part{}}
		if u.LastError != nil {
			shown.Error = u.LastError.Error()
		}
		for _, part := range u.Parts {
			shown.Parts = append(shown.Parts, Part(part))
		}
		uploads = append(uploads, shown)
	}
	return uploads
}
