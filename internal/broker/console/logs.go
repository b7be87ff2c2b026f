package console

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/attach"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// Logs is where a broker's records are: OwnLogs, PastLogs or AttachedLogs.
type Logs interface {
	// unready returns what keeps the logs from being served, or nil.
	unready() error
	// describe fills in the logs' part of a status.
	describe(s *status)
	// collect emits the logs' metrics from a status that describe has filled in.
	collect(out metricSink, s status)
	// withOffsets returns a group's position with the partition's log start offset and high watermark.
	withOffsets(ctx context.Context, position catalog.Position) catalog.Position
}

// OwnLogs are those of a broker that takes records from producers.
type OwnLogs struct {
	Logs        *partitionlog.Logs
	Segments    *segment.Reader
	WAL         wal.Log
	WALKind     string
	WALMaxBytes int64
	Janitor     *janitor.Janitor
	Journal     *journal.Writer
	Engine      *upload.Engine
}

// unready does not count a failing store as a reason while the disk WAL has room. The disk WAL is there so that
// the broker can serve through an outage of the store, which it cannot do if it is taken out of service.
func (l OwnLogs) unready() error { return l.WAL.Status().Refusing }

func (l OwnLogs) describe(s *status) {
	backlog := l.WAL.Status()
	s.WAL = &walStatus{
		Kind:     l.WALKind,
		Files:    backlog.Files,
		Bytes:    backlog.Bytes,
		MaxBytes: l.WALMaxBytes,
		Oldest:   backlog.Oldest,
	}
	s.Jobs = l.Janitor.Status()
	s.Uploads = monitor.Uploads(l.Engine)
	s.JournalAgeSeconds = l.Journal.Age().Seconds()
	s.Caches = cachesOf(l.Logs, l.Segments)
}

func cachesOf(logs *partitionlog.Logs, segments *segment.Reader) []monitor.Cache {
	return []monitor.Cache{
		monitor.NewCache("segments", segments.Cached),
		monitor.NewCache("packs and WAL files", logs.Downloads.Cached),
		monitor.NewCache("newest batches", logs.Cached),
	}
}

func (OwnLogs) collect(out metricSink, s status) {
	var backlogAge time.Duration
	if s.WAL.Files > 0 {
		backlogAge = time.Since(s.WAL.Oldest)
	}
	out.gauge("yarder_wal_backlog_bytes", "Bytes of the WAL that are not in the bucket yet.", float64(s.WAL.Bytes))
	out.gauge("yarder_wal_max_bytes", "The backlog at which producers are refused.", float64(s.WAL.MaxBytes))
	out.gauge("yarder_wal_backlog_age_seconds", "Age of the oldest WAL file that is not in the bucket yet.",
		backlogAge.Seconds())
	out.gauge("yarder_journal_age_seconds", "Age of the oldest change of the catalog that is not in the bucket yet.", s.JournalAgeSeconds)

	for name, job := range s.Jobs {
		labels := prometheus.Labels{"task": name}
		out.emit(prometheus.CounterValue, "yarder_janitor_failures_total",
			"Runs of a background job that failed.", float64(job.Failures), labels)
		out.emit(prometheus.GaugeValue, "yarder_janitor_last_success_timestamp_seconds",
			"When a background job last ran to its end.", float64(job.LastSuccess.Unix()), labels)
		var behind time.Duration
		if !job.BehindSince.IsZero() {
			behind = time.Since(job.BehindSince)
		}
		out.emit(prometheus.GaugeValue, "yarder_janitor_backlog_bytes",
			"Bytes that are due to be rolled, merged or compacted.", float64(job.BacklogBytes), labels)
		out.emit(prometheus.GaugeValue, "yarder_janitor_backlog_seconds",
			"How long a background job has had a backlog without a break.", behind.Seconds(), labels)
	}
}

// withOffsets has nothing to add, since the catalog knows the offsets of its own logs.
func (OwnLogs) withOffsets(_ context.Context, position catalog.Position) catalog.Position {
	return position
}

// PastLogs are those of a cluster at an earlier time. They never change.
type PastLogs struct {
	Logs     *partitionlog.Logs
	Segments *segment.Reader
}

func (PastLogs) unready() error { return nil }

func (l PastLogs) describe(s *status) { s.Caches = cachesOf(l.Logs, l.Segments) }

func (PastLogs) collect(metricSink, status) {}

func (PastLogs) withOffsets(_ context.Context, position catalog.Position) catalog.Position {
	return position
}

// AttachedLogs are those in a bucket that Kafka tiers to.
type AttachedLogs struct {
	Logs     *attach.Logs
	Segments *segment.Reader
}

// unready finds no reason, since the last listing is served even while new ones fail.
func (AttachedLogs) unready() error { return nil }

func (l AttachedLogs) describe(s *status) {
	s.Attached = new(l.Logs.Status())
	s.Caches = []monitor.Cache{monitor.NewCache("segments", l.Segments.Cached), monitor.NewCache("packs", l.Logs.Archive.Packs.Cached)}
}

func (AttachedLogs) collect(out metricSink, s status) {
	out.gauge("yarder_attached_listing_timestamp_seconds", "When the attached bucket was last listed to its end.",
		float64(s.Attached.Listed.Unix()))
}

// withOffsets takes the offsets from the listing, since the catalog knows none of the bucket's records.
func (l AttachedLogs) withOffsets(ctx context.Context, position catalog.Position) catalog.Position {
	offsets, _ := l.Logs.Offsets(ctx, position.Partition)
	position.LogStartOffset = offsets.LogStartOffset
	position.HighWatermark = offsets.HighWatermark
	return position
}
