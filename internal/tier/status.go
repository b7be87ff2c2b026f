package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/internal/tier/stall"
	"github.com/yarder-project/yarder/internal/version"
)

const keptVerdicts = 50

// A record is a call's verdict, as /status shows it.
type record struct {
	At        time.Time `json:"at"`
	Op        string    `json:"op"`
	Partition string    `json:"partition"`
	Segment   string    `json:"segment"`
	Millis    int64     `json:"millis"`
	Error     string    `json:"error,omitempty"`
}

// A ledger counts verdicts, and keeps the last few of copies, deletes and failed reads.
type ledger struct {
	registry *prometheus.Registry
	store    *monitor.Store
	calls    *prometheus.HistogramVec
	events   events

	mu     sync.Mutex
	recent []record
}

// observe makes the daemon's bucket report to its ledger.
func (d *daemon) observe() {
	l := &d.ledger
	l.registry, l.events.detailed = prometheus.NewRegistry(), d.settings.PartitionMetrics
	l.store = monitor.NewStore(l.registry)
	l.calls = promauto.With(l.registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "yarder_tier_call_duration_seconds", Help: "Time of each call of Kafka's, by its verdict.", Buckets: prometheus.ExponentialBuckets(0.004, 4, 10),
	}, []string{"op", "outcome"})
	for _, op := range []string{"copy", "fetch", "index", "delete"} { // so that a first failure is an increase
		l.calls.WithLabelValues(op, "failure")
	}
	if d.bucket = store.Observed(d.bucket, l.store.Observe); d.settings.S3 != nil {
		l.events.declareS3()
		d.bucket = store.Observed(d.bucket, l.events.observeS3)
	}
}

// conclude gives a call its one metric. Kafka closes most streams early and asks for indexes that do not exist; neither is a failure.
func (c *call) conclude(took time.Duration, err error) {
	read := c.Op == "fetch" || c.Op == "index"
	if read && errors.Is(err, errCallerLeft) || errors.Is(err, segment.ErrNoIndex) {
		err = nil
	}
	l := &c.ledger
	l.calls.WithLabelValues(c.Op, map[bool]string{true: "success", false: "failure"}[err == nil]).Observe(took.Seconds())
	if l.events.ended(c.request, took, err); read && err == nil {
		return
	}
	r := record{At: time.Now(), Op: c.Op, Partition: fmt.Sprint(c.Segment.Topic, "-", c.Segment.Partition), Segment: c.Segment.ID, Millis: took.Milliseconds()}
	if err != nil {
		r.Error = c.lines.censor.clean(err.Error())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recent = append(l.recent[max(0, len(l.recent)-keptVerdicts+1):], r)
}

type status struct {
	Version    string           `json:"version"`
	Store      string           `json:"store"`
	StoreError string           `json:"storeError,omitempty"`
	Uploads    []monitor.Upload `json:"uploads"`
	Partitions []stall.Status   `json:"partitions"`
	Verdicts   []record         `json:"verdicts"` // the newest first
	Caches     []monitor.Cache  `json:"caches"`
}

func (d *daemon) status() status {
	s := status{Version: version.String(), Store: d.bucket.Name(), Uploads: monitor.Uploads(d.engine), Partitions: d.stalls.Statuses()}
	for i := range s.Uploads {
		s.Uploads[i].Key, s.Uploads[i].Error = d.lines.censor.clean(s.Uploads[i].Key), d.lines.censor.clean(s.Uploads[i].Error)
	}
	if s.Caches = []monitor.Cache{monitor.NewCache("logs in memory", d.reader.Cached)}; d.settings.Reader.Disk != nil {
		s.Caches = append(s.Caches, monitor.NewCache("logs on disk", d.settings.Reader.Disk.Cached))
	}
	if err := d.ledger.store.LastError(); err != nil {
		s.StoreError = d.lines.censor.clean(err.Error())
	}
	d.ledger.mu.Lock()
	defer d.ledger.mu.Unlock()
	s.Verdicts = append([]record{}, d.ledger.recent...)
	slices.Reverse(s.Verdicts)
	return s
}

// serveHTTP fails only for a first daemon. A replacement must tier even if its address has been taken.
func (d *daemon) serveHTTP(ctx context.Context, replacement bool) (err error) {
	if d.settings.HTTP == "" {
		return nil
	}
	d.stopHTTP, err = monitor.Serve(ctx, d.settings.HTTP, monitor.Pages{
		Registry: d.ledger.registry, Status: func() any { return d.status() }, Page: d.page,
		Ready: func() (bool, []string) {
			return true, slices.DeleteFunc([]string{d.status().StoreError}, func(s string) bool { return s == "" })
		},
	}, d.log)
	if err != nil && replacement {
		d.log.Error("there is no HTTP listener", "cause", err)
	} else if err != nil {
		return fmt.Errorf("%s%s: %w", settings.Prefix, settings.HTTPKey, err)
	}
	return nil
}
