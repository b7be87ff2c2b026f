package tiered

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// These are the API keys of Kafka's RemoteLogSegmentMetadataRecord and RemoteLogSegmentMetadataUpdateRecord.
const (
	segmentRecord = 0
	updateRecord  = 1
)

// These are values of Kafka's RemoteLogSegmentState.
const (
	copyStarted  = 0
	copyFinished = 1
)

// These are single bytes in Kafka's flexible encoding.
const (
	noTaggedFields   = 0
	noCustomMetadata = 0
	emptyArray       = 1
)

// recordStart returns what both kinds of record begin with: a header, and the segment's id.
func recordStart(apiKey byte, m segment.Meta) []byte {
	const frameVersion, recordVersion = 1, 0
	topicID, _ := topic.ParseID(m.TopicID)
	id, _ := topic.ParseID(m.ID)

	b := []byte{frameVersion, apiKey, recordVersion}
	b = kbin.AppendCompactString(b, m.Topic)
	b = kbin.AppendUuid(b, topicID)
	b = kbin.AppendInt32(b, m.Partition)
	b = append(b, noTaggedFields)
	b = kbin.AppendUuid(b, id)
	return append(b, noTaggedFields)
}

// Started returns the record that Kafka writes to its metadata topic before it copies a segment.
func Started(m segment.Meta) []byte {
	b := recordStart(segmentRecord, m)
	b = kbin.AppendInt64(b, m.StartOffset)
	b = kbin.AppendInt64(b, m.EndOffset)
	b = kbin.AppendInt32(b, m.BrokerID)
	b = kbin.AppendInt64(b, m.MaxTimestampMs)
	b = kbin.AppendInt64(b, m.EventTimestampMs)
	b = append(b, emptyArray)  // There are no leader epochs.
	b = kbin.AppendInt32(b, 1) // The size is one byte.
	return append(b, noCustomMetadata, copyStarted, noTaggedFields)
}

// Finished returns the record that Kafka writes once it has copied the segment.
func Finished(m segment.Meta) []byte {
	b := recordStart(updateRecord, m)
	b = kbin.AppendInt32(b, m.BrokerID)
	b = kbin.AppendInt64(b, m.EventTimestampMs)
	return append(b, noCustomMetadata, copyFinished, noTaggedFields)
}
