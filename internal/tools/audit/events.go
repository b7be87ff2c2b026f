package audit

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// A state is how far a segment has come, as Kafka numbers it. It only ever rises.
type state int8

const (
	copyStarted state = iota
	copyFinished
	deleteStarted
	deleteFinished
)

// The kinds of record in the metadata topic.
const (
	segmentAdded = iota
	segmentUpdated
	partitionDeleted
)

const (
	// frameVersion begins every record of the metadata topic.
	frameVersion = 1
	// leaderEpochEntrySize is an epoch and its first offset.
	leaderEpochEntrySize = 4 + 8
)

// An event is one record of Kafka's metadata topic.
type event struct {
	kind uint32
	segment.Meta
	size   int64
	custom []byte
	state  state
}

// parseEvent reads version 0 of Kafka's RemoteLogSegmentMetadataRecord, its update, or a partition's deletion.
func parseEvent(value []byte) (event, error) {
	r := &kbin.Reader{Src: value}
	frame := r.Uvarint()
	e := event{kind: r.Uvarint()}
	version := r.Uvarint()
	if !r.Ok() || frame != frameVersion || e.kind > partitionDeleted || version != 0 {
		return e, fmt.Errorf("it has frame %d, kind %d and version %d, which this release does not know", frame, e.kind, version)
	}

	e.Topic = r.CompactString()
	e.TopicID = topic.ID(r.Uuid()).String()
	e.Partition = r.Int32()
	skipTaggedFields(r)
	if e.kind != partitionDeleted {
		e.ID = topic.ID(r.Uuid()).String()
		skipTaggedFields(r)
	}

	if e.kind == segmentAdded {
		e.StartOffset = r.Int64()
		e.EndOffset = r.Int64()
		e.BrokerID = r.Int32()
		e.MaxTimestampMs = r.Int64()
		e.EventTimestampMs = r.Int64()
		for epochs := r.CompactArrayLen(); epochs > 0 && r.Ok(); epochs-- {
			r.Span(leaderEpochEntrySize)
			skipTaggedFields(r)
		}
		e.size = int64(r.Int32())
	} else {
		e.BrokerID = r.Int32()
		e.EventTimestampMs = r.Int64()
	}
	if e.kind != partitionDeleted {
		e.custom = r.CompactNullableBytes()
	}
	e.state = state(r.Int8())
	skipTaggedFields(r)

	if r.Complete() != nil || len(r.Src) > 0 || e.state < copyStarted || e.state > deleteFinished {
		return e, errors.New("it is malformed")
	}
	return e, nil
}

// skipTaggedFields reads the end of a struct in Kafka's flexible encoding.
func skipTaggedFields(r *kbin.Reader) {
	for tags := r.Uvarint(); tags > 0 && r.Ok(); tags-- {
		r.Uvarint() // the tag
		size := r.Uvarint()
		r.Span(int(size))
	}
}
