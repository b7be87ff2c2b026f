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

// An event is one record of Kafka's metadata topic.
type event struct {
	kind uint32
	segment.Meta
	size   int64
	custom []byte
	state  state
}

// parseEvent reads version 0 of Kafka's RemoteLogSegmentMetadataRecord, its update, or a partition's deletion.
func parseEvent(value []byte) (e event, err error) {
	r := kbin.Reader{Src: value}
	endStruct := func() {
		for tags := r.Uvarint(); tags > 0 && r.Ok(); tags-- {
			r.Uvarint()
			r.Span(int(r.Uvarint()))
		}
	}
	frame, kind, version := r.Uvarint(), r.Uvarint(), r.Uvarint()
	if e.kind = kind; !r.Ok() || frame != 1 || kind > partitionDeleted || version != 0 {
		return e, fmt.Errorf("it has frame %d, kind %d and version %d, which this release does not know", frame, kind, version)
	}
	e.Topic, e.TopicID, e.Partition = r.CompactString(), topic.ID(r.Uuid()).String(), r.Int32()
	if endStruct(); kind != partitionDeleted {
		e.ID = topic.ID(r.Uuid()).String()
		endStruct()
	}
	if kind == segmentAdded {
		e.StartOffset, e.EndOffset, e.BrokerID, e.MaxTimestampMs, e.EventTimestampMs = r.Int64(), r.Int64(), r.Int32(), r.Int64(), r.Int64()
		for epochs := r.CompactArrayLen(); epochs > 0 && r.Ok(); epochs-- {
			r.Span(4 + 8)
			endStruct()
		}
		e.size = int64(r.Int32())
	} else {
		e.BrokerID, e.EventTimestampMs = r.Int32(), r.Int64()
	}
	if kind != partitionDeleted {
		e.custom = r.CompactNullableBytes()
	}
	e.state = state(r.Int8())
	if endStruct(); r.Complete() != nil || len(r.Src) > 0 || e.state < copyStarted || e.state > deleteFinished {
		return e, errors.New("it is malformed")
	}
	return e, nil
}
