package tier

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxEvents is the most bytes of events that wait for the next ping. It is under the plugin's limit for a frame.
const maxEvents = 1<<20 - 4096

// events gathers what the plugin records in the MBeans that it shares with Aiven's. Each is a line:
//
//	group, kind, name, value and any tags (name=value), separated by tabs
//
// The kinds are "count" and "sum", which make NAME-rate and NAME-total, and "time",
// which makes NAME-avg and NAME-max. A value of -1 makes them and records nothing.
type events struct {
	detailed bool // by partition and kind of object too, as metrics.recording.level=DEBUG asks

	mu      sync.Mutex
	pending []byte
}

const managerGroup, s3Group = "remote-storage-manager-metrics", "s3-client-metrics"

func (e *events) add(group, kind, name string, value int64, tags string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pending) < maxEvents {
		e.pending = fmt.Appendf(e.pending, "%s\t%s\t%s\t%d%s\n", group, kind, name, value, tags)
	}
}

func (e *events) take() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	taken := e.pending
	e.pending = nil
	return taken
}

// ofSegment records a value for the broker, the segment's topic, and perhaps its partition.
func (e *events) ofSegment(m segment.Meta, kind, name string, value int64, tags string) {
	e.add(managerGroup, kind, name, value, tags)
	e.add(managerGroup, kind, name, value, "\ttopic="+m.Topic+tags)
	if e.detailed {
		e.add(managerGroup, kind, name, value, fmt.Sprint("\ttopic=", m.Topic, "\tpartition=", m.Partition, tags))
	}
}

func (e *events) uploaded(m segment.Meta, phase segment.Phase, size int64) {
	object := map[segment.Phase]string{segment.LogPhase: "log", segment.IndexesPhase: "indexes", segment.ManifestPhase: "rsm-manifest"}[phase]
	for _, tags := range []string{"", "\tobject-type=" + object} {
		if tags == "" || e.detailed {
			e.ofSegment(m, "count", "object-upload", 1, tags)
			e.ofSegment(m, "sum", "object-upload-bytes", size, tags)
		}
	}
}

func (e *events) ended(r request, took time.Duration, err error) {
	switch {
	case r.Op == "copy" && err == nil:
		e.ofSegment(r.Segment, "time", "segment-copy-time", took.Milliseconds(), "")
	case r.Op == "delete":
		e.ofSegment(r.Segment, "count", "segment-delete", 1, "")
		if e.ofSegment(r.Segment, "sum", "segment-delete-bytes", r.Size, ""); err != nil {
			e.ofSegment(r.Segment, "count", "segment-delete-errors", 1, "")
		} else {
			e.ofSegment(r.Segment, "time", "segment-delete-time", took.Milliseconds(), "")
		}
	}
}

// s3Names has Aiven's name for each request that it counts. Yarder never deletes many objects at once.
var s3Names = map[store.Op]string{
	store.OpGet: "get-object", store.OpPut: "put-object", store.OpDelete: "delete-object", "delete many": "delete-objects",
	store.OpCreate: "create-multipart-upload", store.OpPart: "upload-part", store.OpComplete: "complete-multipart-upload", store.OpAbort: "abort-multipart-upload",
}

// declareS3 makes the attributes that dashboards expect before any request.
func (e *events) declareS3() {
	for _, name := range s3Names {
		e.add(s3Group, "count", name+"-requests", -1, "")
		e.add(s3Group, "time", name+"-time", -1, "")
	}
	for _, kind := range []string{"throttling", "configured-timeout", "io", "server", "other"} {
		e.add(s3Group, "count", kind+"-errors", -1, "")
	}
}

func (e *events) observeS3(ctx context.Context, o store.Outcome) {
	if name, ok := s3Names[o.Op]; ok {
		e.add(s3Group, "count", name+"-requests", 1, "")
		e.add(s3Group, "time", name+"-time", o.Took.Milliseconds(), "")
	}
	kind := "other"
	switch class := store.ClassOf(o.Err); {
	case o.Err == nil, monitor.Withdrawn(ctx, o):
		return
	case class == store.Throttled:
		kind = "throttling"
	case ctx.Err() != nil:
		kind = "configured-timeout"
	case class == store.Transient && store.StatusOf(o.Err) == 0:
		kind = "io"
	case store.StatusOf(o.Err) >= 500:
		kind = "server"
	}
	e.add(s3Group, "count", kind+"-errors", 1, "")
}
