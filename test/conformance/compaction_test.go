package conformance_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

// eagerCompaction has both brokers compact whatever is there within seconds.
var eagerCompaction = []string{"cleanup.policy=compact", "segment.ms=100", "max.compaction.lag.ms=100", "min.cleanable.dirty.ratio=0"}

// keyedBatch takes each record as key=value, or as a key alone for a tombstone.
func keyedBatch(records ...string) workload.Batch {
	b := workload.Batch{Producer: -1, Timestamp: now - 60_000}
	for _, record := range records {
		key, value, hasValue := strings.Cut(record, "=")
		b.Keys = append(b.Keys, []byte(key))
		b.Values = append(b.Values, nil)
		if hasValue {
			// The padding makes the batch worth compressing.
			b.Values[len(b.Values)-1] = []byte(value + strings.Repeat(" ", 200))
		}
	}
	return b
}

// consume returns the records below end that a consumer of partition 0 is given, each with its offset and its time.
func (t topic) consume(end int64, isolation int8) (records []string) {
	options := kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadUncommitted()}
	if isolation == readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for options.Offset < end {
		answer := t.do(12, t.fetchRequest(options.Offset, isolation)).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		var fetched kgo.FetchPartition
		fetched, options.Offset = kgo.ProcessFetchPartition(options, &answer, kgo.DefaultDecompressor(), nil)
		require.NoError(t, fetched.Err)
		for _, r := range fetched.Records {
			if r.Offset < end {
				records = append(records, fmt.Sprintf("%d: %s=%q tombstone=%t time=%d codec=%d",
					r.Offset, r.Key, strings.TrimSpace(string(r.Value)), r.Value == nil, r.Timestamp.UnixMilli()-now, r.Attrs.CompressionType()))
			}
		}
	}
	return records
}

// noteOnceCompacted waits until only so many of the records that have been written are left, and notes those.
func (t topic) noteOnceCompacted(left int) {
	end := t.do(7, t.listOffsetsRequest(latest, readUncommitted)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
	rig.Eventually(t.T, func(c *assert.CollectT) {
		// Kafka compacts a segment only once a later record has closed it.
		filler := keyedBatch("filler=1")
		filler.Timestamp = time.Now().UnixMilli()
		t.produce(12, t.produceRequest(0, filler.Bytes()))
		assert.Len(c, t.consume(end, readUncommitted), left)
	})
	t.note("read_uncommitted", t.consume(end, readUncommitted))
	t.note("read_committed", t.consume(end, readCommitted))
	t.ask("the log still starts at 0", 7, t.listOffsetsRequest(earliest, readUncommitted))
}

func TestACompactedTopicKeepsTheLastRecordOfEachKeyInEveryCodec(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic(eagerCompaction...)
		for name, codec := range sorted(workload.Codecs) {
			b := keyedBatch("shared="+name, name+"=old", name+"-gone=1", name+"=new", name+"-gone", "shared=last of "+name)
			b.Codec = codec
			s.ask(name, 12, t.produceRequest(0, b.Bytes()))
		}
		t.noteOnceCompacted(2*len(workload.Codecs) + 1)
	})
}

func TestCompactionRemovesAbortedRecordsAndOldTombstones(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic(append(eagerCompaction, "delete.retention.ms=100")...)
		s.ask("plain", 12, t.produceRequest(0, keyedBatch("a=plain", "b=plain", "c=plain", "d=plain").Bytes()))
		p := t.producer("-app")
		p.init("begun", 5)
		transact := func(commit bool, records ...string) {
			b := keyedBatch(records...)
			b.Transactional = true
			b.Producer = p.id
			b.Epoch = p.epoch
			request := t.produceRequest(0, b.Bytes())
			request.TransactionID = &p.transactionalID
			s.ask("written", 12, request)
			p.end("ended", 5, commit)
			p.settle()
		}
		transact(false, "a=aborted", "b", "e=aborted")
		transact(true, "c=committed", "d")
		transact(false, "c=aborted")

		t.noteOnceCompacted(3)
	})
}
