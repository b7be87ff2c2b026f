package tier

import (
	"context"
	"fmt"
	"net/http"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/internal/tier/stall"
	"github.com/yarder-project/yarder/internal/version"
)

// status is the JSON of /status.
type status struct {
	Version     string           `json:"version"`
	Store       string           `json:"store"`
	StoreError  string           `json:"storeError,omitempty"`
	Uploads     []monitor.Upload `json:"uploads"`
	Partitions  []stall.Status   `json:"partitions"`
	RecentCalls []callOutcome    `json:"verdicts"`
	Caches      []monitor.Cache  `json:"caches"`
}

func (d *daemon) status() status {
	s := status{
		Version:    version.String(),
		Store:      d.bucket.Name(),
		Uploads:    monitor.Uploads(d.engine),
		Partitions: d.stalls.Statuses(),
		Caches:     []monitor.Cache{monitor.NewCache("logs in memory", d.reader.Cached)},
	}
	for i := range s.Uploads {
		upload := &s.Uploads[i]
		upload.Key = d.redact(upload.Key)
		upload.Error = d.redact(upload.Error)
	}
	if disk := d.settings.Reader.Disk; disk != nil {
		s.Caches = append(s.Caches, monitor.NewCache("logs on disk", disk.Cached))
	}
	if err := d.metrics.store.LastError(); err != nil {
		s.StoreError = d.redact(err.Error())
	}
	s.RecentCalls = d.metrics.recentCalls()
	return s
}

// serveReadiness answers /readyz. A daemon that answers is ready; a failing store is only mentioned.
func (d *daemon) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	var remarks []string
	if storeError := d.status().StoreError; storeError != "" {
		remarks = append(remarks, storeError)
	}
	monitor.WriteReadiness(w, true, remarks)
}

func (d *daemon) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", d.servePage)
	routes.HandleFunc(monitor.AssetPattern, monitor.ServeAsset)
	routes.Handle("GET /metrics", monitor.Metrics(d.metrics.registry))
	routes.HandleFunc("GET /healthz", monitor.ServeHealth)
	routes.HandleFunc("GET /readyz", d.serveReadiness)
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { monitor.WriteJSON(w, d.status()) })
	return routes
}

// serveHTTP starts the HTTP listener, if one is configured.
// It fails only in a plugin's first daemon, because a replacement must go on tiering even if its address has been taken.
func (d *daemon) serveHTTP(ctx context.Context, replacement bool) (err error) {
	if d.settings.HTTP == "" {
		return nil
	}

	monitor.RegisterProcessMetrics(d.metrics.registry, func() bool { return true })
	d.stopHTTP, err = monitor.Serve(ctx, d.settings.HTTP, nil, d.routes(), d.log)
	if err == nil {
		return nil
	}
	if replacement {
		d.log.Error("there is no HTTP listener", "cause", err)
		return nil
	}
	return fmt.Errorf("%s%s: %w", settings.Prefix, settings.HTTPKey, err)
}
