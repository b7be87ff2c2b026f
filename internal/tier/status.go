package tier

import (
	"context"
	"fmt"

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

// readiness answers /readyz. A daemon that answers is ready; a failing store is only mentioned.
func (d *daemon) readiness() (ready bool, remarks []string) {
	if storeError := d.status().StoreError; storeError != "" {
		return true, []string{storeError}
	}
	return true, []string{}
}

// serveHTTP starts the HTTP listener, if one is configured.
// It fails only in a plugin's first daemon, because a replacement must go on tiering even if its address has been taken.
func (d *daemon) serveHTTP(ctx context.Context, replacement bool) (err error) {
	if d.settings.HTTP == "" {
		return nil
	}

	d.stopHTTP, err = monitor.Serve(ctx, d.settings.HTTP, monitor.Pages{
		Registry: d.metrics.registry,
		Status:   func() any { return d.status() },
		Page:     d.page,
		Ready:    d.readiness,
	}, d.log)
	if err == nil {
		return nil
	}
	if replacement {
		d.log.Error("there is no HTTP listener", "cause", err)
		return nil
	}
	return fmt.Errorf("%s%s: %w", settings.Prefix, settings.HTTPKey, err)
}
