package tiered

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

func event(kind byte, m segment.Meta) []byte {
	topicID, _ := topic.ParseID(m.TopicID)
	id, _ := topic.ParseID(m.ID)
	b := kbin.AppendInt32(kbin.AppendUuid(kbin.AppendCompactString([]byte{1, kind, 0}, m.Topic), topicID), m.Partition)
	return append(kbin.AppendUuid(append(b, 0), id), 0)
}

// Started returns the record that Kafka writes to its metadata topic before it copies a segment.
func Started(m segment.Meta) []byte {
	b := kbin.AppendInt32(kbin.AppendInt64(kbin.AppendInt64(event(0, m), m.StartOffset), m.EndOffset), m.BrokerID)
	b = kbin.AppendInt64(kbin.AppendInt64(b, m.MaxTimestampMs), m.EventTimestampMs)
	return append(kbin.AppendInt32(append(b, 1), 1), 0, 0, 0) // no epochs, a size, no custom metadata, the state, no tags
}

// Finished returns the one that it writes afterwards.
func Finished(m segment.Meta) []byte {
	return append(kbin.AppendInt64(kbin.AppendInt32(event(1, m), m.BrokerID), m.EventTimestampMs), 0, 1, 0)
}
