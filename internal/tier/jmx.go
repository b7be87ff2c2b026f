package tier

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxEventBytes is how many bytes of events may wait for the next ping. It is under the plugin's limit for a frame.
const maxEventBytes = 1<<20 - 4096

// These are the groups of metrics, each of which is the type of some MBeans.
const (
	managerGroup = "remote-storage-manager-metrics"
	s3Group      = "s3-client-metrics"
)

// These are the kinds of metric. A count or a sum has the attributes NAME-rate and NAME-total, and a time NAME-avg and NAME-max.
const (
	kindCount = "count"
	kindSum   = "sum"
	kindTime  = "time"
)

// declareOnly is the value of an event that creates its attributes and records nothing.
const declareOnly = -1

// jmxEvents gathers values for the MBeans that dashboards for Aiven's plugin read. MBeans have to live in the JVM,
// so the events wait here until the plugin's next ping takes them to JmxMetrics.java.
//
// Each event is a line of fields that are separated by tabs: group, kind, name, value and any tags (name=value).
type jmxEvents struct {
	// detailed also records by partition and by kind of object, as metrics.recording.level=DEBUG asks.
	detailed bool

	mu      sync.Mutex
	pending []byte
}

// add queues an event, unless too many are waiting. Each of the tags begins with a tab.
func (e *jmxEvents) add(group, kind, name string, value int64, tags string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pending) < maxEventBytes {
		e.pending = fmt.Appendf(e.pending, "%s\t%s\t%s\t%d%s\n", group, kind, name, value, tags)
	}
}

// take returns the events that are waiting, and forgets them.
func (e *jmxEvents) take() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	taken := e.pending
	e.pending = nil
	return taken
}

// addForSegment records a value for the broker, for the segment's topic, and if detailed for its partition.
func (e *jmxEvents) addForSegment(m segment.Meta, kind, name string, value int64, tags string) {
	e.add(managerGroup, kind, name, value, tags)
	e.add(managerGroup, kind, name, value, "\ttopic="+m.Topic+tags)
	if e.detailed {
		e.add(managerGroup, kind, name, value, fmt.Sprint("\ttopic=", m.Topic, "\tpartition=", m.Partition, tags))
	}
}

// objectTypes has Aiven's name for the object that each phase of a copy writes.
var objectTypes = map[segment.Phase]string{
	segment.LogPhase:      "log",
	segment.IndexesPhase:  "indexes",
	segment.ManifestPhase: "rsm-manifest",
}

func (e *jmxEvents) objectUploaded(m segment.Meta, phase segment.Phase, size int64) {
	record := func(tags string) {
		e.addForSegment(m, kindCount, "object-upload", 1, tags)
		e.addForSegment(m, kindSum, "object-upload-bytes", size, tags)
	}
	record("")
	if e.detailed {
		record("\tobject-type=" + objectTypes[phase])
	}
}

func (e *jmxEvents) callEnded(r request, took time.Duration, err error) {
	switch {
	case r.Op == opCopy && err == nil:
		e.addForSegment(r.Segment, kindTime, "segment-copy-time", took.Milliseconds(), "")
	case r.Op == opDelete:
		e.addForSegment(r.Segment, kindCount, "segment-delete", 1, "")
		e.addForSegment(r.Segment, kindSum, "segment-delete-bytes", r.Size, "")
		if err != nil {
			e.addForSegment(r.Segment, kindCount, "segment-delete-errors", 1, "")
		} else {
			e.addForSegment(r.Segment, kindTime, "segment-delete-time", took.Milliseconds(), "")
		}
	}
}

// s3RequestNames has Aiven's name for each request that it counts.
var s3RequestNames = map[store.Op]string{
	store.OpGet:      "get-object",
	store.OpPut:      "put-object",
	store.OpDelete:   "delete-object",
	store.OpCreate:   "create-multipart-upload",
	store.OpPart:     "upload-part",
	store.OpComplete: "complete-multipart-upload",
	store.OpAbort:    "abort-multipart-upload",
	// Yarder never sends this request, but dashboards expect its attributes.
	"delete many": "delete-objects",
}

// declareS3 creates the attributes that dashboards expect before any request.
func (e *jmxEvents) declareS3() {
	for _, name := range s3RequestNames {
		e.add(s3Group, kindCount, name+"-requests", declareOnly, "")
		e.add(s3Group, kindTime, name+"-time", declareOnly, "")
	}
	for _, category := range []string{"throttling", "configured-timeout", "io", "server", "other"} {
		e.add(s3Group, kindCount, category+"-errors", declareOnly, "")
	}
}

// observeS3 records one request to the store.
func (e *jmxEvents) observeS3(ctx context.Context, outcome store.Outcome) {
	if name, ok := s3RequestNames[outcome.Op]; ok {
		e.add(s3Group, kindCount, name+"-requests", 1, "")
		e.add(s3Group, kindTime, name+"-time", outcome.Took.Milliseconds(), "")
	}
	if outcome.Err != nil && !monitor.Withdrawn(ctx, outcome) {
		e.add(s3Group, kindCount, s3ErrorCategory(ctx, outcome.Err)+"-errors", 1, "")
	}
}

// s3ErrorCategory returns the category in which Aiven's plugin would count a failed request.
func s3ErrorCategory(ctx context.Context, err error) string {
	class := store.ClassOf(err)
	switch {
	case class == store.Throttled:
		return "throttling"
	case ctx.Err() != nil:
		return "configured-timeout"
	case class == store.Transient && store.StatusOf(err) == 0:
		return "io"
	case store.StatusOf(err) >= http.StatusInternalServerError:
		return "server"
	}
	return "other"
}
